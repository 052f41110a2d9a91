//! Another program's connection, seen through its segments alone.
//!
//! Its bytes are opaque and we cannot probe it, so this claims less than a probe does. Only a gap inside a response
//! that is already flowing, and that then flows on, is a stall.

mod frames;
mod pool;
mod stretch;

use serde::Serialize;

use self::pool::Pool;
use self::stretch::Stretch;
use crate::record::{Cause, Jitter, Stall, Tcp, TcpEnd};
use crate::trace::Segment;
use crate::units::{Seq, Time, round_ms};

#[derive(Clone, Copy, Debug)]
pub struct Arrival {
    pub at: Time,
    pub segment: Segment,
    /// How much of the client's data it acknowledges.
    pub ack: Seq,
    /// The sequence number that the client was waiting for.
    pub expected: Seq,
    /// How far the client had room to receive.
    pub window_end: Seq,
}

/// What a part of a connection's life showed. Parts add up.
#[derive(Clone, Debug, Default)]
pub struct Findings {
    pub connect_ms: Option<f64>,
    pub tcp: Tcp,
    pub stalls: Vec<Stall>,
    /// The jitter if frames are as large as they seem, and if they are as small as they may be.
    guesses: [Pool; 2],
}

#[derive(Debug, Serialize)]
pub struct Summary {
    pub timing_ms: Timing,
    pub jitter_ms: Jitter,
    pub jitter_source: Option<Cause>,
    /// The longest, in their order. `after_frame` counts segments with data.
    pub stalls: Vec<Stall>,
    pub stall_count: u64,
    pub bytes: u64,
    pub tcp: Tcp,
}

#[derive(Debug, Serialize)]
pub struct Timing {
    pub connect: Option<f64>,
    /// How long it was watched.
    pub total: f64,
}

/// Its memory is bounded however long the connection lives.
#[derive(Clone)]
pub struct Connection {
    started: Time,
    latest: Time,
    syn: Option<Time>,
    is_established: bool,
    bytes: u64,
    stretch: Stretch,
    /// Not yet handed out by [`Self::take_news`].
    news: Vec<Findings>,
    /// Counts that have not yet gone into any findings.
    pending: Findings,
    total: Findings,
    stall_count: u64,
}

impl Connection {
    /// `syn` is whether it was seen from its first SYN on.
    pub fn new(at: Time, syn: bool) -> Self {
        let tcp = Tcp {
            syn_retransmits: syn.then_some(0),
            retransmits: Some(0),
            lost_events: Some(0),
            ..Tcp::default()
        };
        let (pending, total) = (Findings { tcp, ..Findings::default() }, Findings::default());
        let (syn, is_established, stretch) = (syn.then_some(at), !syn, Stretch::default());
        Self {
            started: at,
            latest: at,
            syn,
            is_established,
            bytes: 0,
            stretch,
            news: Vec::new(),
            pending,
            total,
            stall_count: 0,
        }
    }

    pub fn on_established(&mut self, at: Time) {
        self.is_established = true;
        self.pending.connect_ms = self.syn.map(|syn| round_ms(at.ms_since(syn)));
    }

    pub fn on_retransmit(&mut self) {
        let tcp = &mut self.pending.tcp;
        *if self.is_established { &mut tcp.retransmits } else { &mut tcp.syn_retransmits }
            .get_or_insert(0) += 1;
    }

    /// A missing event would pass for a lost packet or a stall, so nothing is claimed across the hole.
    pub fn on_lost_events(&mut self, count: u64) {
        self.settle();
        self.stretch.forget();
        *self.pending.tcp.lost_events.get_or_insert(0) += count;
    }

    pub fn on_event(&mut self, at: Time, min_rtt_ms: Option<f64>) {
        self.latest = at;
        self.total.tcp.rtt_ms = min_rtt_ms.or(self.total.tcp.rtt_ms);
    }

    pub fn on_segment(&mut self, arrival: Arrival) {
        self.bytes += u64::from(arrival.segment.len);
        if self.stretch.is_broken_by(arrival) {
            self.settle();
            self.stretch.forget();
        } else if self.stretch.is_full() {
            self.settle();
        }
        self.stretch.push(arrival);
    }

    /// Call this now and then, so that a quiet connection holds no segments and its news is not late.
    pub fn on_tick(&mut self, now: Time) {
        if now.ms_since(self.latest) > QUIET_MS && self.stretch.has_news() {
            self.settle();
        }
    }

    pub fn on_end(&mut self, end: Option<TcpEnd>) {
        (self.pending.tcp.end, self.pending.tcp.rtt_ms) = (end, self.total.tcp.rtt_ms);
        self.settle();
    }

    pub fn take_news(&mut self) -> Vec<Findings> {
        std::mem::take(&mut self.news)
    }

    /// All that it has shown so far.
    pub fn summary(&self) -> Summary {
        let mut this = self.clone();
        this.settle();
        let (jitter_ms, jitter_source) = this.total.jitter();
        let Findings { connect_ms, mut tcp, stalls, .. } = this.total;
        tcp.rtt_ms = tcp.rtt_ms.map(round_ms);
        let timing_ms = Timing { connect: connect_ms, total: round_ms(self.latest.ms_since(self.started)) };
        Summary {
            timing_ms,
            jitter_ms,
            jitter_source,
            stalls,
            stall_count: this.stall_count,
            bytes: self.bytes,
            tcp,
        }
    }

    fn settle(&mut self) {
        let mut findings = self.stretch.judge(self.total.tcp.rtt_ms.unwrap_or(0.0));
        findings.add(&std::mem::take(&mut self.pending));
        self.stall_count += findings.stalls.len() as u64;
        self.total.add(&findings);
        while self.total.stalls.len() > MAX_STALLS {
            let stalls = &mut self.total.stalls;
            stalls.remove(
                (0..stalls.len())
                    .min_by(|&a, &b| stalls[a].duration_ms.total_cmp(&stalls[b].duration_ms))
                    .unwrap_or(0),
            );
        }
        self.news.push(findings);
    }
}

impl Findings {
    /// With its source. Only what holds for both guesses at the frames is claimed.
    pub fn jitter(&self) -> (Jitter, Option<Cause>) {
        let [likely, other] = &self.guesses;
        match likely.source() {
            source if source == other.source() => (likely.jitter, source),
            _ => (Jitter { buffer: None, generation: None, ..likely.jitter }, Some(Cause::Unknown)),
        }
    }

    fn add(&mut self, other: &Self) {
        let sum = |ours: Option<u64>, theirs: Option<u64>| {
            [ours, theirs].into_iter().flatten().reduce(u64::saturating_add)
        };
        let (ours, theirs) = (&mut self.tcp, &other.tcp);
        ours.syn_retransmits = sum(ours.syn_retransmits, theirs.syn_retransmits);
        ours.retransmits = sum(ours.retransmits, theirs.retransmits);
        ours.inbound_losses = sum(ours.inbound_losses, theirs.inbound_losses);
        ours.lost_events = sum(ours.lost_events, theirs.lost_events);
        (ours.end, ours.rtt_ms) = (ours.end.or(theirs.end), ours.rtt_ms.or(theirs.rtt_ms));
        self.connect_ms = self.connect_ms.or(other.connect_ms);
        self.stalls.extend(&other.stalls);
        self.guesses.iter_mut().zip(&other.guesses).for_each(|(ours, theirs)| ours.add(theirs));
    }
}

/// Longer than any gap that is not a stall already.
const QUIET_MS: f64 = 5000.0;
const MAX_STALLS: usize = 100;

#[cfg(test)]
mod tests;
