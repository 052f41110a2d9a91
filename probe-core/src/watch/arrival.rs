//! What the kernel shows of one segment of another program's connection.

use crate::model::{Segment, Seq, Time};

/// A segment, with the state of the client's socket as it came. That stands in for the requests that we cannot read.
#[derive(Clone, Copy, Debug)]
pub struct Arrival {
    /// By the kernel's clock.
    pub at: Time,
    /// Its header fields. The payload is never seen.
    pub segment: Segment,
    /// The sequence number that the client was waiting for.
    pub expected: Seq,
    /// How far the client had room to receive.
    pub window_end: Seq,
}
