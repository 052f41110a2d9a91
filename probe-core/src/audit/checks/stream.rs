//! `stream`: what `check` finds, over enough probes to compare.

use std::rc::Rc;

use crate::audit::ask::Ask;
use crate::audit::case::Case;
use crate::audit::opinion::{Opinion, fail, pass, unknown};
use crate::audit::session::{Halt, Relay, Trial};
use crate::model::{Blame, Check, CheckResult, Count, Grade, Outcome, SdkUse, human_ms};
use crate::stats::{median, percentile, sorted, wilson};
use crate::timing::gaps;

/// A P95 takes 20.
pub const PROBES: usize = 24;
pub const FEWEST_PROBES: usize = 8;

/// The first probes are the same however many are asked for, so none is made twice.
pub async fn ask<R: Relay>(case: &Case<'_, R>, probes: usize) -> Result<(), Halt> {
    let (rng, mut has_begun) = (&mut case.rng(Check::Stream), false);
    for asked in 1..=probes {
        let trial = case.ask_both(&Ask::count(rng, Count::USUAL)).await?;
        has_begun |= trial.last().timing_ms.first_token.is_some();
        if !has_begun && asked == HOPELESS {
            case.relay.give_up();
        }
    }
    Ok(())
}

/// Whether it was asked exactly as `check` asks.
pub fn is_probe(trial: &Trial) -> bool {
    trial
        .ask
        .plain_count()
        .is_some_and(|count| count.length == Count::USUAL && trial.ask.prompt == count.prompt())
}

pub fn judge<R: Relay>(case: &Case<R>, first_token_target_ms: Option<f64>) -> Opinion {
    let all: Vec<Rc<Trial>> =
        case.relay.trials().into_iter().filter(|trial| trial.ask.plain_count().is_some()).collect();
    let (excused, trials): (Vec<&Trial>, Vec<&Trial>) =
        all.iter().map(Rc::as_ref).partition(|trial| trial.is_our_fault() || trial.is_rate_limited());
    let troubles = TROUBLES.iter().filter_map(|trouble| trouble.judge(case, &trials));
    let mut parts: Vec<Opinion> = troubles.collect();

    let waits = sorted(
        trials.iter().filter(|trial| is_probe(trial)).filter_map(|trial| trial.last().timing_ms.first_token),
    );
    if let Some((p95, target)) =
        percentile(&waits, 95).zip(first_token_target_ms).filter(|(p95, target)| p95 > target)
    {
        parts.push(fail(format!(
            "P95 first token is {}, over the target of {}.",
            human_ms(p95),
            human_ms(target)
        )));
    }
    if parts.iter().any(|part| part.result.accuses()) {
        return Opinion::worst(parts);
    }
    if let Some(example) = excused.last().filter(|_| 4 * excused.len() > all.len()) {
        let (count, of, why) = (excused.len(), all.len(), &example.last().explanation);
        return unknown(format!(
            "{count} of {of} probes met a rate limit, or trouble with our key, settings or host. {why}"
        ));
    }
    parts.into_iter().next().unwrap_or_else(|| summary(&trials))
}

fn summary(trials: &[&Trial]) -> Opinion {
    let count = |is: fn(&Trial) -> bool| trials.iter().filter(|trial| is(trial)).count();
    let (all, completed) = (trials.len(), count(Trial::completed));
    let first_try = count(|trial| trial.reply.record.first_try().0 == Outcome::Completed);
    let mut evidence = format!("{completed} of {all} probes completed, {first_try} on the first try.");
    let buffered = count(|trial| trial.last().buffered == Some(true));
    if 2 * buffered > all {
        evidence += &format!(" {buffered} were held and sent in batches.");
    }
    if let Some(failed) = trials.iter().find(|trial| !trial.completed()) {
        evidence += &format!(" One that did not: {}", failed.last().explanation);
    }
    if completed >= FEWEST_PROBES { pass(evidence) } else { unknown(evidence) }
}

/// One way for a probe to go wrong.
struct Trouble {
    /// Follows “3 of 40 probes”.
    what: &'static str,
    is: fn(&Trial) -> bool,
    /// The shares that the 95% lower bound must exceed.
    suspect_over: f64,
    fail_over: f64,
}

impl Trouble {
    fn judge<R: Relay>(&self, case: &Case<R>, trials: &[&Trial]) -> Option<Opinion> {
        let bad: Vec<&&Trial> = trials.iter().filter(|trial| (self.is)(trial)).collect();
        let (lower, _) = wilson(bad.len() as u64, trials.len() as u64).filter(|_| bad.len() >= 2)?;
        let result = match lower {
            share if share > self.fail_over && bad.len() >= 3 => CheckResult::Fail,
            share if share > self.suspect_over => CheckResult::Suspect,
            _ => return None,
        };
        let example = &bad[0].reply.record;
        let example = example
            .attempts
            .first()
            .filter(|_| example.completed())
            .map_or(&example.last.explanation, |first| &first.explanation);
        let evidence = format!("{} of {} probes {}. For one: {example}", bad.len(), trials.len(), self.what);
        let direct = trials.iter().filter_map(|trial| case.direct(trial));
        match direct.filter(|trial| !trial.is_our_fault() && (self.is)(trial)).count() {
            too if 2 * too >= bad.len() => {
                Some(unknown(format!("{evidence} So did {too} of the baseline's.")))
            }
            _ => Some(Opinion { result, evidence }),
        }
    }
}

/// A model can do this by itself.
fn is_careless(trial: &Trial) -> bool {
    let is_withheld = trial.is_answered() && trial.last().blame == Some(Blame::Upstream);
    is_withheld
        || (trial.is_answered()
            && matches!(trial.reply.grade, Grade::Wrong | Grade::Gapped { .. })
            && trial.last().outcome != Outcome::Empty)
}

/// Large frames at an even pace can be over a second apart too.
fn freezes(trial: &Trial) -> bool {
    let usual = median(gaps(trial.last()).iter().map(|gap| gap.ms)).unwrap_or(0.0);
    trial.last().stalls.iter().any(|stall| stall.duration_ms > (2.0 * usual).min(LONGEST_FRAME_MS))
}

const LONGEST_FRAME_MS: f64 = 3000.0;
const TROUBLES: [Trouble; 5] = [
    Trouble {
        what: "were cut short, garbled or never answered",
        is: |trial| !trial.completed() && !is_careless(trial),
        suspect_over: 0.01,
        fail_over: 0.02,
    },
    Trouble {
        what: "got another answer than the one asked for",
        is: is_careless,
        suspect_over: 0.06,
        fail_over: 1.0,
    },
    Trouble {
        what: "failed at first, and not on a rate limit",
        is: |trial| {
            let record = &trial.reply.record;
            record.completed() && record.attempts.len() > 1 && record.attempts[0].http.status != Some(429)
        },
        suspect_over: 0.06,
        fail_over: 0.25,
    },
    Trouble { what: "stalled for over a second", is: freezes, suspect_over: 0.06, fail_over: 0.35 },
    Trouble {
        what: "would make the official SDK raise, though the answer was whole",
        is: |trial| trial.completed() && trial.last().sdk_raises_in == Some(SdkUse::Iteration),
        suspect_over: 0.01,
        fail_over: 0.02,
    },
];

/// Probes in a row with no output, each of them retried, before the audit gives a relay up.
const HOPELESS: usize = 3;
