//! One module for each command. Each returns whether all was well.

pub mod check;
pub mod demo;
pub mod doctor;
pub mod export;
pub mod generate;
pub mod import;
pub mod run;

use std::io::IsTerminal;

use anyhow::{Context, Result};
use clap::ValueEnum;
use jiff::Timestamp;
use tracing::Level;
use tracing_subscriber::Layer;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

use crate::target::options::Period;

/// Probes share one thread: they mostly wait, and the kernel holds their timestamps while they do.
pub fn block_on<T>(future: impl Future<Output = T>) -> Result<T> {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().build().context("cannot start")?;
    let result = tokio::task::LocalSet::new().block_on(&runtime, future);
    // A DNS lookup that we gave up on cannot be cancelled.
    runtime.shutdown_background();
    Ok(result)
}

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

/// A moment: a time back from now, a date in UTC, or an RFC 3339 timestamp.
pub fn moment(text: &str) -> Result<Timestamp> {
    let ago = || Timestamp::now().checked_sub(text.parse::<Period>().ok()?.0).ok();
    let date = || format!("{text}T00:00:00Z").parse().ok();
    let moment = text.parse().ok().or_else(date).or_else(ago);
    moment.context("expected a time ago such as 7d, a date such as 2026-03-01, or a time such as 2026-03-01T21:00:00+08:00")
}
