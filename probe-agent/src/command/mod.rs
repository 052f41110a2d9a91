//! One module for each command. Each returns whether all was well.

pub mod check;
pub mod demo;
pub mod doctor;

use anyhow::{Context, Result};

/// Probes share one thread: they mostly wait, and the kernel holds their timestamps while they do.
fn block_on<T>(future: impl Future<Output = T>) -> Result<T> {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().build().context("cannot start")?;
    let result = tokio::task::LocalSet::new().block_on(&runtime, future);
    // A DNS lookup that we gave up on cannot be cancelled.
    runtime.shutdown_background();
    Ok(result)
}

pub fn log_to_stderr() {
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_max_level(tracing::Level::WARN)
        .without_time()
        .init();
}
