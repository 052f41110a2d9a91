//! Tells the batches that a buffer made from those that the model may have made.
//!
//! Speculative decoding gives several tokens in one step, and a proxy's short timer sends just the same packets. So a batch
//! is a buffer's only where something shows that its frames waited.

use super::batches::{BACKLOG, Batch, usual_batch};
use crate::stats::median;
use crate::tcp::{Carriers, Flow};

/// For each batch, whether its pieces were surely held. `pace` is the usual time to make one piece.
/// The pieces that TCP `held` have only estimated times, and so say nothing of what is usual.
pub fn find(batches: &[Batch], held: &[bool], pace: Option<f64>, is_buffered_throughout: bool) -> Vec<bool> {
    let is_free = |batch: &Batch| !held[batch.first];
    let gaps = batches.windows(2).filter(|pair| is_free(&pair[1])).map(|pair| pair[1].end - pair[0].end);
    let usual_gap = median(gaps).unwrap_or(0.0);
    let usual_len =
        median(batches.iter().filter(|batch| is_free(batch)).map(|batch| batch.len as f64)).unwrap_or(1.0);
    // Where frames come one by one, even two that come together and late have waited.
    let times = if usual_len == 1.0 { LATE } else { BACKLOG };
    let shows_hold = |(n, batch): (usize, &Batch)| {
        let gap = n.checked_sub(1).map_or(f64::INFINITY, |before| batch.end - batches[before].end);
        let making = pace.map_or(0.0, |pace| gap.min(pace * batch.len as f64));
        let is_backlog = making > times * usual_gap && batch.len as f64 > times * usual_len;
        let opens_with_a_pair = n == 0
            && batches.len() > FEWEST_SENDS
            && usual_batch(batches.iter().filter(|batch| is_free(batch))) == 1;
        // Five frames of a slow decoder's step take long to make too, but then they are no more than its usual batch.
        let is_long =
            making > LONGEST_STEP_MS && (usual_len == 1.0 || batch.len as f64 > BACKLOG * usual_len);
        batch.len > 1 && (is_long || batch.len > LARGEST_STEP || is_backlog || opens_with_a_pair)
    };
    let shown: Vec<bool> = batches.iter().enumerate().map(shows_hold).collect();
    // A buffer that holds most batches for long, or makes them large, has made the others too.
    let is_the_rule = (usual_gap > LONGEST_STEP_MS && usual_len > 1.0)
        || usual_len >= LARGEST_USUAL_STEP
        || 2 * shown.iter().filter(|shown| **shown).count() > batches.len();
    if is_the_rule || is_buffered_throughout {
        batches.iter().map(|batch| batch.len > 1).collect()
    } else {
        shown
    }
}

/// Whether the sends have one length in bytes, and that is a power of two or their numbers of frames differ.
pub fn ends_at_a_byte_limit(batches: &[Batch], flow: &Flow, carriers: &[Carriers]) -> bool {
    let end = |batch: &Batch| flow.packets[carriers[batch.first + batch.len - 1].last].end;
    let start = flow.packets[carriers[0].first].start;
    // The last one is only what was left over.
    let sends = batches[..batches.len() - 1]
        .iter()
        .scan(start, |start, batch| Some((end(batch) - std::mem::replace(start, end(batch)), batch.len)));
    let sends: Vec<(i64, usize)> = sends.collect();
    let limit = median(sends.iter().map(|(bytes, _)| *bytes as f64)).unwrap_or(0.0) as i64;
    let full: Vec<usize> =
        sends.iter().filter(|(bytes, _)| *bytes == limit).map(|(_, frames)| *frames).collect();
    let is_round = limit > 0 && limit - (1 << limit.ilog2()) <= FRAMING_BYTES;
    limit >= LEAST_LIMIT_BYTES
        && 2 * full.len() > sends.len()
        && (is_round || full.iter().any(|frames| *frames != full[0]))
}

/// How often a sender that may follow Nagle's algorithm sent just as our ACK got there, and how often it sent at all.
/// `None` if a small packet left while another was unacknowledged, which that algorithm forbids.
pub fn waits_for_acks(flow: &Flow, carriers: &[Carriers]) -> Option<(usize, usize)> {
    let (first, last) = carriers.first().zip(carriers.last())?;
    let small =
        (first.last..last.last).filter(|&packet| flow.packets[packet].has_data() && !flow.is_cut(packet));
    let small: Vec<_> = small.map(|packet| &flow.packets[packet]).collect();
    let mut prompted = 0;
    for pair in small.windows(2) {
        let gap = pair[1].sent - pair[0].sent;
        if pair[1].echo?.acked_until < pair[0].arrived - flow.slack_ms()
            || gap < flow.rtt_ms - flow.slack_ms()
        {
            return None;
        }
        prompted += usize::from(gap >= LEAST_WAIT_MS && flow.is_prompted(pair[1]));
    }
    Some((prompted, small.len().saturating_sub(1)))
}

/// Whether more of a sender's sends followed an ACK than chance explains.
pub fn is_nagled((prompted, sends): (usize, usize)) -> bool {
    prompted >= FEWEST_SENDS && prompted as f64 >= PROMPTED_SHARE * sends as f64
}

/// No decoder's step takes longer, or gives more frames.
pub const LONGEST_STEP_MS: f64 = 150.0;
const LARGEST_STEP: usize = 16;
/// Nor does a decoder give this many as a rule.
const LARGEST_USUAL_STEP: f64 = 8.0;
/// Times the usual gap.
const LATE: f64 = 1.6;
/// With fewer there is no pattern.
const FEWEST_SENDS: usize = 3;
/// No proxy's buffer is smaller.
const LEAST_LIMIT_BYTES: i64 = 512;
/// What HTTP and TLS add to a write.
const FRAMING_BYTES: i64 = 40;
/// Sends that are closer follow an ACK closely in any case.
const LEAST_WAIT_MS: f64 = 5.0;
/// By chance it is a tick or two in each gap.
const PROMPTED_SHARE: f64 = 0.25;
