//! Places in time, and in a connection's bytes.

use serde::{Deserialize, Serialize};

use super::units::{Offset, Time};

/// A stretch of time on the monotonic clock.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Span {
    /// For a phase, when we began it.
    pub start: Time,
    /// For a phase, when it was over or was given up.
    pub end: Time,
}

impl Span {
    /// Its length, with fractions. Negative if it ends before it starts.
    pub fn ms(self) -> f64 {
        self.end.ms_since(self.start)
    }
}

/// Ties something that the agent parsed to the connection's bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Mark {
    /// It could be parsed once every byte before this offset had arrived: the end of its TLS record.
    pub end: Offset,
    /// When the system call that read that byte returned.
    pub read: Time,
    /// The end of the last [`COALESCING`] wait before that, if the agent has taken one.
    #[serde(alias = "rested_until")]
    pub coalesced_until: Time,
}

/// How long a busy agent lets frames gather before it reads them.
pub const COALESCING: std::time::Duration = std::time::Duration::from_millis(2);

impl Mark {
    /// How much of the wait between `arrived` and the read was read coalescing, which the agent chose.
    pub fn coalesced_ms(self, arrived: Time) -> f64 {
        self.coalesced_until.since(arrived).min(COALESCING).as_secs_f64() * 1e3
    }
}
