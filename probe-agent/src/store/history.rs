//! Reading the history, wherever it is kept.

use std::collections::HashSet;
use std::ops::Range;

use anyhow::{Context, Error, Result, anyhow, bail};
use jiff::{SignedDuration, Timestamp};
use probe_core::explain::Explanation;
use probe_core::model::{Connection, Record, Traffic, parse_traces};
use probe_core::report::{Report, Samples, Settings};
use probe_core::score::Facts;
use probe_core::text::printable;

use super::damage::is_damage;
use super::entry::unpack_traces;
use crate::settings::Search;

/// Records come as their JSON.
pub trait History {
    /// Calls `each` with the records that started in this time, oldest first.
    fn scan(&mut self, time: Range<Timestamp>, each: &mut dyn FnMut(&str) -> Result<()>) -> Result<()>;

    /// The same, but only what the scorer needs of each, or `None` for one that cannot be read.
    fn scan_facts(&mut self, time: Range<Timestamp>, each: &mut dyn FnMut(Option<&Facts>)) -> Result<()>;

    /// The first two records, by id, whose id starts with `prefix`.
    fn starting_with(&mut self, prefix: &str) -> Result<Vec<String>>;

    /// The latest records of this time, newest first. A bad one failed, stalled or was slow.
    fn latest(&mut self, time: Range<Timestamp>, only_bad: bool, count: u32) -> Result<Vec<String>>;

    /// The traces of a record, still packed.
    fn traces(&mut self, id: &str) -> Result<Option<Vec<u8>>>;
}

/// One page of a list, newest first.
pub struct Page {
    pub records: Vec<Record>,
    /// The `until` of the next page, if there is one.
    pub older: Option<Timestamp>,
}

/// The id is not that of exactly one record.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NotFound(String);

impl dyn History + '_ {
    /// One try of the probe whose id starts with `prefix`, beside its baseline's probes.
    pub fn explain(&mut self, prefix: &str, attempt: Option<usize>) -> Result<Explanation> {
        let (record, traces) = self.probe(prefix)?;
        let mut baseline = Vec::new();
        if let Some(name) = &record.baseline {
            let around =
                |span: SignedDuration| record.started_at.saturating_add(span).unwrap_or(record.started_at);
            let scanned = self.scan_facts(around(-SAME_MINUTES)..around(SAME_MINUTES), &mut |facts| {
                let is_beside = |facts: &&Facts| {
                    facts.target == *name
                        && !matches!(facts.traffic, Traffic::Tap | Traffic::Watch)
                        && facts.region.as_deref() == record.region.as_deref()
                        && facts.workload.unwrap_or_default() == record.workload.unwrap_or_default()
                };
                baseline.extend(facts.filter(is_beside).map(Facts::sample).filter(|sample| !sample.is_burst));
            });
            // Damage among other records must not hide this one.
            scanned.or_else(|error| if is_damage(&error) { Ok(()) } else { Err(error) })?;
        }
        Ok(Explanation::new(record, &traces, &baseline, attempt)?)
    }

    /// A record by the start of its id, and its traces if they were kept.
    fn probe(&mut self, prefix: &str) -> Result<(Record, Vec<Connection>)> {
        let mut found = parse(self.starting_with(prefix)?)?.into_iter();
        let record = match (found.next(), found.next()) {
            (Some(record), other) if other.is_none() || record.id == prefix => record,
            (Some(_), _) => {
                bail!(NotFound(format!("several ids start with {}; give more of it", printable(prefix))))
            }
            (None, _) => {
                bail!(NotFound(format!("no probe has an id that starts with {}", printable(prefix))))
            }
        };
        let traces =
            self.traces(&record.id)?.map(|packed| anyhow::Ok(parse_traces(&unpack_traces(&packed)?)?));
        Ok((record, traces.transpose().context("its traces cannot be read")?.unwrap_or_default()))
    }

    /// The latest `count` that match, and any more from the last one's millisecond, so that the next page can begin at a time.
    pub fn list(&mut self, search: &Search, count: usize) -> Result<Page> {
        let (mut time, mut records, mut seen) = (search.time()?, Vec::<Record>::new(), HashSet::new());
        let ms = |record: &Record| record.started_at.as_millisecond();
        loop {
            // Each batch begins with the last millisecond of the one before.
            let asked = BATCH + seen.len();
            let batch = parse(self.latest(time.clone(), search.is_of_bad(), asked as u32)?)?;
            for record in batch.iter().filter(|record| !seen.contains(&record.id) && search.matches(record)) {
                if let Some(last) =
                    records.last().map(ms).filter(|last| records.len() >= count && *last > ms(record))
                {
                    return Ok(Page { records, older: Some(Timestamp::from_millisecond(last)?) });
                }
                records.push(record.clone());
            }
            let Some(last) = batch.last().map(ms).filter(|_| batch.len() == asked) else {
                return Ok(Page { records, older: None });
            };
            seen = batch.into_iter().filter(|record| ms(record) == last).map(|record| record.id).collect();
            time.end = Timestamp::from_millisecond(last + 1)?;
        }
    }

    /// If some records cannot be read, the report is of the rest and warns of it, and the error comes beside it.
    pub fn report(&mut self, time: Range<Timestamp>, settings: &Settings) -> Result<(Report, Option<Error>)> {
        let (mut samples, mut unreadable) = (Samples::default(), None);
        let scanned = self.scan_facts(time, &mut |facts| match facts {
            Some(facts) => samples.add(facts),
            None => unreadable = Some(anyhow!("a stored record cannot be read, and all others have been")),
        });
        let damage = match scanned {
            Err(error) if !is_damage(&error) => return Err(error),
            scanned => scanned.err().or(unreadable),
        };
        let mut report = Report::new(samples, settings);
        report
            .warnings
            .extend(damage.as_ref().map(|_| "Part of the history is damaged, and is left out.".into()));
        Ok((report, damage))
    }
}

fn parse(records: Vec<String>) -> Result<Vec<Record>> {
    records.iter().map(|json| serde_json::from_str(json).context("a stored record cannot be read")).collect()
}

const BATCH: usize = 256;
/// Before and after a probe.
const SAME_MINUTES: SignedDuration = SignedDuration::from_mins(5);
