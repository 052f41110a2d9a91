//! Tells damage from other errors.

use std::path::PathBuf;

use anyhow::Error;
use rusqlite::ErrorCode;

/// Part of a history cannot be read.
#[derive(Debug, thiserror::Error)]
#[error("{} is damaged, so records may be missing", .0.display())]
pub struct Damaged(pub PathBuf);

pub fn is_damage(error: &Error) -> bool {
    let is_corrupt = |error: &rusqlite::Error| {
        matches!(error.sqlite_error_code(), Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase))
    };
    error.is::<Damaged>() || error.downcast_ref().is_some_and(is_corrupt)
}
