//! Logs on standard error.

use std::io::IsTerminal;

use clap::ValueEnum;
use tracing::Level;
use tracing_subscriber::Layer;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

#[derive(clap::Args)]
pub struct Log {
    /// [default: text on a terminal, else json]
    #[arg(long, value_name = "FORMAT")]
    log_format: Option<LogFormat>,
    /// error, warn, info or debug
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    log_level: Level,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

impl Default for Log {
    fn default() -> Self {
        Self { log_format: Some(LogFormat::Text), log_level: Level::WARN }
    }
}

impl Log {
    pub fn start(&self) {
        // A log on a full disk must not end the agent.
        let layer = tracing_subscriber::fmt::layer()
            .with_writer(std::io::stderr)
            .with_target(false)
            .log_internal_errors(false);
        let is_json =
            self.log_format.map_or(!std::io::stderr().is_terminal(), |format| format == LogFormat::Json);
        let layer = if is_json { layer.json().flatten_event(true).boxed() } else { layer.boxed() };
        // The HTTP libraries' own detail could hold a request's headers.
        let ours = Targets::new()
            .with_default(Level::WARN.min(self.log_level))
            .with_target("probe_agent", self.log_level);
        tracing_subscriber::registry().with(layer.with_filter(ours)).init();
    }
}
