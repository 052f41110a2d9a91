//! Whether the sender's congestion window can have held a packet back.

use super::context::DELAYED_ACK_MS;
use super::flow::Flow;
use super::loss::MIN_RECOVERY_MS;
use super::packet::Fate;
use crate::model::Offset;

/// What the sender had in flight.
pub struct Window<'a> {
    flow: &'a Flow,
    /// The packets with data, in the order of sending.
    data: Vec<usize>,
    /// For each of them, the earliest that we can have acknowledged it and all before it.
    acked: Vec<f64>,
    /// For each of them, the packets on the wire up to and including it.
    counts: Vec<i64>,
    /// When loss or reordering first gave the sender cause to cut its window.
    cut_from: f64,
}

impl<'a> Window<'a> {
    /// It takes one pass over the flow, and then answers for any packet.
    pub fn new(flow: &'a Flow) -> Self {
        let data: Vec<usize> = (0..flow.packets.len()).filter(|&n| flow.packets[n].has_data()).collect();
        let (mut latest, mut count) = (f64::NEG_INFINITY, 0);
        let (mut acked, mut counts) = (Vec::new(), Vec::new());
        for packet in data.iter().map(|&n| &flow.packets[n]) {
            let ready = flow.ready(Offset(packet.end.max(0) as u64)).filter(|_| !packet.disturbed);
            latest = latest.max(ready.unwrap_or(packet.arrived).min(packet.arrived));
            count += packet.count() + i64::from(packet.skipped);
            acked.push(latest);
            counts.push(count);
        }
        let troubled = flow.packets.iter().find(|packet| packet.disturbed || packet.is_resent());
        Self { flow, data, acked, counts, cut_from: troubled.map_or(f64::INFINITY, |packet| packet.sent) }
    }

    /// Whether the packet before this one was part of a recovery, which can leave a window of one.
    pub fn was_collapsed(&self, packet: usize) -> bool {
        let previous = self.data.partition_point(|&n| n < packet).checked_sub(1);
        previous.is_some_and(|n| {
            matches!(self.flow.packets[self.data[n]].fate, Fate::Resent { .. } | Fate::AfterTimeout)
        })
    }

    /// Whether the window may have been full after the packet before this one, and this one left when an ACK was due.
    ///
    /// The echoes show just which ACKs the sender had, and when. With `is_lenient` it may also have been slow to act on one.
    pub fn may_have_held(&self, packet: usize, is_lenient: bool) -> bool {
        let Some(previous) = self.data.partition_point(|&n| n < packet).checked_sub(1) else { return false };
        let was_collapsed = self.was_collapsed(packet);
        let (flow, before, packet) =
            (self.flow, &self.flow.packets[self.data[previous]], &self.flow.packets[packet]);
        let oldest_unacked = |heard: f64| self.acked.partition_point(|&acked| acked <= heard).min(previous);
        let is_full = |oldest: usize| {
            let acked = oldest.checked_sub(1).map_or(0, |n| self.counts[n]);
            let smallest_window = match was_collapsed {
                true => 1,
                false if packet.sent > self.cut_from => SMALLEST_WINDOW,
                false => INITIAL_WINDOW + (acked - INITIAL_WINDOW).max(0) / ACKS_TO_GROW,
            };
            self.counts[previous] - acked >= smallest_window
        };

        let echoes = before.echo.zip(packet.echo);
        // A sender that hears nothing sends one more packet when its timer fires.
        let is_probe = |heard: f64, heard_since: f64| {
            heard_since - heard < flow.slack_ms() && packet.sent - before.sent >= MIN_RECOVERY_MS
        };
        let by_echo = echoes.is_some_and(|(before, own)| {
            is_full(oldest_unacked(before.acked_until + flow.slack_ms()))
                && (own.lag <= flow.slack_ms() + SENDER_MS || is_probe(before.acked_until, own.acked_until))
        });
        // A delayed ACK also waits for the next packet.
        let oldest = oldest_unacked(before.sent - flow.rtt_ms);
        let ack_due = self.acked[(oldest + 1).min(previous)] + flow.rtt_ms + DELAYED_ACK_MS;
        by_echo || ((is_lenient || echoes.is_none()) && is_full(oldest) && packet.sent <= ack_due)
    }
}

/// Linux starts with 10 packets; one may be waiting for a delayed ACK that we cannot see.
const INITIAL_WINDOW: i64 = 9;
/// Slow start adds a packet for each one that is acknowledged, but only while the window is in use.
const ACKS_TO_GROW: i64 = 4;
/// After a loss. One packet in flight is also Nagle's rule, which is a buffer.
const SMALLEST_WINDOW: i64 = 2;
/// What a busy or pacing sender may take to act on an ACK.
const SENDER_MS: f64 = 2.0;
