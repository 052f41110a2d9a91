//! Reads what is left of a damaged history.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use jiff::Timestamp;

use super::Store;
use super::damage::{Damaged, is_damage};
use super::history::History;
use super::pages::{Cell, Pages, Value};

/// The rows that a damaged file still holds.
pub struct Remains {
    pages: Pages,
    /// By `seq`.
    pub records: BTreeMap<i64, Head>,
    pub state: Vec<(String, String)>,
    traces: HashMap<i64, Cell>,
    seq_of: BTreeMap<String, i64>,
}

/// A record without its JSON.
pub struct Head {
    pub id: String,
    pub started_ms: i64,
    pub bad: bool,
    cell: Cell,
}

/// A history for a command to read: through SQLite for as long as that works, and from its remains after that.
pub struct Salvaging {
    path: PathBuf,
    store: Option<Store>,
    remains: Option<Remains>,
}

impl Remains {
    pub fn of(path: &Path) -> Result<Self> {
        use Value::{Blob, Integer, Null, Text};
        let pages = Pages::open(path).with_context(|| format!("cannot read {}", path.display()))?;
        let (mut records, mut state, mut traces) = (BTreeMap::new(), Vec::new(), HashMap::new());
        // Each table has a shape of its own.
        for (cell, seq, values) in pages.rows() {
            match &values[..] {
                [Null, Text(id), Integer(started_ms), Integer(bad), Text(json)] if is_json(json) => {
                    records
                        .insert(seq, Head { id: id.clone(), started_ms: *started_ms, bad: *bad != 0, cell });
                }
                [Null, Integer(_), Blob(_)] => drop(traces.insert(seq, cell)),
                [Text(key), Text(json)] if is_json(json) => state.push((key.clone(), json.clone())),
                _ => {}
            }
        }
        let seq_of = records.iter().map(|(seq, head)| (head.id.clone(), *seq)).collect();
        Ok(Self { pages, records, state, traces, seq_of })
    }

    pub fn json(&self, seq: i64) -> Option<String> {
        match self.pages.row(self.records.get(&seq)?.cell)?.pop()? {
            Value::Text(json) => Some(json),
            _ => None,
        }
    }

    pub fn traces(&self, seq: i64) -> Option<Vec<u8>> {
        match self.pages.row(*self.traces.get(&seq)?)?.pop()? {
            Value::Blob(packed) => Some(packed),
            _ => None,
        }
    }

    /// The start time and `seq` of the wanted records, oldest first.
    fn in_order(&self, wanted: impl Fn(&Head) -> bool) -> Vec<(i64, i64)> {
        let wanted = self.records.iter().filter(|(_, head)| wanted(head));
        let mut places: Vec<(i64, i64)> = wanted.map(|(seq, head)| (head.started_ms, *seq)).collect();
        places.sort_unstable();
        places
    }
}

impl Salvaging {
    /// `place` is a folder with a history, or a history file.
    pub fn open(place: &Path) -> Result<Self> {
        let store = Store::open(place)
            .map(Some)
            .or_else(|error| if is_damage(&error) { Ok(None) } else { Err(error) })?;
        Ok(Self { path: super::file::path_in(place), store, remains: None })
    }

    fn read<T>(
        &mut self,
        intact: impl FnOnce(&mut Store) -> Result<T>,
        damaged: impl FnOnce(&Remains) -> T,
    ) -> Result<T> {
        match self.store.as_mut().map(intact) {
            Some(result) if !result.as_ref().is_err_and(is_damage) => result,
            _ => self.remains().map(damaged),
        }
    }

    fn remains(&mut self) -> Result<&Remains> {
        self.store = None;
        match &mut self.remains {
            Some(remains) => Ok(remains),
            none => Ok(none.insert(Remains::of(&self.path)?)),
        }
    }
}

impl History for Salvaging {
    fn scan(&mut self, time: Range<Timestamp>, each: &mut dyn FnMut(&str) -> Result<()>) -> Result<()> {
        let (end_ms, mut last) = (time.end.as_millisecond(), (time.start.as_millisecond(), i64::MIN));
        let scanned = self.store.as_ref().map(|store| store.scan_after(&mut last, end_ms, each));
        if let Some(result) = scanned.filter(|result| !result.as_ref().is_err_and(is_damage)) {
            return result;
        }
        let remains = self.remains()?;
        let rest =
            remains.in_order(|head| head.started_ms < end_ms).into_iter().filter(|place| *place > last);
        rest.filter_map(|(_, seq)| remains.json(seq)).try_for_each(|json| each(&json))?;
        Err(Damaged(self.path.clone()).into())
    }

    fn starting_with(&mut self, prefix: &str) -> Result<Vec<String>> {
        self.read(
            |store| store.starting_with(prefix),
            |remains| {
                let found =
                    remains.seq_of.range(prefix.to_owned()..).take_while(|(id, _)| id.starts_with(prefix));
                found.take(2).filter_map(|(_, seq)| remains.json(*seq)).collect()
            },
        )
    }

    fn latest_bad(&mut self, count: u32) -> Result<Vec<String>> {
        self.read(
            |store| store.latest_bad(count),
            |remains| {
                let latest = remains.in_order(|head| head.bad).into_iter().rev().take(count as usize);
                latest.filter_map(|(_, seq)| remains.json(seq)).collect()
            },
        )
    }

    fn traces(&mut self, id: &str) -> Result<Option<Vec<u8>>> {
        self.read(|store| store.traces(id), |remains| remains.traces(*remains.seq_of.get(id)?))
    }
}

fn is_json(text: &str) -> bool {
    serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok()
}
