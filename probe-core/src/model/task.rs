//! The requests whose answers are known. A trace keeps these, so that a kept response can be graded again.

use serde::{Deserialize, Serialize};

/// Counting from a random start, so that no cache can answer.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Count {
    /// It has three digits, and so has every number after it.
    pub first: u32,
    /// How many numbers are asked for.
    #[serde(default = "usual_length")]
    pub length: u32,
    /// The request offers tools, so the model may call one instead of counting.
    pub offers_tools: bool,
}

impl Count {
    /// Enough frames to measure jitter, for about 80 tokens.
    pub const USUAL: u32 = 40;
    /// Over 20 frames even of Gemini's size.
    pub const LONG: u32 = 500;
    /// For a request that only has to use a connection, or to be small.
    pub const BRIEF: u32 = 10;
}

fn usual_length() -> u32 {
    Count::USUAL
}

/// Codes that are spread over a long prompt, and must all be given back.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Codes {
    /// Each has six digits. The first opens the prompt, and the last closes it.
    pub codes: [u32; 5],
    /// Of the filler between them. No tokenizer makes fewer tokens than that.
    pub words: u32,
}

/// The arguments with which our tool is to be called.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Call {
    /// It has three digits.
    pub first: u32,
    /// It has three digits, and is the larger.
    pub last: u32,
}

/// How a reply falls short of the tool call that was asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CallFault {
    /// There is only text.
    Missing,
    /// It calls a tool that was not offered.
    Misnamed,
    /// An argument is absent, or is no integer.
    Mistyped,
    /// The arguments fit the schema, and are not those in the prompt.
    WrongValues,
}

/// What a request is for, in a try that makes several.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// The workload's first or only request.
    #[default]
    Probe,
    /// It makes a connection a used one, which then sits idle.
    WarmUp,
    /// It sends a tool's call and result back.
    ToolResult {
        /// The model's thinking had come with no signature, so it went back with none.
        is_unsigned: bool,
    },
}
