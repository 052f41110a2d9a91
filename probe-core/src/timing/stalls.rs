//! Finds the gaps of over a second, and the step that made each.

use super::accounts::Accounts;
use super::batches::Batch;
use super::history::History;
use super::jitter::largest_step;
use super::piece::{Piece, Times};
use super::weight::LARGE_BYTES;
use crate::model::{Cause, STALL_MS, Stall, round_ms};

/// `cause` is given the index of the piece that ended the gap.
pub fn find(pieces: &[Piece], times: &[Times], cause: impl Fn(usize) -> Cause) -> Vec<Stall> {
    let gaps = times.windows(2).map(|pair| pair[1].arrived - pair[0].arrived).enumerate();
    let stall = |(before, gap): (usize, f64)| Stall {
        after_frame: pieces[before].index,
        duration_ms: round_ms(gap),
        cause: cause(before + 1),
    };
    gaps.filter(|(_, gap)| *gap > STALL_MS).map(stall).collect()
}

/// Of the gap before this piece.
pub fn cause(accounts: &Accounts, piece: usize) -> Cause {
    let place = accounts.stream.places[piece];
    let cause = |history: &History| largest_step(history.times[place - 1], history.times[place]);
    let (likely, batches) = (cause(&accounts.likely), &accounts.likely.batches);
    let batch = batches[batches.partition_point(|batch| batch.first <= place) - 1];

    // A pause is the cause wherever in a batch it fell.
    let mut others = accounts.others.iter().filter(|(theory, _)| !theory.waiting.through_pauses);
    let is_doubted = others.any(|(_, other)| cause(other) != likely)
        || match likely {
            Cause::Network => false,
            _ if accounts.suspects.binary_search(&place).is_ok() => true,
            Cause::Buffer => accounts.has_large_frames && batch.len < FEWEST_LARGE_IN_A_BACKLOG,
            _ => may_be_a_backlog(accounts, piece, batch),
        };
    if is_doubted { Cause::Unknown } else { likely }
}

/// Whether what ended a gap holds so much text that making it can have taken much of that gap.
fn may_be_a_backlog(accounts: &Accounts, piece: usize, batch: Batch) -> bool {
    let (pieces, times) = (accounts.stream.pieces, &accounts.times);
    let is_large = pieces[piece].bytes >= LARGE_BYTES;
    let Some(ms_per_byte) = accounts.ms_per_byte else { return is_large || batch.len > 1 };
    let gap = |n: usize| times[n].sent - times[n - 1].sent;
    let making = |n: usize| f64::from(pieces[n].bytes) * ms_per_byte;
    // Large frames are so few that a hold leaves hardly a backlog. The next one comes with it, or too soon, or never.
    let goes_on = batch.len == 1 && piece + 1 < pieces.len() && gap(piece + 1) > making(piece + 1) * ON_TIME;
    (is_large && 2.0 * making(piece) > gap(piece)) || (accounts.has_large_frames && !goes_on)
}

/// With fewer, making the first of them takes much of the gap.
const FEWEST_LARGE_IN_A_BACKLOG: usize = 4;
/// Of the time that a frame takes to make.
const ON_TIME: f64 = 0.75;
