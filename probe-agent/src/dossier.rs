//! Everything that `explain` has to say of one probe, for whichever view shows it.

use anyhow::{Result, ensure};
use probe_core::judge::Judge;
use probe_core::record::{Finding, Outcome, Record};
use probe_core::story::{Moment, caveats, stall_evidence, timeline};
use probe_core::trace::Trace;
use probe_core::units::{counted, human_ms};

pub struct Dossier {
    pub record: Record,
    /// Which try this is about, counted from 1.
    pub attempt: usize,
    pub finding: Finding,
    /// The conclusion, with its evidence: the most telling sentence first.
    pub conclusions: Vec<String>,
    pub caveats: Vec<&'static str>,
    /// Empty if the trace was not kept.
    pub timeline: Vec<Moment>,
    /// Each with its start on the timeline's clock, and its length.
    pub phases: Vec<(&'static str, f64, f64)>,
}

impl Dossier {
    /// Without an `attempt` it tells of the last, or of the first if the probe recovered.
    pub fn new(record: Record, traces: &[Trace], attempt: Option<usize>) -> Result<Self> {
        let tries = record.attempts.len().max(1);
        let recovered = record.completed() && record.last.stalls.is_empty() && !traces.is_empty();
        let attempt = attempt.unwrap_or(if recovered { 1 } else { tries });
        ensure!((1..=tries).contains(&attempt), "this probe has {}", counted(tries, "attempt"));
        let Some(trace) = traces.get(attempt - 1) else {
            ensure!(
                attempt == tries,
                "this probe's traces were not kept, so only its last attempt can be shown"
            );
            let finding = record.last.clone();
            let (conclusions, caveats) = (vec![finding.explanation.clone()], vec![NO_TRACE]);
            return Ok(Self {
                record,
                attempt,
                finding,
                conclusions,
                caveats,
                timeline: Vec::new(),
                phases: Vec::new(),
            });
        };

        let judge = Judge::new(trace);
        let finding = judge.finding();
        let mut stalls = finding.stalls.clone();
        stalls.sort_by(|a, b| b.duration_ms.total_cmp(&a.duration_ms));
        let mut conclusions: Vec<String> =
            stalls.iter().take(MAX_STALLS).map(|stall| stall_evidence(&judge, stall)).collect();
        let is_whole = finding.outcome == Outcome::Completed;
        conclusions.insert(if is_whole { conclusions.len() } else { 0 }, finding.explanation.clone());
        if let Some(wait) = finding.timing_ms.first_token.filter(|ms| *ms > probe_core::timing::STALL_MS) {
            let headers = finding
                .timing_ms
                .headers
                .map_or(String::new(), |ms| format!("; the headers took {}", human_ms(ms)));
            let rtt =
                finding.tcp.rtt_ms.map_or(String::new(), |ms| format!(", and a round trip {}", human_ms(ms)));
            conclusions.push(format!("The first token took {}{headers}{rtt}.", human_ms(wait)));
        }
        let origin = trace.request_written.unwrap_or(trace.started);
        let phases = judge
            .phases()
            .into_iter()
            .map(|(name, span)| (name, span.start.ms_since(origin), span.ms()))
            .collect();
        Ok(Self {
            phases,
            caveats: caveats(&judge, &finding),
            timeline: timeline(&judge),
            record,
            attempt,
            finding,
            conclusions,
        })
    }

    /// The part of the timeline around each stall, each loss and the ending. `None` stands for what is left out.
    pub fn excerpt(&self) -> Vec<Option<&Moment>> {
        use probe_core::story::Note;
        let moments = &self.timeline;
        let frame_time = |index: usize| {
            self.finding.frames.as_ref()?.get(index).map(|f| f.arrived_ms.unwrap_or(f.read_ms))
        };
        let edges = self.finding.stalls.iter().take(MAX_STALLS).filter_map(|stall| {
            frame_time(stall.after_frame).map(|start| [start, start + stall.duration_ms - 0.002])
        });
        let mut centres: Vec<usize> =
            edges.flatten().map(|ms| moments.partition_point(|moment| moment.ms < ms)).collect();
        centres.push(moments.len().saturating_sub(AROUND));

        let mut notable = 0;
        let shown = moments.iter().enumerate().map(|(index, moment)| {
            notable += usize::from(moment.note != Note::Routine);
            let is_notable = moment.note != Note::Routine && notable <= MAX_NOTABLE;
            (is_notable || centres.iter().any(|centre| centre.abs_diff(index) <= AROUND)).then_some(moment)
        });
        let mut shown: Vec<Option<&Moment>> = shown.collect();
        shown.dedup_by(|a, b| a.is_none() && b.is_none());
        shown
    }
}

const NO_TRACE: &str = "Its trace was not kept, so there is only the record. Traces stay for bad probes and a sample of the others.";
const MAX_STALLS: usize = 5;
/// Two frames, each with its segment and record.
const AROUND: usize = 5;
const MAX_NOTABLE: usize = 60;
