//! The right verdicts for a stream, from what the lab did to it. Only the times of arrival are the agent's, which
//! `gaps` checks against a packet capture.

use probe_core::stats::deviation;

use super::play::{Life, Played};
use super::producer::Producer;
use super::scenario::{Cause, Scenario};

/// The right answer to one question.
#[derive(Clone, Copy, Debug)]
pub struct Truth {
    pub label: &'static str,
    /// Another label that is as true: the two largest parts tie, or a delay on the path behind the edge is both
    /// `generation` and a hold there.
    pub also: Option<&'static str>,
    /// Network, buffer, and generation or server.
    pub parts: [f64; 3],
    /// One part is at least twice the next.
    pub is_clear: bool,
    /// Another cause would have sent the client the same packets, so `unknown` is right too.
    pub twin: Option<Twin>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Twin {
    ShortBatches,
    NoPace,
    PauseInBuffer,
    LargeFrames,
    PathBehindEdge,
    ShortHold,
}

impl Twin {
    pub fn describe(self) -> &'static str {
        match self {
            Self::ShortBatches => "a decoder's steps, or a buffer that holds for under 150 ms",
            Self::NoPace => "a slow or a buffering server, with no pace to be seen",
            Self::PauseInBuffer => "a pause before a buffer's batch, or in the middle of it",
            Self::LargeFrames => "large frames from the model, or merged by a relay",
            Self::PathBehindEdge => "an uneven path behind the edge, or an uneven model",
            Self::ShortHold => "a first large frame that was held, or a second that was made quickly",
        }
    }
}

impl Truth {
    fn largest(labels: [&'static str; 3], parts: [f64; 3]) -> Self {
        let mut order = [0, 1, 2];
        order.sort_by(|&a, &b| parts[b].total_cmp(&parts[a]));
        let is_clear = parts[order[0]] >= 2.0 * parts[order[1]];
        let also = (parts[order[1]] >= TIE * parts[order[0]]).then_some(labels[order[1]]);
        Self { label: labels[order[0]], also, parts, is_clear, twin: None }
    }

    /// A twin matters only if the answer is one of the two causes behind the edge.
    fn with_twin(self, twin: Option<Twin>) -> Self {
        Self { twin: twin.filter(|_| !["network", "none"].contains(&self.label)), ..self }
    }

    pub fn allows(&self, found: &str) -> bool {
        found == self.label || Some(found) == self.also
    }
}

/// One healthy stream.
pub struct Stream<'a> {
    scenario: &'a Scenario,
    played: &'a Played,
    /// For each content frame.
    arrived: Vec<f64>,
}

impl<'a> Stream<'a> {
    /// `arrivals` count from the request.
    pub fn new(scenario: &'a Scenario, played: &'a Played, arrivals: impl Iterator<Item = f64>) -> Self {
        let asked = asked(played);
        Self { scenario, played, arrived: arrivals.map(|ms| asked + ms).collect() }
    }

    /// `None` under ten gaps.
    pub fn jitter(&self) -> Option<Truth> {
        let total = deviation(self.arrived.windows(2).map(|pair| pair[1] - pair[0]))
            .filter(|_| self.arrived.len() > 10)?;
        let step = |of: &dyn Fn(&Life) -> f64| {
            deviation(self.played.chunks.windows(2).map(|pair| of(&pair[1]) - of(&pair[0]))).unwrap()
        };
        let parts = [
            step(&|life| self.arrived[life.frame] - life.sent),
            step(&|life| life.sent - life.made),
            step(&|life| life.made),
        ];
        let truth = Truth::largest(CAUSES, parts);
        if total < 5.0 {
            return Some(Truth { label: "none", also: None, is_clear: false, ..truth });
        }
        let is_hop_jitter =
            self.scenario.has(Cause::HopJitter) && !self.scenario.has_hold() && truth.label == "buffer";
        let is_paused = self.scenario.has(Cause::ModelPause);
        let steps = self
            .scenario
            .chunks
            .windows(2)
            .zip(self.scenario.released.windows(2))
            .filter(|(pair, _)| pair[1].pause_ms == 0.0);
        let without_pause = deviation(steps.map(|(_, released)| released[1] - released[0])).unwrap();
        let waits_to_fill =
            [Cause::CountBuffer, Cause::ByteBuffer, Cause::EdgeBuffer].map(|c| self.scenario.has(c));
        let twin = match () {
            () if self.sends_after_the_first() < 2 => Some(Twin::NoPace),
            () if is_paused && waits_to_fill.contains(&true) => Some(Twin::PauseInBuffer),
            () if truth.label == "generation" && parts[2] >= 2.0 * without_pause => None,
            () if self.has_short_batches() => Some(Twin::ShortBatches),
            () if self.scenario.producer == Producer::Speculative && truth.label == "generation" => {
                Some(Twin::ShortBatches)
            }
            () => is_hop_jitter.then_some(Twin::PathBehindEdge),
        };
        Some(Truth { also: is_hop_jitter.then_some("generation").or(truth.also), ..truth.with_twin(twin) })
    }

