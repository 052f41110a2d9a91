//! What a relay may send before the probe ends as `malformed`. Each is above real use.

use serde::{Deserialize, Serialize};

/// One SSE line or event. The largest real ones repeat a whole answer, at a few hundred kB.
pub const EVENT_BYTES: usize = 1 << 20;
/// A body, before and after decompression: 128,000 tokens at 500 bytes a frame.
pub const BODY_BYTES: u64 = 64 << 20;
/// Everything on the connection, so that framing that carries no body cannot run on.
pub const WIRE_BYTES: u64 = 96 << 20;
pub const HEADER_BYTES: usize = 128 << 10;
pub const HEADER_COUNT: usize = 256;
/// Twice the longest answers that models give, at one token a frame.
pub const FRAMES: usize = 262_144;
/// Four lines for each frame.
pub const LINES: usize = 4 * FRAMES;
/// The text and tool arguments of one answer, which are held for judging: 30 bytes for each of 128,000 tokens.
pub const ANSWER_BYTES: usize = 4 << 20;
/// How much of an error response is read.
pub const ERROR_BODY_BYTES: usize = 64 << 10;
/// Kernel events kept for one connection. Later ones count as lost.
pub const KERNEL_EVENTS: usize = 2 * FRAMES;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
pub enum Limit {
    #[strum(to_string = "a line is over 1 MiB")]
    Line,
    #[strum(to_string = "an event is over 1 MiB")]
    Event,
    #[strum(to_string = "over 1 MiB of the body is not SSE")]
    Stray,
    #[strum(to_string = "the body is over 64 MiB")]
    Body,
    #[strum(to_string = "the body decompresses to over 64 MiB")]
    Decompressed,
    #[strum(to_string = "the connection carried over 96 MiB")]
    Wire,
    #[strum(to_string = "the headers are over 128 KiB or 256 fields")]
    Headers,
    #[strum(to_string = "the stream has over 262,144 frames or 1,048,576 lines")]
    Frames,
    #[strum(to_string = "the answer is over 4 MiB")]
    Answer,
    #[strum(to_string = "JSON is nested 128 or more deep")]
    Depth,
}
