//! The ways in which a stream can defeat a helper.

/// Why a helper raises, or loses part of the answer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Breach {
    /// The events break the API's order, which makes the stream `malformed`.
    Order(&'static str),
    /// The helper drops text without raising. That is `malformed` too.
    Loss(&'static str),
    /// A field is not as this helper wants it. Real providers send such streams, and other clients read them.
    Field(&'static str),
}

pub(super) fn need(holds: bool, breach: Breach) -> Result<(), Breach> {
    if holds { Ok(()) } else { Err(breach) }
}

/// Blocks and items past this many are not tracked, which bounds the memory that a relay can take.
pub(super) const MOST_TRACKED: usize = 4096;
