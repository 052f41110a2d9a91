//! An audit as a page.

use jiff::Timestamp;
use maud::{Markup, html};
use probe_core::audit::{Audited, Scorecard};

use super::parts::{cells, document, result, table};
use crate::render::scorecard::{self, HEADINGS, LEGEND};

pub fn render(card: &Scorecard, ended: Timestamp) -> String {
    let body = html! {
        h1 { "Relay audit" }
        p.soft { (ended.strftime("%F %H:%M UTC").to_string()) }
        @for ((model, ranking), advice) in card.rankings().into_iter().zip(card.recommendation.lines()) {
            section {
                h2 { (model) }
                p.call { (advice) }
                (ranking_table(card, model, &ranking))
            }
        }
        @for (number, target) in card.targets.iter().enumerate() { (findings(number, target)) }
        p.soft { (LEGEND) }
    };
    document("Relay audit", None, body)
}

fn ranking_table(card: &Scorecard, model: &str, ranking: &[&Audited]) -> Markup {
    let relays = (1..).zip(ranking).map(|(rank, target): (u32, _)| {
        let number = card.targets.iter().position(|other| std::ptr::eq(other, *target)).unwrap_or(0);
        let name = html! { a href={ "#target-" (number) } { b { (target.usual.target) } } };
        let figures = scorecard::figures(&target.usual, scorecard::at_once(target));
        [vec![html! { (rank) }, name, result(target.verdict)], cells(figures)].concat()
    });
    let baselines = scorecard::baselines(card, model).map(|baseline| {
        let start = vec![html! {}, html! { (baseline.target) }, html! { span.soft { "baseline" } }];
        [start, cells(scorecard::figures(baseline, "–".into()))].concat()
    });
    table(&[&["", "target", ""][..], &HEADINGS].concat(), relays.chain(baselines))
}

fn findings(number: usize, target: &Audited) -> Markup {
    let mut checks: Vec<_> = target.checks.iter().collect();
    checks.sort_by_key(|one| std::cmp::Reverse(one.result.accuses().then_some(one.result)));
    html! {
        section id={ "target-" (number) } {
            h2 { (target.usual.target) " " span.soft { (target.usual.model) } " " (result(target.verdict)) }
            @for one in checks {
                .check {
                    div { (result(one.result)) }
                    div { b { (one.check.to_string()) } " " span.soft { (scorecard::question(one.check)) } br; (one.evidence) }
                }
            }
            p.soft { "The audit took " (scorecard::spent(&target.usual)) "." }
        }
    }
}
