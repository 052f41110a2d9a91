//! The agent's own requests to a relay.

mod attempt;
mod checks;
mod exchange;
mod prober;

pub use self::prober::{Probe, Prober};
