//! A daily token budget, paid out evenly. It knows no midnight, so it cannot run dry before the night peak.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// A bucket that holds a part of the budget, usually a tenth, and gains the rest over a day. So no 24 hours spend more
/// than the budget, but for the probes that are under way when it runs out.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Budget {
    /// The most tokens to spend in any 24 hours: the target's `daily_tokens`.
    pub per_day: u64,
    /// Below zero after a probe that cost more than the bucket held.
    level: f64,
    at: Timestamp,
    /// What a burst takes at once. The bucket grows to hold that.
    #[serde(default)]
    burst: u64,
}

impl Budget {
    /// `burst` is 0 for a target with no bursts.
    pub fn new(per_day: u64, burst: u64, now: Timestamp) -> Self {
        let empty = Self { per_day, level: 0.0, at: now, burst };
        Self { level: empty.capacity(), ..empty }
    }

    /// The same spending under other limits.
    pub fn resized(self, per_day: u64, burst: u64, now: Timestamp) -> Self {
        let (spent, full) = (self.capacity() - self.available(now), Self::new(per_day, burst, now));
        Self { level: (full.level - spent).max(-(per_day as f64)), ..full }
    }

    /// The tokens in the bucket, with what it has gained by `now`. Negative while it pays off a costly probe.
    pub fn available(self, now: Timestamp) -> f64 {
        let days = now.duration_since(self.at).as_secs_f64().max(0.0) / 86_400.0;
        (self.level + days * self.sustained_per_day()).min(self.capacity())
    }

    /// What can be taken and still leave a fifth of the bucket.
    pub fn spare(self, now: Timestamp) -> u64 {
        (self.available(now) - self.capacity() / 5.0) as u64
    }

    /// The rate at which it refills: the daily budget less what the bucket holds.
    pub fn sustained_per_day(self) -> f64 {
        self.per_day as f64 - self.capacity()
    }

    /// How many of the slots to come will be skipped before the bucket holds `tokens` again.
    pub fn slots_until(self, tokens: u64, interval: Duration, now: Timestamp) -> u32 {
        let missing = (tokens as f64).min(self.capacity() * NEARLY_FULL) - self.available(now);
        (missing / self.sustained_per_day() * 86_400.0 / interval.as_secs_f64()) as u32
    }

    /// Takes the tokens if they are there.
    ///
    /// More than the bucket holds can be taken from one that is nearly full. It is never quite full for a burst, because
    /// scheduled probes draw on it all the time.
    pub fn reserve(&mut self, tokens: u64, now: Timestamp) -> bool {
        let is_there = self.available(now) >= (tokens as f64).min(self.capacity() * NEARLY_FULL);
        // Also on a refusal, or after a clock that ran ahead the bucket would gain nothing until that time came again.
        self.settle(0, if is_there { tokens } else { 0 }, now);
        is_there
    }

    /// Replaces a reservation with what was really spent.
    pub fn settle(&mut self, reserved: u64, spent: u64, now: Timestamp) {
        (self.level, self.at) = (self.available(now) + reserved as f64 - spent as f64, now);
    }

    fn capacity(self) -> f64 {
        let per_day = self.per_day as f64;
        (self.burst as f64 / NEARLY_FULL).clamp(per_day * SMALLEST_BUCKET, per_day * LARGEST_BUCKET)
    }
}

/// One probe a minute at up to 250 tokens: the default prompt, for a tokenizer that splits every digit.
pub const DEFAULT_DAILY_TOKENS: u64 = 400_000;

/// Of the daily budget.
const SMALLEST_BUCKET: f64 = 0.1;
const LARGEST_BUCKET: f64 = 0.5;
const NEARLY_FULL: f64 = 0.9;

#[cfg(test)]
mod tests {
    use super::*;

    fn minute(minute: i64) -> Timestamp {
        Timestamp::from_second(minute * 60).unwrap()
    }

    #[test]
    fn a_small_budget_is_kept_and_lasts_through_every_hour() {
        let mut budget = Budget::new(10_000, 0, minute(0));
        let probes: Vec<bool> = (0..3 * 1440).map(|at| budget.reserve(100, minute(at))).collect();
        let count = |minutes: &[bool]| minutes.iter().filter(|probed| **probed).count();
        assert!(probes.windows(1440).all(|day| (89..=100).contains(&count(day))));
        assert!(probes.windows(60).all(|hour| count(hour) >= 3));
    }

    #[test]
    fn a_probe_larger_than_the_bucket_runs_and_is_paid_off() {
        let mut budget = Budget::new(10_000, 0, minute(0));
        assert_eq!((0..1440).filter(|at| budget.reserve(4000, minute(*at))).count(), 3);
    }

    #[test]
    fn the_slots_that_a_debt_will_cost_are_known_beforehand() {
        let mut budget = Budget::new(400_000, 0, minute(0));
        assert_eq!(budget.slots_until(110, Duration::from_secs(60), minute(0)), 0);
        budget.settle(0, 60_000, minute(0));
        let foreseen = budget.slots_until(110, Duration::from_secs(60), minute(0));
        assert_eq!((foreseen, (1..).take_while(|at| !budget.reserve(110, minute(*at))).count()), (80, 80));
    }

    #[test]
    fn neither_a_clock_step_back_nor_a_new_limit_forgives_spending() {
        let mut budget = Budget::new(10_000, 0, minute(500));
        budget.settle(0, 900, minute(500));
        assert_eq!(budget.available(minute(0)), 100.0);
        assert_eq!(budget.resized(20_000, 0, minute(500)).available(minute(500)), 1100.0);
    }

    #[test]
    fn a_bucket_that_was_emptied_under_a_clock_that_ran_ahead_fills_again() {
        let mut budget = Budget::new(10_000, 0, minute(0));
        budget.settle(0, 1000, minute(31 * 1440));
        assert!((1..30).any(|at| budget.reserve(100, minute(at))));
    }

    #[test]
    fn the_default_sustains_a_probe_a_minute_with_a_tokenizer_that_splits_digits() {
        let mut budget = Budget::new(DEFAULT_DAILY_TOKENS, 0, minute(0));
        assert!((0..7 * 1440).all(|at| budget.reserve(220, minute(at))));
    }

    #[test]
    fn a_daily_burst_over_a_tenth_of_the_budget_runs_at_any_offset_and_skips_no_probe() {
        for offset in [0, 1, 7, 700] {
            let mut budget = Budget::new(250_000, 250 * 140, minute(0));
            for at in 0..5 * 1440 {
                assert!(at % 2 == 1 || budget.reserve(140, minute(at)), "probe at {at}");
                assert!(at % 1440 != offset || budget.reserve(250 * 140, minute(at)), "burst at {at}");
            }
        }
    }
}
