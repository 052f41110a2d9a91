//! Guesses where a response's content begins and ends, and its frames, from the sizes and times of its segments.

use std::ops::Range;

use super::findings::Findings;
use super::pooled_jitter::PooledJitter;
use crate::model::{Cause, Offset, STALL_MS, Stall, Time};
use crate::stats::{median, percentile};
use crate::tcp::Flow;
use crate::timing::{Piece, attribute};

/// New bytes that came in one segment.
pub struct Run {
    end: Offset,
    pub len: i64,
    pub ready: f64,
}

pub fn runs(flow: &Flow) -> Vec<Run> {
    let mut packets: Vec<_> = flow.packets.iter().filter(|packet| packet.has_data()).collect();
    packets.sort_by_key(|packet| packet.end);
    let mut reached = 0;
    let runs = packets.iter().filter_map(|packet| {
        let len = packet.end - std::mem::replace(&mut reached, packet.end.max(0));
        let end = Offset(u64::try_from(packet.end).ok()?);
        Some(Run { end, len, ready: flow.ready(end).filter(|_| len > 0)? })
    });
    runs.collect()
}

/// The median of a response's first segments.
pub fn usual_bytes(sizes: impl Iterator<Item = i64>) -> i64 {
    let mut sizes: Vec<i64> = sizes.take(FIRST_SEGMENTS).collect();
    sizes.sort_unstable();
    percentile(&sizes, 50).unwrap_or(0)
}

/// A compressed frame is as small as a ping, so a small segment is a ping only among frames of over twice its size.
pub fn is_keepalive(bytes: i64, frame_bytes: i64) -> bool {
    bytes <= CONTROL_BYTES && 2 * bytes < frame_bytes
}

/// Runs that left the peer as one write.
struct Write {
    runs: Range<usize>,
    bytes: i64,
    /// Since the write before.
    gap_ms: f64,
}

fn writes(runs: &[Run], ack_wait_ms: f64) -> Vec<Write> {
    let mut writes: Vec<Write> = Vec::new();
    for (index, run) in runs.iter().enumerate() {
        let before = &runs[index.saturating_sub(1)];
        let gap_ms = run.ready - before.ready;
        let is_rest = |write: &&mut Write| {
            let is_recent = gap_ms < ack_wait_ms.min(STALL_MS)
                && run.ready - runs[write.runs.start].ready < LONGEST_SEND_MS;
            gap_ms < SAME_SEND_MS || (before.len >= FULL_SEGMENT_BYTES && is_recent)
        };
        match writes.last_mut().filter(is_rest) {
            Some(write) => (write.runs.end, write.bytes) = (index + 1, write.bytes + run.len),
            None => writes.push(Write { runs: index..index + 1, bytes: run.len, gap_ms }),
        }
    }
    writes
}

/// The start of a response, in which no wait is a stall: its first token may be yet to come.
pub struct Opening {
    pub runs: usize,
    /// It ends in a write as large as several frames, which may be first tokens that were held.
    pub may_hold_tokens: bool,
}

/// `None` until the response surely flows.
pub fn opening(runs: &[Run], ack_wait_ms: f64) -> Option<Opening> {
    let (writes, mut close) = (writes(runs, ack_wait_ms), 0);
    writes.iter().enumerate().find_map(|(index, write)| {
        close = if write.gap_ms > STALL_MS { 1 } else { close + 1 };
        // The events that open a response differ in size, but for two at a time.
        let alike = writes[..=index]
            .last_chunk::<ALIKE_SENDS>()
            .filter(|last| last.iter().all(|other| 8 * (other.bytes - write.bytes).abs() <= write.bytes));
        // Pings are alike too, but small and far apart.
        let first = match alike {
            Some([first, ..]) if write.bytes > LARGEST_FRAME_BYTES && write.gap_ms > PACED_MS => {
                first.runs.end - 1
            }
            Some(_) if close >= ALIKE_SENDS && write.gap_ms > PACED_MS => write.runs.start,
            _ if close == OPENING_SENDS => write.runs.start,
            _ => return None,
        };
        let is_held = |pair: &[Write]| {
            pair[0].gap_ms > HELD_MS && pair[0].bytes > 3 * write.bytes && pair[1].gap_ms < 3.0 * write.gap_ms
        };
        Some(Opening {
            runs: first,
            may_hold_tokens: writes[index.saturating_sub(ALIKE_SENDS + 1)..=index].windows(2).any(is_held),
        })
    })
}

