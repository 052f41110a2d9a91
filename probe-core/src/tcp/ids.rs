//! Decides whether IPv4 ids count the packets of this flow.

use super::packet::{FULL_BYTES, LONGEST_PACKET_BYTES, Packet};
use crate::model::IpTag;

/// Sets each packet's `id` and `skipped`, if the ids run on.
pub fn number(packets: &mut [Packet], rtt_ms: f64) -> bool {
    let Some(ids) = unwrap(packets) else { return false };
    let mut order: Vec<usize> = (0..packets.len()).collect();
    order.sort_by_key(|&index| ids[index]);
    // A NIC can merge packets and not say so. One that is longer than any packet may then stand for several ids.
    for pair in order.windows(2) {
        let (packet, step) = (&mut packets[pair[0]], ids[pair[1]] - ids[pair[0]]);
        if packet.count == 1 && packet.end - packet.start > LONGEST_PACKET_BYTES {
            packet.count = step.clamp(1, (packet.end - packet.start - 1) / FULL_BYTES + 1);
        }
    }
    let skip = |pair: &[usize]| ids[pair[1]] - ids[pair[0]] - packets[pair[0]].count;

    let (mut exact, mut impossible) = (0, 0);
    let disturbed = packets.windows(2).any(|pair| pair[1].start != pair[0].end);
    for pair in order.windows(2) {
        let (before, after) = (&packets[pair[0]], &packets[pair[1]]);
        match skip(pair) {
            0 => exact += 1,
            // No loss is repaired within a round trip. A counter that other flows share skips like this.
            1.. if !disturbed
                && before.has_data()
                && after.sent - before.sent < rtt_ms.max(QUICKEST_REPAIR_MS) =>
            {
                impossible += 1;
            }
            _ => {}
        }
    }
    let steps = order.len().saturating_sub(1);
    if exact < MIN_EXACT_STEPS || exact * 100 < steps * MIN_EXACT_PERCENT || impossible > 1 {
        return false;
    }

    let skips: Vec<(usize, i64)> = order.windows(2).map(|pair| (pair[1], skip(pair))).collect();
    for (index, skipped) in skips {
        packets[index].skipped = u32::try_from(skipped).unwrap_or(0);
    }
    for (packet, id) in packets.iter_mut().zip(ids) {
        packet.id = Some(id);
    }
    true
}

fn unwrap(packets: &[Packet]) -> Option<Vec<i64>> {
    let mut last: Option<(u16, i64)> = None;
    let unwrapped = packets.iter().map(|packet| {
        let IpTag::Id(raw) = packet.ip else { return None };
        let id = last.map_or(0, |(before, id)| id + i64::from(raw.wrapping_sub(before) as i16));
        // A closed socket answers with id 0.
        if raw == 0 && !packet.has_data() {
            return Some(last.map_or(0, |(_, id)| id));
        }
        last = Some((raw, id));
        Some(id)
    });
    unwrapped.collect()
}

/// Random ids do not follow each other three times by chance.
const MIN_EXACT_STEPS: usize = 3;
/// Leaves room for the skips of a very lossy path.
const MIN_EXACT_PERCENT: usize = 70;
const QUICKEST_REPAIR_MS: f64 = 100.0;
