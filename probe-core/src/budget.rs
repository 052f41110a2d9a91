//! A daily token budget, paid out evenly. It knows no midnight, so it cannot run dry before the night peak.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::trace::Trace;

/// A bucket that holds a tenth of the budget and gains the other nine tenths over a day. So no 24 hours spend more
/// than the budget, but for the probes that are under way when it runs out.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Budget {
    pub per_day: u64,
    /// Below zero after a probe that cost more than the bucket held.
    level: f64,
    at: Timestamp,
}

impl Budget {
    pub fn new(per_day: u64, now: Timestamp) -> Self {
        Self { per_day, level: per_day as f64 * BUCKET, at: now }
    }

    /// The same spending under another limit.
    pub fn resized(self, per_day: u64, now: Timestamp) -> Self {
        let spent = self.per_day as f64 * BUCKET - self.available(now);
        Self { per_day, level: (per_day as f64 * BUCKET - spent).max(-(per_day as f64)), at: now }
    }

    pub fn available(self, now: Timestamp) -> f64 {
        let days = now.duration_since(self.at).as_secs_f64().max(0.0) / 86_400.0;
        (self.level + days * self.sustained_per_day()).min(self.per_day as f64 * BUCKET)
    }

    pub fn sustained_per_day(self) -> f64 {
        self.per_day as f64 * (1.0 - BUCKET)
    }

    /// Takes the tokens if they are there. More than the bucket holds can be taken from a full one.
    pub fn reserve(&mut self, tokens: u64, now: Timestamp) -> bool {
        let is_there = self.available(now) >= (tokens as f64).min(self.per_day as f64 * BUCKET);
        if is_there {
            self.settle(0, tokens, now);
        }
        is_there
    }

    /// Replaces a reservation with what was really spent.
    pub fn settle(&mut self, reserved: u64, spent: u64, now: Timestamp) {
        (self.level, self.at) = (self.available(now) + reserved as f64 - spent as f64, now);
    }
}

/// What a target's requests can cost.
#[derive(Clone, Copy, Debug)]
pub struct Appetite {
    pub request_bytes: u64,
    pub token_cap: u64,
}

impl Appetite {
    /// Before any probe has shown better.
    pub fn guess(self) -> u64 {
        self.request_bytes / BYTES_PER_TOKEN + self.token_cap.min(USUAL_ANSWER_TOKENS)
    }

    /// What an attempt may be billed for. Usage is believed only within reason: a relay must not be able to end its
    /// own monitoring with one huge number, or to be probed for free with a small one.
    pub fn cost(self, trace: &Trace) -> u64 {
        if trace.request_written.is_none() || trace.head.as_ref().is_some_and(|head| !head.is_success()) {
            return 0;
        }
        let reply = &trace.reply;
        let seen = (reply.answer_bytes + reply.reasoning_bytes) / BYTES_PER_TOKEN;
        let prompt = reply.usage.prompt.unwrap_or(self.request_bytes / BYTES_PER_TOKEN);
        let output = reply.usage.output.unwrap_or(reply.content().count() as u64).max(seen);
        let most_prompt = self.request_bytes + HIDDEN_TOKENS;
        prompt.clamp(self.request_bytes / (4 * BYTES_PER_TOKEN), most_prompt)
            + output.min(self.token_cap.saturating_add(HIDDEN_TOKENS))
    }
}

/// Of the daily budget.
const BUCKET: f64 = 0.1;
const BYTES_PER_TOKEN: u64 = 4;
const USUAL_ANSWER_TOKENS: u64 = 80;
/// What a relay may add and bill for: a system prompt of its own, or reasoning past the cap.
const HIDDEN_TOKENS: u64 = 8192;

#[cfg(test)]
mod tests {
    use super::*;
    use crate::reply::{Reply, Usage};

    fn minute(minute: i64) -> Timestamp {
        Timestamp::from_second(minute * 60).unwrap()
    }

    #[test]
    fn a_small_budget_is_kept_and_lasts_through_every_hour() {
        let mut budget = Budget::new(10_000, minute(0));
        let probes: Vec<bool> = (0..3 * 1440).map(|at| budget.reserve(100, minute(at))).collect();
        let count = |minutes: &[bool]| minutes.iter().filter(|probed| **probed).count();
        assert!(probes.windows(1440).all(|day| (89..=100).contains(&count(day))));
        assert!(probes.windows(60).all(|hour| count(hour) >= 3));
    }

    #[test]
    fn a_probe_larger_than_the_bucket_runs_and_is_paid_off() {
        let mut budget = Budget::new(10_000, minute(0));
        assert_eq!((0..1440).filter(|at| budget.reserve(4000, minute(*at))).count(), 3);
    }

    #[test]
    fn neither_a_clock_step_back_nor_a_new_limit_forgives_spending() {
        let mut budget = Budget::new(10_000, minute(500));
        budget.settle(0, 900, minute(500));
        assert_eq!(budget.available(minute(0)), 100.0);
        assert_eq!(budget.resized(20_000, minute(500)).available(minute(500)), 1100.0);
    }

    #[test]
    fn absurd_usage_is_not_believed() {
        let usage = Usage { prompt: Some(u64::MAX), output: Some(u64::MAX), reasoning: None };
        let reply = Reply { usage, ..Reply::default() };
        let trace = Trace { request_written: Some(Default::default()), reply, ..Trace::default() };
        assert_eq!(Appetite { request_bytes: 200, token_cap: 100 }.cost(&trace), 300 + 2 * HIDDEN_TOKENS);
    }
}
