//! What a target must do to pass.

use serde::Serialize;

use super::sample::Sample;
use super::statistics::{Rate, Slice};
use crate::model::{counted, human_ms};
use crate::stats::wilson;

/// The time to the first token that a relay is held against, unless the user sets another.
pub const FIRST_TOKEN_TARGET_MS: f64 = 1500.0;
/// The share that P95 allows to be slow or to fail may also stall, unless the user sets another.
pub const MAX_STALL_RATE: f64 = 0.05;

/// The limits that a target must meet. Rates are shares from 0 to 1.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Goals {
    /// For P95.
    pub first_token_ms: f64,
    /// For the Wilson lower bound.
    pub min_success: Option<f64>,
    /// Of the streams that began. `None` sets no limit.
    pub max_interruption_rate: Option<f64>,
    /// Of the streams that began, the share that may have a stall.
    pub max_stall_rate: f64,
}

/// Ordered from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Judgement {
    /// Enough probes show that every goal is met.
    Pass,
    /// There are too few probes or times to tell, or a pass would rest on probes that were left out.
    Unknown,
    /// Some goal is shown to be missed.
    Fail,
}

/// What the goals are about.
pub(super) struct Figures {
    pub overall: Slice,
    pub interruptions: Rate,
    pub stalls: Rate,
    pub sdk_errors: Rate,
}

impl Default for Goals {
    fn default() -> Self {
        Self {
            first_token_ms: FIRST_TOKEN_TARGET_MS,
            min_success: None,
            max_interruption_rate: None,
            max_stall_rate: MAX_STALL_RATE,
        }
    }
}

impl Figures {
    pub fn of(samples: &[&Sample]) -> Self {
        let rate =
            |pick: fn(&Sample) -> Option<bool>| Rate::of(samples.iter().filter_map(|sample| pick(sample)));
        Self {
            overall: Slice::of(samples.iter().copied()),
            interruptions: rate(|sample| sample.interrupted),
            stalls: rate(|sample| sample.stalled),
            sdk_errors: rate(|sample| sample.breaks_sdk),
        }
    }
}

impl Goals {
    /// The fewest probes that can pass, if none of them fails. `None` for a success rate of 100%, which no number shows.
    pub fn probes_needed(self) -> Option<u64> {
        let least = self.min_success.unwrap_or(0.0);
        let proves = |probes: u64| wilson(probes, probes).is_some_and(|(lower, _)| lower >= least);
        let (mut too_few, mut enough) = (FEWEST_FOR_P95 - 1, u64::from(u32::MAX));
        while enough - too_few > 1 {
            let middle = too_few.midpoint(enough);
            *(if proves(middle) { &mut enough } else { &mut too_few }) = middle;
        }
        proves(enough).then_some(enough)
    }

    /// The verdict, and the reasons for any but `pass`.
    pub(super) fn judge(self, figures: &Figures) -> (Judgement, Vec<String>) {
        let overall = &figures.overall;
        let is_enough = overall.probes >= FEWEST_FOR_P95;
        // Even a few probes fail a relay if most of them miss.
        let over = |rate: Rate, most: f64, what: &str| {
            let is_shown = is_enough || (rate.of >= FEWEST_TO_FAIL && 2 * rate.count > rate.of);
            let rate = rate.rate.filter(|rate| is_shown && *rate > most)?;
            Some(format!("{} of {what}, over {}", percent(rate), percent(most)))
        };
        let misses = [
            self.slow_first_token(overall, is_enough),
            self.low_success(overall, is_enough),
            self.max_interruption_rate
                .and_then(|most| over(figures.interruptions, most, "streams were interrupted")),
            over(figures.stalls, self.max_stall_rate, "streams stalled"),
            over(figures.sdk_errors, MAX_SDK_ERROR_RATE, "whole answers make the official SDK raise"),
        ];
        match misses.into_iter().flatten().collect::<Vec<String>>() {
            reasons if !reasons.is_empty() => (Judgement::Fail, reasons),
            _ if !is_timed(overall) => {
                (Judgement::Unknown, vec!["no record has a time to the first token".into()])
            }
            _ if !is_enough => {
                let few = counted(overall.probes, "scored probe");
                (Judgement::Unknown, vec![format!("{few} cannot show a P95; it takes {FEWEST_FOR_P95}")])
            }
            none => (Judgement::Pass, none),
        }
    }

    fn slow_first_token(self, overall: &Slice, is_enough: bool) -> Option<String> {
        let latency = overall.first_token_ms;
        let is_over = |ms: Option<f64>| ms.is_none_or(|ms| ms > self.first_token_ms);
        let is_shown =
            is_timed(overall) && (is_enough || (overall.probes >= FEWEST_TO_FAIL && is_over(latency.p50)));
        (is_shown && is_over(latency.p95)).then(|| match latency.p95 {
            Some(ms) => {
                format!("P95 first token is {}, over {}", human_ms(ms), human_ms(self.first_token_ms))
            }
            None => "over 5% of first tries failed, so P95 first token is a failure".into(),
        })
    }

    /// A few probes miss the goal only if their whole interval does.
    fn low_success(self, overall: &Slice, is_enough: bool) -> Option<String> {
        let success = if is_enough { overall.wilson_lower } else { overall.wilson_upper }?;
        let least = self.min_success.filter(|least| success < *least)?;
        let needed = self.probes_needed().filter(|needed| *needed > overall.probes);
        let needed =
            needed.map_or(String::new(), |needed| format!("; that takes {needed} probes, if none fails"));
        Some(format!(
            "success is only shown to be {}, under {}{needed}",
            percent(overall.wilson_lower?),
            percent(least)
        ))
    }
}

fn is_timed(overall: &Slice) -> bool {
    overall.successes == 0 || overall.first_token_ms.completed_p50.is_some()
}

fn percent(share: f64) -> String {
    format!("{:.2}%", share * 100.0)
}

/// Below this, the 95th percentile is just the slowest probe.
const FEWEST_FOR_P95: u64 = 20;
const FEWEST_TO_FAIL: u64 = 5;
/// To a program such an answer is a failure, so it is held to the share that P95 allows to fail.
const MAX_SDK_ERROR_RATE: f64 = 0.05;
