//! The store's tables, and the steps that bring an older store up to them.

use anyhow::{Result, ensure};
use rusqlite::{Connection, TransactionBehavior};

/// Step `n` takes a store from version `n` to `n + 1`. Released steps never change.
const STEPS: &[&str] = &["
    -- `seq` is the order of storing, and is never reused.
    CREATE TABLE records (
        seq INTEGER PRIMARY KEY AUTOINCREMENT,
        id TEXT NOT NULL UNIQUE,
        started_ms INTEGER NOT NULL,
        bad INTEGER NOT NULL,
        json TEXT NOT NULL
    ) STRICT;
    CREATE INDEX records_by_time ON records (started_ms);
    CREATE INDEX bad_records ON records (started_ms) WHERE bad;

    -- `data` is a JSON array with one trace for each attempt, compressed with zstd.
    CREATE TABLE traces (
        seq INTEGER PRIMARY KEY REFERENCES records ON DELETE CASCADE,
        bad INTEGER NOT NULL,
        data BLOB NOT NULL
    ) STRICT;
    CREATE INDEX traces_by_worth ON traces (bad, seq);

    -- What the agent must remember across restarts, as JSON.
    CREATE TABLE state (key TEXT PRIMARY KEY, value TEXT NOT NULL) STRICT;
"];

/// "PRBA", which tells our files from other SQLite databases.
const APPLICATION_ID: i64 = 0x5052_4241;

pub fn migrate(connection: &mut Connection) -> Result<()> {
    if is_current(connection)? {
        return Ok(());
    }
    connection.execute_batch("PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL")?;
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    for step in &STEPS[version(&transaction)?..] {
        transaction.execute_batch(step)?;
    }
    transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
    transaction.pragma_update(None, "user_version", STEPS.len() as i64)?;
    Ok(transaction.commit()?)
}

pub fn is_current(connection: &Connection) -> Result<bool> {
    Ok(version(connection)? == STEPS.len())
}

fn version(connection: &Connection) -> Result<usize> {
    let query = "SELECT user_version, application_id, (SELECT count(*) FROM sqlite_schema)
                 FROM pragma_user_version, pragma_application_id";
    let (version, id, tables): (u32, i64, i64) = connection.query_one(query, [], |row| row.try_into())?;
    ensure!(id == APPLICATION_ID || tables == 0, "it is another program's database");
    ensure!(
        version as usize <= STEPS.len(),
        "a newer probe-agent wrote it (schema {version}; this one reads up to {})",
        STEPS.len()
    );
    Ok(version as usize)
}
