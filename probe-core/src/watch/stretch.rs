//! A run of segments within one response, judged by the same analysis as a probe's frames.

use super::{Arrival, Findings};
use crate::flow::{Context, Flow, MIN_RECOVERY_MS};
use crate::record::{Cause, Jitter, Stall};
use crate::stats::percentile;
use crate::timing::{Piece, STALL_MS, attribute};
use crate::units::{Offset, Seq};

#[derive(Clone, Default)]
pub struct Stretch {
    arrivals: Vec<Arrival>,
    /// The first arrival was judged already. It stays so that the gap after it can be.
    has_carry: bool,
    /// The furthest that the peer has acknowledged.
    ack: Option<Seq>,
    last: Option<Arrival>,
    /// How many sends of this response have come close behind each other, up to [`OPENING_SENDS`].
    sends: usize,
    /// Segments with data before these.
    counted: usize,
}

impl Stretch {
    /// Whether the time before this arrival was the client's own: it has sent a request, so that another response
    /// follows, or it had stopped reading and left the peer no room to send.
    pub fn is_broken_by(&self, arrival: Arrival) -> bool {
        let Some((ack, last)) = self.ack.zip(self.last) else { return false };
        let control = if arrival.at.ms_since(last.at) > STALL_MS { 0 } else { CONTROL_BYTES };
        let room = last.window_end.distance_from(last.segment.seq) - i64::from(last.segment.len);
        arrival.ack.distance_from(ack) > control || room < LEAST_ROOM_BYTES
    }

    /// What comes next is not the continuation of what came before.
    pub fn forget(&mut self) {
        (self.arrivals, self.has_carry, self.sends) = (Vec::new(), false, 0);
    }

    #[cfg(test)]
    pub fn held(&self) -> usize {
        self.arrivals.len()
    }

    pub fn has_news(&self) -> bool {
        self.arrivals.len() > usize::from(self.has_carry)
    }

    /// A cut in the middle of a recovery would hide its cause, so one waits for calm, up to a point.
    pub fn is_full(&self) -> bool {
        let is_calm = |pair: &[Arrival]| {
            pair[1].segment.seq == pair[1].expected && pair[1].at.ms_since(pair[0].at) < MIN_RECOVERY_MS
        };
        match self.arrivals.len() {
            ..USUAL_SEGMENTS => false,
            count @ ..MOST_SEGMENTS => self.arrivals[count - CALM_SEGMENTS..].windows(2).all(is_calm),
            _ => true,
        }
    }

    pub fn push(&mut self, arrival: Arrival) {
        self.ack = self.ack.filter(|ack| arrival.ack.distance_from(*ack) < 0).or(Some(arrival.ack));
        self.last = Some(arrival);
        self.arrivals.push(arrival);
    }

