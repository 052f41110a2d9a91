//! The list of probes, with its filters.

use maud::html;
use probe_core::explain::remark;
use probe_core::model::{Outcome, Record};
use strum::VariantArray;

use super::explain::result;
use super::parts::{document, probe_link, query, table};
use crate::settings::Search;
use crate::store::Page;

pub fn render(page: &Page, search: &Search) -> String {
    let row = |record: &Record| {
        let (outcome, blame) = record.first_try();
        vec![
            html! { a href={ "probes?" (query(&[("target", &record.target)])) } { (record.target) } },
            html! { (result(record, outcome, blame)) @if outcome != Outcome::Completed { " " (remark(record)) } },
            html! { (record.started_at.strftime("%F %T").to_string()) },
            probe_link(&record.id),
        ]
    };
    let older = page.older.and_then(|until| {
        serde_html_form::to_string(Search { until: Some(until.to_string()), ..search.clone() }).ok()
    });
    let title = if search.is_of_bad() { "Recent bad probes" } else { "Probes" };
    let fields = [
        ("target", "Target", &search.target, ""),
        ("since", "Since (UTC)", &search.since, "2h, or a time"),
        ("until", "Until (UTC)", &search.until, ""),
        ("request_id", "Request id", &search.request_id, ""),
    ];
    let body = html! {
        h1 { (title) }
        nav { a href="report" { "Report" } " · " a href="metrics" { "Metrics" } }
        form action="probes" {
            @for (name, label, value, hint) in fields {
                label { (label) input name=(name) value=[value] placeholder=(hint); }
            }
            label { "First try" select name="outcome" {
                option value="" { "any bad one" }
                @for outcome in Outcome::VARIANTS { option selected[search.outcome == Some(*outcome)] { (outcome.to_string()) } }
            } }
            button { "Show" }
        }
        section {
            @if page.records.is_empty() { p { (search.nothing_found()) } }
            @else { (table(&["target", "first try", "started (UTC)", "probe"], page.records.iter().map(row))) }
            @if let Some(older) = older { p { a rel="next" href={ "probes?" (older) } { "Older" } } }
        }
    };
    document(title, None, body)
}
