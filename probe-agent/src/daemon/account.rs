//! What the agent keeps for each target's name, across reloads and restarts.

use jiff::Timestamp;
use probe_core::budget::Budget;
use probe_core::cost::{CostModel, Meter};
use probe_core::score::Rolling;

use crate::config::Plan;

pub struct Account {
    pub budget: Budget,
    pub meter: Meter,
    /// Scheduled probes under way.
    pub in_flight: u64,
    pub is_bursting: bool,
    /// The model that the scores are of.
    pub model: String,
    pub scores: Rolling,
    /// What the meter's figures are of.
    cost_model: CostModel,
}

impl Account {
    pub fn new(plan: &Plan, now: Timestamp) -> Self {
        let cost_model = plan.target.cost_model();
        Self {
            budget: plan.budget(now),
            meter: Meter::new(cost_model),
            in_flight: 0,
            is_bursting: false,
            model: plan.target.model.clone(),
            scores: Rolling::default(),
            cost_model,
        }
    }

    /// Keeps what was spent, and whatever else still holds under a new config.
    pub fn adopt(&mut self, plan: &Plan, now: Timestamp) {
        let (target, cost_model) = (&plan.target, plan.target.cost_model());
        if self.model != target.model || self.cost_model != cost_model {
            (self.meter, self.cost_model) = (Meter::new(cost_model), cost_model);
        }
        if self.model != target.model {
            (self.model, self.scores) = (target.model.clone(), Rolling::default());
        }
        self.fit_budget(plan, now);
    }

    /// The bucket must hold a burst at what probes really cost.
    pub fn fit_budget(&mut self, plan: &Plan, now: Timestamp) {
        self.budget = self.budget.resized(plan.daily_tokens, plan.burst_size() * self.meter.estimate(), now);
    }
}

pub fn budget_key(target: &str) -> String {
    format!("budget/{target}")
}
