//! The statistics of a set of probes.

use serde::Serialize;

use super::Sample;
use crate::stats::{percentile, rank, sorted, wilson};

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Slice {
    pub probes: u64,
    /// On the first try.
    pub successes: u64,
    pub success_rate: Option<f64>,
    pub wilson_lower: Option<f64>,
    pub wilson_upper: Option<f64>,
    pub first_token_ms: Latency,
    pub total_ms: Latency,
}

/// Nearest-rank percentiles.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Latency {
    /// A failed probe counts as slower than every other; a percentile that lands on one is `None`.
    pub p50: Option<f64>,
    pub p95: Option<f64>,
    pub p99: Option<f64>,
    pub failed: u64,
    /// Over the successes alone.
    pub completed_p50: Option<f64>,
    pub completed_p95: Option<f64>,
    pub completed_p99: Option<f64>,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Rate {
    pub count: u64,
    pub of: u64,
    pub rate: Option<f64>,
}

impl Slice {
    pub fn of<'a>(samples: impl Iterator<Item = &'a Sample>) -> Self {
        let (good, bad): (Vec<&Sample>, Vec<&Sample>) = samples.partition(|sample| sample.succeeded());
        let (successes, probes) = (good.len() as u64, (good.len() + bad.len()) as u64);
        let interval = wilson(successes, probes);
        Self {
            probes,
            successes,
            success_rate: (probes > 0).then(|| successes as f64 / probes as f64),
            wilson_lower: interval.map(|(lower, _)| lower),
            wilson_upper: interval.map(|(_, upper)| upper),
            first_token_ms: Latency::of(good.iter().map(|sample| sample.first_token), bad.len()),
            total_ms: Latency::of(good.iter().map(|sample| sample.total), bad.len()),
        }
    }
}

impl Latency {
    /// `times` are those of the successes, and NaN where they were not measured.
    pub fn of(times: impl Iterator<Item = f64>, failed: usize) -> Self {
        let times = sorted(times.filter(|ms| !ms.is_nan()));
        let [p50, p95, p99] =
            [50, 95, 99].map(|percent| times.get(rank(times.len() + failed, percent)).copied());
        let [completed_p50, completed_p95, completed_p99] =
            [50, 95, 99].map(|percent| percentile(&times, percent));
        Self { p50, p95, p99, failed: failed as u64, completed_p50, completed_p95, completed_p99 }
    }
}

impl Rate {
    pub(super) fn of(trials: impl Iterator<Item = bool>) -> Self {
        let (count, of) = trials.fold((0, 0), |(count, of), happened| (count + u64::from(happened), of + 1));
        Self { count, of, rate: (of > 0).then(|| count as f64 / of as f64) }
    }
}
