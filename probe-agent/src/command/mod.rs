//! One module for each command. Each returns whether all was well.

pub mod check;
pub mod demo;
pub mod doctor;
pub mod explain;
pub mod export;
pub mod generate;
pub mod import;
pub mod report;
pub mod run;
pub mod watch;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use jiff::Timestamp;

use crate::fleet::database::Address;
use crate::store::history::History;
use crate::store::salvage::Salvaging;
use crate::target::options::Period;

/// Probes share one thread: they mostly wait, and the kernel holds their timestamps while they do.
pub fn block_on<T>(future: impl Future<Output = T>) -> Result<T> {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let runtime = builder
        .enable_all()
        .on_thread_park(crate::transport::rest::maybe_rest)
        .build()
        .context("cannot start")?;
    let tasks = tokio::task::LocalSet::new();
    tasks.spawn_local(crate::host::watch_for_pauses());
    Ok(tasks.block_on(&runtime, future))
}

/// Where the history is.
#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct Source {
    /// The folder that holds the history, or a history file
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// The PostgreSQL database that agents ship to. Its password comes from PGPASSWORD
    #[arg(long, value_name = "URL")]
    database: Option<String>,
}

impl Source {
    fn open(&self) -> Result<Box<dyn History>> {
        if let Some(folder) = &self.data_dir {
            return Ok(Box::new(Salvaging::open(folder)?));
        }
        let url = self.database.as_deref().unwrap_or_default();
        let mut database = Address::new(url, std::env::var("PGPASSWORD").ok(), None)?.connect()?;
        database.identity()?;
        Ok(Box::new(database))
    }
}

fn save(path: &Path, content: &str) -> Result<()> {
    std::fs::write(path, content).with_context(|| format!("cannot write {}", path.display()))
}

/// A moment: a time back from now, the start of a date in `zone`, or an RFC 3339 timestamp.
pub fn moment(text: &str, zone: jiff::tz::TimeZone) -> Result<Timestamp> {
    let ago = || Timestamp::now().checked_sub(text.parse::<Period>().ok()?.0).ok();
    let date = || zone.to_timestamp(jiff::civil::Date::strptime("%F", text).ok()?.into()).ok();
    let moment = text.parse().ok().or_else(date).or_else(ago);
    moment.context("expected a time ago such as 7d, a date such as 2026-03-01, or a time such as 2026-03-01T21:00:00+08:00")
}
