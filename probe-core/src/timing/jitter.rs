//! Splits the changes in a stream's gaps over the steps between its times.

use super::piece::{QUIET_MS, Times};
use crate::model::{Cause, Jitter, round_ms};
use crate::stats::deviation;

pub(super) fn split(times: &[Times]) -> Jitter {
    let of = |time: fn(&Times) -> f64| {
        deviation(times.windows(2).map(|pair| time(&pair[1]) - time(&pair[0]))).map(round_ms)
    };
    Jitter {
        total: of(|t| t.arrived),
        network: of(|t| t.arrived - t.sent),
        buffer: of(|t| t.sent - t.generated),
        generation: of(|t| t.generated),
        local: of(|t| t.read - t.arrived),
    }
}

pub(crate) fn source(jitter: &Jitter, tick_ms: Option<f64>) -> Cause {
    match (jitter, tick_ms) {
        (Jitter { total: Some(total), .. }, _) if *total < QUIET_MS => Cause::None,
        (&Jitter { network: Some(n), buffer: Some(b), generation: Some(g), .. }, Some(tick_ms)) => {
            largest([n, b, g], (tick_ms * TICK_NOISE).max(n.max(b).max(g) * JITTER_MARGIN))
        }
        _ => Cause::Unknown,
    }
}

/// The step that made most of the gap between two pieces.
pub(super) fn largest_step(before: Times, after: Times) -> Cause {
    let (arrived, sent) = (after.arrived - before.arrived, after.sent - before.sent);
    let generated = after.generated - before.generated;
    largest([arrived - sent, sent - generated, generated], arrived * STALL_MARGIN)
}

/// The largest of network, buffer and generation, if it leads by `margin`.
pub(super) fn largest(parts: [f64; 3], margin: f64) -> Cause {
    leader(parts, margin)
        .map_or(Cause::Unknown, |part| [Cause::Network, Cause::Buffer, Cause::Generation][part])
}

/// The index of the largest part, if it leads by `margin`.
pub(super) fn leader(parts: [f64; 3], margin: f64) -> Option<usize> {
    let mut ranked = [0, 1, 2];
    ranked.sort_by(|&a, &b| parts[b].total_cmp(&parts[a]));
    (parts[ranked[0]] - parts[ranked[1]] > margin).then_some(ranked[0])
}

/// Fewer say too little of how even a stream is.
pub(crate) const FEWEST_GAPS: usize = 10;
/// Rounding two times to ticks moves a gap by this many ticks, as a standard deviation: √(1/6).
const TICK_NOISE: f64 = 0.41;
/// Of the largest part. The parts are estimates, so a closer race has no winner.
const JITTER_MARGIN: f64 = 0.3;
/// Of the stall. Two causes closer than this share it, and neither is named.
const STALL_MARGIN: f64 = 0.25;
