//! Groups pieces that left together, and spreads them back over the time in which they were made.

use crate::stats::median;

/// Pieces that left together.
#[derive(Clone, Copy, Debug)]
pub struct Batch {
    pub first: usize,
    pub len: usize,
    pub start: f64,
    pub end: f64,
}

impl Batch {
    pub fn pieces(&self) -> std::ops::Range<usize> {
        self.first..self.first + self.len
    }

    /// It left far sooner after `before` than its pieces could have been made, so they were already waiting.
    pub fn is_hurried(&self, before: &Self, pace: f64) -> bool {
        self.end - before.end < HURRIED * pace * self.len as f64
    }
}

pub fn group(times: &[f64]) -> Vec<Batch> {
    let mean_gap =
        times.last().zip(times.first()).map_or(0.0, |(last, first)| (last - first) / times.len() as f64);
    let together = (mean_gap * TOGETHER_SHARE).clamp(TOGETHER_MIN_MS, TOGETHER_MAX_MS);
    let mut first = 0;
    let runs = times.chunk_by(|a, b| (b - a).abs() < together);
    runs.map(|run| {
        first += run.len();
        Batch { first: first - run.len(), len: run.len(), start: run[0], end: run[run.len() - 1] }
    })
    .collect()
}

pub fn mostly_batched<'a>(batches: impl IntoIterator<Item = &'a Batch>) -> bool {
    batches.into_iter().map(|batch| if batch.len > 1 { batch.len as i64 } else { -1 }).sum::<i64>() > 0
}

/// The size of the batch that the middle piece is in: 1 unless most are in batches.
pub fn usual_batch<'a>(batches: impl IntoIterator<Item = &'a Batch>) -> usize {
    median(batches.into_iter().flat_map(|batch| batch.pieces().map(|_| batch.len as f64))).unwrap_or(1.0)
        as usize
}

/// The mean time to make one piece, leaving out the longest gap, which may be a pause.
pub fn rough_pace(batches: &[Batch]) -> f64 {
    let gaps = || batches.windows(2).map(|pair| (pair[1].end - pair[0].end, pair[1].len));
    let longest = gaps().max_by(|a, b| a.0.total_cmp(&b.0)).filter(|_| batches.len() > 2).unwrap_or((0.0, 0));
    let (time, pieces) = gaps().fold((0.0, 0), |(time, pieces), gap| (time + gap.0, pieces + gap.1));
    (time - longest.0) / (pieces - longest.1).max(1) as f64
}

/// Puts together again the batches that a tick of the sender's clock, or its window, has cut in two.
pub fn rejoin(batches: &[Batch], pace: f64) -> Vec<Batch> {
    let mut joined: Vec<Batch> = Vec::with_capacity(batches.len());
    for batch in batches {
        match joined.last_mut() {
            Some(last) if last.len.max(batch.len) > FEWEST_TO_REJOIN && batch.is_hurried(last, pace) => {
                (last.len, last.end) = (last.len + batch.len, batch.end);
            }
            _ => joined.push(*batch),
        }
    }
    joined
}

pub fn median_gap(batches: &[Batch]) -> Option<f64> {
    median(batches.windows(2).map(|pair| pair[1].start - pair[0].end))
}

/// The usual time to make one piece, from pairs of a batch and the one before it.
pub fn pace<'a>(pairs: impl Iterator<Item = &'a [Batch]>) -> Option<f64> {
    median(pairs.flat_map(|pair| pair[1].pieces().map(|_| (pair[1].end - pair[0].end) / pair[1].len as f64)))
}

/// Spreads each batch's pieces evenly over the gap before it. Where the gap is far longer than its pieces
/// need, the rest is a pause in generation: no buffer can hold what was not yet made.
///
/// Such a pause is put before the batch. With `held_through`, it is put in the middle of a full batch instead, as when
/// a buffer that waits to be full holds its first pieces through the pause.
pub fn generated(times: &[f64], batches: &[Batch], pace: Option<f64>, held_through: bool) -> Vec<f64> {
    let full = usual_batch(batches);
    let mut generated = Vec::with_capacity(times.len());
    for (index, batch) in batches.iter().enumerate() {
        let previous = index.checked_sub(1).map(|index| &batches[index]);
        let even = previous.map(|previous| (batch.end - previous.end) / batch.len as f64);
        let slowest = pace.map_or(f64::MAX, |pace| pace * SLOWEST_PACE);
        let step = even.map_or(pace.unwrap_or(0.0), |even| even.min(slowest)).max(0.0);
        let is_full = held_through
            && full > 1
            && batch.len >= full
            && previous.is_some_and(|before| before.len >= full);
        let pause = even.filter(|_| is_full).map_or(0.0, |even| (even - step) * batch.len as f64);
        generated.extend(batch.pieces().enumerate().map(|(position, piece)| {
            let before_pause = if position < batch.len / 2 { pause } else { 0.0 };
            (batch.end - (batch.len - 1 - position) as f64 * step - before_pause).min(times[piece])
        }));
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
/// Of the usual pace.
const HURRIED: f64 = 0.4;
/// An uneven model now and then makes two pieces at once; it takes a real batch to be cut in two.
const FEWEST_TO_REJOIN: usize = 2;
