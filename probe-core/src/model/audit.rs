//! What an audit found, as it is printed and stored.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::names::{Check, CheckResult};

/// One round of the checks that `run` repeats.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Audit {
    /// By the wall clock.
    pub started_at: Timestamp,
    /// In the order of [`Check`].
    pub checks: Vec<Checked>,
}

/// One check of one relay and model.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Checked {
    /// What was looked for.
    pub check: Check,
    /// What was found.
    pub result: CheckResult,
    /// The numbers behind the result, or why there is none. Its wording may change.
    pub evidence: String,
}

impl CheckResult {
    /// Whether it speaks against the relay.
    pub fn accuses(self) -> bool {
        self >= Self::Suspect
    }
}
