//! The folder that holds a history, and the lock that `run` holds on it.

use std::fs::{File, TryLockError};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rustix::fs::{Access, AtFlags, CWD, accessat};

/// Makes the folder if need be. `None` where a full disk keeps it from being made.
pub fn lock(folder: &Path) -> Result<Option<File>> {
    make(folder).or_else(|error| if is_disk_full(&error, folder) { Ok(()) } else { Err(error) })?;
    let lock = File::open(folder).ok();
    let is_taken = lock.as_ref().is_some_and(|lock| matches!(lock.try_lock(), Err(TryLockError::WouldBlock)));
    ensure!(!is_taken, "another `probe-agent run` is using {}", folder.display());
    Ok(lock)
}

pub fn is_locked(folder: &Path) -> bool {
    File::open(folder).is_ok_and(|lock| matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

/// Whether this process's rights let it write the history. One that is not there yet is no obstacle.
pub fn is_writable(folder: &Path) -> bool {
    let is_refused = |path: &Path| {
        accessat(CWD, path, Access::WRITE_OK, AtFlags::EACCESS) == Err(rustix::io::Errno::ACCESS)
    };
    !is_refused(folder) && !is_refused(&folder.join(FILE))
}

pub(super) fn make(folder: &Path) -> Result<()> {
    let made = std::fs::DirBuilder::new().recursive(true).mode(0o750).create(folder);
    made.with_context(|| format!("cannot make the folder {}", folder.display()))
}

/// Whether a store failed for want of space, which can mend while the agent runs.
pub fn is_disk_full(error: &anyhow::Error, folder: &Path) -> bool {
    let no_space =
        error.downcast_ref::<std::io::Error>().is_some_and(|io| io.kind() == std::io::ErrorKind::StorageFull);
    let code = error.downcast_ref::<rusqlite::Error>().and_then(rusqlite::Error::sqlite_error_code);
    no_space
        || matches!(code, Some(rusqlite::ErrorCode::DiskFull | rusqlite::ErrorCode::SystemIoFailure))
        || (code.is_some() && rustix::fs::statvfs(folder).is_ok_and(|disk| disk.f_bavail == 0))
}

/// A file beside another, named after it.
pub(super) fn sidecar(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

pub const FILE: &str = "history.db";
