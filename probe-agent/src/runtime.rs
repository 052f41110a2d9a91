//! The thread that probes run on.

use anyhow::{Context, Result};

/// Probes share one thread: they mostly wait, and the kernel holds their timestamps while they do.
pub fn block_on<T>(future: impl Future<Output = T>) -> Result<T> {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let runtime = builder
        .enable_all()
        .on_thread_park(crate::transport::coalescing::wait_for_more)
        .build()
        .context("cannot start")?;
    let tasks = tokio::task::LocalSet::new();
    tasks.spawn_local(crate::host::watch_for_pauses());
    Ok(tasks.block_on(&runtime, future))
}
