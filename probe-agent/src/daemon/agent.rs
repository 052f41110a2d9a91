//! Runs each target's probes in their slots, and hands the results on.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use probe_core::budget::Budget;
use probe_core::cost::CostModel;
use probe_core::record::{Record, Traffic};
use probe_core::schedule::Slots;
use probe_core::score::{Fields, Rolling, Sample};
use tokio::task::{JoinSet, spawn_local};

use super::account::{Account, budget_key};
use crate::config::{Config, Plan};
use crate::fleet::otlp::Otlp;
use crate::kernel::Kernel;
use crate::metrics::{AgentMetrics, RelayMetrics, unix_now};
use crate::probe::{self, Probe};
use crate::store::history::History;
use crate::store::writer::{Task, Writer};
use crate::store::{Entry, Store};
use crate::target::digest;

pub struct Agent {
    pub kernel: Option<Arc<Kernel>>,
    pub relays: RelayMetrics,
    pub own: AgentMetrics,
    pub writer: Writer,
    pub otlp: Option<Otlp>,
    pub accounts: RefCell<HashMap<String, Account>>,
}

/// One target under one config. Probes that are under way at a reload finish under the old one.
struct Job {
    agent: Rc<Agent>,
    plan: Plan,
    cost_model: CostModel,
    region: Option<String>,
    trace_sample: f64,
}

impl Agent {
    /// Starts probing as the config says. Dropping the result stops new probes.
    pub fn apply(self: &Rc<Self>, config: Config) -> JoinSet<()> {
        if let Err(error) = self.open_accounts(&config) {
            self.own.store.damage.check(&error);
            tracing::warn!(error = format!("{error:#}"), "cannot read budgets and scores from the history");
        }
        self.writer.submit(Task::Retain(config.retention));
        let mut loops = JoinSet::new();
        for plan in config.plans {
            self.relays.declare(&plan, config.region.as_deref());
            let (cost_model, region) = (plan.target.cost_model(), config.region.clone());
            let job = Rc::new(Job {
                agent: self.clone(),
                plan,
                cost_model,
                region,
                trace_sample: config.trace_sample,
            });
            if let Some(burst) = job.plan.burst {
                loops.spawn_local(job.clone().repeat(Traffic::Burst, burst.interval, burst.size));
            }
            let interval = job.plan.interval;
            loops.spawn_local(job.repeat(Traffic::Scheduled, interval, 1));
        }
        self.refresh();
        loops
    }

    /// Updates the gauges that move with time.
    pub fn refresh(&self) {
        let now = Timestamp::now();
        self.accounts.borrow().iter().for_each(|(name, account)| self.show(name, account, now));
        self.own.marked_sockets.set(self.kernel.as_ref().map_or(0, |kernel| kernel.marked_sockets() as i64));
        self.own.heartbeat.set(unix_now());
    }

    fn show(&self, name: &str, account: &Account, now: Timestamp) {
        self.relays.excused.of(name, &[]).set(account.scores.excused(now) as f64);
        self.relays.budget_available.of(name, &[]).set(account.budget.available(now).floor());
        match account.scores.lower_bound(now) {
            Some(bound) => drop(self.relays.wilson.of(name, &[]).set(bound)),
            None => self.relays.wilson.forget(name),
        }
    }

    /// Every target has an account after this, even if the history cannot be read.
    fn open_accounts(&self, config: &Config) -> Result<()> {
        let now = Timestamp::now();
        let mut accounts = self.accounts.borrow_mut();
        let removed =
            accounts.extract_if(|name, _| !config.plans.iter().any(|plan| plan.target.name == *name));
        removed.for_each(|(name, _)| self.relays.forget(&name));
        let mut new: Vec<&str> = Vec::new();
        for plan in &config.plans {
            let account = accounts.entry(plan.target.name.clone()).or_insert_with(|| {
                new.push(&plan.target.name);
                Account::new(plan, now)
            });
            account.adopt(plan, now);
        }

        let mut store = Store::open(&config.fixed.data_dir)?;
        for plan @ Plan { target, .. } in &config.plans {
            target.proven.set(store.is_proven(&target.fingerprint)?);
            if let Some(account) = accounts.get_mut(&target.name).filter(|_| new.contains(&&target.name[..]))
                && let Some(saved) = store.state::<Budget>(&budget_key(&target.name))?
            {
                account.budget = saved;
                account.fit_budget(plan, now);
            }
        }
        let since = if new.is_empty() {
            now
        } else {
            Timestamp::from_millisecond(now.as_millisecond() - Rolling::WINDOW_MS)?
        };
        store.scan(since..now, &mut |json| {
            let record: Fields = serde_json::from_str(json)?;
            let (target, region) = (&record.target.0[..], record.region.as_ref().map(|region| &region.0[..]));
            let counts = record.traffic == Traffic::Scheduled && region == config.region.as_deref();
            if let Some(account) = accounts.get_mut(target).filter(|_| counts && new.contains(&target))
                && record.model.as_ref().is_some_and(|model| model.0 == account.model)
            {
                account.scores.add(&mut record.sample());
            }
            Ok(())
        })
    }
}

impl Job {
    async fn repeat(self: Rc<Self>, traffic: Traffic, interval: Duration, size: u64) {
        let name = &self.plan.target.name;
        let seed = if traffic == Traffic::Burst { &format!("{name}/burst") } else { name };
        let slots = Slots::new(interval, u64::from_be_bytes(digest(seed)));
        tracing::info!(target = name, %traffic, first = %slots.after(Timestamp::now()), "scheduled");
        loop {
            let slot = next(slots).await;
            match self.admit(traffic, size) {
                Ok(reserved) => drop(spawn_local(self.clone().launch(traffic, slot, size, reserved))),
                Err(reason) => {
                    self.agent.relays.skipped.of(name, &[("reason", reason)]).inc_by(size);
                    tracing::debug!(target = name, %traffic, reason, "skipped");
                }
            }
        }
    }

