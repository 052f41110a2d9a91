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

/// Puts together a backlog that drains in several batches after a silence, as when it comes over a path behind the edge.
pub fn gather(batches: &[Batch], pace: f64) -> Vec<Batch> {
    let mut gathered: Vec<Batch> = Vec::with_capacity(batches.len());
    for (n, batch) in batches.iter().enumerate() {
        if let [.., before, backlog] = &mut gathered[..] {
            let (silence, gap) = (backlog.start - before.end, batch.end - backlog.end);
            let is_owed = silence > pace * backlog.len as f64 * SLOWEST_PACE
                && gap * PAUSE < silence
                && backlog.len + batch.len > FEWEST_TO_REJOIN;
            let catches_up = gap < pace * batch.len as f64 * CATCHING_UP || n + 1 == batches.len();
            if is_owed
                && (batch.is_hurried(backlog, pace)
                    || (catches_up && backlog.len.max(batch.len) > 2 * before.len))
            {
                (backlog.len, backlog.end) = (backlog.len + batch.len, batch.end);
                continue;
            }
        }
        gathered.push(*batch);
    }
    gathered
}

/// Whether nearly every batch holds as many pieces as an even model would have made since the last.
pub fn fit_a_pace(batches: &[Batch], pace: Option<f64>) -> bool {
    let is_off = |pair: &&[Batch]| {
        pace.is_none_or(|pace| {
            ((pair[1].end - pair[0].end) / pace - pair[1].len as f64).abs() > 1.0 + pair[1].len as f64 / 10.0
        })
    };
    batches.windows(2).filter(is_off).count() * 5 <= batches.len()
}

pub fn median_gap(batches: &[Batch]) -> Option<f64> {
    median(batches.windows(2).map(|pair| pair[1].start - pair[0].end))
}

/// The size in which a sender batches of its own accord. One large batch is a backlog, and no habit.
pub fn own_batch(batches: &[Batch]) -> usize {
    let largest = batches.iter().max_by_key(|batch| batch.len).map(|batch| batch.first);
    usual_batch(batches.iter().filter(|batch| Some(batch.first) != largest))
}

/// The usual time to make one piece, from pairs of a batch and the one before it, in a stream of `pieces`.
pub fn pace<'a>(pairs: impl Iterator<Item = &'a [Batch]>, pieces: usize) -> Option<f64> {
    let mut pairs: Vec<&[Batch]> = pairs.collect();
    // The last batch can have waited long after the answer was over.
    if pairs.len() > 1 {
        pairs.pop_if(|pair| pair[1].pieces().end == pieces);
    }
    // So can any backlog, which may also drain faster than it was made.
    let usual_len = median(pairs.iter().map(|pair| pair[1].len as f64))?;
    // And it leaves at any moment between two frames.
    let is_backlog = |batch: &Batch| batch.len as f64 > (BACKLOG * usual_len).max(FEWEST_IN_A_BACKLOG);
    pairs.retain(|pair| !is_backlog(&pair[1]));
    if pairs.iter().any(|pair| !is_backlog(&pair[0])) {
        pairs.retain(|pair| !is_backlog(&pair[0]));
    }
    let gaps: Vec<(f64, f64)> =
        pairs.iter().map(|pair| (pair[1].end - pair[0].end, pair[1].len as f64)).collect();
    let middle = median(gaps.iter().flat_map(|&(ms, len)| std::iter::repeat_n(ms / len, len as usize)))?;
    // The mean is the more exact, once pauses are left out. A decoder's step takes as long for one frame as for five.
    let usual_gap = median(gaps.iter().map(|(ms, _)| *ms))?;
    let usual = gaps.iter().filter(|(ms, len)| *ms <= (middle * len).max(usual_gap) * PAUSE);
    let (ms, len) = usual.fold((0.0, 0.0), |sum, gap| (sum.0 + gap.0, sum.1 + gap.1));
    Some(ms / len).filter(|pace| *pace >= FASTEST_PACE_MS)
}

/// The latest times at which pieces that come one every `pace`, but for pauses, are each ready by their `times`.
pub fn latest_even(times: &[f64], pace: f64) -> Vec<f64> {
    let mut even = times.to_vec();
    (1..even.len()).rev().for_each(|n| even[n - 1] = even[n - 1].min(even[n] - pace));
    even
}

/// Where a buffer's batch that came late is taken to have waited.
#[derive(Clone, Copy, Debug, Default)]
pub struct Waiting {
    /// The model paused in the middle of a full batch, and not before it: the buffer waited to be full.
    pub through_pauses: bool,
    /// The last batch was made on time, and waited after the answer was over.
    pub at_the_end: bool,
}

/// Spreads the pieces of each batch that `is_buffered` evenly over the gap before it. Where the gap is far longer than its
/// pieces need, the rest is a pause in generation before them: no buffer can hold what was not yet made.
pub fn generated(
    times: &[f64],
    batches: &[Batch],
    is_buffered: &[bool],
    pace: Option<f64>,
    waiting: Waiting,
) -> Vec<f64> {
    let full = usual_batch(batches);
    // A timer's batches come at its own beat, however few pieces they hold.
    let beat = median_gap(batches).filter(|_| full > 1).map_or(0.0, |gap| gap * ON_THE_BEAT);
    let mut generated = times.to_vec();
    for (index, batch) in batches.iter().enumerate() {
        let previous = index.checked_sub(1).map(|index| &batches[index]);
        let gap = previous.map(|previous| batch.end - previous.end);
        let even = gap.map_or(pace.unwrap_or(0.0), |gap| gap / batch.len as f64).max(0.0);
        let step = pace.filter(|_| gap > Some(beat)).map_or(even, |pace| even.min(pace * SLOWEST_PACE));
        let is_full = full > 1 && batch.len >= full && previous.is_some_and(|before| before.len >= full);
        let pause = (even - step) * batch.len as f64;
        let (step, waiters) = match previous {
            Some(previous) if waiting.at_the_end && index + 1 == batches.len() => {
                let step = pace.unwrap_or(even).min(even);
                batch.pieces().zip(1..).for_each(|(piece, n)| {
                    generated[piece] = times[piece].min(previous.end + f64::from(n) * step)
                });
                continue;
            }
            _ if !is_buffered[index] => continue,
            _ => (step, if waiting.through_pauses && is_full { batch.len / 2 } else { 0 }),
        };
        for (position, piece) in batch.pieces().enumerate() {
            let before_pause = if position < waiters { pause } else { 0.0 };
            generated[piece] =
                times[piece].min(batch.end - (batch.len - 1 - position) as f64 * step - before_pause);
        }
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
/// Times the usual gap.
pub const PAUSE: f64 = 2.2;
const ON_THE_BEAT: f64 = 1.2;
/// Pieces that come faster are a backlog that drains.
const FASTEST_PACE_MS: f64 = 0.4;
/// Of the usual pace.
const HURRIED: f64 = 0.4;
/// A backlog is this many times the usual batch, and took this many usual gaps to make.
pub const BACKLOG: f64 = 2.5;
/// An uneven model or timer gives fewer.
const FEWEST_IN_A_BACKLOG: f64 = 5.0;
const CATCHING_UP: f64 = 0.85;
/// An uneven model now and then makes two pieces at once; it takes a real batch to be cut in two.
const FEWEST_TO_REJOIN: usize = 2;
