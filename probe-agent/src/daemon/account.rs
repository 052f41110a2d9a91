//! What the agent keeps for each target's name, across reloads and restarts.

use std::collections::BTreeMap;

use jiff::Timestamp;
use probe_core::budget::Budget;
use probe_core::stats::wilson;

pub struct Account {
    pub budget: Budget,
    /// What the next probe is expected to cost.
    pub estimate: u64,
    /// Scheduled probes under way.
    pub in_flight: u64,
    pub is_bursting: bool,
    /// The model that the scores are of.
    pub model: String,
    pub scores: Scores,
}

pub fn budget_key(target: &str) -> String {
    format!("budget/{target}")
}

/// First-try successes and trials of the last day, in steps that bound its memory.
#[derive(Default)]
pub struct Scores(BTreeMap<i64, (u64, u64)>);

impl Scores {
    pub fn add(&mut self, at: Timestamp, success: bool) {
        let (successes, trials) = self.0.entry(at.as_second() / STEP_SECONDS).or_default();
        *successes += u64::from(success);
        *trials += 1;
    }

    /// Also forgets what is older than the window.
    pub fn lower_bound(&mut self, now: Timestamp) -> Option<f64> {
        self.0 = self.0.split_off(&((now.as_second() - WINDOW_SECONDS) / STEP_SECONDS));
        let (successes, trials) = self.0.values().fold((0, 0), |sum, step| (sum.0 + step.0, sum.1 + step.1));
        wilson(successes, trials).map(|(lower, _)| lower)
    }
}

pub const WINDOW_SECONDS: i64 = 86_400;
const STEP_SECONDS: i64 = 600;
