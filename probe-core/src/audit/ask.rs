//! The requests of an audit.

use std::time::Duration;

use fastrand::Rng;

use crate::model::Count;
use crate::response::{Expectation, Parameter, filler};

/// One request, in no API's words.
#[derive(Clone, Debug)]
pub struct Ask {
    /// The one user message.
    pub prompt: String,
    /// What its answer is graded against.
    pub expectation: Expectation,
    /// How it differs from an ordinary probe.
    pub twist: Twist,
    /// In place of the target's own.
    pub token_cap: Option<u64>,
    /// Tells apart requests that are the same on purpose.
    pub turn: u32,
}

/// The one thing that a request tests.
#[derive(Clone, Debug, PartialEq)]
pub enum Twist {
    /// Nothing: it is as a probe would be.
    None,
    /// It sets this in the body.
    With(Parameter),
    /// It offers our tool, and sends the result back in a second turn.
    Tool,
    /// It asks for a model of this name.
    Model(String),
    /// It offers no compression.
    Uncompressed,
    /// It goes over a connection that was used, and then left idle for this long.
    Reused(Duration),
    /// It is one of several at once, and is never tried again.
    Concurrent,
}

impl Ask {
    /// Any answer will do.
    pub(super) fn open(prompt: impl Into<String>) -> Self {
        Self::graded(prompt.into(), Expectation::Anything)
    }

    pub(super) fn graded(prompt: String, expectation: Expectation) -> Self {
        Self { prompt, expectation, twist: Twist::None, token_cap: None, turn: 0 }
    }

    /// For `length` numbers from a random start.
    pub(super) fn count(rng: &mut Rng, length: u32) -> Self {
        let count = Count::of_length(length, rng.u32(..));
        Self { turn: rng.u32(..), ..Self::graded(count.prompt(), Expectation::Count(count)) }
    }

    /// With this many random words before the prompt.
    pub(super) fn after_filler(self, rng: &mut Rng, words: u32) -> Self {
        let prompt = format!("Ignore these words: {}\n\n{}", filler(rng, words).trim_end(), self.prompt);
        Self { prompt, ..self }
    }

    pub(super) fn with(self, twist: Twist) -> Self {
        Self { twist, ..self }
    }

    pub(super) fn is_same(&self, other: &Self) -> bool {
        (self.turn, self.token_cap, &self.twist, &self.prompt)
            == (other.turn, other.token_cap, &other.twist, &other.prompt)
    }

    /// The count that it asks for, if it differs from a probe in nothing but size.
    pub(super) fn plain_count(&self) -> Option<Count> {
        match (&self.expectation, &self.twist) {
            (Expectation::Count(count), Twist::None) => Some(*count),
            _ => None,
        }
    }
}
