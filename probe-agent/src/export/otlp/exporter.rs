//! Exports each probe as a trace, over OTLP/HTTP. Spans wait in a bounded queue for a thread of the SDK's, so a
//! collector that is slow or dead costs spans and nothing else.

use std::time::Duration;

use anyhow::{Context, Result};
use opentelemetry::KeyValue;
use opentelemetry_otlp::{WithExportConfig, WithHttpConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{
    BatchConfigBuilder, BatchSpanProcessor, SpanData, SpanExporter, SpanProcessor,
};
use prometheus_client::metrics::counter::Counter;
use url::Url;

use crate::export::client::client;
use crate::probe::Probe;
use crate::settings::Collector;

pub struct Otlp(BatchSpanProcessor);

impl Otlp {
    pub fn start(collector: &Collector, errors: Counter) -> Result<Self> {
        let client = client(collector.ca_file.as_deref(), EXPORT_TIMEOUT)?;
        let exporter = opentelemetry_otlp::SpanExporter::builder().with_http().with_http_client(client);
        let exporter = exporter
            .with_endpoint(collector.url.as_str())
            .build()
            .context("cannot start the OTLP exporter")?;
        let batches = BatchConfigBuilder::default()
            .with_max_queue_size(QUEUED_SPANS)
            .with_scheduled_delay(EXPORT_EVERY);
        let mut processor = BatchSpanProcessor::builder(Counting { exporter, errors })
            .with_batch_config(batches.build())
            .build();
        let version = KeyValue::new("service.version", env!("CARGO_PKG_VERSION"));
        processor.set_resource(
            &Resource::builder().with_service_name("probe-agent").with_attribute(version).build(),
        );
        Ok(Self(processor))
    }

    pub fn export(&self, probe: &Probe, relay: &Url) {
        super::spans::of(probe, relay).into_iter().for_each(|span| self.0.on_end(span));
    }

    /// Sends what is queued, if that is quick.
    pub fn finish(&self) {
        let _ = self.0.shutdown_with_timeout(LAST_EXPORT);
    }
}

#[derive(Debug)]
struct Counting {
    exporter: opentelemetry_otlp::SpanExporter,
    errors: Counter,
}

impl SpanExporter for Counting {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        self.exporter.export(batch).await.inspect_err(|_| _ = self.errors.inc())
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.exporter.set_resource(resource);
    }
}

/// The spans of the largest burst.
const QUEUED_SPANS: usize = 12_288;
const EXPORT_EVERY: Duration = Duration::from_secs(1);
const EXPORT_TIMEOUT: Duration = Duration::from_secs(5);
const LAST_EXPORT: Duration = Duration::from_secs(2);
