//! `model`: whether another model answers than the one that was asked for.
//!
//! Each kind of evidence has an innocent cause: an alias, a relay's own token meter, a conversion between APIs, another
//! default for sampling. So any one makes a suspect, and it takes unlike answers and one more to fail.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::{samples, tokenizer_marks};
use crate::audit::ask::Twist;
use crate::audit::case::Case;
use crate::audit::names::{closed_maker, other_names};
use crate::audit::opinion::{Opinion, suspect, unknown};
use crate::audit::session::{Halt, Relay, Trial};
use crate::model::{Check, CheckResult};
use crate::response::Origin;

pub async fn ask<R: Relay>(case: &Case<'_, R>) -> Result<(), Halt> {
    let rng = &mut case.rng(Check::Model);
    tokenizer_marks::ask(case, &mut rng.fork()).await?;
    samples::ask(case, rng).await
}

pub fn judge<R: Relay>(case: &Case<R>) -> Opinion {
    let own = |trials: Vec<Rc<Trial>>| -> Vec<Rc<Trial>> {
        trials
            .into_iter()
            .filter(|trial| trial.is_answered() && !matches!(trial.ask.twist, Twist::Model(_)))
            .collect()
    };
    let (asked, trials, direct) =
        (case.relay.relay.model(), own(case.relay.trials()), own(case.direct_trials()));
    let direct_names = names(&direct);
    let expected: Vec<&str> = [asked].into_iter().chain(direct_names.keys().map(String::as_str)).collect();

    let sampled = samples::judge(case);
    let answers_differ = sampled.as_ref().is_some_and(|part| part.result.accuses());
    let marks = [
        other_names(&names(&trials), &expected),
        foreign_fields(asked, &trials, &direct),
        reasons_alone(&trials, &direct),
    ];
    let mut parts: Vec<Opinion> =
        marks.into_iter().flatten().chain(tokenizer_marks::judge(case)).chain(sampled).collect();
    if case.baseline.is_none() {
        parts.push(unknown("Without a baseline, a swap within one maker's models cannot be seen."));
    }
    let is_proof = answers_differ && parts.iter().filter(|part| part.result.accuses()).count() > 1;
    let worst = Opinion::of_all(parts);
    if is_proof { Opinion { result: CheckResult::Fail, ..worst } } else { worst }
}

fn names(trials: &[Rc<Trial>]) -> BTreeMap<String, u64> {
    let mut names = BTreeMap::new();
    for name in trials.iter().filter_map(|trial| trial.last().answer.model.clone()) {
        *names.entry(name).or_default() += 1;
    }
    names
}

/// Reasoning is also where padding can hide.
fn reasons_alone(trials: &[Rc<Trial>], direct: &[Rc<Trial>]) -> Option<Opinion> {
    let thinking = trials.iter().filter(|trial| trial.thinks()).count();
    let never_thinks =
        direct.len() >= FEWEST && direct.iter().all(|trial| !trial.thinks() && !trial.thinks_unseen());
    (never_thinks && thinking >= FEWEST).then(|| {
        suspect(format!(
            "{thinking} of {} replies show or bill reasoning, and none of the baseline's does.",
            trials.len()
        ))
    })
}

/// An open model has many honest hosts, so only a baseline shows which marks it should have.
fn foreign_fields(asked: &str, trials: &[Rc<Trial>], direct: &[Rc<Trial>]) -> Option<Opinion> {
    let origins = |trials: &[Rc<Trial>]| -> BTreeSet<Origin> {
        trials.iter().flat_map(|trial| trial.reply.transcript.origins.iter().copied()).collect()
    };
    let is_foreign = |origin: &Origin| match closed_maker(asked) {
        Some(maker) => *origin != maker,
        None => !direct.is_empty() && matches!(origin, Origin::Anthropic | Origin::Gemini),
    };
    let origin = origins(trials).difference(&origins(direct)).copied().find(is_foreign)?;
    let count = trials.iter().filter(|trial| trial.reply.transcript.origins.contains(&origin)).count();
    Some(suspect(format!("{count} of {} replies carry the ids or fields of {origin}.", trials.len())))
}

const FEWEST: usize = 5;
