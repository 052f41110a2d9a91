//! How much history is kept.

use std::time::Duration;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Retention {
    pub keep: Duration,
    pub max_bytes: u64,
    /// Records are shipped from here, so those that are not yet must be spared.
    pub is_outbox: bool,
}

impl Retention {
    /// Room for 30 days of 50 targets at the default interval.
    pub const DEFAULT: Self =
        Self { keep: Duration::from_hours(30 * 24), max_bytes: 2_000_000_000, is_outbox: false };
}
