//! Predicts whether an SDK's streaming helper, `.stream()`, can put a stream's events together into one answer.
//!
//! A helper needs more than plain iteration does: an opening event, and a start for each block that a delta goes into.
//! A differential test holds this to the real packages.

mod anthropic;
mod chat;
mod responses;

use serde_json::Value;

use crate::api::Api;

/// What a helper has gathered so far.
pub(super) enum Helper {
    Chat(chat::Completion),
    Responses(responses::Response),
    Anthropic(anthropic::Message),
    /// Google's helper only collects the chunks that plain iteration gives.
    Gemini,
}

/// Why a helper raises, or loses part of the answer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Breach {
    /// The events break the API's order, which makes the stream `malformed`.
    Order(&'static str),
    /// The helper drops text without raising. That is `malformed` too.
    Loss(&'static str),
    /// A field is not as this helper wants it. Real providers send such streams, and other clients read them.
    Field(&'static str),
}

impl Helper {
    pub fn of(api: Api) -> Self {
        match api {
            Api::OpenaiChat => Self::Chat(Default::default()),
            Api::OpenaiResponses => Self::Responses(Default::default()),
            Api::Anthropic => Self::Anthropic(Default::default()),
            Api::Gemini => Self::Gemini,
        }
    }

    /// Takes an event that plain iteration would yield.
    pub fn add(&mut self, event: &Value) -> Result<(), Breach> {
        match self {
            Self::Gemini => Ok(()),
            _ if !event.is_object() => Err(Breach::Field("an event is not a JSON object")),
            Self::Chat(completion) => completion.add(event),
            Self::Responses(response) => response.add(event),
            Self::Anthropic(message) => message.add(event),
        }
    }

    /// What keeps the helper from giving a final answer, if the stream ends here.
    pub fn lacks(&self) -> Option<&'static str> {
        match self {
            Self::Chat(completion) => completion.lacks(),
            Self::Responses(response) => response.lacks(),
            Self::Anthropic(message) => message.lacks(),
            Self::Gemini => None,
        }
    }
}

fn need(holds: bool, breach: Breach) -> Result<(), Breach> {
    if holds { Ok(()) } else { Err(breach) }
}

/// Blocks and items past this many are not tracked, which bounds the memory that a relay can take.
const MOST_TRACKED: usize = 4096;
