//! Many probes of one target.

use std::collections::BTreeMap;

use probe_core::record::{Blame, Outcome, Record};
use probe_core::stats::{percentile, sorted, wilson};
use probe_core::units::{counted, human_ms};

use super::style::{self, BAD, BOLD};
use super::{field, table};

#[derive(Default)]
pub struct Summary {
    probes: u64,
    completed: u64,
    scored: u64,
    successes: u64,
    recovered: u64,
    failures: BTreeMap<(Outcome, Option<Blame>), u64>,
    /// A probe that failed on its first try counts as slower than all others, so that failures cannot flatter.
    first_token: Vec<f64>,
    total: Vec<f64>,
    connect: Vec<f64>,
    jitter: Vec<f64>,
    per_second: Vec<f64>,
}

impl Summary {
    pub fn add(&mut self, record: &Record) {
        let finding = &record.last;
        self.probes += 1;
        self.completed += u64::from(record.completed());
        if record.first_try().0 != Outcome::Completed {
            *self.failures.entry(record.first_try()).or_default() += 1;
            self.recovered += u64::from(record.completed());
        }
        let Some(success) = record.score() else { return };
        self.scored += 1;
        self.successes += u64::from(success);
        let or_failed = |ms: Option<f64>| ms.filter(|_| success).unwrap_or(f64::INFINITY);
        self.first_token.push(or_failed(finding.timing_ms.first_token));
        self.total.push(or_failed(finding.timing_ms.total));
        self.connect.extend(finding.timing_ms.connect);
        self.jitter.extend(finding.jitter_ms.total);
        self.per_second.extend(finding.tokens.per_second.filter(|_| success));
    }

    pub fn probes(&self) -> u64 {
        self.probes
    }

    pub fn all_completed(&self) -> bool {
        self.completed == self.probes
    }

    pub fn render(&self, target_ms: f64) -> String {
        let mut text = String::from("\n");
        if let Some((lower, _)) = wilson(self.successes, self.scored) {
            text += &(self.percentiles() + "\n");
            let rate = BOLD.on(format!("{:.1}%", 100.0 * self.successes as f64 / self.scored as f64));
            let (good, all, lower) = (self.successes, self.scored, 100.0 * lower);
            text += &field(
                "success",
                &format!("{good} of {all} on the first try: {rate}, Wilson lower bound {lower:.1}%"),
            );
        }
        for (&(outcome, blame), count) in &self.failures {
            let blame = blame.unwrap_or(Blame::Unknown);
            let aside = if blame.is_ours() { ", left out of the score" } else { "" };
            text += &field("failed", &format!("{count} × {} ({blame}{aside})", style::outcome(outcome)));
        }
        if self.recovered > 0 {
            text +=
                &field("recovered", &format!("{} completed on a retry", counted(self.recovered, "probe")));
        }
        match percentile(&sorted(self.first_token.iter().copied()), 95) {
            Some(f64::INFINITY) => {
                text + &field("first token", &format!("P95 {} the target: over 5% failed", BAD.on("misses")))
            }
            Some(ms) => {
                text + &field("first token", &format!("P95 {}", super::probe::against(ms, target_ms)))
            }
            None => text,
        }
    }

    fn percentiles(&self) -> String {
        let row = |name: &str, values: &[f64], show: fn(f64) -> String| {
            let values = sorted(values.iter().copied());
            let cells = [50, 95, 99].map(|percent| match percentile(&values, percent) {
                Some(f64::INFINITY) => BAD.on("failed"),
                value => value.map_or("–".into(), show),
            });
            std::iter::once(name.to_owned()).chain(cells).collect::<Vec<_>>()
        };
        let rows = [
            row("connect", &self.connect, human_ms),
            row("first token", &self.first_token, human_ms),
            row("total", &self.total, human_ms),
            row("jitter", &self.jitter, human_ms),
            row("tokens/s", &self.per_second, |rate| format!("{rate:.1}")),
        ];
        table::render(&["", ">P50", ">P95", ">P99"], &rows)
    }
}
