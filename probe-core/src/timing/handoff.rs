//! Estimates when the sender gave each piece to TCP.
//!
//! A timestamp says when a segment left. That is later than the handoff if TCP held it, for loss recovery or for
//! a full congestion window, and such a wait is the network's.

use super::batches;
use super::batches::{Batch, SLOWEST_PACE};
use crate::model::Offset;
use crate::tcp::{Carriers, DELAYED_ACK_MS, Fate, Flow, Packet};

pub struct Handoff {
    pub times: Vec<f64>,
    /// The pieces whose time is an estimate, because TCP held them.
    pub held: Vec<bool>,
    /// The usual time to make one piece, from those that were not held.
    pub pace: Option<f64>,
}

/// `carriers` are each piece's packets. A `suspect` packet is taken for a retransmission.
pub fn estimate(flow: &Flow, carriers: &[Carriers], suspect: Option<usize>) -> Handoff {
    let left: Vec<f64> = carriers.iter().map(|carriers| flow.packets[carriers.last].sent).collect();
    let batches = batches::group(&left);
    let is_resent = |piece: usize| {
        flow.packets[carriers[piece].lead].is_resent() || suspect == Some(carriers[piece].lead)
    };
    let window = Window::new(flow);
    let waits: Vec<Wait> = (0..batches.len())
        .map(|n| match batches[n].pieces().any(is_resent) {
            true => Wait::Recovery,
            false if n == 0 => Wait::Free,
            false => window.wait(carriers[batches[n].first].last),
        })
        .collect();

    // The batches that TCP had no reason to hold show how the sender behaves of its own accord.
    let free = || batches.iter().zip(&waits).filter(|(_, wait)| **wait == Wait::Free).map(|(batch, _)| batch);
    let own_batch = batches::usual_batch(free());
    let is_backlog = |batch: &Batch| batch.len > if own_batch > 1 { 2 * own_batch } else { 1 };

    let rough_pace = batches::rough_pace(&batches);
    let mut held_batches = vec![false; batches.len()];
    for (n, batch) in batches.iter().enumerate() {
        let draining = n > 0 && held_batches[n - 1] && batch.start - batches[n - 1].end < flow.ack_wait_ms();
        held_batches[n] = match waits[n] {
            Wait::Recovery => true,
            Wait::Window if is_backlog(batch) => true,
            _ => {
                draining
                    && (is_backlog(batch)
                        || batch.is_hurried(&batches[n - 1], rough_pace)
                        || (own_batch == 1 && batches.get(n + 1).is_some_and(is_backlog)))
            }
        };
    }
    let held: Vec<bool> = batches
        .iter()
        .zip(held_batches)
        .flat_map(|(batch, held)| batch.pieces().map(move |_| held))
        .collect();

    let spans = batches.chunk_by(|a, b| held[a.first] == held[b.first]).filter(|span| !held[span[0].first]);
    let unheld: Vec<Vec<Batch>> = spans.map(|span| batches::rejoin(span, rough_pace)).collect();
    let pace = batches::pace(unheld.iter().flat_map(|span| span.windows(2)));

    let mut times = left;
    let mut first = 0;
    for run in held.chunk_by(|a, b| a == b) {
        if run[0] {
            let not_before = not_before(&flow.packets[carriers[first].lead]);
            place(&mut times, first..first + run.len(), not_before, pace, own_batch);
        }
        first += run.len();
    }
    Handoff { times, held, pace }
}

#[derive(Clone, Copy, PartialEq)]
enum Wait {
    Free,
    /// The congestion window may have been full, and it left when an ACK was due.
    Window,
    Recovery,
}

/// What the sender had in flight.
struct Window<'a> {
    flow: &'a Flow,
    /// The packets with data, in the order of sending.
    data: Vec<usize>,
    /// For each of them, the earliest that the sender can have had an ACK for it and all before it.
    acked: Vec<f64>,
    /// For each of them, the packets on the wire up to and including it.
    counts: Vec<i64>,
    /// When loss or reordering first gave the sender cause to cut its window.
    cut_from: f64,
}

