//! A two-sample test of short answers. Asked to pick at random, each model has favourites of its own.
//!
//! The statistic is the squared maximum mean discrepancy, summed over the questions, with two answers as alike as their
//! first words overlap. Its p-value comes from shuffling which side gave which answer, so it assumes nothing of the model.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use crate::audit::ask::{Ask, Twist};
use crate::audit::case::Case;
use crate::audit::opinion::{Opinion, pass, suspect, unknown};
use crate::audit::session::{Halt, Relay, Trial};
use crate::response::Parameter;

pub async fn ask<R: Relay>(case: &Case<'_, R>, rng: &mut Rng) -> Result<(), Halt> {
    let mut things = THINGS;
    rng.shuffle(&mut things);
    for turn in 0..case.baseline.map_or(0, |_| ANSWERS) {
        for thing in &things[..QUESTIONS] {
            let ask = Ask::open(format!("{PICK}{thing}. Answer with that alone."))
                .with(Twist::With(Parameter::Sampling));
            let trial = case.ask_both(&Ask { turn, token_cap: case.short_cap(CAP), ..ask }).await?;
            if trial.is_refused() {
                return Ok(());
            }
        }
    }
    Ok(())
}

/// `None` without a baseline.
pub fn judge<R: Relay>(case: &Case<R>) -> Option<Opinion> {
    let (ours, direct) = (case.relay.trials(), case.baseline?.trials());
    let mut questions: BTreeMap<&str, [Vec<Words>; 2]> = BTreeMap::new();
    for (side, trials) in [&ours, &direct].into_iter().enumerate() {
        for trial in trials.iter().filter(|trial| trial.ask.prompt.starts_with(PICK)) {
            questions.entry(&trial.ask.prompt).or_default()[side].extend(words(trial));
        }
    }
    let questions: Vec<[Vec<Words>; 2]> =
        questions.into_values().filter(|sides| sides.iter().all(|answers| answers.len() >= FEWEST)).collect();
    if questions.is_empty() {
        return Some(unknown("Too few sampled answers came to compare them with the baseline's."));
    }
    let [ours, direct] = [0, 1].map(|side| questions.iter().map(|sides| sides[side].len()).sum::<usize>());
    Some(match p_value(&questions, &mut Rng::with_seed(case.seed)) {
        p if p <= SIGNIFICANT => {
            suspect(format!("{ours} sampled answers differ from {direct} of the baseline's (p = {p:.4})."))
        }
        p => pass(format!("{ours} sampled answers are like {direct} of the baseline's (p = {p:.2}).")),
    })
}

/// The first few, in lower case.
pub type Words = BTreeSet<String>;

fn words(trial: &Trial) -> Option<Words> {
    let words = trial.text().split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
    Some(words.take(FIRST_WORDS).map(str::to_lowercase).collect::<Words>())
        .filter(|words| trial.is_answered() && !words.is_empty())
}

/// The chance that one model would give two sets of answers as unlike as these.
pub fn p_value(questions: &[[Vec<Words>; 2]], rng: &mut Rng) -> f64 {
    let mut pools: Vec<Pool> = questions.iter().map(Pool::new).collect();
    let seen: f64 = pools.iter().map(Pool::discrepancy).sum();
    let as_large = (0..SHUFFLES).filter(|_| {
        pools.iter_mut().for_each(|pool| rng.shuffle(&mut pool.weights));
        pools.iter().map(Pool::discrepancy).sum::<f64>() >= seen - 1e-9
    });
    (as_large.count() + 1) as f64 / (SHUFFLES + 1) as f64
}

/// Both sides' answers to one question.
struct Pool {
    /// The Jaccard index of each pair.
    likeness: Vec<Vec<f64>>,
    /// One over its side's size, and negative for the baseline's.
    weights: Vec<f64>,
}

impl Pool {
    fn new([ours, direct]: &[Vec<Words>; 2]) -> Self {
        let all = || ours.iter().chain(direct);
        let alike = |a: &Words, b: &Words| a.intersection(b).count() as f64 / a.union(b).count() as f64;
        let weights =
            [vec![1.0 / ours.len() as f64; ours.len()], vec![-1.0 / direct.len() as f64; direct.len()]];
        Self {
            likeness: all().map(|a| all().map(|b| alike(a, b)).collect()).collect(),
            weights: weights.concat(),
        }
    }

    fn discrepancy(&self) -> f64 {
        let dot =
            |row: &[f64]| row.iter().zip(&self.weights).map(|(alike, weight)| alike * weight).sum::<f64>();
        self.likeness.iter().zip(&self.weights).map(|(row, weight)| weight * dot(row)).sum()
    }
}

const PICK: &str = "Name a random ";
const THINGS: [&str; 10] = [
    "number below a hundred",
    "colour",
    "animal",
    "city",
    "fruit",
    "first name",
    "country",
    "letter of the alphabet",
    "musical instrument",
    "English noun",
];
const QUESTIONS: usize = 6;
const ANSWERS: u32 = 10;
const CAP: u64 = 16;
const FEWEST: usize = 4;
const FIRST_WORDS: usize = 8;
const SHUFFLES: usize = 2999;
/// One honest audit in 500.
const SIGNIFICANT: f64 = 0.002;
