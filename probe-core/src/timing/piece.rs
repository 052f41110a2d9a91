//! A piece of content, and its four times.

use crate::model::{FrameKind, Offset};

/// Below this much jitter there is nothing to attribute.
pub const QUIET_MS: f64 = 5.0;

/// Something that the stream delivered: a content frame, or a segment where frames cannot be seen.
#[derive(Clone, Copy, Debug)]
pub struct Piece {
    /// What a stall after it is reported with.
    pub index: usize,
    /// It is whole once every byte before this has come. This ties it to its packets.
    pub end: Offset,
    /// When the agent read it, in milliseconds since the flow's origin.
    pub read: f64,
    /// Sizes compare only within a kind.
    pub kind: FrameKind,
    /// Of the output in it, or 0 if that is not known.
    pub bytes: u32,
}

impl Piece {
    /// A piece of text whose size is not known.
    pub fn new(index: usize, end: Offset, read: f64) -> Self {
        Self { index, end, read, kind: FrameKind::Text, bytes: 0 }
    }
}

/// The times of one piece, in the flow's milliseconds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Times {
    /// An estimate: pieces that a buffer held are spread over the gap before them.
    pub generated: f64,
    /// When the sender gave it to TCP, on the scale of `arrived`.
    pub sent: f64,
    /// When the last missing byte up to its end came. Without a flow, all four times are `read`.
    pub arrived: f64,
    /// As in [`Piece::read`].
    pub read: f64,
}
