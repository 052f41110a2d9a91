//! Estimates when the sender gave each piece to TCP.
//!
//! A timestamp says when a segment left. That is later than the handoff if TCP held it, for loss recovery, for a full
//! congestion window or to pace a burst, and such a wait is the network's.

use std::ops::Range;

use super::batches::{self, Batch, SLOWEST_PACE};
use crate::model::Offset;
use crate::tcp::{Carriers, Fate, Flow, Packet, Window};

pub struct Handoff {
    pub times: Vec<f64>,
    /// The pieces whose time is an estimate, because TCP held them.
    pub held: Vec<bool>,
    /// The usual time to make one piece, from those that were not held.
    pub pace: Option<f64>,
}

/// Why a batch may have left later than TCP was given it.
#[derive(Clone, Copy, PartialEq)]
enum Wait {
    Free,
    /// The congestion window may have been full, and it left when an ACK was due.
    Window,
    /// It is the rest of a write that TCP had cut into segments.
    Rest,
    Recovery,
}

/// What is known of how the pieces left.
pub struct Departures<'a> {
    pub flow: &'a Flow,
    /// Each piece's packets.
    pub carriers: &'a [Carriers],
    /// Pieces that end at the same offset were one write.
    pub ends: &'a [Offset],
    /// Under Nagle's algorithm, a wait for an ACK is the sender's own choice.
    pub is_nagled: bool,
}

/// The packets that `was_lost` names are taken for retransmissions. `lean` is as in a [`Theory`](super::history::Theory).
pub fn estimate(departures: Departures, was_lost: impl Fn(usize) -> bool, lean: f64) -> Handoff {
    let Departures { flow, carriers, ends, is_nagled } = departures;
    let left = |carriers: &Carriers| {
        let last = flow.packets[carriers.last].sent;
        if is_nagled { last } else { last.min(flow.packets[carriers.first].sent) }
    };
    let mut times: Vec<f64> = carriers.iter().map(left).collect();
    let batches = batches::group(&times);
    let mut waits = waits(flow, carriers, &batches, was_lost, lean < 0.0);
    waits.iter_mut().filter(|wait| is_nagled && **wait != Wait::Recovery).for_each(|wait| *wait = Wait::Free);

    // The batches that TCP had no reason to hold show how the sender behaves of its own accord.
    let own_batch = batches::own_batch(&sends(&batches, &waits).concat());
    let with_its_rest = |batch: &Batch| Batch {
        end: flow.packets[carriers[batch.pieces().end - 1].last].sent.max(batch.end),
        ..*batch
    };
    let waits = confirm(flow, &batches.iter().map(with_its_rest).collect::<Vec<_>>(), waits, own_batch);
    let rough_pace = batches::rough_pace(&batches);
    let sends: Vec<Vec<Batch>> =
        sends(&batches, &waits).iter().map(|span| batches::rejoin(span, rough_pace)).collect();
    let pace = batches::pace(sends.iter().flat_map(|span| span.windows(2)), times.len());

    let held =
        batches.iter().zip(&waits).flat_map(|(batch, wait)| batch.pieces().map(|_| *wait != Wait::Free));
    let mut next = 0;
    for run in waits.chunk_by(|a, b| (*a == Wait::Free) == (*b == Wait::Free)) {
        let (first, end) = (next, next + run.len());
        next = end;
        if run[0] == Wait::Free {
            continue;
        }
        let pieces = batches[first].first..batches[end - 1].pieces().end;
        let lead = carriers[pieces.start].lead;
        // The first piece after the run was made a whole batch before that batch left.
        let after = batches.get(end).map(|after| after.start - pace.unwrap_or(0.0) * (after.len - 1) as f64);
        // A short segment had emptied the sender's queue, unless it was a retransmission.
        let is_recovery = run.contains(&Wait::Recovery);
        let mut emptied = f64::NEG_INFINITY;
        let floor = |piece: usize| {
            let before = piece
                .checked_sub(1)
                .map(|before| carriers[before].last)
                .filter(|last| *last != carriers[piece].first);
            let short = before.filter(|last| !flow.is_cut(*last) && !is_recovery);
            emptied = short.map_or(emptied, |last| flow.packets[last].sent);
            emptied
        };
        let goes_on = batches.get(end).zip(pace).is_some_and(|(next, pace)| {
            next.start - batches[end - 1].end < pace * next.len.max(own_batch) as f64 * batches::PAUSE
        });
        let run = Run { floors: pieces.clone().map(floor).collect(), ends, pieces, after, goes_on, pace };
        let is_flush = |before: Batch| {
            before.len > 2 * own_batch && batches[first].start - before.end < PACED * flow.ack_wait_ms()
        };
        match first.checked_sub(1).map(|before| batches[before]) {
            None => run.place_opening(&mut times, flow, lead, lean),
            Some(before) if waits[first] == Wait::Rest || is_flush(before) => {
                run.place_flush(&mut times, before)
            }
            Some(_) if lean > 0.0 && goes_on => run.place_between(&mut times, f64::INFINITY, own_batch),
            Some(_) => run.place_between(&mut times, not_before(&flow.packets[lead]), own_batch),
        }
    }
    Handoff { times, held: held.collect(), pace }
}

