//! Copies the local history to PostgreSQL, in the order in which it was stored.
//!
//! The mark of what is shipped moves only after the database has committed, and the database ignores a record that it
//! has. So a crash at any moment can repeat a shipment, but can neither lose nor double a record.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use prometheus_client::metrics::counter::Counter;

use super::database::Address;
use crate::store::Store;
use crate::store::outbox::Shipped;

#[derive(Clone, Default)]
pub struct Health {
    pub shipped: Counter,
    pub errors: Counter,
}

/// The thread runs until the process ends.
pub fn start(address: Address, data_dir: PathBuf, health: Health) -> Result<()> {
    let ship_for_ever = move || {
        let mut failures = 0u32;
        loop {
            let Err(error) = ship(&address, &data_dir, &health, &mut failures);
            health.errors.inc();
            if failures.is_multiple_of(LOG_EVERY) {
                tracing::warn!(
                    error = format!("{error:#}"),
                    "cannot ship; records wait in the local history"
                );
            }
            failures += 1;
            std::thread::sleep((POLL * failures).min(LONGEST_WAIT));
        }
    };
    std::thread::Builder::new().name("shipper".into()).spawn(ship_for_ever)?;
    Ok(())
}

fn ship(
    address: &Address,
    data_dir: &Path,
    health: &Health,
    failures: &mut u32,
) -> Result<std::convert::Infallible> {
    let mut store = Store::open(data_dir)?;
    let mut database = address.connect()?;
    let identity = database.prepare()?;
    // Another database, or one that was made anew, gets everything.
    let known = store.shipped()?.filter(|shipped| shipped.database == identity);
    let mut shipped = known.unwrap_or(Shipped { database: identity, seq: 0 });
    store.set_shipped(&shipped)?;
    loop {
        let parcels = store.outbox(shipped.seq)?;
        let Some(last) = parcels.last() else {
            std::thread::sleep(POLL);
            continue;
        };
        database.insert(&parcels)?;
        shipped.seq = last.seq;
        store.set_shipped(&shipped)?;
        health.shipped.inc_by(parcels.len() as u64);
        *failures = 0;
    }
}

const POLL: Duration = Duration::from_millis(500);
const LONGEST_WAIT: Duration = Duration::from_secs(10);
/// About every five minutes of an outage.
const LOG_EVERY: u32 = 30;
