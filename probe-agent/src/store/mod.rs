//! The history: records and traces in one SQLite file.

pub mod damage;
mod file;
pub mod history;
pub mod lock;
pub mod outbox;
mod pages;
pub mod rebuild;
pub mod retention;
pub mod salvage;
mod schema;
pub mod writer;

use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use jiff::Timestamp;
use probe_core::record::Record;
use probe_core::score::{FIRST_TOKEN_TARGET_MS, Sample};
use probe_core::trace::Trace;
use rusqlite::{Connection, OptionalExtension, Transaction, TransactionBehavior, params};
use serde::de::DeserializeOwned;

pub use self::retention::Retention;

pub struct Store {
    connection: Connection,
    path: PathBuf,
    identity: file::Identity,
    /// Of the write-ahead log beside the file.
    log_identity: file::Identity,
}

/// A record on its way into the store.
pub struct Entry {
    pub id: String,
    pub started_at: Timestamp,
    pub bad: bool,
    pub json: String,
    pub traces: Option<Vec<Trace>>,
}

impl Entry {
    /// The record's `frames` are left out: its traces hold more.
    pub fn new(record: &mut Record, traces: Option<Vec<Trace>>) -> Self {
        let frames = record.last.frames.take();
        let json = serde_json::to_string(record).expect("a record has only string keys");
        record.last.frames = frames;
        Self::with_json(record, json, traces)
    }

    pub fn with_json(record: &Record, json: String, traces: Option<Vec<Trace>>) -> Self {
        let bad = Sample::of(record).is_bad(record.first_token_target_ms.unwrap_or(FIRST_TOKEN_TARGET_MS));
        Self { id: record.id.clone(), started_at: record.started_at, bad, json, traces }
    }
}

/// Changes that are stored together or not at all.
pub struct Batch<'a>(Transaction<'a>);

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
        let is_new = self.add_record(&entry.id, entry.started_at.as_millisecond(), entry.bad, &entry.json)?;
        if let Some(traces) = &entry.traces {
            self.add_traces(&entry.id, &pack(traces)?)?;
        }
        Ok(is_new)
    }

    pub fn has(&self, id: &str) -> Result<bool> {
        Ok(self.0.prepare_cached("SELECT 1 FROM records WHERE id = ?")?.exists([id])?)
    }

    pub fn bytes_used(&self) -> Result<u64> {
        retention::bytes_used(&self.0)
    }

    fn add_record(&self, id: &str, started_ms: i64, bad: bool, json: &str) -> Result<bool> {
        let insert =
            "INSERT INTO records (id, started_ms, bad, json) VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING";
        Ok(self.0.prepare_cached(insert)?.execute(params![id, started_ms, bad, json])? > 0)
    }

    fn add_traces(&self, id: &str, packed: &[u8]) -> Result<()> {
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

fn make_folder(folder: &Path) -> Result<()> {
    let made = std::fs::DirBuilder::new().recursive(true).mode(0o750).create(folder);
    made.with_context(|| format!("cannot make the folder {}", folder.display()))
}

/// Whether a store failed for want of space, which can mend while the agent runs.
pub fn is_disk_full(error: &anyhow::Error, folder: &Path) -> bool {
    let no_space =
        error.downcast_ref::<std::io::Error>().is_some_and(|io| io.kind() == std::io::ErrorKind::StorageFull);
    let code = error.downcast_ref::<rusqlite::Error>().and_then(rusqlite::Error::sqlite_error_code);
    no_space
        || matches!(code, Some(rusqlite::ErrorCode::DiskFull | rusqlite::ErrorCode::SystemIoFailure))
        || (code.is_some() && rustix::fs::statvfs(folder).is_ok_and(|disk| disk.f_bavail == 0))
}

fn pack(traces: &[Trace]) -> Result<Vec<u8>> {
    Ok(zstd::bulk::compress(&serde_json::to_vec(traces)?, 3)?)
}

/// The JSON of packed traces.
pub fn unpack(packed: &[u8]) -> Result<String> {
    Ok(std::io::read_to_string(zstd::Decoder::new(packed)?)?)
}

fn proven_key(fingerprint: &str) -> String {
    format!("proven/{fingerprint}")
}

/// A file beside another, named after it.
fn sidecar(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

pub const FILE: &str = "history.db";