fn waits(
    flow: &Flow,
    carriers: &[Carriers],
    batches: &[Batch],
    was_lost: impl Fn(usize) -> bool,
    is_lenient: bool,
) -> Vec<Wait> {
    let is_recovered = |piece: usize| {
        let packet = &flow.packets[carriers[piece].lead];
        // Without a clock, only its neighbours show when a packet that they overtook had left.
        matches!(packet.fate, Fate::Resent { .. } | Fate::AfterTimeout)
            || (packet.is_overtaken && flow.tick_ms.is_none())
            || was_lost(carriers[piece].lead)
    };
    let window = Window::new(flow);
    let wait = |batch: &Batch| {
        let (own, before) = (carriers[batch.first], batch.first.checked_sub(1).map(|piece| carriers[piece]));
        match before {
            _ if batch.pieces().any(is_recovered) => Wait::Recovery,
            Some(before) if before.first != before.last && before.last == own.first => Wait::Rest,
            _ if !window.may_have_held(own.first, is_lenient) => Wait::Free,
            _ if window.was_collapsed(own.first) => Wait::Recovery,
            _ => Wait::Window,
        }
    };
    batches.iter().map(wait).collect()
}

/// A full window held something only if a backlog follows. And what drains behind a held batch was held too.
fn confirm(flow: &Flow, batches: &[Batch], mut waits: Vec<Wait>, own_batch: usize) -> Vec<Wait> {
    let is_backlog = |batch: &Batch| batch.len > if own_batch > 1 { 2 * own_batch } else { 1 };
    let rough_pace = batches::rough_pace(batches);
    for (n, batch) in batches.iter().enumerate() {
        let is_cut = waits.get(n + 1) == Some(&Wait::Rest);
        let is_draining = || {
            n > 0
                && waits[n - 1] != Wait::Free
                && batch.start - batches[n - 1].end
                    < flow.ack_wait_ms() * if is_backlog(batch) { PACED } else { 1.0 }
                && (is_backlog(batch)
                    || batch.is_hurried(&batches[n - 1], rough_pace)
                    || (own_batch == 1 && batches.get(n + 1).is_some_and(is_backlog)))
        };
        waits[n] = match waits[n] {
            Wait::Window if is_backlog(batch) || is_cut => Wait::Window,
            Wait::Free | Wait::Window if is_draining() => Wait::Window,
            Wait::Window => Wait::Free,
            wait => wait,
        };
    }
    waits
}

/// The spans of batches that left freely, each batch with the rest of its write.
fn sends(batches: &[Batch], waits: &[Wait]) -> Vec<Vec<Batch>> {
    let mut spans: Vec<Vec<Batch>> = vec![Vec::new()];
    for (batch, wait) in batches.iter().zip(waits) {
        let span = spans.len() - 1;
        match (wait, spans[span].last_mut()) {
            (Wait::Free, _) => spans[span].push(*batch),
            (Wait::Rest, Some(last)) => last.len += batch.len,
            // The window may have cut the last one short.
            (_, Some(_)) => {
                spans[span].pop_if(|last| *wait == Wait::Window && batch.len > 1 && last.first > 0);
                spans.push(Vec::new());
            }
            (_, None) => {}
        }
    }
    spans
}

