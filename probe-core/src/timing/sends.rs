//! Groups pieces that left together, and spreads them back over the time in which they were made.

use crate::stats::median;

/// Pieces that left together.
#[derive(Clone, Copy, Debug)]
pub struct Send {
    pub first: usize,
    pub len: usize,
    pub start: f64,
    pub end: f64,
}

impl Send {
    pub fn pieces(&self) -> std::ops::Range<usize> {
        self.first..self.first + self.len
    }
}

pub fn group(times: &[f64]) -> Vec<Send> {
    let mean_gap =
        times.last().zip(times.first()).map_or(0.0, |(last, first)| (last - first) / times.len() as f64);
    let together = (mean_gap * TOGETHER_SHARE).clamp(TOGETHER_MIN_MS, TOGETHER_MAX_MS);
    let mut first = 0;
    let runs = times.chunk_by(|a, b| (b - a).abs() < together);
    runs.map(|run| {
        first += run.len();
        Send { first: first - run.len(), len: run.len(), start: run[0], end: run[run.len() - 1] }
    })
    .collect()
}

pub fn mostly_batched<'a>(sends: impl IntoIterator<Item = &'a Send>) -> bool {
    sends.into_iter().map(|send| if send.len > 1 { send.len as i64 } else { -1 }).sum::<i64>() > 0
}

pub fn median_gap(sends: &[Send]) -> Option<f64> {
    median(sends.windows(2).map(|pair| pair[1].start - pair[0].end))
}

/// The usual time to make one piece, from pairs of a send and the one before it.
pub fn pace<'a>(pairs: impl Iterator<Item = &'a [Send]>) -> Option<f64> {
    median(pairs.flat_map(|pair| pair[1].pieces().map(|_| (pair[1].end - pair[0].end) / pair[1].len as f64)))
}

/// Spreads each send's pieces evenly over the gap before it. Where the gap is far longer than its pieces
/// need, the rest is a pause in generation: no buffer can hold what was not yet made.
pub fn generated(times: &[f64], sends: &[Send], pace: Option<f64>) -> Vec<f64> {
    let mut generated = Vec::with_capacity(times.len());
    let mut previous: Option<f64> = None;
    for send in sends {
        let step = match (previous, pace) {
            (Some(previous), _) => ((send.end - previous) / send.len as f64)
                .min(pace.map_or(f64::MAX, |pace| pace * SLOWEST_PACE)),
            (None, Some(pace)) => pace,
            (None, None) => 0.0,
        };
        let spread = |piece: usize| send.end - (send.first + send.len - 1 - piece) as f64 * step.max(0.0);
        generated.extend(send.pieces().map(|piece| spread(piece).min(times[piece])));
        previous = Some(send.end);
    }
    generated
}

/// Pieces left together if they are closer than this share of the mean gap, within these bounds: a write of
/// each piece in turn takes some time, and a model makes no tokens a millisecond apart and then rests.
const TOGETHER_SHARE: f64 = 0.25;
const TOGETHER_MIN_MS: f64 = 0.3;
const TOGETHER_MAX_MS: f64 = 2.0;
/// Pieces that would have come this many times slower than usual were preceded by a pause instead.
pub const SLOWEST_PACE: f64 = 1.5;
