//! What a watched connection has shown.

use super::pooled_jitter::PooledJitter;
use crate::model::{Cause, Jitter, Stall, Tcp, Time};

/// What a part of a connection's life showed. Parts add up.
#[derive(Clone, Debug, Default)]
pub struct Findings {
    /// From the first SYN until it was established. At most one part has it.
    pub connect_ms: Option<f64>,
    /// The counts are of this part alone. `end` and `rtt_ms` come with the last.
    pub tcp: Tcp,
    /// Each with when it began. `after_frame` counts segments since the watch began, less pings.
    pub stalls: Vec<(Time, Stall)>,
    /// The jitter if frames are as large as they seem, and if they are as small as they may be.
    pub(super) guesses: [PooledJitter; 2],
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

    pub(super) fn add(&mut self, other: &Self) {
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
