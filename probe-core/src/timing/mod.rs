//! When each piece of content was made, sent and received, and which of those steps made a stream uneven.
//!
//! Start at [`attribute`].

mod accounts;
mod attribution;
mod batches;
mod first_token;
mod gaps;
mod handoff;
mod history;
mod holds;
mod jitter;
mod opening;
mod piece;
mod stalls;
#[cfg(test)]
mod tests;
mod weight;

pub use self::attribution::{Attribution, attribute};
pub use self::first_token::{Opening, split_first_token};
pub use self::gaps::{Gap, gaps};
pub(crate) use self::jitter::{FEWEST_GAPS, source};
pub use self::piece::{Piece, QUIET_MS, Times};