    /// For each gap of over a second, in order.
    pub fn stalls(&self) -> Vec<Truth> {
        let chunks = &self.played.chunks;
        let gap = |n: usize| self.arrived[chunks[n].frame] - self.arrived[chunks[n - 1].frame];
        let stall = |n: usize| {
            // A pause counts as generation even if a buffer held earlier frames through it.
            let is_cut = self.scenario.byte_limit.is_some();
            let batch = (n..chunks.len()).take_while(|&later| {
                chunks[later - usize::from(is_cut && later > n)].sent - chunks[n].sent < TOGETHER_MS
            });
            let making = |later: usize| chunks[later].made - chunks[later - 1].made;
            let slowest = batch.max_by(|&a, &b| making(a).total_cmp(&making(b))).unwrap();
            let sent = chunks[n].sent - chunks[n - 1].sent;
            let generation = making(slowest).min(sent);
            let is_own_size = 2.0 * self.scenario.chunks[slowest].pause_ms < making(slowest);
            let twin = match () {
                () if self.scenario.producer.has_large_chunks()
                    && (is_own_size || self.arrived.len() < 4) =>
                {
                    Some(Twin::LargeFrames)
                }
                () => (self.sends_after_the_first() < 2).then_some(Twin::NoPace),
            };
            Truth::largest(CAUSES, [gap(n) - sent, sent - generation, generation]).with_twin(twin)
        };
        (1..chunks.len()).filter(|&n| gap(n) > 1000.0).map(stall).collect()
    }

    pub fn first_token(&self) -> Truth {
        let (first, delivered) = (self.played.chunks[0], self.played.request_delivered);
        let network = (delivered - asked(self.played)) + (self.arrived[0] - first.sent);
        // The usual way from the origin to the edge is part of the server's time.
        let hop = self.scenario.setup.second_hop.map_or(0.0, |hop| hop.delay.as_secs_f64() * 1e3);
        let is_all_way = self.scenario.has(Cause::HopJitter) && !self.scenario.has(Cause::EdgeBuffer);
        let buffer = (if is_all_way { first.written } else { first.sent - hop } - first.made).max(0.0);
        let parts = [network, buffer, first.sent - buffer - delivered];
        let is_lone = self.sends().next().is_some_and(|send| send.len() == 1);
        let may_be_held = self.scenario.has(Cause::UnevenModel) || buffer > TOGETHER_MS;
        let twin = match () {
            () if self.sends_after_the_first() < 2 => Some(Twin::NoPace),
            () if !is_lone
                && (self.scenario.producer == Producer::Speculative || self.has_short_batches())
                && buffer < 150.0 =>
            {
                Some(Twin::ShortBatches)
            }
            () => (self.scenario.producer.has_large_chunks() && is_lone && may_be_held)
                .then_some(Twin::ShortHold),
        };
        Truth::largest(["network", "buffer", "server"], parts).with_twin(twin)
    }

    fn sends(&self) -> impl Iterator<Item = &[Life]> {
        self.played.chunks.chunk_by(|a, b| b.sent - a.sent < TOGETHER_MS)
    }

    fn sends_after_the_first(&self) -> usize {
        self.sends().count() - 1
    }

    /// Most frames left in batches, as a rule under 150 ms apart, and neither Nagle nor a byte limit gives that away.
    fn has_short_batches(&self) -> bool {
        let sends: Vec<&[Life]> = self.sends().collect();
        let batched: usize = sends.iter().map(|send| send.len()).filter(|len| *len > 1).sum();
        let long = sends.windows(2).filter(|pair| pair[1][0].sent - pair[0][0].sent > 150.0).count();
        let is_given_away =
            [Cause::Nagle, Cause::ByteBuffer, Cause::Hold, Cause::HopOutage].map(|c| self.scenario.has(c));
        2 * batched > self.played.chunks.len() && 2 * long < sends.len() && !is_given_away.contains(&true)
    }
}

fn asked(played: &Played) -> f64 {
    played.trace.exchanges[0].request.written.unwrap().0 as f64 / 1e6
}

/// A path that bunches frames undoes their unevenness, so its part comes out as large as that of what made them uneven.
const TIE: f64 = 0.95;
const CAUSES: [&str; 3] = ["network", "buffer", "generation"];
/// Writes that follow each other closer than this are one send.
const TOGETHER_MS: f64 = 1.0;
