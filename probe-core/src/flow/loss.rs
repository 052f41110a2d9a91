//! Infers loss toward us. The peer does the retransmitting, so no event on this host announces it.

use super::{Context, Fate, Flow, Packet};
use crate::trace::IpTag;

/// No common TCP resends a lone segment sooner: Linux's least retransmission timeout, less a margin for its timer.
pub const MIN_RECOVERY_MS: f64 = 190.0;

/// Sets each packet's `fate`, `lost` and `idle_until`, and returns the least number of packets that were lost.
pub fn find(flow: &mut Flow, context: Context) -> u64 {
    let mut is_first_copy = vec![false; flow.packets.len()];
    for piece in flow.sends.pieces() {
        is_first_copy[piece.packet] = true;
    }
    let witnesses = witnesses(flow);
    let one_way_from = i64::try_from(context.one_way_from.0).unwrap_or(i64::MAX);

    let mut highest = 0;
    let mut idle_until = None;
    // The packet with which the sender's retransmission timer fired, until new bytes follow it.
    let mut timed_out = None;
    // The end of the bytes sent so far that are certainly not waiting for a retransmission.
    let mut settled = 0;
    for index in 0..flow.packets.len() {
        let packet = &flow.packets[index];
        let before = index.checked_sub(1).map(|index| &flow.packets[index]);
        let silence = before.map_or(0.0, |before| packet.sent - before.sent);
        let lost_answers = if context.keepalive { (silence / KEEPALIVE_MS) as u32 } else { 0 };
        let lost_data = packet.skipped.saturating_sub(lost_answers);

        if packet.has_data() && packet.start < settled && silence >= MIN_RECOVERY_MS {
            timed_out = Some(index);
        }

        let fate = match (witnesses[index], before) {
            _ if !is_first_copy[index] => Fate::First,
            (Some(witness), _) => Fate::Resent { not_before: first_try(witness, flow, context) },
            // A sender that missed our ACKs starts over from bytes that we already hold.
            (None, Some(_))
                if let Some(repeat) = timed_out
                    .filter(|&repeat| packet.sent - flow.packets[repeat].sent < flow.ack_wait_ms()) =>
            {
                Fate::Resent { not_before: first_try(repeat, flow, context) }
            }
            (None, Some(_)) if packet.start == highest && settled == highest && highest >= one_way_from => {
                after_silence(index, lost_data, idle_until.is_some(), flow, context)
            }
            _ => Fate::First,
        };
        let shows_loss = packet.start > highest || matches!(fate, Fate::Resent { .. });
        let answers_keepalive = !packet.has_data() && packet.start == settled && settled == highest;
        if answers_keepalive && silence > KEEPALIVE_MS / 2.0 {
            idle_until = Some(packet.sent);
        }

        let packet = &mut flow.packets[index];
        (packet.fate, packet.idle_until) = (fate, idle_until);
        packet.lost = if shows_loss { lost_data } else { 0 };
        if packet.has_data() {
            idle_until = None;
        }
        timed_out.take_if(|_| is_first_copy[index]);
        highest = highest.max(packet.end);
        settled = settle(flow, settled, index);
    }

    let resent: Vec<bool> = flow.sends.pieces().iter().map(|p| flow.packets[p.packet].is_resent()).collect();
    let runs = resent.chunk_by(|a, b| a == b).filter(|run| run[0]).count();
    flow.packets.iter().map(|packet| u64::from(packet.lost)).sum::<u64>().max(runs as u64)
}

/// Marks the data segments that did not simply continue the stream when they arrived.
pub fn mark_disturbed(packets: &mut [Packet], by_arrival: &[usize]) {
    let mut highest = 0;
    for &index in by_arrival {
        let packet = &mut packets[index];
        if packet.has_data() {
            packet.disturbed = packet.start != highest;
            highest = highest.max(packet.end);
        }
    }
}

/// For each packet, the first one that was sent before it and yet speaks of later bytes. That proves an earlier
/// copy; a packet that was merely overtaken has no such witness.
fn witnesses(flow: &Flow) -> Vec<Option<usize>> {
    let mut witnesses = vec![None; flow.packets.len()];
    if !flow.ids_count && flow.tick_ms.is_none() {
        return witnesses;
    }
    // The packets that each began further on than any before them.
    let mut leaders: Vec<usize> = Vec::new();
    for (index, packet) in flow.packets.iter().enumerate() {
        let ahead = leaders.partition_point(|&leader| flow.packets[leader].start <= packet.start);
        witnesses[index] = leaders.get(ahead).copied();
        if leaders.last().is_none_or(|&leader| flow.packets[leader].start < packet.start) {
            leaders.push(index);
        }
    }
    witnesses
}

/// A lost last segment, or a whole lost flight, leaves no hole and comes back with a fresh timestamp.
fn after_silence(index: usize, lost: u32, was_idle: bool, flow: &Flow, context: Context) -> Fate {
    let (before, packet) = (&flow.packets[index - 1], &flow.packets[index]);
    let resent = Fate::Resent { not_before: first_try(index, flow, context) };
    match (flow.ids_count, lost, packet.skipped) {
        _ if packet.sent - before.sent < MIN_RECOVERY_MS => Fate::First,
        (true, 1.., _) => resent,
        (true, 0, 0) => Fate::First,
        (false, ..) if follows_outage(index, flow, context) => resent,
        (false, ..) if was_idle => Fate::First,
        _ => Fate::Unproven,
    }
}

/// Whether a keepalive went unanswered before this packet, or Linux gave it the new flow label of a timeout.
fn follows_outage(index: usize, flow: &Flow, context: Context) -> bool {
    let (Some(before), packet) =
        (index.checked_sub(1).map(|index| &flow.packets[index]), &flow.packets[index])
    else {
        return false;
    };
    let relabelled =
        matches!((before.ip, packet.ip), (IpTag::FlowLabel(old), IpTag::FlowLabel(new)) if old != new);
    let probe_due = before.arrived + KEEPALIVE_MS + KEEPALIVE_SLACK_MS + 2.0 * flow.rtt_ms;
    relabelled || (context.keepalive && packet.sent > probe_due)
}

/// The earliest that the copies which are missing before a packet can have left, as timeouts double.
fn first_try(index: usize, flow: &Flow, context: Context) -> f64 {
    let packet = &flow.packets[index];
    if !flow.ids_count && (!packet.has_data() || follows_outage(index, flow, context)) {
        return f64::NEG_INFINITY;
    }
    let timeout = 2.0 * flow.rtt_ms + RECOVERY_ALLOWANCE_MS;
    packet.sent - timeout * (2f64.powi(packet.skipped.clamp(1, 16) as i32) - 1.0)
}

/// Advances over the bytes whose first surviving copy is among the packets up to `sent`.
fn settle(flow: &Flow, settled: i64, sent: usize) -> i64 {
    let pieces = flow.sends.pieces();
    let next = pieces.partition_point(|piece| piece.end <= settled);
    pieces[next..].iter().take_while(|piece| piece.packet <= sent).last().map_or(settled, |piece| piece.end)
}

const KEEPALIVE_MS: f64 = 1000.0;
/// The kernel's timer wheel can fire a one-second timer up to an eighth late.
const KEEPALIVE_SLACK_MS: f64 = 150.0;
/// What a sender waits beyond two round trips before it resends.
const RECOVERY_ALLOWANCE_MS: f64 = 250.0;
