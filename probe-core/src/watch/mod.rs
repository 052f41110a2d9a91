//! Another program's connection, seen through its segments alone.
//!
//! Its bytes are opaque and we cannot probe it, so this claims less than a probe does. Only a gap inside a response
//! that is already flowing, and that then flows on, is a stall.

mod arrival;
mod connection;
mod findings;
mod frames;
mod pooled_jitter;
mod requests;
mod segment_window;
mod sends;
#[cfg(test)]
mod tests;

pub use self::arrival::Arrival;
pub use self::connection::{Summary, TimedStall, WatchTiming, WatchedConnection};
pub use self::findings::Findings;
pub use self::requests::{RequestState, WatchedRequest};
