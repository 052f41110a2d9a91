//! An audit's figures as words, shared by the terminal and the page.

use probe_core::audit::{Audited, Scorecard, Usual};
use probe_core::model::{Check, CheckResult, Currency, counted, grouped, human_money};

use super::figures::time;

pub const HEADINGS: [&str; 6] =
    [">first tries", ">first token", ">P95", ">tokens/s", ">at once", COST_HEADING];
pub const COST_HEADING: &str = ">1,000 answers";
pub const LEGEND: &str = "fail is proof; suspect is evidence that has an innocent explanation too. An audit looks once, and \
                          relays cheat most at the night peak: let probe-agent run repeat it.";

/// Under [`HEADINGS`].
pub fn figures(usual: &Usual, at_once: String) -> Vec<String> {
    let waits = usual.probes.first_token_ms;
    vec![
        format!("{}/{}", usual.probes.successes, usual.probes.probes),
        time(waits.completed_p50),
        time(waits.completed_p95),
        usual.tokens_per_second.map_or("–".into(), |speed| format!("{speed:.0}")),
        at_once,
        thousand_answers(usual.cost_per_answer, usual.currency),
    ]
}

pub fn thousand_answers(cost: Option<f64>, currency: Option<Currency>) -> String {
    cost.map_or("–".into(), |cost| human_money(cost * 1e3, currency))
}

pub fn at_once(target: &Audited) -> String {
    let passed =
        target.checks.iter().any(|one| (one.check, one.result) == (Check::Concurrency, CheckResult::Pass));
    target
        .limits
        .concurrency_limit
        .map_or(if passed { "no limit seen" } else { "–" }.into(), |most| most.to_string())
}

pub fn baselines<'a>(card: &'a Scorecard, model: &'a str) -> impl Iterator<Item = &'a Usual> {
    card.baselines.iter().filter(move |baseline| baseline.model == model)
}

pub fn spent(usual: &Usual) -> String {
    format!("{} tokens in {}", grouped(usual.tokens_spent), counted(usual.requests, "request"))
}

/// What a check looks for, for a reader who has not seen the manual.
pub fn question(check: Check) -> &'static str {
    match check {
        Check::Stream => "Do answers come whole?",
        Check::HiddenPrompt => "Is a prompt added to ours?",
        Check::Usage => "Are the token counts right?",
        Check::Context => "Is a long prompt read whole?",
        Check::Tools => "Do tool calls work?",
        Check::Parameters => "Are settings obeyed?",
        Check::Replay => "Is each answer made afresh?",
        Check::Cache => "Is a billed cache real?",
        Check::Model => "Is it the model that was asked for?",
        Check::Compression => "Does it stream when compressed?",
        Check::Reuse => "Do pooled connections work?",
        Check::Concurrency => "How many streams at once?",
    }
}
