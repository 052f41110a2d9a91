//! The history: records and traces in one SQLite file.

pub mod history;
pub mod outbox;
mod retention;
mod schema;
pub mod writer;

use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use probe_core::record::Record;
use probe_core::trace::Trace;
use rusqlite::{Connection, OptionalExtension, Transaction, TransactionBehavior, params};
use serde::de::DeserializeOwned;

pub use self::retention::Retention;

pub struct Store {
    connection: Connection,
    folder: PathBuf,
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
    pub fn new(record: &mut Record, traces: Option<Vec<Trace>>, slow_ms: f64) -> Self {
        let frames = record.last.frames.take();
        let json = serde_json::to_string(record).expect("a record has only string keys");
        record.last.frames = frames;
        Self {
            id: record.id.clone(),
            started_at: record.started_at,
            bad: record.is_bad(slow_ms),
            json,
            traces,
        }
    }
}

/// Changes that are stored together or not at all.
pub struct Batch<'a>(Transaction<'a>);

impl Store {
    /// Opens the store in `folder`, making both if need be.
    pub fn create(folder: &Path) -> Result<Self> {
        make_folder(folder)?;
        Self::connect(folder)
    }

    pub fn open(folder: &Path) -> Result<Self> {
        let exists =
            folder.join(FILE).try_exists().with_context(|| format!("cannot read {}", folder.display()))?;
        ensure!(
            exists,
            "there is no history in {}: give the data_dir of `run` as --data-dir",
            folder.display()
        );
        Self::connect(folder)
    }

    pub fn batch(&mut self) -> Result<Batch<'_>> {
        Ok(Batch(self.connection.transaction_with_behavior(TransactionBehavior::Immediate)?))
    }

    pub fn state<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        let value = self
            .connection
            .query_one("SELECT value FROM state WHERE key = ?", [key], |row| row.get::<_, String>(0));
        Ok(value.optional()?.map(|value| serde_json::from_str(&value)).transpose()?)
    }

    pub fn is_proven(&self, fingerprint: &str) -> Result<bool> {
        Ok(self.state(&proven_key(fingerprint))?.unwrap_or(false))
    }

    fn connect(folder: &Path) -> Result<Self> {
        let path = folder.join(FILE);
        let connect = || {
            // SQLite would take a relative path that starts with `file:` for a URI.
            let mut connection = Connection::open(std::path::absolute(&path)?)?;
            connection.busy_timeout(BUSY_TIMEOUT)?;
            connection.execute_batch(
                "PRAGMA foreign_keys = ON; PRAGMA synchronous = FULL; PRAGMA journal_size_limit = 4194304",
            )?;
            schema::migrate(&mut connection)?;
            anyhow::Ok(Self { connection, folder: folder.into() })
        };
        connect().with_context(|| format!("cannot open {}", path.display()))
    }
}

impl Batch<'_> {
    /// Returns whether the id is new. A known record gains traces that it lacked.
    pub fn add(&self, entry: &Entry) -> Result<bool> {
        let insert =
            "INSERT INTO records (id, started_ms, bad, json) VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING";
        let values = params![entry.id, entry.started_at.as_millisecond(), entry.bad, entry.json];
        let is_new = self.0.prepare_cached(insert)?.execute(values)? > 0;
        if let Some(traces) = &entry.traces {
            let insert = "INSERT OR IGNORE INTO traces SELECT seq, bad, ? FROM records WHERE id = ?";
            self.0.prepare_cached(insert)?.execute(params![pack(traces)?, entry.id])?;
        }
        Ok(is_new)
    }

    pub fn set_state(&self, key: &str, json: &str) -> Result<()> {
        self.0.prepare_cached("REPLACE INTO state VALUES (?, ?)")?.execute([key, json])?;
        Ok(())
    }

    pub fn commit(self) -> Result<()> {
        Ok(self.0.commit()?)
    }
}

pub fn make_folder(folder: &Path) -> Result<()> {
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

const FILE: &str = "history.db";
/// An import holds the write lock for one batch at a time, which takes far less.
const BUSY_TIMEOUT: Duration = Duration::from_secs(10);
