//! What other programs are told.

mod client;
pub mod notify;
pub mod otlp;
pub mod prometheus;
