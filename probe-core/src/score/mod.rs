//! The one scorer. `check`'s summary, the report, the metrics and the pages all count probes through it.
//!
//! A record becomes a [`Sample`]. [`Refusals`] decides which refusals of our key to believe. A [`Score`] sums samples up
//! and holds them against [`Goals`]; [`Rolling`] keeps the success rate of a running agent's last day.

mod doubt;
mod goals;
mod refusals;
mod rolling;
mod sample;
mod statistics;

use std::collections::BTreeMap;

use serde::Serialize;

pub use self::goals::{FIRST_TOKEN_TARGET_MS, Goals, Judgement, MAX_STALL_RATE};
pub use self::refusals::{Refusals, count_false_refusals};
pub use self::rolling::Rolling;
pub use self::sample::{Counting, Fields, Sample, Trouble};
pub use self::statistics::{Latency, Rate, Slice};
use crate::record::{Blame, Outcome};
use crate::stats::{median, wilson};
use crate::units::round_ms;

/// How one target did.
#[derive(Debug, Serialize)]
pub struct Score {
    pub verdict: Judgement,
    pub reasons: Vec<String>,
    pub first_token_target_ms: f64,
    #[serde(flatten)]
    pub overall: Slice,
    /// Probes in no score: those that were excused, and those that ran while their VM was sick.
    pub excluded: u64,
    /// Probes that failed through our own key, settings or host.
    pub excused: u64,
    /// Probes that never ran, because usage figures far over the usual had emptied the budget.
    pub silenced: u64,
    /// The verdict would be `fail` if the excused, silenced and untimed probes had all been bad.
    pub rests_on_excuses: bool,
    pub tokens_per_second: Option<f64>,
    pub parse_success: Rate,
    pub retry_to_success: Rate,
    pub interruptions: Rate,
    /// Of streams that began, those with a stall.
    pub stalls: Rate,
    /// Of completed answers, those on which plain iteration with the official SDK raises.
    pub sdk_errors: Rate,
    pub buffered: Rate,
    /// Medians.
    pub jitter_ms: BTreeMap<&'static str, Option<f64>>,
    /// Of first tries, the most common first. Excluded probes are here too.
    pub failures: Vec<Failures>,
    /// The Wilson lower bound with `config` failures and silenced probes counted. Most of those rest on the relay's word, and its word must
    /// not raise its rank.
    #[serde(skip)]
    pub rank_bound: Option<f64>,
}

#[derive(Debug, Serialize)]
pub struct Failures {
    pub blame: Option<Blame>,
    pub outcome: Outcome,
    pub count: u64,
    /// How many of them are in no score.
    pub excluded: u64,
}

impl Score {
    pub fn new(samples: &[&Sample], goals: Goals) -> Self {
        let scored: Vec<&Sample> = samples.iter().copied().filter(|sample| sample.is_scored()).collect();
        let (figures, doubts) = (goals::Figures::of(&scored), doubt::Doubts::of(samples));
        let (mut verdict, mut reasons) = goals.judge(&figures);
        let fails_at_worst = || {
            let at_worst = doubts.at_worst(samples);
            goals.judge(&goals::Figures::of(&at_worst.iter().collect::<Vec<_>>())).0 == Judgement::Fail
        };
        let doubt = doubts.reason().filter(|_| verdict != Judgement::Fail && fails_at_worst());
        let rests_on_excuses = doubt.is_some();
        if let Some(reason) = doubt {
            verdict = Judgement::Unknown;
            reasons.insert(0, reason);
        }

        let rate =
            |pick: fn(&Sample) -> Option<bool>| Rate::of(scored.iter().filter_map(|sample| pick(sample)));
        let middle = |pick: &dyn Fn(&Sample) -> f32| {
            median(scored.iter().map(|sample| f64::from(pick(sample))).filter(|v| !v.is_nan())).map(round_ms)
        };
        let parts = ["total", "network", "buffer", "generation", "local"].into_iter().enumerate();
        let is_on_its_word = |sample: &&&Sample| {
            sample.counting == Counting::Excused && sample.blame != Some(Blame::ProbeHost)
        };
        let on_its_word = samples.iter().filter(is_on_its_word).count() as u64 + doubts.silenced;
        let goals::Figures { overall, interruptions, stalls, sdk_errors } = figures;
        Self {
            verdict,
            reasons,
            first_token_target_ms: goals.first_token_ms,
            overall,
            excluded: (samples.len() - scored.len()) as u64,
            excused: doubts.excused,
            silenced: doubts.silenced,
            rests_on_excuses,
            tokens_per_second: middle(&|sample| sample.per_second),
            parse_success: rate(|sample| sample.parsed),
            retry_to_success: rate(|sample| sample.recovered),
            interruptions,
            stalls,
            sdk_errors,
            buffered: rate(|sample| sample.buffered),
            jitter_ms: parts.map(|(index, name)| (name, middle(&|sample| sample.jitter[index]))).collect(),
            failures: failures(samples),
            rank_bound: wilson(overall.successes, overall.probes + on_its_word).map(|(lower, _)| lower),
        }
    }
}

fn failures(samples: &[&Sample]) -> Vec<Failures> {
    let mut counts: BTreeMap<_, (u64, u64)> = BTreeMap::new();
    for sample in samples.iter().filter(|sample| !sample.succeeded()) {
        let (count, excluded) = counts.entry((sample.blame, sample.outcome)).or_default();
        *count += 1;
        *excluded += u64::from(!sample.is_scored());
    }
    let all = counts.into_iter().map(|((blame, outcome), (count, excluded))| Failures {
        blame,
        outcome,
        count,
        excluded,
    });
    let mut all: Vec<Failures> = all.collect();
    all.sort_by_key(|failures| std::cmp::Reverse(failures.count));
    all
}