impl<'a> Window<'a> {
    fn new(flow: &'a Flow) -> Self {
        let data: Vec<usize> = (0..flow.packets.len()).filter(|&n| flow.packets[n].has_data()).collect();
        let (mut latest, mut count) = (f64::NEG_INFINITY, 0);
        let (mut acked, mut counts) = (Vec::new(), Vec::new());
        for packet in data.iter().map(|&n| &flow.packets[n]) {
            let ready = flow.ready(Offset(packet.end.max(0) as u64)).filter(|_| !packet.disturbed);
            latest = latest.max(ready.unwrap_or(packet.arrived).min(packet.arrived) + flow.rtt_ms);
            count += packet.count() + i64::from(packet.skipped);
            acked.push(latest);
            counts.push(count);
        }
        let troubled = flow.packets.iter().find(|packet| packet.disturbed || packet.is_resent());
        Self { flow, data, acked, counts, cut_from: troubled.map_or(f64::INFINITY, |packet| packet.sent) }
    }

    fn wait(&self, packet: usize) -> Wait {
        let Some(previous) = self.data.partition_point(|&n| n < packet).checked_sub(1) else {
            return Wait::Free;
        };
        let (before, sent) = (self.flow.packets[self.data[previous]].sent, self.flow.packets[packet].sent);
        let oldest = self.acked.partition_point(|&acked| acked <= before).min(previous);
        let in_flight = self.counts[previous] - oldest.checked_sub(1).map_or(0, |n| self.counts[n]);
        let smallest_window = if sent > self.cut_from { SMALLEST_WINDOW } else { INITIAL_WINDOW };
        // A delayed ACK also waits for the next packet.
        let ack_due = self.acked[(oldest + 1).min(previous)] + DELAYED_ACK_MS;
        if in_flight >= smallest_window && sent <= ack_due { Wait::Window } else { Wait::Free }
    }
}

fn not_before(packet: &Packet) -> f64 {
    let idle_until = packet.idle_until.unwrap_or(f64::NEG_INFINITY);
    match packet.fate {
        Fate::Resent { not_before } => not_before.max(idle_until),
        Fate::First | Fate::Unproven => idle_until,
    }
}

/// Spreads held pieces between their neighbours, never later than they in fact left.
fn place(
    times: &mut [f64],
    run: std::ops::Range<usize>,
    not_before: f64,
    pace: Option<f64>,
    batch_len: usize,
) {
    let count = run.len() as f64;
    let before = run.start.checked_sub(1).map(|n| times[n]);
    // The next batch's first piece was made a whole batch before that batch left.
    let after = times.get(run.end).map(|after| after - pace.unwrap_or(0.0) * (batch_len - 1) as f64);
    let (first, step) = match (before, after, pace) {
        (Some(before), Some(after), _) => {
            let even = ((after - before) / (count + 1.0)).max(0.0);
            let step = pace.filter(|pace| even > pace * SLOWEST_PACE).unwrap_or(even);
            (not_before.min(after - count * step).max(before + step), step)
        }
        (Some(before), None, pace) => {
            let step = pace.unwrap_or((times[run.end - 1] - before) / count);
            (not_before.max(before + step), step)
        }
        (None, Some(after), Some(pace)) => (after - count * pace, pace),
        (None, ..) => return,
    };
    let mut next = times.get(run.end).copied().unwrap_or(f64::INFINITY);
    for (position, time) in times[run.clone()].iter_mut().enumerate().rev() {
        let batch_end = ((position / batch_len + 1) * batch_len).min(run.len()) - 1;
        next = next.min(*time).min(first + batch_end as f64 * step);
        *time = next.max(before.unwrap_or(f64::NEG_INFINITY));
    }
}

/// Linux starts with 10 packets; one may be waiting for a delayed ACK that we cannot see.
const INITIAL_WINDOW: i64 = 9;
/// After a loss. One packet in flight is also Nagle's rule, which is a buffer.
const SMALLEST_WINDOW: i64 = 2;
