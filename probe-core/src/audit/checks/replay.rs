//! `replay`: the same text or id for requests that must differ.

use std::collections::HashMap;
use std::rc::Rc;

use crate::audit::ask::{Ask, Twist};
use crate::audit::case::Case;
use crate::audit::opinion::{Opinion, fail, pass, suspect, unknown};
use crate::audit::session::{Halt, Relay, Trial};
use crate::model::Check;
use crate::response::{Parameter, filler};

/// One creative prompt several times, which a cache of responses answers alike, and then another.
pub async fn ask<R: Relay>(case: &Case<'_, R>) -> Result<(), Halt> {
    let rng = &mut case.rng(Check::Replay);
    let [repeated, other] = [(); 2].map(|()| {
        let prompt = format!("{STORY} Work in these words: {}", filler(rng, 4).trim_end());
        Ask::open(prompt).with(Twist::With(Parameter::Sampling))
    });
    for turn in 0..REPEATS {
        case.ask_both(&Ask { turn, ..repeated.clone() }).await?;
    }
    case.ask_both(&other).await.map(drop)
}

pub fn judge<R: Relay>(case: &Case<R>) -> Opinion {
    let answered = |trials: Vec<Rc<Trial>>| -> Vec<Rc<Trial>> {
        trials.into_iter().filter(|trial| trial.is_answered() && !trial.text().trim().is_empty()).collect()
    };
    let (trials, direct) = (answered(case.relay.trials()), answered(case.direct_trials()));
    if trials.len() < FEWEST {
        return unknown("Too few requests were answered.");
    }
    let signs = [stale_answers, repeated_ids, repeated_story];
    let found: Vec<Opinion> =
        signs.iter().filter_map(|sign| sign(&trials).filter(|_| sign(&direct).is_none())).collect();
    match found.is_empty() {
        true => pass(format!("None of {} replies repeats another where it should not.", trials.len())),
        false => Opinion::worst(found),
    }
}

/// Counts that are word for word the reply to another request, and are not their own.
fn stale_answers(trials: &[Rc<Trial>]) -> Option<Opinion> {
    let counts: Vec<_> = trials.iter().filter_map(|trial| Some((trial.ask.plain_count()?, trial))).collect();
    let is_stale = |trial: &Trial| {
        let mut same = counts
            .iter()
            .filter(|(_, other)| other.text() == trial.text() && other.ask.prompt != trial.ask.prompt);
        let lists_numbers = trial.text().bytes().filter(u8::is_ascii_digit).count() >= LIST_DIGITS;
        !trial.reply.grade.is_whole() && lists_numbers && same.next().is_some()
    };
    let stale = counts.iter().filter(|(_, trial)| is_stale(trial)).count();
    let evidence = format!(
        "{stale} of {} requests for fresh numbers got the very text of another request's reply.",
        counts.len()
    );
    (stale > 0).then(|| if stale >= 2 { fail(evidence) } else { suspect(evidence) })
}

/// Some servers draw their ids from a few hundred, so a short one counts only if it is all but constant.
fn repeated_ids(trials: &[Rc<Trial>]) -> Option<Opinion> {
    let mut by_id: HashMap<&str, Vec<&Trial>> = HashMap::new();
    for (id, trial) in trials.iter().filter_map(|trial| Some((trial.reply.transcript.id.as_deref()?, trial)))
    {
        by_id.entry(id).or_default().push(trial);
    }
    let is_copy =
        |same: &[&Trial]| same.len() >= 2 && same.iter().all(|trial| trial.text() == same[0].text());
    let copies: usize = by_id
        .iter()
        .filter(|(id, same)| id.len() >= UNIQUE_ID_BYTES && is_copy(same))
        .map(|(_, same)| same.len())
        .sum();
    if copies > 0 {
        return Some(fail(format!(
            "{copies} replies repeat one another in both id and text, so they came from a cache."
        )));
    }
    // An id may be the time in seconds or milliseconds, which replies that begin together share.
    let apart = |same: &[&Trial]| same.iter().filter(|trial| trial.ask.twist != Twist::Concurrent).count();
    let most = by_id.values().map(|same| apart(same)).max()?;
    (most >= FEWEST && 4 * most >= trials.len()).then(|| {
        suspect(format!(
            "{most} of {} replies have one and the same id, which no provider gives.",
            trials.len()
        ))
    })
}

fn repeated_story(trials: &[Rc<Trial>]) -> Option<Opinion> {
    let stories: Vec<&Rc<Trial>> =
        trials.iter().filter(|trial| trial.ask.prompt.starts_with(STORY)).collect();
    let (first, other) = (stories.first()?, stories.last()?);
    let same = stories.iter().filter(|story| story.text() == first.text()).count();
    (same >= REPEATS as usize && first.text().len() >= STORY_BYTES && other.text() != first.text()).then(|| {
        suspect(format!(
            "One prompt for a story got the same {} bytes {same} times at temperature 1: a cache, or no sampling.",
            first.text().len()
        ))
    })
}

const STORY: &str = "Invent a surprising story of about forty words.";
const REPEATS: u32 = 3;
/// No model that samples repeats so much by chance.
const STORY_BYTES: usize = 80;
const LIST_DIGITS: usize = 30;
/// A prefix and twelve random characters.
const UNIQUE_ID_BYTES: usize = 21;
const FEWEST: usize = 5;
