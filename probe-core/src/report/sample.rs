//! The little of each record that a report needs, small enough to hold a million of.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};

use jiff::Timestamp;
use serde::Deserialize;

use crate::record::{
    Blame, CountedBy, Jitter, Outcome, Price, Stall, Timing, Tokens, Traffic, shows_network,
};

#[derive(Default)]
pub struct Samples {
    pub(super) series: Vec<Series>,
    pub(super) regions: Vec<String>,
    /// The series of each target's name: one for each model that it has had.
    by_target: HashMap<String, Vec<usize>>,
}

pub(super) struct Series {
    pub target: String,
    pub model: Option<String>,
    pub rows: Vec<Row>,
    /// The ids of the probes that may serve as examples, end to end. A [`Row`] has its own range.
    pub ids: String,
    /// How often each model name came back.
    pub replied: BTreeMap<String, u64>,
    /// These three are the newest record's.
    pub baseline: Option<String>,
    pub price: Option<Price>,
    pub prompt_bytes: Option<u64>,
    newest_ms: i64,
}

/// One probe. Where a number is NaN it was not measured.
pub(super) struct Row {
    pub at_ms: i64,
    pub first_token: f64,
    pub total: f64,
    pub per_second: f32,
    pub jitter: [f32; 5],
    /// Counts that the relay's usage gave, or 0.
    pub prompt_tokens: u32,
    pub output_tokens: u32,
    pub reasoning_tokens: u32,
    pub answer_bytes: u32,
    pub reasoning_bytes: u32,
    pub id: std::ops::Range<u32>,
    pub region: u16,
    /// Of the first try.
    pub outcome: Outcome,
    pub blame: Option<Blame>,
    pub is_burst: bool,
    pub is_excluded: bool,
    pub completed_at_last: bool,
    pub stalled: bool,
    /// Something in it points at the network.
    pub shows_network: bool,
    /// Each is `None` where the probe is not in that rate's denominator.
    pub parsed: Option<bool>,
    pub recovered: Option<bool>,
    pub interrupted: Option<bool>,
    pub buffered: Option<bool>,
}

impl Samples {
    pub fn add(&mut self, json: &str) -> serde_json::Result<()> {
        let record: Slim = serde_json::from_str(json)?;
        let region = self.region(record.region.as_ref().map_or("", |region| &region.0));
        let series = self.series(&record.target.0, record.model.as_ref().map(|model| &model.0[..]));
        let id_start = series.ids.len() as u32;
        series.ids.push_str(&record.id.0[..record.id.0.floor_char_boundary(LONGEST_ID)]);
        let row = record.row(region, id_start..series.ids.len() as u32);

        if row.at_ms >= series.newest_ms
            && (record.traffic != Traffic::Manual || series.newest_ms == i64::MIN)
        {
            (series.newest_ms, series.price, series.prompt_bytes) =
                (row.at_ms, record.price, record.prompt_bytes);
            if series.baseline.as_deref() != record.baseline.as_ref().map(|name| &name.0[..]) {
                series.baseline = record.baseline.map(|name| name.0.into_owned());
            }
        }
        if let Some(Text(name)) = record.answer.model {
            let has_room = series.replied.len() < MAX_MODEL_NAMES;
            match series.replied.get_mut(&name[..]) {
                Some(count) => *count += 1,
                None if has_room => drop(series.replied.insert(name.into_owned(), 1)),
                None => {}
            }
        }
        series.rows.push(row);
        Ok(())
    }

    pub(super) fn sort(&mut self) {
        self.series.iter_mut().for_each(|series| series.rows.sort_by_key(|row| row.at_ms));
    }

    pub(super) fn baseline_index(&self, series: &Series) -> Option<usize> {
        let candidates = self.by_target.get(series.baseline.as_ref()?)?.iter().copied();
        candidates
            .max_by_key(|&index| (self.series[index].model == series.model, self.series[index].newest_ms))
    }

    pub(super) fn baseline_of(&self, series: &Series) -> Option<&Series> {
        self.baseline_index(series).map(|index| &self.series[index])
    }

    pub(super) fn is_baseline(&self, series: &Series) -> bool {
        self.series.iter().any(|other| other.baseline.as_ref() == Some(&series.target))
    }

    fn region(&mut self, name: &str) -> u16 {
        let known = self.regions.iter().position(|region| region == name);
        if known.is_none() && self.regions.len() < MAX_REGIONS {
            self.regions.push(name.into());
        }
        known.unwrap_or(self.regions.len() - 1) as u16
    }

    fn series(&mut self, target: &str, model: Option<&str>) -> &mut Series {
        let known = self
            .by_target
            .get(target)
            .into_iter()
            .flatten()
            .find(|&&index| self.series[index].model.as_deref() == model);
        let index = known.copied().unwrap_or_else(|| {
            self.by_target.entry(target.into()).or_default().push(self.series.len());
            self.series.push(Series {
                target: target.into(),
                model: model.map(String::from),
                rows: Vec::new(),
                ids: String::new(),
                replied: BTreeMap::new(),
                baseline: None,
                price: None,
                prompt_bytes: None,
                newest_ms: i64::MIN,
            });
            self.series.len() - 1
        });
        &mut self.series[index]
    }
}