/// `runs` follow the opening, and `counted` came before them. `origin` is the flow's.
pub fn measure(runs: &[Run], counted: usize, flow: &Flow, origin: Time) -> Findings {
    let runs = without_idle_notice(runs);
    let content = without_closing(runs);
    let mut lengths: Vec<i64> = content.iter().map(|run| run.len).collect();
    lengths.sort_unstable();
    // The smaller segments are taken for single frames, and a larger one for several.
    let [frame, larger] = [25, 75].map(|rank| percentile(&lengths, rank).unwrap_or(SMALL_FRAME_BYTES));
    let is_opaque = frame > LARGEST_FRAME_BYTES;
    // But where all are large, or their sizes differ by a frame, even the smaller ones may hold several.
    let may_be_batches = is_opaque || larger - frame >= SMALLEST_FRAME_BYTES;

    // One event with the tokens of a whole silence is only a little larger than any other.
    let largest = percentile(&lengths, 90).unwrap_or(LARGEST_FRAME_BYTES);
    let may_be_backlog = |run: &Run| 8 * run.len > 9 * largest;
    let longest_gap =
        content.windows(2).max_by(|a, b| (a[1].ready - a[0].ready).total_cmp(&(b[1].ready - b[0].ready)));

    let pieces = |runs: &[Run], frame: i64| -> Vec<Piece> {
        let frames = runs.iter().zip(counted..).flat_map(|(&Run { end, len, ready }, index)| {
            let frames = ((len + frame / 2) / frame).clamp(1, MOST_FRAMES_IN_A_SEGMENT) as usize;
            std::iter::repeat_n(Piece::new(index, end, ready), frames)
        });
        frames.collect()
    };
    let jitter = |frame: i64| {
        if content.len() < FEWEST_SEGMENTS {
            return PooledJitter::default();
        }
        let pieces = pieces(content, frame);
        let mut jitter =
            PooledJitter::of(attribute(&pieces, Some(flow)).jitter, pieces.len() - 1, flow.tick_ms);
        jitter.is_partial = flow.losses > 0;
        jitter.has_backlog = longest_gap.is_some_and(|pair| may_be_backlog(&pair[1]));
        jitter
    };
    let doubt = |stall: Stall| match stall.cause {
        Cause::Network => stall,
        Cause::Generation if runs.get(stall.after_frame - counted + 1).is_some_and(may_be_backlog) => {
            Stall { cause: Cause::Unknown, ..stall }
        }
        _ if is_opaque => Stall { cause: Cause::Unknown, ..stall },
        _ => stall,
    };
    let stalls = attribute(&pieces(runs, frame), Some(flow))
        .stalls
        .into_iter()
        .map(|stall| (origin.plus_ms(runs[stall.after_frame - counted].ready), doubt(stall)))
        .collect();
    let likely = jitter(frame);
    let other = if may_be_batches { jitter(frame.min(SMALL_FRAME_BYTES)) } else { likely };
    Findings { stalls, guesses: [likely, other], ..Findings::default() }
}

/// A server that ends an idle connection can say why first. A stream that flows on has more to say.
fn without_idle_notice(runs: &[Run]) -> &[Run] {
    let last_wait = (1..runs.len()).rfind(|&run| runs[run].ready - runs[run - 1].ready > STALL_MS);
    let is_short = |from: &usize| {
        // So many bytes can be half of a compressed answer.
        let most = if usual_bytes(runs[..*from].iter().map(|run| run.len)) < SMALLEST_FRAME_BYTES {
            CONTROL_BYTES
        } else {
            IDLE_NOTICE_BYTES
        };
        runs[*from..].iter().map(|run| run.len).sum::<i64>() <= most && runs.len() - from <= CLOSING_EVENTS
    };
    // Pings can come for as long as the connection is idle.
    last_wait.filter(is_short).map_or(runs, |from| without_idle_notice(&runs[..from]))
}

/// The events that close a stream follow its last token at once, which would pass for jitter. One that came late
/// is kept, since it can hold the backlog of an outage.
fn without_closing(runs: &[Run]) -> &[Run] {
    let mut write_ends = (0..runs.len()).rev().filter(|&run| runs[run].len < FULL_SEGMENT_BYTES);
    let is_recent = |run: &usize| runs[runs.len() - 1].ready - runs[*run].ready < LONGEST_SEND_MS;
    let first = write_ends.nth(CLOSING_EVENTS - 1).filter(is_recent);
    let first = first.unwrap_or(runs.len().saturating_sub(CLOSING_EVENTS)).max(1);
    let gap = |run: usize| runs[run].ready - runs[run - 1].ready;
    let usual = median((1..runs.len()).map(gap)).unwrap_or(0.0);
    let last_late = (first..runs.len()).rfind(|&run| gap(run) > usual * LATE);
    &runs[..last_late.map_or(first.min(runs.len()), |run| run + 1)]
}

/// An HTTP/2 ping, window update or GOAWAY, with a TLS close_notify, fits in this; a request does not.
pub const CONTROL_BYTES: i64 = 80;
/// One more than two TLS session tickets, the headers, and the four events that open a Responses stream.
const OPENING_SENDS: usize = 8;
/// After a response's head.
const HELD_MS: f64 = 100.0;
const ALIKE_SENDS: usize = 3;
/// The events that open a response follow each other more quickly.
const PACED_MS: f64 = 5.0;
pub const FIRST_SEGMENTS: usize = 24;
/// A Responses stream has the most.
const CLOSING_EVENTS: usize = 4;
/// Of the usual gap.
const LATE: f64 = 1.5;
/// A segment this large may have been cut from a longer write, such as an event that echoes the request's tools.
const FULL_SEGMENT_BYTES: i64 = 1200;
/// Full segments that keep coming for longer are a stream, not one write.
const LONGEST_SEND_MS: f64 = 400.0;
const SAME_SEND_MS: f64 = 0.3;
/// An HTTP 408 with its page.
const IDLE_NOTICE_BYTES: i64 = 600;
const FEWEST_SEGMENTS: usize = 8;
/// A token's event lies between these two, and is seldom smaller than the third.
const SMALLEST_FRAME_BYTES: i64 = 100;
const LARGEST_FRAME_BYTES: i64 = 500;
const SMALL_FRAME_BYTES: i64 = 160;
const MOST_FRAMES_IN_A_SEGMENT: i64 = 64;
