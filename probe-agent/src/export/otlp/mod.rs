//! Probes as OpenTelemetry traces.

mod exporter;
mod spans;

pub use self::exporter::Otlp;
