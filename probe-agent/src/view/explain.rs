//! The deep dive into one probe, and the list of those that deserve one.

use probe_core::record::Record;
use probe_core::score::Sample;
use probe_core::story::{Moment, Note};
use probe_core::text::printable;
use probe_core::units::human_ms;

use super::style::{self, BAD, BOLD, DIM, PLAIN};
use super::{field, paragraph, probe, table};
use crate::dossier::Dossier;

pub fn render(dossier: &Dossier) -> String {
    let Dossier { record, finding, .. } = dossier;
    let mut conclusions = dossier.conclusions.iter().map(|sentence| printable(sentence));
    let mut text = paragraph("", &BOLD.on(conclusions.next().unwrap_or_default()));
    text.extend(conclusions.map(|sentence| paragraph("", &sentence)));

    text += &format!("\n{}", field("verdict", &probe::outcome_and_blame(finding)));
    text += &field("probe", &printable(&about(record).join(" · ")));
    for (index, attempt) in record.attempts.iter().enumerate().filter(|_| record.attempts.len() > 1) {
        let ids: String =
            attempt.http.request_ids.iter().map(|(name, id)| format!(" · {name}: {id}")).collect();
        let shown = if index + 1 == dossier.attempt { " (shown here)" } else { "" };
        text += &field(
            &format!("try {}", index + 1),
            &format!("{}{}{shown}", style::outcome(attempt.outcome), printable(&ids)),
        );
    }
    text += &format!("{}\n{}{}", probe::connection(finding), probe::waterfall(finding), probe::flow(finding));

    if !dossier.timeline.is_empty() {
        let rows: Vec<Vec<String>> = dossier.excerpt().into_iter().map(moment).collect();
        text += &format!("\n{}\n{}", BOLD.on("Timeline"), table::render(&[">ms", "layer", "event"], &rows));
    }
    if !dossier.caveats.is_empty() {
        text += &format!("\n{}\n", BOLD.on("What the evidence cannot tell"));
        text.extend(dossier.caveats.iter().map(|caveat| paragraph("  - ", caveat)));
    }
    text
}

pub fn about(record: &Record) -> Vec<String> {
    let when = record.started_at.strftime("%F %T UTC").to_string();
    [
        Some(record.id.clone()),
        Some(record.target.clone()),
        record.model.clone(),
        record.region.clone(),
        Some(when),
    ]
    .into_iter()
    .flatten()
    .collect()
}

fn moment(moment: Option<&Moment>) -> Vec<String> {
    let Some(moment) = moment else { return vec![DIM.on("⋮")] };
    let paint = match moment.note {
        Note::Routine => PLAIN,
        Note::Milestone | Note::Keepalive => BOLD,
        Note::Loss | Note::Trouble => BAD,
    };
    vec![format!("{:.3}", moment.ms), moment.layer.to_string(), paint.on(printable(&moment.text))]
}

pub fn list(records: &[Record]) -> String {
    if records.is_empty() {
        return "No probe has failed, stalled or been slow.\n".into();
    }
    let row = |record: &Record| {
        let (outcome, blame) = record.first_try();
        vec![
            printable(&record.id.chars().take(SHORT_ID).collect::<String>()),
            record.started_at.strftime("%F %T").to_string(),
            printable(&record.target),
            printable(record.region.as_deref().unwrap_or("")),
            style::outcome(outcome),
            blame.map_or(String::new(), |blame| blame.to_string()),
            trouble(record),
        ]
    };
    let rows: Vec<Vec<String>> = records.iter().map(row).collect();
    table::render(&["id", "started (UTC)", "target", "region", "first try", "blame", ""], &rows)
        + "\nAdd an id to see why.\n"
}

/// What else made a probe bad.
pub fn trouble(record: &Record) -> String {
    let worst = record.last.stalls.iter().max_by(|a, b| a.duration_ms.total_cmp(&b.duration_ms));
    match (record.attempts.len(), worst, record.last.timing_ms.first_token) {
        (tries @ 2.., ..) => format!("{} on try {tries}", record.last.outcome),
        (_, Some(stall), _) => format!("{} stall ({})", human_ms(stall.duration_ms), stall.cause),
        _ if Sample::of(record).breaks_sdk == Some(true) => "the official SDK raises on it".into(),
        (_, None, Some(ms)) if record.completed() => format!("first token after {}", human_ms(ms)),
        _ => String::new(),
    }
}

pub const SHORT_ID: usize = 12;
