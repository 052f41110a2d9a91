//! Opens the history's file, and notices when it is gone.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use rusqlite::{Connection, ErrorCode, OpenFlags};

use super::damage::is_damage;
use super::{FILE, Store, make_folder, schema, sidecar};

/// What tells a file from another at the same path: its device and inode.
pub type Identity = Option<(u64, u64)>;

impl Store {
    /// Opens the store in `folder`, making both if need be.
    pub fn create(folder: &Path) -> Result<Self> {
        make_folder(folder)?;
        let path = folder.join(FILE);
        if path.try_exists().is_ok_and(|exists| !exists) {
            // These would be a deleted file's, and its writer may still be using them.
            ["-wal", "-shm"].iter().for_each(|suffix| _ = std::fs::remove_file(sidecar(&path, suffix)));
        }
        let created = Self::read_write(&path, OpenFlags::SQLITE_OPEN_CREATE).and_then(|mut store| {
            store.start_trusted_time()?;
            Ok(store)
        });
        created.with_context(|| format!("cannot open {}", path.display()))
    }

    /// Opens the history in a folder, or a history file. One that is damaged or cannot be written is opened for reading.
    pub fn open(place: &Path) -> Result<Self> {
        let path = if place.is_file() { place.into() } else { place.join(FILE) };
        let exists = path.try_exists().with_context(|| format!("cannot read {}", place.display()))?;
        ensure!(
            exists,
            "there is no history in {}: give the data_dir of `run` as --data-dir",
            place.display()
        );
        let opened = Self::read_write(&path, OpenFlags::empty()).or_else(|error| {
            let code = error.downcast_ref().and_then(rusqlite::Error::sqlite_error_code);
            if !is_damage(&error) && !matches!(code, Some(ErrorCode::CannotOpen | ErrorCode::ReadOnly)) {
                return Err(error);
            }
            Self::read_only(&path, is_damage(&error)).map_err(|_| error)
        });
        opened.with_context(|| format!("cannot open {}", path.display()))
    }

    /// Whether the file has been deleted or replaced since it was opened. SQLite would go on writing to the old one.
    pub fn is_gone(&self) -> bool {
        identity(&self.path) != self.identity
    }

    /// Closes a store that [is gone](Self::is_gone), and removes its log, which must not be applied to another file.
    pub fn abandon(self) {
        if identity(&sidecar(&self.path, "-wal")) == self.log_identity {
            ["-wal", "-shm"].iter().for_each(|suffix| _ = std::fs::remove_file(sidecar(&self.path, suffix)));
        }
    }

    fn read_write(path: &Path, more: OpenFlags) -> Result<Self> {
        let mut connection = connect(path, "", OpenFlags::SQLITE_OPEN_READ_WRITE | more)?;
        connection.execute_batch(
            "PRAGMA foreign_keys = ON; PRAGMA synchronous = FULL; PRAGMA journal_size_limit = 4194304",
        )?;
        schema::migrate(&mut connection)?;
        Ok(Self::over(connection, path, false))
    }

    fn read_only(path: &Path, is_damaged: bool) -> Result<Self> {
        // A reader usually shares the log's index with writers, through a file that cannot be made here. With no log the
        // file is whole as it is; with one, a reader that takes it for its own keeps the index in memory.
        let options = if sidecar(path, "-wal").exists() { "vfs=unix-none" } else { "immutable=1" };
        let connection = connect(path, options, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
        // `writable_schema` also lets SQLite read a file that is shorter than its header says.
        connection.execute_batch("PRAGMA writable_schema = ON; PRAGMA locking_mode = EXCLUSIVE")?;
        ensure!(schema::is_current(&connection)?, "it holds no history");
        Ok(Self::over(connection, path, is_damaged))
    }

    fn over(connection: Connection, path: &Path, is_damaged: bool) -> Self {
        let (identity, log_identity) = (identity(path), identity(&sidecar(path, "-wal")));
        Self { connection, path: path.into(), identity, log_identity, is_damaged }
    }
}

fn connect(path: &Path, options: &str, flags: OpenFlags) -> Result<Connection> {
    let absolute: PathBuf = std::path::absolute(path)?;
    let uri = format!(
        "file:{}?{options}",
        percent_encode(absolute.as_os_str().as_encoded_bytes(), NON_ALPHANUMERIC)
    );
    let connection = Connection::open_with_flags(
        uri,
        flags | OpenFlags::SQLITE_OPEN_URI | OpenFlags::SQLITE_OPEN_NO_MUTEX,
    )?;
    connection.busy_timeout(BUSY_TIMEOUT)?;
    Ok(connection)
}

fn identity(path: &Path) -> Identity {
    std::fs::metadata(path).ok().map(|file| (file.dev(), file.ino()))
}

/// An import holds the write lock for one batch at a time, which takes far less.
const BUSY_TIMEOUT: Duration = Duration::from_secs(10);
