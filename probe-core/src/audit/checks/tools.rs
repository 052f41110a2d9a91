//! `tools`: calls that break, over several tries.

use std::rc::Rc;

use crate::audit::ask::{Ask, Twist};
use crate::audit::case::Case;
use crate::audit::opinion::{Opinion, fail, pass, suspect, unknown};
use crate::audit::session::{Halt, Relay, Trial};
use crate::model::{Call, CallFault, Check, Grade, Outcome};
use crate::response::Expectation;

/// A few tries, and more once one has gone wrong.
pub async fn run<R: Relay>(case: &Case<'_, R>) -> Result<Opinion, Halt> {
    let (rng, mut trials) = (&mut case.rng(Check::Tools), Vec::<Rc<Trial>>::new());
    for turn in 0..MOST_TRIES {
        let bad = trials.iter().filter(|trial| !trial.completed()).count();
        if turn >= FEWEST_TRIES && (bad == 0 || bad >= FEWEST_TRIES) {
            break;
        }
        let call = Call::draw(rng);
        trials.push(case.ask(&Ask::graded(call.prompt(), Expectation::Call(call)).with(Twist::Tool)).await?);
    }
    let (excused, scored): (Vec<&Rc<Trial>>, Vec<&Rc<Trial>>) =
        trials.iter().partition(|trial| is_excused(trial));
    let bad: Vec<&Rc<Trial>> = scored.iter().copied().filter(|trial| !trial.completed()).collect();
    if let Some(example) = excused.first().filter(|_| scored.len() < FEWEST_TRIES / 2) {
        let is_taken = example.is_refused()
            && case.ask_baseline(&example.ask).await.is_some_and(|direct| direct.completed());
        let why = &example.last().explanation;
        return Ok(match is_taken {
            true => fail(format!("It refuses the tool that the baseline calls. {why}")),
            false => unknown(format!("No tool could be offered. {why}")),
        });
    }

    let broken = bad.iter().filter(|trial| !is_slip(trial)).count();
    let is_proof = 2 * bad.len() >= scored.len() || broken >= 3;
    let Some(example) = bad
        .iter()
        .min_by_key(|trial| is_slip(trial))
        .filter(|_| is_proof || broken >= 2 || bad.len() >= MANY_SLIPS)
    else {
        return Ok(pass(format!(
            "{} of {} calls were right, second turn included.",
            scored.len() - bad.len(),
            scored.len()
        )));
    };
    let evidence =
        format!("{} of {} calls broke. For one: {}", bad.len(), scored.len(), example.last().explanation);
    let mut direct_bad = 0;
    for trial in bad.iter().take(BASELINE_TRIES) {
        direct_bad += usize::from(
            case.ask_baseline(&trial.ask)
                .await
                .is_some_and(|direct| !direct.completed() && !is_excused(&direct)),
        );
    }
    Ok(match direct_bad {
        2.. => unknown(format!("{evidence} The baseline broke {direct_bad} of the same calls.")),
        _ if is_proof => fail(evidence),
        _ => suspect(evidence),
    })
}

/// A refusal of the first turn is open. One of the second has broken a call that the relay itself made.
fn is_excused(trial: &Trial) -> bool {
    trial.is_rate_limited()
        || (trial.last().tool_call.is_none() && (trial.is_refused() || trial.is_our_fault()))
}

/// A model can do this by itself.
fn is_slip(trial: &Trial) -> bool {
    let is_careless = matches!(
        trial.reply.grade,
        Grade::BadCall(CallFault::Missing | CallFault::WrongValues) | Grade::Wrong | Grade::Gapped { .. }
    );
    is_careless && trial.last().outcome == Outcome::WrongAnswer
}

const FEWEST_TRIES: usize = 8;
const MOST_TRIES: usize = 20;
const MANY_SLIPS: usize = 5;
const BASELINE_TRIES: usize = 4;
