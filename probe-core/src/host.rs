//! Trouble on the probing host itself, which must never be held against a relay.

use serde::{Deserialize, Serialize};

use crate::timing::STALL_MS;
use crate::trace::Span;
use crate::units::Time;

/// What the agent noticed of its own host during one attempt.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Host {
    /// The times when the probing thread did not run: it was stopped, starved, or its VM was frozen.
    pub pauses: Vec<Span>,
    /// When the host was first found with no route to the peer, or with the interface on that route down.
    pub offline_at: Option<Time>,
    /// The resolver also failed on a name that does not depend on the relay.
    pub resolver_is_down: bool,
}

impl Host {
    /// Whether our own trouble accounts for a silence.
    ///
    /// The kernel times packets while we are stopped, but only until the receive window is full. After that the sender
    /// must wait for us, and its silence and backlog look just like a pause or a buffer of its own.
    pub fn explains(&self, silence: Span) -> bool {
        let (paused, whole) = (self.paused_ms(silence), silence.ms());
        let is_most = paused > NOTICEABLE_MS && 2.0 * paused >= whole;
        let makes_it_a_stall = paused > 0.0 && whole > STALL_MS && whole - paused <= STALL_MS;
        is_most
            || makes_it_a_stall
            || self.offline_at.is_some_and(|at| (silence.start..=silence.end).contains(&at))
    }

    /// Whether something seemed to arrive just as a pause ended, and so may have waited for us.
    pub fn delayed(&self, arrival: Time) -> bool {
        self.pauses.iter().any(|pause| arrival.ms_since(pause.end).abs() < CATCHING_UP_MS)
    }

    /// Whether we were away for enough of an attempt to run out its timeouts, or the relay's patience.
    pub fn was_absent(&self, attempt: Span) -> bool {
        self.paused_ms(attempt) > STALL_MS.max(attempt.ms() * ABSENT_SHARE)
    }

    pub fn paused_ms(&self, during: Span) -> f64 {
        let overlap =
            |pause: &Span| pause.end.min(during.end).ms_since(pause.start.max(during.start)).max(0.0);
        self.pauses.iter().map(overlap).sum()
    }
}

/// Above the error with which the agent knows the ends of a pause.
const NOTICEABLE_MS: f64 = 250.0;
/// What was waiting is taken within this time of a pause's end.
const CATCHING_UP_MS: f64 = 100.0;
const ABSENT_SHARE: f64 = 0.25;
