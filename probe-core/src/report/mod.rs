//! From many records to the buying decision.
//!
//! Start at [`Report`].

mod assembly;
mod honesty;
mod incident;
mod notices;
mod ranking;
mod series;
mod settings;
mod slowdown;
mod standing;
mod tapped;
#[cfg(test)]
mod tests;
mod trend;
mod window;
mod workloads;

pub use self::assembly::Report;
pub use self::honesty::CheckStanding;
pub use self::incident::{Incident, Scope};
pub use self::notices::{Event, Ledger, Notice};
pub use self::ranking::headline;
pub use self::series::Samples;
pub use self::settings::Settings;
pub use self::slowdown::Slowdown;
pub use self::standing::{Named, Overhead, Standing, WindowStanding};
pub use self::tapped::Tapped;
pub use self::trend::{Cell, Point};
pub use self::window::Window;
pub use self::workloads::SideBySide;
