//! Signs of a swapped model or a padded bill. Each has innocent explanations too, so each says what was seen.

use super::series::{Row, Series};
use crate::model::Outcome;
use crate::pattern::pattern;
use crate::stats::median;
use crate::text::REDACTED;

pub(super) fn find(series: &Series, baseline: Option<&Series>) -> Vec<String> {
    let mut signs = other_models(series, baseline);
    signs.extend(more_tokens_than_text(series));
    let (wrong, all) =
        (series.scored().filter(|row| row.outcome == Outcome::WrongAnswer).count(), series.scored().count());
    if wrong > 0 {
        signs.push(format!("{wrong} of {all} answers were not what was asked for."));
    }
    if let Some(baseline) = baseline {
        signs.extend(unlike_baseline(series, baseline));
    }
    signs
}

fn other_models(series: &Series, baseline: Option<&Series>) -> Vec<String> {
    let Some(asked) = &series.model else { return Vec::new() };
    let baseline = baseline.filter(|baseline| asks_alike(series, baseline));
    let expected = || baseline.into_iter().flat_map(|baseline| baseline.replied.keys()).chain([asked]);
    let others = series.replied.iter().filter(|(name, _)| {
        !name.contains(REDACTED) && !expected().any(|expected| family(expected) == family(name))
    });
    let all: u64 = series.replied.values().sum();
    others
        .map(|(name, count)| {
            format!("{count} of {all} replies name the model “{name}”, where “{asked}” was asked for.")
        })
        .collect()
}

pub(super) fn asks_alike(series: &Series, baseline: &Series) -> bool {
    series.model.as_deref().map(family) == baseline.model.as_deref().map(family)
}

/// A model's name without its provider, date or snapshot, which differ between honest servers.
fn family(name: &str) -> String {
    let name = name.rsplit('/').next().unwrap_or(name).to_lowercase().replace(['.', '_'], "-");
    let suffix = pattern!(r"([-@:](latest|preview|exp|v1:0|[0-9]{3,8}|[0-9]{2}-[0-9]{2}))+$");
    suffix.replace(&name, "").into_owned()
}

/// A token is at least a byte long.
fn more_tokens_than_text(series: &Series) -> Option<String> {
    let billed: Vec<&Row> = series
        .scored()
        .filter(|row| row.succeeded() && row.output_tokens > 0 && row.answer_bytes > 0)
        .collect();
    let over = billed.iter().filter(|row| visible_tokens(row) > text_bytes(row) + CONTROL_TOKENS);
    let (tokens, bytes) = (
        median(over.clone().map(|row| visible_tokens(row)))?,
        median(over.clone().map(|row| text_bytes(row)))?,
    );
    Some(format!(
        "{} of {} answers were billed more tokens than they had bytes, typically {tokens} for {bytes}. \
         Reasoning that usage does not declare would look the same.",
        over.count(),
        billed.len()
    ))
}

fn unlike_baseline(series: &Series, baseline: &Series) -> Vec<String> {
    let name = &baseline.target;
    let both = |pick: fn(&Row) -> f64| {
        let typical = |series: &Series| {
            let values: Vec<f64> = series
                .scored()
                .filter(|row| row.succeeded())
                .map(pick)
                .filter(|v| v.is_finite() && *v > 0.0)
                .collect();
            if values.len() < FEWEST { None } else { median(values) }
        };
        typical(series).zip(typical(baseline))
    };
    let same_prompt = series.prompt_bytes == baseline.prompt_bytes;
    let prompts = both(|row| row.prompt_tokens.into()).filter(|(ours, theirs)| {
        same_prompt && (ours - theirs).abs() > (theirs * PROMPT_SHARE).max(PROMPT_TOKENS)
    });
    let density = both(|row| 100.0 * visible_tokens(row) / text_bytes(row))
        .filter(|(ours, theirs)| same_prompt && ours / theirs > DENSITY_RATIO);
    // A buffer bunches tokens up, which says nothing of the model.
    let speeds = both(|row| if row.buffered == Some(true) { f64::NAN } else { row.per_second.into() });
    let speeds = speeds.filter(|(ours, theirs)| ours.max(*theirs) / ours.min(*theirs) > SPEED_RATIO);
    let prices = series
        .price
        .zip(baseline.price)
        .map(|(ours, theirs)| (ours.input + ours.output) / (theirs.input + theirs.output));
    let signs = [
        prompts.map(|(ours, theirs)| {
            format!("The same prompt is counted as {ours} tokens, and as {theirs} by {name}: another tokenizer, a hidden prompt, or padding.")
        }),
        density.map(|(ours, theirs)| format!("100 bytes of answer are billed as {ours:.0} tokens, and as {theirs:.0} by {name}.")),
        speeds.map(|(ours, theirs)| format!("It makes {ours:.0} tokens a second, and {name} makes {theirs:.0}.")),
        prices.filter(|share| *share < PRICE_SHARE).map(|share| format!("Its price is {:.0}% of that of {name}.", share * 100.0)),
    ];
    signs.into_iter().flatten().collect()
}

fn visible_tokens(row: &Row) -> f64 {
    row.output_tokens.saturating_sub(row.reasoning_tokens).into()
}

/// Reasoning counts where usage does not set it apart.
fn text_bytes(row: &Row) -> f64 {
    f64::from(row.answer_bytes) + if row.reasoning_tokens == 0 { row.reasoning_bytes.into() } else { 0.0 }
}

/// A median of fewer is an anecdote.
const FEWEST: usize = 5;
/// Role, stop and tool-call tokens that no text shows.
const CONTROL_TOKENS: f64 = 20.0;
/// One tokenizer gives one count for one prompt, but for the few tokens in which random numbers and templates differ.
const PROMPT_SHARE: f64 = 0.15;
const PROMPT_TOKENS: f64 = 4.0;
const DENSITY_RATIO: f64 = 1.25;
/// A provider's own speed varies by less than this between its regions.
const SPEED_RATIO: f64 = 1.6;
/// Resellers' discounts are seldom deeper.
const PRICE_SHARE: f64 = 0.5;
