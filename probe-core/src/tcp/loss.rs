//! Infers loss toward us. The peer does the retransmitting, so no event on this host announces it.

use super::context::{Context, LONGEST_ACK_DELAY_MS, ack_wait_ms};
use super::coverage::Coverage;
use super::packet::{Fate, Packet};
use crate::model::IpTag;

/// No common TCP resends a lone segment sooner: Linux's least retransmission timeout, less a margin for its timer.
pub const MIN_RECOVERY_MS: f64 = 190.0;

/// What is known of the peer's TCP, from which its losses are inferred.
pub(super) struct Sender<'a> {
    /// Which packet was the first surviving copy of which bytes.
    pub sends: &'a Coverage,
    pub ids_count: bool,
    pub has_clock: bool,
    pub context: Context,
}

/// What the packets so far, in the order of sending, show of the sender's state.
#[derive(Default)]
struct Walk {
    /// The end of the furthest bytes sent.
    highest: i64,
    /// The end of the bytes sent that are certainly not waiting for a retransmission.
    settled: i64,
    /// When the sender last answered a keepalive with nothing outstanding, if no data has followed.
    idle_until: Option<f64>,
    /// The packet with which the sender's retransmission timer fired, until new bytes follow it.
    timed_out: Option<usize>,
}

impl Sender<'_> {
    /// Sets each packet's `fate`, `lost` and `idle_until`, and returns the least number of packets that were lost.
    pub fn find_losses(&self, packets: &mut [Packet]) -> u64 {
        let (is_first_copy, witnesses) = (self.first_copies(packets), self.witnesses(packets));
        let mut walk = Walk::default();
        for index in 0..packets.len() {
            let silence =
                index.checked_sub(1).map_or(0.0, |before| packets[index].sent - packets[before].sent);
            let lost_data = self.lost_data(packets, index, silence);
            walk.notice_timeout(index, &packets[index], silence);
            let fate = match is_first_copy[index] {
                true => self.fate(packets, index, witnesses[index], lost_data, &walk),
                false => Fate::First,
            };
            // Missing ids alone prove no loss of data. There must also be a hole in the bytes, or a retransmission.
            let shows_loss = packets[index].start > walk.highest
                || walk.timed_out.is_some()
                || matches!(fate, Fate::Resent { .. });
            walk.notice_keepalive_answer(&packets[index], silence);

            let packet = &mut packets[index];
            (packet.fate, packet.idle_until, packet.lost) =
                (fate, walk.idle_until, if shows_loss { lost_data } else { 0 });
            walk.pass(packet, is_first_copy[index], self.settle(walk.settled, index));
        }
        self.count_losses(packets)
    }

    fn first_copies(&self, packets: &[Packet]) -> Vec<bool> {
        let mut is_first_copy = vec![false; packets.len()];
        self.sends.pieces().iter().for_each(|piece| is_first_copy[piece.packet] = true);
        is_first_copy
    }

    /// For each packet, the first one that was sent before it and yet speaks of later bytes. That proves an earlier
    /// copy; a packet that was merely overtaken has no such witness.
    fn witnesses(&self, packets: &[Packet]) -> Vec<Option<usize>> {
        let mut witnesses = vec![None; packets.len()];
        // With neither ids nor a clock, the order of sending is not known.
        if !self.ids_count && !self.has_clock {
            return witnesses;
        }
        // The packets that each began further on than any before them.
        let mut leaders: Vec<usize> = Vec::new();
        for (index, packet) in packets.iter().enumerate() {
            let ahead = leaders.partition_point(|&leader| packets[leader].start <= packet.start);
            witnesses[index] = leaders.get(ahead).copied();
            if leaders.last().is_none_or(|&leader| packets[leader].start < packet.start) {
                leaders.push(index);
            }
        }
        witnesses
    }

    /// The packets missing before this one that must have held data. In a silence, one a second may have been the answer
    /// to our keepalive. Others may have been ACKs, if we sent anything.
    fn lost_data(&self, packets: &[Packet], index: usize, silence: f64) -> u32 {
        let lost_answers = if self.context.keepalive { (silence / KEEPALIVE_MS) as u32 } else { 0 };
        let acks_more = index > 0 && packets[index].acked > packets[index - 1].acked;
        let lost_acks = if acks_more { self.context.own_retransmits.saturating_add(1) } else { 0 };
        packets[index].skipped.saturating_sub(lost_answers).saturating_sub(lost_acks)
    }

    /// Whether the first copy that we got of some bytes was the first that the peer sent.
    fn fate(
        &self,
        packets: &[Packet],
        index: usize,
        witness: Option<usize>,
        lost_data: u32,
        walk: &Walk,
    ) -> Fate {
        let packet = &packets[index];
        // A sender that missed our ACKs starts over from bytes that we already hold, and goes on once that is acknowledged.
        let restart = walk
            .timed_out
            .filter(|&repeat| packet.sent - packets[repeat].sent < ack_wait_ms(self.context.rtt_ms));
        let one_way_from = i64::try_from(self.context.one_way_from.0).unwrap_or(i64::MAX);
        let leaves_no_hole =
            packet.start == walk.highest && walk.settled == walk.highest && walk.highest >= one_way_from;
        match witness {
            Some(proof) => Fate::Resent { not_before: self.first_try(packets, proof) },
            None if restart.is_some() => Fate::AfterTimeout,
            None if index > 0 && leaves_no_hole => {
                self.after_silence(packets, index, lost_data, walk.idle_until.is_some())
            }
            None => Fate::First,
        }
    }

    /// A lost last segment, or a whole lost flight, leaves no hole and comes back with a fresh timestamp.
    fn after_silence(&self, packets: &[Packet], index: usize, lost: u32, was_idle: bool) -> Fate {
        let (before, packet) = (&packets[index - 1], &packets[index]);
        let resent = Fate::Resent { not_before: self.first_try(packets, index) };
        match (self.ids_count, lost, packet.skipped) {
            _ if packet.sent - before.sent < MIN_RECOVERY_MS => Fate::First,
            (true, 1.., _) => resent,
            (true, 0, 0) => Fate::First,
            (false, ..) if self.follows_outage(packets, index) => resent,
            // It is the first to acknowledge bytes that the peer has long had, so earlier packets did not get through.
            _ if packet.acked > before.acked
                && packet.echo.is_some_and(|echo| echo.lag > LONGEST_ACK_DELAY_MS) =>
            {
                Fate::AfterTimeout
            }
            // After a timeout only one packet may leave.
            _ if self.opens_a_flight(packets, index) => Fate::First,
            (false, ..) if was_idle => Fate::First,
            _ => Fate::Unproven,
        }
    }

    /// Whether more than one packet left before an ACK can have got back.
    fn opens_a_flight(&self, packets: &[Packet], index: usize) -> bool {
        let next = packets[index + 1..].iter().take(NEAR_PACKETS).find(|packet| packet.has_data());
        packets[index].count() > 1
            || next.is_some_and(|next| next.sent - packets[index].sent < self.context.rtt_ms / 2.0)
    }

    /// Whether two keepalives went unanswered before this packet, on a path that has answered others. Or else whether
    /// Linux gave it the new flow label of a timeout.
    fn follows_outage(&self, packets: &[Packet], index: usize) -> bool {
        let (Some(before), packet) = (index.checked_sub(1).map(|index| &packets[index]), &packets[index])
        else {
            return false;
        };
        let relabelled =
            matches!((before.ip, packet.ip), (IpTag::FlowLabel(old), IpTag::FlowLabel(new)) if old != new);
        let probe_due = before.arrived.max(self.context.keepalive_from)
            + 2.0 * (KEEPALIVE_MS + KEEPALIVE_SLACK_MS)
            + 2.0 * self.context.rtt_ms;
        relabelled || (self.context.keepalives_pass && packet.sent > probe_due)
    }

    /// The earliest that the copies which are missing before a packet can have left, as timeouts double.
    fn first_try(&self, packets: &[Packet], index: usize) -> f64 {
        let packet = &packets[index];
        let follows_silence = || {
            packets[..index].iter().rev().take(NEAR_PACKETS).any(|before| {
                matches!(before.fate, Fate::Unproven | Fate::AfterTimeout)
                    && packet.sent - before.sent < ack_wait_ms(self.context.rtt_ms)
            })
        };
        if !self.ids_count && (!packet.has_data() || self.follows_outage(packets, index) || follows_silence())
        {
            return f64::NEG_INFINITY;
        }
        // The copies went missing before some earlier packet, so this one does not date them.
        if self.ids_count && packet.skipped == 0 {
            return f64::NEG_INFINITY;
        }
        let timeout = 2.0 * self.context.rtt_ms + RECOVERY_ALLOWANCE_MS;
        packet.sent - timeout * (2f64.powi(packet.skipped.clamp(1, 16) as i32) - 1.0)
    }

    /// Advances over the bytes whose first surviving copy is among the packets up to `sent`.
    fn settle(&self, settled: i64, sent: usize) -> i64 {
        let pieces = self.sends.pieces();
        let next = pieces.partition_point(|piece| piece.end <= settled);
        pieces[next..]
            .iter()
            .take_while(|piece| piece.packet <= sent)
            .last()
            .map_or(settled, |piece| piece.end)
    }

    /// Ids count lost packets one by one. Without them, each run of resent bytes shows at least one.
    fn count_losses(&self, packets: &[Packet]) -> u64 {
        // Where packets overtake each other, those that are missing at the very end may still be on their way.
        let overtaken = packets.iter().filter(|packet| packet.is_overtaken && !packet.is_resent());
        let reordering_ms = overtaken.map(|packet| packet.arrived - packet.sent).fold(0.0, f64::max);
        let end = packets.iter().map(|packet| packet.arrived).fold(0.0, f64::max);
        let is_overdue = |packet: &Packet| packet.sent + reordering_ms <= end;
        let copies = self.sends.pieces().iter().map(|piece| &packets[piece.packet]);
        let resent: Vec<bool> = copies.map(|packet| packet.is_resent() && is_overdue(packet)).collect();
        let runs = resent.chunk_by(|a, b| a == b).filter(|run| run[0]).count();
        packets
            .iter()
            .filter(|packet| is_overdue(packet))
            .map(|packet| u64::from(packet.lost))
            .sum::<u64>()
            .max(runs as u64)
    }
}

