//! What the demo injected, beside what the probe found.

use probe_core::model::Record;
use probe_lab::scenario::{ALL, Scenario};

use super::style::{self, BAD, BOLD, DIM, GOOD};
use super::{probe, table};

pub fn heading() -> String {
    format!(
        "Probing {} scripted relays over TLS with eBPF timing, each behind its own 20 ms link.\n{}\n",
        ALL.len(),
        DIM.on("The probe is not told which fault was injected.")
    )
}

pub fn scene(scenario: &Scenario, record: &Record) -> String {
    let title = format!("{}  {}", BOLD.on(scenario.name), DIM.on(format!("injected: {}", scenario.injected)));
    format!("\n{title}\n{}{}", probe::flow(&record.last), probe::verdict(record))
}

pub fn is_right(scenario: &Scenario, record: &Record) -> bool {
    let source = record.last.jitter_source.map(<&str>::from);
    <&str>::from(record.last.outcome) == scenario.outcome
        && scenario.jitter_source.is_none_or(|wanted| source == Some(wanted))
}

pub fn table(results: &[(&Scenario, &Record)]) -> String {
    let row = |&(scenario, record): &(&Scenario, &Record)| {
        let finding = &record.last;
        let cause = finding.blame.map(|blame| blame.to_string()).or(finding.jitter_source.map(style::cause));
        let jitter = finding.jitter_ms;
        let ms = [jitter.total, jitter.network, jitter.buffer, jitter.generation];
        let mut row =
            vec![scenario.injected.into(), style::outcome(finding.outcome), cause.unwrap_or_default()];
        row.extend(ms.map(|ms| ms.map_or("–".into(), |ms| format!("{ms:.1}"))));
        row.push(if is_right(scenario, record) { GOOD.on("✓") } else { BAD.on("✗") });
        row
    };
    let headings = ["injected", "found", "cause", ">jitter ms", ">network", ">buffer", ">generation", ""];
    let right = results.iter().filter(|(scenario, record)| is_right(scenario, record)).count();
    let rows: Vec<Vec<String>> = results.iter().map(row).collect();
    format!("\n{}\n{right} of {} found as injected.\n", table::render(&headings, &rows), results.len())
}
