//! One probe: its attempts, and the record that they make.

mod attempt;
mod body;

use std::sync::Arc;

use jiff::Timestamp;
use probe_core::judge::judge;
use probe_core::record::{Attempt, Finding, Outcome, Record, SCHEMA, Traffic};
use probe_core::retry;
use probe_core::trace::Trace;
use probe_core::units::{Time, round_ms};

use crate::clock;
use crate::kernel::Kernel;
use crate::target::Target;
use crate::transport::driver::Observer;

pub struct Probe {
    /// With its `frames`.
    pub record: Record,
    /// One for each attempt.
    pub traces: Vec<Trace>,
    /// What was found in the attempts before the last.
    earlier: Vec<Finding>,
}

impl Probe {
    /// What was found in each attempt, in order.
    pub fn findings(&self) -> impl Iterator<Item = &Finding> {
        self.earlier.iter().chain([&self.record.last])
    }
}

pub async fn run(target: &Target, kernel: Option<&Arc<Kernel>>, observer: Observer<'_>) -> Probe {
    let (started_at, started) = (Timestamp::now(), clock::now());
    let deadline = started + target.timeouts.total;
    let (mut attempts, mut traces, mut earlier) = (Vec::new(), Vec::new(), Vec::new());
    let last = loop {
        let (trace, finding) = try_once(target, kernel, deadline, observer).await;
        let retryable = retry::is_retryable(&trace, Timestamp::now());
        let retries = attempts.len() as u32;
        let wait = retry::wait(&trace, retries, Timestamp::now(), fastrand::f64());
        attempts.push(Attempt {
            outcome: finding.outcome,
            blame: finding.blame,
            explanation: finding.explanation.clone(),
            http: finding.http.clone(),
            retryable: Some(retryable),
            start_ms: Some(round_ms(trace.started.ms_since(started))),
        });
        traces.push(trace);
        if !retryable || retries >= target.retries || clock::now() + wait >= deadline {
            break finding;
        }
        earlier.push(finding);
        tokio::time::sleep(wait).await;
    };
    if last.outcome == Outcome::Completed {
        target.proven.set(true);
    }
    let record = Record {
        schema: SCHEMA,
        id: new_id(),
        target: target.name.clone(),
        region: None,
        started_at,
        model: Some(target.model.clone()),
        api: Some(target.api),
        traffic: Traffic::Manual,
        slot: None,
        baseline: None,
        price: None,
        prompt_bytes: Some(target.prompt_bytes()),
        first_token_target_ms: None,
        silenced_probes: None,
        elapsed_ms: traces.last().map(|trace| round_ms(trace.end.mark.read.ms_since(started))),
        last,
        attempts,
    };
    Probe { record, traces, earlier }
}

/// A request that is refused only for the spelling of a field is our guess gone wrong, not a try of the relay's.
async fn try_once(
    target: &Target,
    kernel: Option<&Arc<Kernel>>,
    deadline: Time,
    observer: Observer<'_>,
) -> (Trace, Finding) {
    loop {
        let question = target.question();
        let trace = attempt::run(target, &question, kernel, deadline, observer).await;
        let is_refusal = trace.head.as_ref().is_some_and(|head| matches!(head.status, 400 | 422));
        if trace
            .reply
            .error
            .as_ref()
            .is_some_and(|error| is_refusal && target.learn(&error.message, &question))
        {
            continue;
        }
        let mut finding = judge(&trace);
        finding.quirks.extend(question.adaptations.iter().map(ToString::to_string));
        return (trace, finding);
    }
}

/// 128 random bits, so that agents need no talk to keep their ids apart.
fn new_id() -> String {
    let half = || getrandom::u64().unwrap_or_else(|_| fastrand::u64(..));
    format!("{:016x}{:016x}", half(), half())
}
