//! Gets what it can out of a damaged history.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Error, Result};
use jiff::Timestamp;
use rusqlite::{ErrorCode, params};

use super::{FILE, Store, sidecar};

/// Part of a history could not be read, and the rest has been.
#[derive(Debug)]
pub struct Damaged(pub PathBuf);

impl std::fmt::Display for Damaged {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(
            out,
            "{} is damaged: some records may be missing, and all that can be read has been",
            self.0.display()
        )
    }
}

impl std::error::Error for Damaged {}

pub fn is_damage(error: &Error) -> bool {
    let is_corrupt = |error: &rusqlite::Error| {
        matches!(error.sqlite_error_code(), Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase))
    };
    error.is::<Damaged>() || error.downcast_ref().is_some_and(is_corrupt)
}

/// Sets a damaged history aside, and begins a new one with all of it that can be read.
pub fn start_over(folder: &Path, cause: &Error) -> Result<Store> {
    let path = folder.join(FILE);
    let aside = sidecar(&path, &format!(".damaged-{}", Timestamp::now().strftime("%Y%m%dT%H%M%S%.3fZ")));
    // The log goes first, or a crash in between would leave it to be taken for the new file's.
    for suffix in ["-wal", "-shm"] {
        let _ = std::fs::rename(sidecar(&path, suffix), sidecar(&aside, suffix));
    }
    std::fs::rename(&path, &aside).with_context(|| format!("cannot set {} aside", path.display()))?;
    let mut store = Store::create(folder)?;
    let copied = Store::open(&aside).and_then(|damaged| damaged.copy_into(&mut store));
    tracing::error!(
        error = format!("{cause:#}"),
        set_aside = %aside.display(),
        records_saved = copied.as_ref().ok(),
        not_saved_because = copied.as_ref().err().map(|error| format!("{error:#}")),
        "the history is damaged; going on in a new file"
    );
    Ok(store)
}

impl Store {
    /// The start time of each record that can still be reached, by its `seq`. This trusts no index.
    pub(super) fn survivors(&self) -> BTreeMap<i64, i64> {
        let mut found = BTreeMap::new();
        let read = |found: &mut BTreeMap<i64, i64>, order: &str, after: i64, up_to: i64| {
            let query = format!(
                "SELECT seq, started_ms FROM records NOT INDEXED WHERE seq > ? AND seq <= ? ORDER BY seq {order}"
            );
            let mut statement = self.connection.prepare_cached(&query)?;
            let mut rows = statement.query([after, up_to])?;
            while let Some(row) = rows.next()? {
                found.insert(row.get(0)?, row.get(1)?);
            }
            Ok::<(), rusqlite::Error>(())
        };
        // Steps over a damaged range grow with its length. What they overshoot is read backward from where they land.
        let (mut last, mut skipped) = (0, 0);
        while last + skipped < LAST_SEQ {
            let has_ended = read(&mut found, "ASC", last + skipped, LAST_SEQ).is_ok();
            let newest = found.keys().next_back().copied().filter(|newest| *newest > last);
            if has_ended || newest.is_some() {
                let _ = read(&mut found, "DESC", last, last + skipped);
            }
            if has_ended {
                break;
            }
            (last, skipped) = newest.map_or((last, skipped + 1 + skipped / 64), |newest| (newest, 1));
        }
        found
    }

    /// A record's JSON, unless it lies on a damaged page.
    pub(super) fn intact_json(&self, seq: i64) -> Option<String> {
        let mut statement = self.connection.prepare_cached("SELECT json FROM records WHERE seq = ?").ok()?;
        let json: String = statement.query_one([seq], |row| row.get(0)).ok()?;
        serde_json::from_str::<serde::de::IgnoredAny>(&json).is_ok().then_some(json)
    }

    /// Returns how many records were copied. The mark of what is shipped is not, so the database is offered them all.
    fn copy_into(&self, new: &mut Self) -> Result<u64> {
        let state = || {
            let mut statement =
                self.connection.prepare("SELECT key, value FROM state WHERE key != 'shipped'")?;
            statement
                .query_map([], |row| row.try_into())?
                .collect::<rusqlite::Result<Vec<(String, String)>>>()
        };
        let batch = new.batch()?;
        state().unwrap_or_default().iter().try_for_each(|(key, json)| batch.set_state(key, json))?;
        batch.commit()?;

        let (survivors, mut copied) = (Vec::from_iter(self.survivors()), 0);
        for rows in survivors.chunks(ROWS_AT_ONCE) {
            let batch = new.batch()?;
            for &(seq, started_ms) in rows {
                let head =
                    self.connection
                        .query_one("SELECT id, bad FROM records WHERE seq = ?", [seq], |row| row.try_into());
                let (Ok::<(String, bool), _>((id, bad)), Some(json)) = (head, self.intact_json(seq)) else {
                    continue;
                };
                let insert = "INSERT OR IGNORE INTO records (id, started_ms, bad, json) VALUES (?, ?, ?, ?)";
                copied += batch.0.prepare_cached(insert)?.execute(params![id, started_ms, bad, json])? as u64;
                let traces =
                    self.connection.query_one("SELECT data FROM traces WHERE seq = ?", [seq], |row| {
                        row.get::<_, Vec<u8>>(0)
                    });
                traces.map_or(Ok(()), |packed| batch.add_traces(&id, &packed))?;
            }
            batch.commit()?;
        }
        Ok(copied)
    }
}

/// More records than any agent will ever store.
const LAST_SEQ: i64 = 1 << 48;
const ROWS_AT_ONCE: usize = 5000;
