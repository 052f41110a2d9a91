//! The history as an outbox: every record past one mark is still to be shipped.

use anyhow::Result;
use probe_core::model::Record;
use rusqlite::OptionalExtension;
use serde::{Deserialize, Serialize};

use super::file::Store;
use crate::store::damage::Damaged;

#[derive(Serialize, Deserialize)]
pub struct Shipped {
    pub database: String,
    pub seq: i64,
    /// The id of the record at `seq`. A database that lacks it has lost what it once acknowledged.
    #[serde(default)]
    pub id: Option<String>,
}

pub struct Parcel {
    pub seq: i64,
    pub record: Record,
    pub bad: bool,
    pub json: String,
    pub traces: Option<Vec<u8>>,
}

impl Store {
    pub fn shipped(&self) -> Result<Option<Shipped>> {
        self.state(KEY)
    }

    pub fn set_shipped(&mut self, shipped: &Shipped) -> Result<()> {
        let batch = self.batch()?;
        batch.set_state(KEY, &serde_json::to_string(shipped)?)?;
        batch.commit()
    }

    /// The next records after `seq`: as many as make one shipment. One whose JSON is damaged is passed over.
    pub fn outbox(&self, seq: i64) -> Result<Vec<Parcel>> {
        let query =
            "SELECT seq, records.bad, data, coalesce(packed, json) FROM records LEFT JOIN traces USING (seq)
                     WHERE seq > ? ORDER BY seq";
        let mut statement = self.connection.prepare_cached(query)?;
        let mut rows = statement.query([seq])?;
        let (mut parcels, mut bytes) = (Vec::new(), 0);
        while bytes < SHIPMENT_BYTES
            && let Some(row) = rows.next()?
        {
            let (seq, bad, traces) = row.try_into().map_err(|_| Damaged(self.path.clone()))?;
            let json = self.json(row.get_ref(3)?).unwrap_or_default();
            let Ok(record) = serde_json::from_str(&json) else { continue };
            let parcel = Parcel { seq, record, bad, json, traces };
            bytes += parcel.json.len() + parcel.traces.as_ref().map_or(0, Vec::len);
            parcels.push(parcel);
        }
        Ok(parcels)
    }

    pub fn id_at(&self, seq: i64) -> Result<Option<String>> {
        Ok(self
            .connection
            .query_one("SELECT id FROM records WHERE seq = ?", [seq], |row| row.get(0))
            .optional()?)
    }

    pub fn count_after(&self, seq: i64) -> Result<i64> {
        Ok(self
            .connection
            .query_one("SELECT count(*) FROM records WHERE seq > ?", [seq], |row| row.get(0))?)
    }
}

pub(super) const KEY: &str = "shipped";
const SHIPMENT_BYTES: usize = 1 << 20;
