//! What is deleted, and in which order.

use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;

use super::Store;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Retention {
    pub keep: Duration,
    pub max_bytes: u64,
}

#[derive(Default)]
pub struct Pruned {
    /// Records that went before their time, for the size cap.
    pub evicted: u64,
    /// There is more to delete. Each call does little, so that new records are not kept waiting.
    pub unfinished: bool,
}

impl Store {
    /// Deletes what is too old. Over the size cap it deletes healthy traces, then the others, and only then records,
    /// the oldest first.
    pub fn prune(&mut self, retention: Retention, now: Timestamp) -> Result<Pruned> {
        let cutoff = now.saturating_sub(retention.keep)?.as_millisecond();
        let expire =
            "DELETE FROM records WHERE seq IN (SELECT seq FROM records WHERE started_ms < ? LIMIT ?)";
        let expired = self.connection.execute(expire, [cutoff, ROWS_AT_ONCE])?;
        let mut pruned = Pruned { evicted: 0, unfinished: expired as i64 == ROWS_AT_ONCE };

        let excess = self.bytes_used()?.saturating_sub(retention.max_bytes);
        if excess > 0 && !pruned.unfinished {
            let rows = ((excess / BYTES_PER_ROW) as i64).clamp(1, ROWS_AT_ONCE);
            let traces = "DELETE FROM traces WHERE seq IN (SELECT seq FROM traces ORDER BY bad, seq LIMIT ?)";
            let records =
                "DELETE FROM records WHERE seq IN (SELECT seq FROM records ORDER BY started_ms LIMIT ?)";
            pruned.unfinished = self.connection.execute(traces, [rows])? > 0;
            if !pruned.unfinished {
                pruned.evicted = self.connection.execute(records, [rows])? as u64;
                pruned.unfinished = pruned.evicted > 0;
            }
        }
        // The pragma frees one page for each row that is read from it.
        self.connection.prepare_cached("PRAGMA incremental_vacuum(1024)")?.query_map([], |_| Ok(()))?.count();
        Ok(pruned)
    }

    pub fn bytes_used(&self) -> Result<u64> {
        let query = "SELECT (page_count - freelist_count) * page_size FROM pragma_page_count, pragma_freelist_count, pragma_page_size";
        Ok(self.connection.query_one(query, [], |row| row.get::<_, i64>(0))? as u64)
    }
}

const ROWS_AT_ONCE: i64 = 1000;
/// Above the usual size of a record or a trace, so that one step does not delete much more than it must.
const BYTES_PER_ROW: u64 = 8192;