fn not_before(packet: &Packet) -> f64 {
    let idle_until = packet.idle_until.unwrap_or(f64::NEG_INFINITY);
    match packet.fate {
        Fate::Resent { not_before } => not_before.max(idle_until),
        Fate::First | Fate::Unproven | Fate::AfterTimeout => idle_until,
    }
}

/// Pieces in a row that TCP held.
struct Run<'a> {
    ends: &'a [Offset],
    pieces: Range<usize>,
    /// When the next piece was made, if there is one.
    after: Option<f64>,
    /// That one left as soon as was to be expected, so the model was still at work when the run had drained.
    goes_on: bool,
    /// For each piece, a time at which TCP did not have it yet.
    floors: Vec<f64>,
    pace: Option<f64>,
}

impl Run<'_> {
    /// When its first piece was made, if the next free one followed at the usual pace.
    fn counted_back(&self) -> Option<f64> {
        Some(self.after.filter(|_| self.goes_on)? - self.pace? * self.pieces.len() as f64)
    }

    /// The stream's first pieces. Where the pace does not lead back to them, only the packets around them are left.
    fn place_opening(&self, times: &mut [f64], flow: &Flow, lead: usize, lean: f64) {
        let bounds = flow.first_sent_between(lead);
        let guess =
            (bounds.earliest + bounds.likely_latest + lean * (bounds.likely_latest - bounds.earliest)) / 2.0;
        let step = self.pace.unwrap_or(0.0);
        let counted = self.counted_back().filter(|first| *first <= bounds.latest + step);
        let first = counted.map_or(guess, |first| first + lean * step / 2.0);
        self.spread(times, bounds.earliest, |position| first.min(bounds.latest) + position as f64 * step);
    }

    /// It follows a backlog that the sender let go, of which TCP could send only the start.
    fn place_flush(&self, times: &mut [f64], flush: Batch) {
        let owed_from = flush.first.checked_sub(1).map(|before| times[before]);
        let step = self.pace.unwrap_or(0.0);
        let first = self.counted_back().or(owed_from.map(|from| from + step * (flush.len + 1) as f64));
        self.spread(times, flush.end, |position| {
            first.map_or(flush.end, |first| first + position as f64 * step)
        });
    }

    /// Spreads it between its neighbours, in batches as large as the sender's own.
    fn place_between(&self, times: &mut [f64], not_before: f64, batch_len: usize) {
        let (count, before) = (self.pieces.len() as f64, times[self.pieces.start - 1]);
        let (first, step) = match self.after {
            Some(after) => {
                let even = ((after - before) / (count + 1.0)).max(0.0);
                let step = self.pace.filter(|pace| even > pace * SLOWEST_PACE).unwrap_or(even);
                (not_before.min(after - count * step).max(before + step), step)
            }
            None => {
                let step = self.pace.unwrap_or((times[self.pieces.end - 1] - before) / count);
                (not_before.max(before + step), step)
            }
        };
        let batch_end = |position: usize| ((position / batch_len + 1) * batch_len).min(self.pieces.len()) - 1;
        self.spread(times, before, |position| first + batch_end(position) as f64 * step);
    }

    /// Gives each piece its `estimate`, but in order, not before `earliest`, and never later than it in fact left.
    fn spread(&self, times: &mut [f64], earliest: f64, estimate: impl Fn(usize) -> f64) {
        let mut next = times.get(self.pieces.end).copied().unwrap_or(f64::INFINITY);
        for (position, time) in times[self.pieces.clone()].iter_mut().enumerate().rev() {
            let piece = self.pieces.start + position;
            let ends_a_write = piece + 1 == self.pieces.end || self.ends[piece] != self.ends[piece + 1];
            next = next.min(*time).min(if ends_a_write { estimate(position) } else { f64::INFINITY });
            *time = next.max(earliest.max(self.floors[position]).min(*time));
        }
    }
}

/// After a timeout, a sender that paces can take this many times as long as the ACK to send more.
const PACED: f64 = 1.5;
