//! How long the path took to deliver a request, from the peer's ACKs.

use super::context::{DELAYED_ACK_MS, LONGEST_ACK_DELAY_MS};
use super::flow::Flow;
use super::packet::Packet;

/// A request as we sent it. Times are the flow's.
pub struct Upload {
    /// When its first byte was written.
    pub written: f64,
    /// Where it lies among our bytes. `None` if the trace has no ACK numbers.
    pub bytes: Option<std::ops::Range<u64>>,
    /// When we sent a segment again, in order.
    pub retransmits: Vec<f64>,
    /// When we wrote the first bytes of the TLS handshake, if there was one.
    pub hello: Option<f64>,
    /// How long the TCP handshake took, if no SYN was lost.
    pub connect_ms: Option<f64>,
}

/// The network's share of an upload.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Delivery {
    /// The request's way there, with its loss recovery, and the least way back.
    pub network_ms: f64,
    /// The part of that beyond one round trip that went on losses.
    pub lost_ms: f64,
    /// How much more the way back may have taken unseen: there is no clock, and the round trips that we timed differ.
    pub doubt_ms: f64,
}

impl Upload {
    /// `None` if we sent something again before `answered`, and no ACK numbers show what came of it.
    pub fn delivery(&self, flow: &Flow, answered: f64) -> Option<Delivery> {
        let has_resent = self.retransmits.iter().any(|at| (self.written..answered).contains(at));
        let doubt_ms = if flow.tick_ms.is_some() { 0.0 } else { self.unevenness(flow) };
        let Some(bytes) = &self.bytes else {
            return (!has_resent).then_some(Delivery { network_ms: flow.rtt_ms, lost_ms: 0.0, doubt_ms });
        };
        let end = i64::try_from(bytes.end).ok()?;
        let mut acks = flow.packets.iter().filter(|packet| packet.arrived > self.written);
        let acks: Vec<&Packet> =
            acks.clone().take(acks.position(|packet| packet.acked >= end)? + 1).collect();
        let round_trip = self.round_trip(flow, acks.last()?);
        let is_one_flight = bytes.end.saturating_sub(bytes.start) <= FIRST_FLIGHT_BYTES;

        // Each ACK of more bytes ends a wait, which is the network's only as far as something shows that.
        let mut delivery = Delivery { network_ms: 0.0, lost_ms: 0.0, doubt_ms };
        let earlier = flow.packets.iter().filter(|packet| packet.arrived <= self.written);
        let mut acked = earlier.map(|packet| packet.acked).max().unwrap_or(0);
        let (mut since, mut backed_up, mut holds) = (self.written, None, 0);
        for ack in acks {
            if ack.acked > acked {
                let wait = (ack.sent - since).max(0.0);
                let lost_ms = self.recovery(since, ack, round_trip).filter(|_| backed_up.is_none());
                holds += u32::from(
                    backed_up.is_some_and(|at| ack.sent - at > PROMPT_READ_MS) && wait > PROMPT_READ_MS,
                );
                let rest = match (backed_up, ack.acked < end) {
                    // A reader that holds us up again sets the pace, so a shorter path would have been no quicker.
                    (_, true) if holds > 1 && (backed_up.is_some() || ack.is_backed_up) => 0.0,
                    (None, true) if wait <= flow.ack_wait_ms() => wait,
                    _ => wait.min(round_trip),
                };
                delivery.network_ms += lost_ms.map_or(rest, |lost_ms| (lost_ms + round_trip).min(wait));
                delivery.lost_ms += lost_ms.unwrap_or(0.0);
                (since, acked, backed_up) = (since.max(ack.sent), ack.acked, None);
            }
            backed_up = match ack.is_backed_up {
                true => backed_up.or(Some(ack.sent)),
                false => backed_up.filter(|at| ack.sent - at > PROMPT_READ_MS),
            };
        }
        // The peer may have delayed its ACK, so the round trip is the better measure where it is enough.
        if is_one_flight && delivery.lost_ms <= 0.0 {
            delivery.network_ms = round_trip;
        }
        Some(Delivery { network_ms: delivery.network_ms.max(round_trip), ..delivery })
    }

    /// The kernel's few samples can each have met a queue on their way back. The peer's timestamps take that out.
    fn round_trip(&self, flow: &Flow, last_ack: &Packet) -> f64 {
        self.hello_ms(flow)
            .into_iter()
            .chain([last_ack.sent - self.written])
            .fold(flow.rtt_ms, f64::min)
            .max(0.0)
    }

    fn hello_ms(&self, flow: &Flow) -> Option<f64> {
        Some(flow.packets.iter().find(|packet| packet.acked > 0)?.sent - self.hello?)
    }

    fn unevenness(&self, flow: &Flow) -> f64 {
        let samples = self.connect_ms.into_iter().chain(self.hello_ms(flow)).map(|ms| ms - flow.rtt_ms);
        samples.chain(flow.path_jitter_ms.map(|(usual, _)| usual)).fold(0.0, f64::max)
    }

    /// How long after `since` we sent the copy that `ack` answers. `None` if the first copy had got there.
    fn recovery(&self, since: f64, ack: &Packet, round_trip: f64) -> Option<f64> {
        let from = self.retransmits.partition_point(|at| *at <= (since - round_trip).max(self.written));
        let copies =
            self.retransmits[from..].iter().take_while(|at| **at + round_trip <= ack.sent + CLOCK_ERROR_MS);
        let latest = *copies.last()?;
        // The echo tells which of our packets the peer had last. Without one, it is taken to be the latest copy.
        let heard = ack.echo.map_or(latest, |echo| echo.acked_until);
        let delay = ack.sent - round_trip - heard;
        let is_answer = heard + CLOCK_ERROR_MS >= latest && delay <= LONGEST_ACK_DELAY_MS;
        // It was the ACK that went missing if the peer reports a duplicate, or has lost packets of its own since.
        let has_lost = ack.skipped > 0 && (!is_answer || (ack.has_data() && delay > DELAYED_ACK_MS));
        let came_before = ack.dsack || ack.is_resent() || has_lost || (ack.has_data() && !is_answer);
        (!came_before)
            .then(|| if is_answer { heard.max(latest) - since } else { ack.sent - since - round_trip })
    }
}

/// Ten segments: what we may send before any ACK.
const FIRST_FLIGHT_BYTES: u64 = 14_000;
/// A tick of the coarsest usual clock.
const CLOCK_ERROR_MS: f64 = 10.0;
/// A burst can fill the window of a peer that reads at once, but not for longer than this.
const PROMPT_READ_MS: f64 = 10.0;
