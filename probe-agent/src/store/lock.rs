//! The lock that `run` holds on its folder.

use std::fs::{File, TryLockError};
use std::path::Path;

use anyhow::{Result, ensure};

/// Makes the folder if need be. `None` where a full disk keeps it from being made.
pub fn take(folder: &Path) -> Result<Option<File>> {
    super::make_folder(folder)
        .or_else(|error| if super::is_disk_full(&error, folder) { Ok(()) } else { Err(error) })?;
    let lock = File::open(folder).ok();
    let is_taken = lock.as_ref().is_some_and(|lock| matches!(lock.try_lock(), Err(TryLockError::WouldBlock)));
    ensure!(!is_taken, "another `probe-agent run` is using {}", folder.display());
    Ok(lock)
}

pub fn is_held(folder: &Path) -> bool {
    File::open(folder).is_ok_and(|lock| matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock)))
}
