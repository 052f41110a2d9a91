//! When the first piece of content can have been made and sent.

use super::accounts::Accounts;
use super::batches::{self, Batch};
use super::first_token::Opening;
use super::history::History;
use super::holds::LONGEST_STEP_MS;
use super::piece::Times;
use super::weight::{FEWEST_FRAMES, LARGE_BYTES};
use crate::stats::median;

/// The likeliest comes first.
pub fn all(accounts: &Accounts) -> Vec<Opening> {
    // An even sender is too loose a guess to move one lone frame by.
    let is_lone = accounts.likely.batches[0].len == 1;
    let others = accounts.others.iter().filter(|(theory, _)| !(theory.evenly_sent && is_lone));
    let histories = [&accounts.likely].into_iter().chain(others.map(|(_, history)| history));
    let mut openings: Vec<Opening> = histories.map(|history| of(accounts, history)).collect();

    // Nagle's algorithm can hold a first token behind the headers, and no later one.
    let likely = openings[0];
    let behind_headers = accounts.stream.first_waited_since().filter(|_| is_lone);
    let counted = likely.generated.filter(|at| *at < likely.sent).zip(unevenness(&accounts.likely));
    let either_way = counted.into_iter().flat_map(|(at, ms)| [at - ms, at + ms]);
    let others = behind_headers.into_iter().chain(among_large_frames(accounts, likely)).chain(either_way);
    openings.extend(others.map(|generated| Opening { generated: Some(generated), ..likely }));
    openings
}

fn of(accounts: &Accounts, history: &History) -> Opening {
    let (Times { sent, arrived, .. }, first, pieces) =
        (history.times[0], history.batches[0], accounts.stream.pieces);
    // With few frames, one that is much the largest may be a backlog, or just the way in which this model streams.
    let is_lump = pieces.len() < FEWEST_FRAMES
        && pieces[0].bytes >= LARGE_BYTES
        && pieces[1..].iter().all(|piece| piece.bytes < pieces[0].bytes / 2);
    let rest_ms = history.times[history.times.len() - 1].sent - sent;
    let too_little_follows =
        history.times.len() - first.len < first.len.min(FEWEST_FRAMES) || rest_ms < DRAINING_MS;
    let is_buffered_as_a_rule =
        2 * history.is_buffered.iter().filter(|is| **is).count() >= history.batches.len();
    let generated = match history.pace {
        _ if is_lump || (first.len > 1 && too_little_follows) => None,
        None => (first.len == 1).then_some(sent),
        Some(pace)
            if history.is_buffered[0]
                || is_buffered_as_a_rule
                || (first.len > 1 && accounts.has_large_frames) =>
        {
            count_back(accounts, history, pace)
        }
        Some(_) => Some(sent),
    };
    Opening { generated, sent, arrived }
}

/// Counts back from the last frame of a batch. A timer lets a batch go at any moment after that frame was made, so where
/// the model is even, the first few batches are tried and the earliest result is the best.
fn count_back(accounts: &Accounts, history: &History, pace: f64) -> Option<f64> {
    let stream = accounts.stream;
    let per_byte =
        accounts.ms_per_byte.filter(|_| accounts.has_large_frames && stream.weights[0].frames == 1);
    let making = |last: usize| match per_byte {
        Some(ms) => {
            let count = stream.places.partition_point(|place| *place <= last);
            stream.pieces[1..count].iter().map(|piece| f64::from(piece.bytes) * ms).sum()
        }
        None => last as f64 * pace,
    };
    // A buffer that is full lets go when it is given the next frame.
    let overflow = if history.is_byte_limited { pace } else { 0.0 };
    let waits_to_fill = history.is_byte_limited
        || history
            .batches
            .iter()
            .rev()
            .skip(1)
            .all(|batch| batch.len == history.batches[0].len && history.batches.len() > 2);
    let is_even = per_byte.is_some() || batches::fit_a_pace(&history.batches, history.pace);
    let near = history.batches.iter().take(if is_even && !waits_to_fill { OPENING_BATCHES } else { 1 });
    let free = near.take_while(|batch| batch.first == 0 || !history.held[batch.first]);
    free.map(|batch| batch.start - overflow - making(batch.pieces().end - 1)).reduce(f64::min)
}

/// How far off a count back over the first batch is likely to be, by how far the later ones stray from the pace.
fn unevenness(history: &History) -> Option<f64> {
    let pace = history.pace?;
    let free = history
        .batches
        .windows(2)
        .filter(|pair| !history.held[pair[0].first] && !history.held[pair[1].first]);
    let stray = |pair: &[Batch]| {
        (pair[1].end - pair[0].end - pace * pair[1].len as f64).abs() / (pair[1].len as f64).sqrt()
    };
    Some(median(free.map(stray))? * DEVIATION_OVER_MEDIAN * (history.batches[0].len as f64).sqrt())
}

/// Large frames show the length of a hold to no better than one of them. It can even be too short to leave a backlog: then
/// the second frame only comes far too soon.
fn among_large_frames(accounts: &Accounts, likely: Opening) -> Option<f64> {
    let ms_per_byte = accounts.ms_per_byte.filter(|_| accounts.has_large_frames)?;
    let making = f64::from(accounts.stream.pieces.get(1)?.bytes) * ms_per_byte;
    let (generated, head_start) = (likely.generated?, making - (accounts.times[1].sent - likely.sent));
    match generated < likely.sent {
        true => {
            let beat = batches::median_gap(&accounts.likely.batches).unwrap_or(0.0);
            Some((generated - accounts.likely.pace.unwrap_or(making)).min(likely.sent - beat))
        }
        false => (head_start > LONGEST_STEP_MS.max(making / 3.0)).then_some(generated - head_start),
    }
}

const OPENING_BATCHES: usize = 6;
/// What follows sooner than this may be the rest of the same backlog.
const DRAINING_MS: f64 = 50.0;
/// Of absolute errors that are normally distributed.
const DEVIATION_OVER_MEDIAN: f64 = 1.5;
