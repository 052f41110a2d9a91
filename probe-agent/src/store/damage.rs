//! Tells damage from other errors.

use std::path::PathBuf;

use anyhow::Error;
use rusqlite::ErrorCode;

/// Part of a history cannot be read.
#[derive(Debug)]
pub struct Damaged(pub PathBuf);

impl std::fmt::Display for Damaged {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{} is damaged, so records may be missing", self.0.display())
    }
}

impl std::error::Error for Damaged {}

pub fn is_damage(error: &Error) -> bool {
    let is_corrupt = |error: &rusqlite::Error| {
        matches!(error.sqlite_error_code(), Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase))
    };
    error.is::<Damaged>() || error.downcast_ref().is_some_and(is_corrupt)
}