    /// Returns the tokens reserved for each probe, or the reason to skip the slot.
    fn admit(&self, traffic: Traffic, size: u64) -> Result<u64, &'static str> {
        let admit = |account: &mut Account| {
            let is_burst = traffic == Traffic::Burst;
            if if is_burst { account.is_bursting } else { account.in_flight >= MAX_IN_FLIGHT } {
                return Err("busy");
            }
            let estimate = account.meter.estimate();
            if !account.budget.reserve(estimate * size, Timestamp::now()) {
                return Err("budget");
            }
            account.is_bursting |= is_burst;
            account.in_flight += u64::from(!is_burst);
            self.save(account);
            Ok(estimate)
        };
        self.with_account(admit).unwrap_or(Err("busy"))
    }

    async fn launch(self: Rc<Self>, traffic: Traffic, slot: Timestamp, size: u64, reserved: u64) {
        let mut probes = JoinSet::new();
        for _ in 0..size {
            probes.spawn_local(self.clone().probe(traffic, slot, reserved));
        }
        self.agent.own.in_flight.inc_by(size as i64);
        // A probe that panics ends here too, once the hook has logged and counted it.
        while probes.join_next().await.is_some() {
            self.agent.own.in_flight.dec();
        }
        self.with_account(|account| match traffic {
            Traffic::Burst => account.is_bursting = false,
            _ => account.in_flight = account.in_flight.saturating_sub(1),
        });
    }

    async fn probe(self: Rc<Self>, traffic: Traffic, slot: Timestamp, reserved: u64) {
        let (agent, plan) = (&self.agent, &self.plan);
        let was_proven = plan.target.proven.get();
        let mut probe = probe::run(&plan.target, agent.kernel.as_ref(), &|_| {}).await;
        let record = &mut probe.record;
        (record.traffic, record.slot, record.price) = (traffic, Some(slot), plan.price);
        (record.region, record.baseline) = (self.region.clone(), plan.baseline.clone());
        record.first_token_target_ms = Some(plan.first_token_target_ms);
        let mut sample = Sample::of(record);

        log(record);
        agent.own.observe(&probe);
        if let Some(otlp) = &agent.otlp {
            otlp.export(&probe, &plan.target);
        }
        self.with_account(|account| self.settle(account, &mut probe, &mut sample, reserved));
        if !was_proven && probe.record.completed() {
            agent.writer.submit(Task::Proven(plan.target.fingerprint.clone()));
        }
        let keeps_trace = sample.is_bad(plan.first_token_target_ms) || fastrand::f64() < self.trace_sample;
        let traces = keeps_trace.then_some(probe.traces);
        agent.writer.submit(Task::Add(Entry::new(&mut probe.record, traces)));
    }

    fn settle(&self, account: &mut Account, probe: &mut Probe, sample: &mut Sample, reserved: u64) {
        let (now, outlier_above) = (Timestamp::now(), account.meter.outlier_above());
        let costs = probe.traces.iter().map(|trace| self.cost_model.cost(trace));
        let spent = account.meter.charge(costs, probe.record.completed(), now);
        account.budget.settle(reserved, spent, now);
        account.fit_budget(&self.plan, now);
        // A relay could buy silence for its bad hours this way, so the record says what the claim will cost.
        let silenced = account.budget.slots_until(account.meter.estimate(), self.plan.interval, now);
        probe.record.silenced_probes = (spent > outlier_above && silenced > 0).then_some(silenced);
        let record = &probe.record;
        if !sample.is_burst {
            account.scores.add(sample);
        }
        self.save(account);
        self.agent.relays.tokens_spent.of(&record.target, &[]).inc_by(spent);
        self.agent.relays.observe(probe, sample);
        self.agent.show(&record.target, account, now);
    }

    fn save(&self, account: &Account) {
        let json = serde_json::to_string(&account.budget).expect("a budget has only string keys");
        self.agent.writer.submit(Task::State(budget_key(&self.plan.target.name), json));
    }

    /// `None` once a reload has removed the target.
    fn with_account<T>(&self, work: impl FnOnce(&mut Account) -> T) -> Option<T> {
        self.agent.accounts.borrow_mut().get_mut(&self.plan.target.name).map(work)
    }
}

/// Waits for the next slot by the wall clock, which can be set while we sleep.
async fn next(slots: Slots) -> Timestamp {
    let mut slot = slots.after(Timestamp::now());
    loop {
        let now = Timestamp::now();
        if now >= slot {
            return slot;
        }
        slot = slot.min(slots.after(now));
        tokio::time::sleep(slot.duration_since(now).unsigned_abs().min(LONGEST_SLEEP)).await;
    }
}

fn log(record: &Record) {
    let last = &record.last;
    tracing::info!(
        id = record.id,
        target = record.target,
        traffic = %record.traffic,
        outcome = %last.outcome,
        blame = last.blame.map(<&str>::from),
        tries = record.attempts.len(),
        first_token_ms = last.timing_ms.first_token,
        explanation = (!record.completed()).then_some(&last.explanation[..]),
        "probe"
    );
}

/// A stuck target is still probed in each slot, or its outage would count as one failure. This bounds the pile.
const MAX_IN_FLIGHT: u64 = 64;
const LONGEST_SLEEP: Duration = Duration::from_secs(10);
