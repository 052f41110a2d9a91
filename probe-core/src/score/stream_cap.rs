//! Finds a gateway's cap on a stream's time, from cuts that all come at the same point.

use serde::Serialize;

use super::sample::Sample;
use crate::model::{Outcome, STALL_MS, human_ms, round_ms};
use crate::stats::median;

/// A time at which streams are cut, and which none has outlasted.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct StreamCap {
    /// Since the request.
    pub after_ms: f64,
    /// How many were cut then.
    pub streams: u64,
}

impl StreamCap {
    pub(super) fn of(samples: &[&Sample]) -> Option<Self> {
        let is_cut = |sample: &&&Sample| {
            let ends_early =
                matches!(sample.outcome, Outcome::Interrupted | Outcome::Truncated | Outcome::ErrorInStream);
            ends_early
                && !sample.completed_at_last
                && sample.stalled == Some(false)
                && sample.total > STALL_MS
        };
        let cuts: Vec<f64> = samples.iter().filter(is_cut).map(|sample| sample.total).collect();
        let after_ms = median(cuts.iter().copied())?;
        let slack_ms = (SLACK * after_ms).max(LEAST_SLACK_MS);
        let streams = cuts.iter().filter(|ms| (*ms - after_ms).abs() <= slack_ms).count();
        let is_outlasted =
            samples.iter().any(|sample| sample.completed_at_last && sample.total > after_ms + slack_ms);
        (streams >= FEWEST_CUTS && 2 * streams > cuts.len() && !is_outlasted)
            .then(|| Self { after_ms: round_ms(after_ms), streams: streams as u64 })
    }
}

impl std::fmt::Display for StreamCap {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let (streams, after) = (self.streams, human_ms(self.after_ms));
        write!(
            f,
            "{streams} streams were cut after {after}, and no whole one took longer: a gateway caps their time or length"
        )
    }
}

const FEWEST_CUTS: usize = 3;
/// A share of the time. A timer can start at the request or at the response's head.
const SLACK: f64 = 0.03;
const LEAST_SLACK_MS: f64 = 150.0;
