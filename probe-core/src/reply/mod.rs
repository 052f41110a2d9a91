//! From the bytes of a response body to the facts about it.

mod answer;
mod calls;
mod complaint;
mod helper;
mod json;
mod output;
mod reader;
mod sdk;
pub mod sse;
mod thinking;

use serde::{Deserialize, Serialize};

pub use self::answer::{Count, Expectation, Grade};
pub use self::calls::CallDelta;
pub use self::complaint::{Complaint, Place};
pub use self::output::Output;
pub use self::reader::{Reader, read_error_body};
pub use self::sdk::Sdk;
use crate::record::FrameKind;
use crate::trace::Mark;

/// What a body held. Its strings are scrubbed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reply {
    pub frames: Vec<Frame>,
    /// The first error in the body, in any shape.
    pub error: Option<Complaint>,
    /// The first thing that could not be parsed.
    pub broken: Option<String>,
    /// Set if the body was no stream at all.
    pub document: Option<Document>,
    pub finish: Option<Finish>,
    /// The first frame with text that a reader would see: not white space, and not inside `<think>` tags.
    pub first_text: Option<Mark>,
    pub end_marker: Option<Mark>,
    pub usage: Usage,
    pub model: Option<String>,
    pub grade: Grade,
    /// The end of the answer's text.
    pub tail: String,
    pub answer_bytes: u64,
    pub reasoning_bytes: u64,
    /// The text that stood inside `<think>` tags. Where there is an answer, `answer_bytes` includes it.
    #[serde(default)]
    pub think_bytes: u64,
    pub oddities: Vec<Oddity>,
    /// Whether plain iteration with the official SDK raises on the body's content; `None` if it was still reading when
    /// the body stopped.
    pub sdk_raises: Option<bool>,
    #[serde(default)]
    pub helper_fault: Option<HelperFault>,
}

/// What makes the SDK's streaming helper raise.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HelperFault {
    pub reason: String,
    /// It raises only once the stream is over, for want of a final answer.
    pub at_end: bool,
}

impl Reply {
    /// The frames that carry output, each with its index among all frames.
    pub fn content(&self) -> impl DoubleEndedIterator<Item = (usize, &Frame)> {
        self.frames.iter().enumerate().filter(|(_, frame)| frame.kind.is_content())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Frame {
    pub kind: FrameKind,
    pub bytes: u32,
    pub mark: Mark,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Document {
    /// With its title.
    Page(String),
    Json,
    Text(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finish {
    pub kind: FinishKind,
    /// As the relay spelt it.
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FinishKind {
    Stop,
    /// A token limit, whether ours or not.
    Length,
    /// The provider withheld the rest.
    Withheld,
    Error,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    pub prompt: Option<u64>,
    /// Reasoning included.
    pub output: Option<u64>,
    pub reasoning: Option<u64>,
}

/// Harmless departures from the protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
pub enum Oddity {
    #[strum(to_string = "the stream has lines that are not SSE fields")]
    StrayLines,
    #[strum(to_string = "the last event lacks its blank line, so clients discard it")]
    UnendedEvent,
    #[strum(
        to_string = "an event holds NaN, Infinity or half a surrogate pair, which strict JSON parsers refuse"
    )]
    LooseJson,
    #[strum(to_string = "the answer came only in the final event")]
    OnlyRestated,
    #[strum(to_string = "the stream ends with [DONE], which is not this API's end marker")]
    ForeignDone,
    #[strum(to_string = "events lack their “event:” line, so the official SDK skips them")]
    UnnamedEvents,
    #[strum(to_string = "some text came as a JSON number, which clients may drop")]
    NumberAsText,
    #[strum(to_string = "the stream's opening event came again after output")]
    Reopened,
}
