//! What is deleted, and in which order.

use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;

use super::Store;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Retention {
    pub keep: Duration,
    pub max_bytes: u64,
    /// Records are shipped from here, so those that are not yet must be spared.
    pub is_outbox: bool,
}

#[derive(Default)]
pub struct Pruned {
    /// Records that went before their time, for the size cap.
    pub evicted: u64,
    /// Those of them that had not been shipped.
    pub evicted_unshipped: u64,
    pub unshipped: i64,
    /// There is more to delete. Each call does little, so that new records are not kept waiting.
    pub unfinished: bool,
}

impl Store {
    /// Deletes what is too old and shipped. Over the size cap it deletes healthy traces, then the others, then shipped
    /// records, and only then the rest: each the oldest first.
    pub fn prune(&mut self, retention: Retention, now: Timestamp) -> Result<Pruned> {
        let shipped =
            if retention.is_outbox { self.shipped()?.map_or(0, |shipped| shipped.seq) } else { i64::MAX };
        let delete = |before_ms: i64, up_to_seq: i64, rows: i64| {
            let oldest =
                "SELECT seq FROM records WHERE started_ms < ? AND +seq <= ? ORDER BY started_ms LIMIT ?";
            self.connection.execute(
                &format!("DELETE FROM records WHERE seq IN ({oldest})"),
                [before_ms, up_to_seq, rows],
            )
        };
        let expired = delete(now.saturating_sub(retention.keep)?.as_millisecond(), shipped, ROWS_AT_ONCE)?;
        let mut pruned = Pruned { unfinished: expired as i64 == ROWS_AT_ONCE, ..Pruned::default() };

        let excess = self.bytes_used()?.saturating_sub(retention.max_bytes);
        if excess > 0 && !pruned.unfinished {
            let rows = ((excess / BYTES_PER_ROW) as i64).clamp(1, ROWS_AT_ONCE);
            let traces = "DELETE FROM traces WHERE seq IN (SELECT seq FROM traces ORDER BY bad, seq LIMIT ?)";
            pruned.unfinished = self.connection.execute(traces, [rows])? > 0;
            if !pruned.unfinished {
                pruned.evicted = delete(i64::MAX, shipped, rows)? as u64;
                if pruned.evicted == 0 {
                    pruned.evicted_unshipped = delete(i64::MAX, i64::MAX, rows)? as u64;
                    pruned.evicted = pruned.evicted_unshipped;
                }
                pruned.unfinished = pruned.evicted > 0;
            }
        }
        pruned.unshipped = self.count_after(shipped)?;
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
