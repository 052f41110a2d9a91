//! When each piece of content was made, sent and received, and which of those steps made a stream uneven.
//!
//! Start at [`attribute`].

mod attribution;
mod batches;
mod gaps;
mod handoff;
mod jitter;
mod piece;

pub use self::attribution::{Attribution, attribute};
pub use self::gaps::{Gap, gaps};
pub(crate) use self::jitter::source;
pub use self::piece::{Piece, QUIET_MS, Times};
