//! Writes to the history.

use std::sync::LazyLock;

use anyhow::Result;
use probe_core::score::Facts;
use rusqlite::{OptionalExtension, Transaction, TransactionBehavior, params, params_from_iter};
use serde::de::DeserializeOwned;

use super::file::Store;
use super::packing;
use crate::store::columns::{self, Cell};
use crate::store::entry::Entry;

/// Changes that are stored together or not at all.
pub struct Batch<'a>(pub(super) Transaction<'a>);

impl Store {
    pub fn batch(&mut self) -> Result<Batch<'_>> {
        Ok(Batch(self.connection.transaction_with_behavior(TransactionBehavior::Immediate)?))
    }

    /// A value that is damaged counts as absent: each can be begun anew.
    pub fn state<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        let value = self.connection.query_one("SELECT value FROM state WHERE key = ?", [key], |row| {
            Ok(row.get_ref(0)?.as_str().ok().and_then(|json| serde_json::from_str(json).ok()))
        });
        Ok(value.optional()?.flatten())
    }

    pub fn is_proven(&self, fingerprint: &str) -> Result<bool> {
        Ok(self.state(&proven_key(fingerprint))?.unwrap_or(false))
    }
}

impl Batch<'_> {
    /// Returns whether the id is new. A known record gains traces that it lacked.
    pub fn add(&self, entry: &Entry) -> Result<bool> {
        let is_new = self.add_record(None, &Facts::of(&entry.record), entry.bad, &entry.json)?;
        if let Some(traces) = &entry.traces {
            self.add_traces(&entry.record.id, &traces.pack()?)?;
        }
        Ok(is_new)
    }

    pub fn has(&self, id: &str) -> Result<bool> {
        Ok(self.0.prepare_cached("SELECT 1 FROM records WHERE id = ?")?.exists([id])?)
    }

    pub fn bytes_used(&self) -> Result<u64> {
        bytes_used(&self.0)
    }

    /// Without a `seq`, it gets the next.
    pub(super) fn add_record(&self, seq: Option<i64>, facts: &Facts, bad: bool, json: &str) -> Result<bool> {
        static INSERT: LazyLock<String> = LazyLock::new(|| {
            let (names, marks) = (columns::NAMES.join(", "), ", ?".repeat(columns::NAMES.len()));
            format!(
                "INSERT INTO records (json, seq, bad, packed, {names}) VALUES ('', ?, ?, ?{marks}) ON CONFLICT DO NOTHING"
            )
        });
        let packed = packing::pack(json)?;
        let own = [seq.map_or(Cell::Null, Cell::Integer), Cell::Integer(bad.into()), Cell::Blob(&packed)];
        let cells = own.into_iter().chain(columns::cells(facts));
        Ok(self.0.prepare_cached(&INSERT)?.execute(params_from_iter(cells))? > 0)
    }

    pub(super) fn add_traces(&self, id: &str, packed: &[u8]) -> Result<()> {
        let insert = "INSERT OR IGNORE INTO traces SELECT seq, bad, ? FROM records WHERE id = ?";
        self.0.prepare_cached(insert)?.execute(params![packed, id])?;
        Ok(())
    }

    pub fn set_state(&self, key: &str, json: &str) -> Result<()> {
        self.0.prepare_cached("REPLACE INTO state VALUES (?, ?)")?.execute([key, json])?;
        Ok(())
    }

    pub fn commit(self) -> Result<()> {
        Ok(self.0.commit()?)
    }
}

pub(super) fn proven_key(fingerprint: &str) -> String {
    format!("proven/{fingerprint}")
}

pub(super) fn bytes_used(connection: &rusqlite::Connection) -> Result<u64> {
    let query = "SELECT (page_count - freelist_count) * page_size FROM pragma_page_count, pragma_freelist_count, pragma_page_size";
    Ok(connection.prepare_cached(query)?.query_one([], |row| row.get::<_, i64>(0))? as u64)
}
