//! Reading the history, wherever it is kept.

use std::ops::Range;

use anyhow::{Context, Error, Result, anyhow, bail};
use jiff::Timestamp;
use probe_core::record::Record;
use probe_core::report::{Report, Samples, Settings};
use probe_core::text::printable;
use probe_core::trace::Trace;
use rusqlite::OptionalExtension;

use super::damage::{Damaged, is_damage};
use super::{Store, unpack};

/// Records come as their JSON.
pub trait History {
    /// Calls `each` with the records that started in this time, oldest first.
    fn scan(&mut self, time: Range<Timestamp>, each: &mut dyn FnMut(&str) -> Result<()>) -> Result<()>;

    /// The first two records, by id, whose id starts with `prefix`.
    fn starting_with(&mut self, prefix: &str) -> Result<Vec<String>>;

    /// The latest records that failed, stalled or were slow, newest first.
    fn latest_bad(&mut self, count: u32) -> Result<Vec<String>>;

    /// The traces of a record, still packed.
    fn traces(&mut self, id: &str) -> Result<Option<Vec<u8>>>;
}

/// The id is not that of exactly one record.
#[derive(Debug)]
pub struct NotFound(String);

impl std::fmt::Display for NotFound {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str(&self.0)
    }
}

impl dyn History + '_ {
    /// A record by the start of its id, and its traces if they were kept.
    pub fn probe(&mut self, prefix: &str) -> Result<(Record, Vec<Trace>)> {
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
            self.traces(&record.id)?.map(|packed| anyhow::Ok(serde_json::from_str(&unpack(&packed)?)?));
        Ok((record, traces.transpose().context("its traces cannot be read")?.unwrap_or_default()))
    }

    pub fn bad_probes(&mut self, count: u32) -> Result<Vec<Record>> {
        parse(self.latest_bad(count)?)
    }

    /// If some records cannot be read, the report is of the rest and warns of it, and the error comes beside it.
    pub fn report(&mut self, time: Range<Timestamp>, settings: &Settings) -> Result<(Report, Option<Error>)> {
        let (mut samples, mut unreadable) = (Samples::default(), None);
        let scanned = self.scan(time, &mut |json| {
            if let Err(error) = samples.add(json) {
                unreadable =
                    Some(anyhow!("a stored record cannot be read ({error}), and all others have been"));
            }
            Ok(())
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

impl History for Store {
    fn scan(&mut self, time: Range<Timestamp>, each: &mut dyn FnMut(&str) -> Result<()>) -> Result<()> {
        self.scan_after(&mut (time.start.as_millisecond(), i64::MIN), time.end.as_millisecond(), each)
    }

    fn starting_with(&mut self, prefix: &str) -> Result<Vec<String>> {
        self.column(
            "SELECT json FROM records WHERE id >= ?1 AND id < ?1 || char(1114111) ORDER BY id LIMIT 2",
            prefix,
        )
    }

    fn latest_bad(&mut self, count: u32) -> Result<Vec<String>> {
        self.column("SELECT json FROM records WHERE bad ORDER BY started_ms DESC LIMIT ?", count)
    }

    fn traces(&mut self, id: &str) -> Result<Option<Vec<u8>>> {
        let mut statement = self
            .connection
            .prepare_cached("SELECT data FROM traces JOIN records USING (seq) WHERE id = ?")?;
        Ok(statement.query_one([id], |row| row.get(0)).optional()?)
    }
}

impl Store {
    /// `last` is the start time and `seq` to go on after, and moves with each record.
    pub(super) fn scan_after(
        &self,
        last: &mut (i64, i64),
        end_ms: i64,
        each: &mut dyn FnMut(&str) -> Result<()>,
    ) -> Result<()> {
        let query = "SELECT started_ms, seq, json FROM records WHERE started_ms >= ? AND started_ms < ? ORDER BY started_ms";
        let mut statement = self.connection.prepare(query)?;
        let mut rows = statement.query([last.0, end_ms])?;
        while let Some(row) = rows.next()? {
            // SQLite has no checksums, so damage inside a value shows only in the value.
            let json =
                row.get_ref(2)?.as_str().ok().filter(|json| json.ends_with('}') && !json.contains('\0'));
            let (json, place) =
                json.zip(row.get(0).ok().zip(row.get(1).ok())).ok_or_else(|| Damaged(self.path.clone()))?;
            each(json)?;
            *last = place;
        }
        Ok(())
    }

    fn column(&self, query: &str, parameter: impl rusqlite::ToSql) -> Result<Vec<String>> {
        Ok(self
            .connection
            .prepare(query)?
            .query_map([parameter], |row| row.get(0))?
            .collect::<Result<_, _>>()?)
    }
}

fn parse(records: Vec<String>) -> Result<Vec<Record>> {
    records.iter().map(|json| serde_json::from_str(json).context("a stored record cannot be read")).collect()
}
