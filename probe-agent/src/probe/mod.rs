//! The agent's own requests to a relay.

mod attempt;
mod prober;

pub use self::prober::{Probe, Prober};