impl Series {
    /// The probes that the score rests on.
    pub fn scored(&self) -> impl Iterator<Item = &Row> + Clone {
        self.rows.iter().filter(|row| !row.is_burst && !row.is_excluded)
    }

    pub fn id(&self, row: &Row) -> &str {
        &self.ids[row.id.start as usize..row.id.end as usize]
    }

    /// Failed probes are paid for too, where they report usage.
    pub fn cost_per_answer(&self) -> Option<f64> {
        let Price { input, output } = self.price?;
        let cost =
            |row: &Row| (f64::from(row.prompt_tokens) * input + f64::from(row.output_tokens) * output) / 1e6;
        let answers = self.scored().filter(|row| row.completed_at_last && row.output_tokens > 0).count();
        (answers > 0).then(|| self.scored().map(cost).sum::<f64>() / answers as f64)
    }
}

impl Row {
    pub fn succeeded(&self) -> bool {
        self.outcome == Outcome::Completed
    }

    pub fn time(&self) -> Timestamp {
        timestamp(self.at_ms)
    }
}

pub(super) fn timestamp(ms: i64) -> Timestamp {
    Timestamp::from_millisecond(ms).unwrap_or_default()
}

#[derive(Deserialize)]
struct Slim<'a> {
    #[serde(borrow)]
    id: Text<'a>,
    target: Text<'a>,
    region: Option<Text<'a>>,
    model: Option<Text<'a>>,
    baseline: Option<Text<'a>>,
    started_at: Timestamp,
    #[serde(default)]
    traffic: Traffic,
    price: Option<Price>,
    prompt_bytes: Option<u64>,
    outcome: Outcome,
    blame: Option<Blame>,
    #[serde(default)]
    http: Http,
    #[serde(default)]
    timing_ms: Timing,
    #[serde(default)]
    tokens: Tokens,
    #[serde(default)]
    answer: Answer<'a>,
    #[serde(default)]
    jitter_ms: Jitter,
    buffered: Option<bool>,
    #[serde(default)]
    stalls: Vec<Stall>,
    #[serde(default)]
    tcp: Tcp,
    parse_success: Option<bool>,
    #[serde(default)]
    attempts: Vec<Attempt>,
}

#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

#[derive(Default, Deserialize)]
struct Http {
    status: Option<u16>,
}

#[derive(Default, Deserialize)]
struct Answer<'a> {
    #[serde(borrow)]
    model: Option<Text<'a>>,
    bytes: Option<u64>,
    reasoning_bytes: Option<u64>,
}

#[derive(Default, Deserialize)]
struct Tcp {
    syn_retransmits: Option<u64>,
    retransmits: Option<u64>,
}

#[derive(Deserialize)]
struct Attempt {
    outcome: Outcome,
    blame: Option<Blame>,
    retryable: Option<bool>,
}

impl Slim<'_> {
    fn row(&self, region: u16, id: std::ops::Range<u32>) -> Row {
        let first = self.attempts.first();
        let (outcome, blame) = first.map_or((self.outcome, self.blame), |first| (first.outcome, first.blame));
        let was_retryable = first.and_then(|first| first.retryable).unwrap_or(self.attempts.len() > 1);
        let completed_at_last = self.outcome == Outcome::Completed;
        let count = |count: Option<u64>| u32::try_from(count.unwrap_or(0)).unwrap_or(u32::MAX);
        let resent = self.tcp.syn_retransmits > Some(0) || self.tcp.retransmits > Some(0);
        Row {
            at_ms: self.started_at.as_millisecond(),
            first_token: self.timing_ms.first_token.unwrap_or(f64::NAN),
            total: self.timing_ms.total.unwrap_or(f64::NAN),
            per_second: self.tokens.per_second.filter(|_| completed_at_last).unwrap_or(f64::NAN) as f32,
            jitter: self.jitter_ms.parts().map(|(_, ms)| ms.unwrap_or(f64::NAN) as f32),
            prompt_tokens: count(self.tokens.prompt),
            output_tokens: count(
                self.tokens.output.filter(|_| self.tokens.counted_by == Some(CountedBy::Usage)),
            ),
            reasoning_tokens: count(self.tokens.reasoning),
            answer_bytes: count(self.answer.bytes),
            reasoning_bytes: count(self.answer.reasoning_bytes),
            id,
            region,
            outcome,
            blame,
            is_burst: self.traffic == Traffic::Burst,
            is_excluded: blame.is_some_and(Blame::is_ours),
            completed_at_last,
            stalled: !self.stalls.is_empty(),
            shows_network: shows_network((outcome, blame), &self.stalls, resent),
            parsed: self.parse_success,
            recovered: was_retryable.then_some(completed_at_last),
            interrupted: self
                .outcome
                .began_stream(self.http.status)
                .then_some(self.outcome.is_interruption()),
            buffered: self.buffered,
        }
    }
}

/// Twice our own.
const LONGEST_ID: usize = 64;
/// A relay can send a new name each time.
const MAX_MODEL_NAMES: usize = 20;
const MAX_REGIONS: usize = 1000;