    /// Judges what has come, and lets go of it.
    pub fn judge(&mut self, rtt_ms: f64) -> Findings {
        let arrivals = std::mem::take(&mut self.arrivals);
        let Some(first) = arrivals.first() else { return Findings::default() };
        let context = Context {
            origin: first.at,
            first_seq: first.expected,
            rtt_ms,
            keepalive: false,
            one_way_from: Offset(1),
        };
        let flow = Flow::new(arrivals.iter().map(|arrival| (arrival.at, arrival.segment)), context);

        // Each is a run of new bytes: where it ends, its length, and when it could be read.
        let mut packets: Vec<_> = flow.packets.iter().filter(|packet| packet.has_data()).collect();
        packets.sort_by_key(|packet| packet.end);
        let mut reached = 0;
        let runs = packets.iter().filter_map(|packet| {
            let len = packet.end - std::mem::replace(&mut reached, packet.end.max(0));
            let end = Offset(u64::try_from(packet.end).ok()?);
            Some((end, len, flow.ready(end).filter(|_| len > CONTROL_BYTES)?))
        });
        let mut runs: Vec<(Offset, i64, f64)> = runs.collect();
        let counted = self.counted - usize::from(self.has_carry && self.counted > 0);
        self.counted = counted + runs.len();

        // Headers, an opening event and pings come before the first token, and the waits between them are no stalls.
        let mut opening = 0;
        for send in runs.chunk_by(|a, b| b.2 - a.2 < SAME_SEND_MS) {
            if self.sends == OPENING_SENDS {
                break;
            }
            let follows_wait = opening > 0 && send[0].2 - runs[opening - 1].2 > STALL_MS;
            self.sends = if follows_wait { 1 } else { self.sends + 1 };
            opening += if self.sends < OPENING_SENDS { send.len() } else { 0 };
        }
        // A server that ends an idle connection can say why first. A stream that flows on has more to say.
        let last_wait = (opening + 1..runs.len()).rfind(|&run| runs[run].2 - runs[run - 1].2 > STALL_MS);
        if let Some(from) =
            last_wait.filter(|&from| runs[from..].iter().map(|run| run.1).sum::<i64>() <= FAREWELL_BYTES)
        {
            runs.truncate(from);
        }

        let carry = arrivals.iter().rev().find(|arrival| i64::from(arrival.segment.len) > CONTROL_BYTES);
        let carry = carry.filter(|arrival| {
            arrival.segment.seq == arrival.expected && flow.undelivered() == 0 && self.sends == OPENING_SENDS
        });
        let after_carry =
            arrivals.iter().skip_while(|arrival| carry.is_none_or(|carry| arrival.at < carry.at));
        (self.arrivals, self.has_carry) =
            (after_carry.take(CALM_SEGMENTS).copied().collect(), carry.is_some());

        if !self.has_carry && self.sends < OPENING_SENDS {
            self.sends = 0;
        }
        let mut findings = measure(&runs[opening..], counted + opening, &flow);
        findings.tcp.inbound_losses = Some(flow.losses);
        findings
    }
}

fn measure(runs: &[(Offset, i64, f64)], counted: usize, flow: &Flow) -> Findings {
    // Frames cannot be seen. The smaller segments are taken for single ones, and a larger one for several.
    let mut lengths: Vec<i64> = runs.iter().map(|(_, len, _)| *len).collect();
    lengths.sort_unstable();
    let frame = percentile(&lengths, 25).unwrap_or(1);
    let pieces = runs.iter().enumerate().flat_map(|(index, &(end, len, read))| {
        let frames = ((len + frame / 2) / frame).clamp(1, MOST_FRAMES_IN_A_SEGMENT) as usize;
        std::iter::repeat_n(Piece { index: counted + index, end, read }, frames)
    });
    let pieces: Vec<Piece> = pieces.collect();
    let found = attribute(&pieces, Some(flow));
    let is_opaque = frame > LARGEST_FRAME_BYTES;
    let doubt = |stall: Stall| Stall {
        cause: if is_opaque && stall.cause != Cause::Network { Cause::Unknown } else { stall.cause },
        ..stall
    };
    let gaps = if runs.len() < FEWEST_SEGMENTS { 0 } else { pieces.len() - 1 };
    let jitter = if gaps == 0 { Jitter::default() } else { Jitter { local: None, ..found.jitter } };
    Findings {
        jitter,
        stalls: found.stalls.into_iter().map(doubt).collect(),
        gaps,
        tick_ms: flow.tick_ms,
        is_opaque,
        ..Findings::default()
    }
}

/// An HTTP/2 ping, window update or GOAWAY, with a TLS close_notify, fits in this; a request or an SSE event does not.
const CONTROL_BYTES: i64 = 80;
/// One more than TLS session tickets, the headers, and the event that opens a stream.
const OPENING_SENDS: usize = 4;
/// An HTTP 408 with its page.
const FAREWELL_BYTES: i64 = 600;
/// A sender may hold data back from a window smaller than a few segments.
const LEAST_ROOM_BYTES: i64 = 4096;
const SAME_SEND_MS: f64 = 0.3;
const FEWEST_SEGMENTS: usize = 8;
const USUAL_SEGMENTS: usize = 512;
const MOST_SEGMENTS: usize = 4096;
const CALM_SEGMENTS: usize = 16;
/// A token's event is 100 to 500 bytes.
const LARGEST_FRAME_BYTES: i64 = 900;
const MOST_FRAMES_IN_A_SEGMENT: i64 = 64;
