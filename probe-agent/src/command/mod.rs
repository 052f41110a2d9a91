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

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use jiff::Timestamp;

use crate::store::Store;
use crate::store::history::History;
use crate::target::options::Period;

/// Probes share one thread: they mostly wait, and the kernel holds their timestamps while they do.
pub fn block_on<T>(future: impl Future<Output = T>) -> Result<T> {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().build().context("cannot start")?;
    let result = tokio::task::LocalSet::new().block_on(&runtime, future);
    // A DNS lookup that we gave up on cannot be cancelled.
    runtime.shutdown_background();
    Ok(result)
}

/// Where the history is.
#[derive(clap::Args)]
pub struct Source {
    /// The folder that holds the history
    #[arg(long, value_name = "DIR")]
    data_dir: PathBuf,
}

impl Source {
    fn open(&self) -> Result<Box<dyn History>> {
        Ok(Box::new(Store::open(&self.data_dir)?))
    }
}

fn save(path: &Path, content: &str) -> Result<()> {
    std::fs::write(path, content).with_context(|| format!("cannot write {}", path.display()))
}

/// A moment: a time back from now, a date in UTC, or an RFC 3339 timestamp.
pub fn moment(text: &str) -> Result<Timestamp> {
    let ago = || Timestamp::now().checked_sub(text.parse::<Period>().ok()?.0).ok();
    let date = || format!("{text}T00:00:00Z").parse().ok();
    let moment = text.parse().ok().or_else(date).or_else(ago);
    moment.context("expected a time ago such as 7d, a date such as 2026-03-01, or a time such as 2026-03-01T21:00:00+08:00")
}