impl Walk {
    /// Bytes that we already hold, after a silence as long as a timeout: our ACKs did not get through.
    fn notice_timeout(&mut self, index: usize, packet: &Packet, silence: f64) {
        if packet.has_data() && packet.start < self.settled && silence >= MIN_RECOVERY_MS {
            self.timed_out = Some(index);
        }
    }

    /// An empty packet from the very end of the stream proves that the sender had nothing more, lost or not.
    fn notice_keepalive_answer(&mut self, packet: &Packet, silence: f64) {
        let is_at_the_end = packet.start == self.settled && self.settled == self.highest;
        if !packet.has_data() && is_at_the_end && silence > KEEPALIVE_MS / 2.0 {
            self.idle_until = Some(packet.sent);
        }
    }

    fn pass(&mut self, packet: &Packet, is_first_copy: bool, settled: i64) {
        self.idle_until.take_if(|_| packet.has_data());
        self.timed_out.take_if(|_| is_first_copy);
        (self.highest, self.settled) = (self.highest.max(packet.end), settled);
    }
}

/// Marks the data segments that did not simply continue the stream when they arrived.
pub(super) fn mark_disturbed(packets: &mut [Packet], by_arrival: &[usize]) {
    let (mut highest, mut announced) = (0, 0);
    for &index in by_arrival {
        let packet = &mut packets[index];
        if packet.has_data() {
            (packet.disturbed, packet.is_overtaken) = (packet.start != highest, packet.start < announced);
            highest = highest.max(packet.end);
        }
        announced = announced.max(packet.start);
    }
}

pub(super) const KEEPALIVE_MS: f64 = 1000.0;
/// The kernel's timer wheel can fire a one-second timer up to an eighth late.
const KEEPALIVE_SLACK_MS: f64 = 150.0;
/// What a sender waits beyond two round trips before it resends.
const RECOVERY_ALLOWANCE_MS: f64 = 250.0;
/// Bare ACKs that may stand between two packets of one flight.
const NEAR_PACKETS: usize = 4;
