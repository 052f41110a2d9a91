//! How digits and CJK fall into counts and frames.
//!
//! Common English words are one token each in any tokenizer, so they show what a relay adds to every count, and whether
//! it cuts frames anew. Digits and CJK are where tokenizers differ.

use std::rc::Rc;

use fastrand::Rng;

use super::usage::plain_tokens;
use crate::audit::ask::Ask;
use crate::audit::case::Case;
use crate::audit::opinion::{Opinion, pass, suspect};
use crate::audit::session::{Halt, Relay, Trial};
use crate::response::filler;

/// Each text goes twice if the first time looks odd, so that padding on some requests does not pass for a tokenizer.
pub async fn ask<R: Relay>(case: &Case<'_, R>, rng: &mut Rng) -> Result<(), Halt> {
    if case.baseline.is_none() && case.tokenizer.is_none() {
        return Ok(());
    }
    let mut draw = |from: &[&str], count: usize, between: &str| -> String {
        std::iter::repeat_with(|| from[rng.usize(..from.len())]).take(count).collect::<Vec<_>>().join(between)
    };
    let digits = draw(&["0", "1", "2", "3", "4", "5", "6", "7", "8", "9"], 150, "");
    let cjk = draw(&CJK, 40, "，");
    let texts = [filler(rng, 2), filler(rng, 90), digits, cjk];
    for turn in 0..MOST_TURNS {
        for text in &texts {
            let ask = Ask::open(format!("{ECHO}{}", text.trim_end()));
            case.ask_both(&Ask { turn, token_cap: case.short_cap(ECHO_CAP), ..ask }).await?;
        }
        if counts(case, &echoes(case)).is_none_or(|opinion| !opinion.result.accuses()) {
            break;
        }
    }
    Ok(())
}

pub fn judge<R: Relay>(case: &Case<R>) -> impl Iterator<Item = Opinion> {
    let echoes = echoes(case);
    [counts(case, &echoes), frames(case, &echoes)].into_iter().flatten()
}

/// In the order of asking: a few words, many words, digits and CJK, and the same again.
fn echoes<R: Relay>(case: &Case<R>) -> Vec<Rc<Trial>> {
    case.relay.trials().into_iter().filter(|trial| trial.ask.prompt.starts_with(ECHO)).collect()
}

fn counts<R: Relay>(case: &Case<R>, echoes: &[Rc<Trial>]) -> Option<Opinion> {
    let each = |count: &dyn Fn(&Trial) -> Option<u64>| {
        let least =
            |kind: usize| echoes.iter().skip(kind).step_by(KINDS).filter_map(|trial| count(trial)).min();
        let [few, words, digits, cjk] =
            [least(0)?, least(1)?, least(2)?, least(3)?].map(|count| count as f64);
        Some([words - few, digits - few, cjk - few]).filter(|added| added.iter().all(|tokens| *tokens > 0.0))
    };
    let [words, digits, cjk] = each(&|trial| trial.last().tokens.prompt)?;
    let direct =
        each(&|trial| case.direct(trial)?.last().tokens.prompt).map(|counts| ("the baseline", counts));
    let recount = || each(&|trial| Some(case.tokenizer?(&trial.ask.prompt) as u64));
    let (whose, expected) = direct.or_else(|| Some(("the model's tokenizer", recount()?)))?;

    let padding = words / expected[0];
    let kinds = [("150 digits", digits, expected[1]), ("a Chinese text", cjk, expected[2])];
    let odd =
        kinds.iter().find(|(_, claimed, expected)| (claimed / expected / padding).ln().abs() > MOST_DRIFT);
    Some(match odd {
        Some((what, claimed, expected)) => suspect(format!(
            "It counts {what} as {claimed} tokens and {whose} as {expected}, where English gives {words} and {:.0}: \
             another model's tokenizer, or a meter of the relay's own.",
            words / padding
        )),
        None => pass(format!("It counts digits and Chinese as {whose} does.")),
    })
}

/// A model sends at most one frame for each token.
fn frames<R: Relay>(case: &Case<R>, echoes: &[Rc<Trial>]) -> Option<Opinion> {
    let is_cut_anew = |trial: &Rc<Trial>| {
        let words =
            trial.text().split_whitespace().filter(|word| word.chars().all(|c| c.is_ascii_alphabetic()));
        let (words, all) = (words.count(), trial.text().split_whitespace().count());
        2 * words > all && f64::from(trial.reply.transcript.pieces) > 1.7 * all as f64 + 5.0
    };
    if echoes.iter().skip(1).step_by(KINDS).any(is_cut_anew) {
        return None;
    }
    let tokens = |trial: &Trial| {
        let direct = case.direct(trial).filter(|direct| direct.text().trim() == trial.text().trim());
        direct.and_then(|direct| plain_tokens(&direct)).or_else(|| Some(case.tokenizer?(trial.text()) as u64))
    };
    let trials = case.relay.trials();
    let telling = trials.iter().filter(|trial| {
        let is_known = trial.ask.plain_count().is_some() || trial.ask.prompt.starts_with(ECHO);
        is_known && trial.text().len() <= LONGEST_TEXT && trial.reply.transcript.reasoning_bytes == 0
    });
    let compared: Vec<(u64, u64)> =
        telling.filter_map(|trial| Some((trial.reply.transcript.pieces.into(), tokens(trial)?))).collect();
    let finer: Vec<&(u64, u64)> =
        compared.iter().filter(|(pieces, tokens)| 4 * pieces > 5 * tokens + 20).collect();
    let (pieces, tokens) = finer.first().filter(|_| finer.len() >= 2)?;
    Some(suspect(format!(
        "{} of {} answers came in more frames than the model has tokens for them, such as {pieces} for {tokens}.",
        finer.len(),
        compared.len()
    )))
}

const ECHO: &str = "Repeat the text after the colon, and write nothing else: ";
const ECHO_CAP: u64 = 250;
const KINDS: usize = 4;
const MOST_TURNS: u32 = 3;
/// As a logarithm: about 12%.
const MOST_DRIFT: f64 = 0.12;
const LONGEST_TEXT: usize = 4000;
const CJK: [&str; 16] = [
    "今天",
    "天气",
    "图书馆",
    "蝴蝶",
    "电脑",
    "火车站",
    "葡萄",
    "朋友",
    "经济",
    "熊猫",
    "咖啡",
    "博物馆",
    "骆驼",
    "钢琴",
    "医院",
    "螃蟹",
];
