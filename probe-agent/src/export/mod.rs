//! What other programs are told.

pub mod otlp;
pub mod prometheus;
