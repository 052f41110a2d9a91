//! A run of segments within one response, judged by the same analysis as a probe's frames.

use super::arrival::Arrival;
use super::findings::Findings;
use super::frames::{CONTROL_BYTES, Opening, is_keepalive, measure, opening, runs, usual_bytes};
use super::sends::Sends;
use crate::model::{Cause, Offset, STALL_MS, Segment, Seq, Time};
use crate::tcp::{Context, Flow, MIN_RECOVERY_MS};

#[derive(Clone, Default)]
pub struct SegmentWindow {
    arrivals: Vec<Arrival>,
    /// The first arrival was judged already. It stays so that the gap after it can be.
    has_carry: bool,
    /// The furthest that the peer has acknowledged.
    pub ack: Option<Seq>,
    last: Option<Arrival>,
    /// Where the bytes that have arrived end, holes aside.
    highest: Option<Seq>,
    /// Segments with data before these.
    counted: usize,
    /// The usual size of this response's segments. `None` until it is past its opening.
    frame_bytes: Option<i64>,
    /// Its latest writes before these arrivals.
    sends: Sends,
    /// The furthest that any bytes have reached.
    reached: Option<Seq>,
}

impl SegmentWindow {
    /// Whether the time before this arrival was the client's own: it has sent a request, so that another response
    /// follows, or it had stopped reading and left the peer no room to send. Or else it holds bytes that we never saw,
    /// because the kernel skips a program that interrupts itself.
    pub fn is_broken_by(&self, arrival: Arrival) -> bool {
        let Some((ack, last)) = self.ack.zip(self.last) else { return false };
        let control = if arrival.at.ms_since(last.at) > STALL_MS { 0 } else { CONTROL_BYTES };
        let room = last.window_end.distance_from(last.segment.seq) - i64::from(last.segment.len);
        let is_ahead = self.highest.is_some_and(|highest| arrival.expected.distance_from(highest) > 0);
        arrival.segment.ack.distance_from(ack) > control || room < LEAST_ROOM_BYTES || is_ahead
    }

    /// What comes next is not the continuation of what came before.
    pub fn forget(&mut self) {
        (self.arrivals, self.has_carry, self.highest) = (Vec::new(), false, None);
        (self.frame_bytes, self.sends) = Default::default();
    }

    #[cfg(test)]
    pub fn held(&self) -> usize {
        self.arrivals.len()
    }

    /// Segments behind a hole can be judged only once it is filled.
    pub fn has_news(&self) -> bool {
        let has_hole = self.last.is_some_and(|last| last.segment.seq.distance_from(last.expected) > 0);
        self.arrivals.len() > usize::from(self.has_carry) && !has_hole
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

    /// Returns how many more of the client's bytes it acknowledges, and how many of its own are new.
    pub fn push(&mut self, arrival: Arrival) -> (i64, i64) {
        let further =
            |old: Option<Seq>, new: Seq| old.filter(|old| new.distance_from(*old) < 0).or(Some(new));
        let end = Seq(arrival.segment.seq.0.wrapping_add(arrival.segment.len));
        let acked = self.ack.map_or(0, |ack| arrival.segment.ack.distance_from(ack));
        let new_bytes = end
            .distance_from(self.reached.unwrap_or(arrival.segment.seq))
            .min(if arrival.segment.len > 0 { i64::MAX } else { 0 });
        self.reached = further(self.reached, if arrival.segment.len > 0 { end } else { arrival.expected });
        self.ack = further(self.ack, arrival.segment.ack);
        self.highest = further(further(self.highest, arrival.expected), end);
        self.last = Some(arrival);
        self.arrivals.push(arrival);
        (acked, new_bytes)
    }

    /// Judges what has come, and lets go of it.
    pub fn judge(&mut self, rtt_ms: f64) -> Findings {
        let arrivals = std::mem::take(&mut self.arrivals);
        let Some(first) = arrivals.first() else { return Findings::default() };
        let context = Context {
            origin: first.at,
            first_seq: first.expected,
            rtt_ms,
            one_way_from: Offset(1),
            ..Context::default()
        };
        let flow = Flow::new(arrivals.iter().map(|arrival| (arrival.at, arrival.segment)), context);

        let mut runs = runs(&flow);
        let frame_bytes = self.frame_bytes.unwrap_or_else(|| usual_bytes(runs.iter().map(|run| run.len)));
        runs.retain(|run| !is_keepalive(run.len, frame_bytes));
        let counted = self.counted - usize::from(self.has_carry && self.counted > 0);
        self.counted = counted + runs.len();

        let opening = if self.frame_bytes.is_some() {
            Some(Opening { runs: 0, may_hold_tokens: false })
        } else {
            opening(&runs, flow.ack_wait_ms())
        };
        self.frame_bytes = opening.is_some().then_some(frame_bytes);
        let Opening { runs: opening, may_hold_tokens } =
            opening.unwrap_or(Opening { runs: runs.len(), may_hold_tokens: false });

        let carried = usize::from(self.has_carry);
        self.arrivals.extend(self.carry(&arrivals, &flow, frame_bytes));
        self.has_carry = !self.arrivals.is_empty();
        self.highest.take_if(|_| !self.has_carry);
        let mut findings = measure(&runs[opening..], counted + opening, &flow, first.at);
        findings.guesses.iter_mut().for_each(|guess| guess.is_partial |= may_hold_tokens);
        // On HTTP/2, what follows the end of one response can be the first token of another.
        let mut closed = Vec::new();
        for (index, run) in (counted..).zip(&runs) {
            if index >= counted + carried {
                self.sends.add(first.at.plus_ms(run.ready).ms_since(Time(0)), run.len);
            }
            closed.extend(self.sends.look_closed().then_some(index));
        }
        findings.stalls.retain(|(_, stall)| {
            matches!(stall.cause, Cause::Network | Cause::Buffer)
                || closed.binary_search(&stall.after_frame).is_err()
        });
        findings.tcp.inbound_losses = Some(flow.losses);
        findings
    }

    /// One arrival that stands for all that were judged: the time of the last with content, and the place of the very last.
    fn carry(&self, arrivals: &[Arrival], flow: &Flow, frame_bytes: i64) -> Option<Arrival> {
        let content = arrivals.iter().rfind(|arrival| {
            arrival.segment.len > 0 && !is_keepalive(arrival.segment.len.into(), frame_bytes)
        })?;
        let seq = Seq(self.highest?.0.wrapping_sub(content.segment.len));
        let last = flow.packets.last()?;
        let segment = Segment { seq, ip: last.ip, packets: last.count() as u16, ..content.segment };
        let is_whole = content.segment.seq == content.expected && flow.undelivered() == 0;
        (self.frame_bytes.is_some() && is_whole).then_some(Arrival { segment, expected: seq, ..*content })
    }
}

/// A sender may hold data back from a window smaller than a few segments.
const LEAST_ROOM_BYTES: i64 = 4096;
const USUAL_SEGMENTS: usize = 512;
const MOST_SEGMENTS: usize = 4096;
const CALM_SEGMENTS: usize = 16;
