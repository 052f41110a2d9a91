//! The report as a page.

use jiff::tz::TimeZone;
use maud::{Markup, html};
use probe_core::model::{CheckResult, human_ms};
use probe_core::report::{Incident, Report, Standing, headline};

use super::chart::{self, Lines};
use super::parts::{badge, cells, document, probe_link, result, table};
use crate::render::figures::{self, percent};
use crate::render::scorecard::COST_HEADING;

/// A `served` page links to its example probes.
pub fn render(report: &Report, zone: &TimeZone, served: bool) -> String {
    let regions = report.regions();
    let incidents = report.worst_incidents(MAX_INCIDENTS);
    let body = html! {
        h1 { "Relay report" }
        @if report.from.is_none() { p { (figures::NO_RECORDS) } }
        @else { p.soft { (figures::period(report, zone)) @if served { " · " a href="probes" { "Recent bad probes" } } } }
        @for warning in &report.warnings { p.warning { (warning) } }
        @for ((model, workload), standings) in report.rankings() {
            section {
                h2 { (figures::subject(model, workload, "Ranking")) }
                @if let Some(call) = headline(&standings) { p.call { (call) } }
                (ranking(&standings))
            }
        }
        @if let Some((headings, rows)) = figures::side_by_side(report) {
            section {
                h2 { "Workloads" }
                p.soft { (figures::WORKLOADS_NOTE) }
                (table(&headings, rows.into_iter().map(cells)))
            }
        }
        @if !report.tapped.is_empty() {
            section {
                h2 { (figures::TAPPED_TITLE) }
                p.soft { (figures::TAPPED_NOTE) }
                (table(&figures::TAPPED_HEADINGS, report.tapped.iter().map(|tap| cells(figures::tapped(tap)))))
            }
        }
        @if !regions.is_empty() {
            @let names: Vec<String> = regions.iter().map(|name| format!(">{name}")).collect();
            @let headings: Vec<&str> = std::iter::once("target").chain(names.iter().map(|name| &name[..])).collect();
            section {
                h2 { "Regions" }
                p.soft { (figures::REGIONS_NOTE) }
                (table(&headings, report.targets.iter().map(|t| cells([vec![t.target.clone()], figures::region_cells(t, &regions)].concat()))))
            }
        }
        @if !incidents.is_empty() {
            section {
                h2 { "Incidents" }
                @if let Some(note) = figures::incidents_note(report, incidents.len()) { p.soft { (note) } }
                (table(&["when", "whose", "what", ">bad probes", "examples"], incidents.iter().map(|one| incident(one, zone, served))))
            }
        }
        @for standing in &report.targets { (target(standing, zone)) }
        p.soft {
            "Relays are ranked by verdict, with suspects behind, and then by the 95% Wilson lower bound of first-try success. A failed probe counts as "
            "slower than every other, so a percentile can read “failed”. To pass, P95 first token must be within the target that "
            "its chart shows, and at most " (percent(Some(report.goals.max_stall_rate))) " of streams may stall. "
            @for window in &report.windows { br; (window.name) ": " (window.to_string()) }
        }
    };
    document("Relay report", None, body)
}

fn ranking(standings: &[&Standing]) -> Markup {
    let start = figures::scale_start(standings);
    let row = |standing: &&Standing| {
        let overall = &standing.score.overall;
        let name = html! { b { (standing.target) } @if standing.is_baseline { span.soft { " baseline" } } @if !standing.suspicions().is_empty() { " " (result(CheckResult::Suspect)) } };
        let counts = cells([figures::first_tries(standing, " of "), percent(overall.wilson_lower)]);
        let times = cells(figures::percentiles(&overall.first_token_ms));
        [
            cells([standing.rank.to_string()]),
            vec![name],
            counts,
            vec![chart::interval(overall, start)],
            times,
            cells([figures::cost(standing)]),
            vec![verdict(standing)],
        ]
        .concat()
    };
    let scale = format!("95% interval, from {:.0}% to 100%", start * 100.0);
    let mut headings = vec![
        "",
        "target",
        ">first tries",
        ">lower bound",
        &scale,
        ">first token P50",
        ">P95",
        ">P99",
        COST_HEADING,
        "",
    ];
    let mut rows: Vec<Vec<Markup>> = standings.iter().map(row).collect();
    figures::drop_cost_unless_known(standings, &mut headings, &mut rows);
    table(&headings, rows)
}

fn verdict(standing: &Standing) -> Markup {
    badge(standing.score.verdict, &standing.score.verdict.to_string())
}

fn incident(incident: &Incident, zone: &TimeZone, served: bool) -> Vec<Markup> {
    let short = |id: &str| id.chars().take(crate::render::text::explain::SHORT_ID).collect::<String>();
    vec![
        html! { span style="white-space: nowrap" { (figures::local(incident.start, zone)) br; (figures::end(incident, zone)) } },
        badge(incident.scope, "fail"),
        html! { (figures::victims(incident)) br; span.soft { (incident.scope.evidence()) } },
        html! { (incident.bad_probes) },
        html! { @for id in &incident.examples { @if served { (probe_link(id)) } @else { code { (short(id)) } } " " } },
    ]
}

fn target(standing: &Standing, zone: &TimeZone) -> Markup {
    let (points, goal) = (&standing.series[..], standing.score.first_token_target_ms);
    let latency = Lines {
        points,
        zone,
        lines: &[("minor", |point| point.first_token_p50_ms), ("main", |point| point.first_token_p95_ms)],
        goal: Some(goal),
        top: goal,
        label: human_ms,
    };
    let failures = Lines {
        lines: &[("main", |point| point.success_rate.map(|rate| 1.0 - rate))],
        goal: None,
        top: 0.1,
        label: |share| format!("{:.0}%", share * 100.0),
        ..latency
    };
    html! {
        section {
            h2 { (standing.target) " " span.soft { (figures::subject(standing.model.as_deref(), standing.workload, "")) } " " (verdict(standing)) }
            @for reason in &standing.score.reasons { p { "Because " (reason) "." } }
            (table(&figures::SLICE_HEADINGS, figures::slices(standing).into_iter().map(cells)))
            @let waits = figures::waits(standing);
            @if !waits.is_empty() { (table(&figures::WAIT_HEADINGS, waits.into_iter().map(cells))) }
            @for sentence in figures::slowdowns(standing) { p.call { "Slower in " (sentence) } }
            dl { @for (label, line) in figures::details(standing) { dt { (label) } dd { (line) } } }
            @for (found, line) in figures::accusations(standing, zone) { .check { div { (result(found)) } div { (line) } } }
            .charts {
                figure { figcaption { "First token, smoothed: P95, P50 and the target" } (chart::lines(latency)) }
                figure { figcaption { "Failed first tries, smoothed" } (chart::lines(failures)) }
                figure {
                    figcaption { "Failed, stalled or slow, by hour: none " @for heat in 0..5 {
                        span.key style={ "margin: 0 1px; background: var(--heat" (heat) ")" } {}
                    } " most" }
                    (chart::heatmap(&standing.heatmap))
                }
            }
        }
    }
}

const MAX_INCIDENTS: usize = 100;
