//! Sending results to the systems that a fleet shares.

pub mod database;
pub mod otlp;
pub mod shipper;
mod spans;
