//! Logs on standard error.

mod queue;

use std::io::IsTerminal;

use clap::ValueEnum;
use prometheus_client::metrics::counter::Counter;
use tracing::Level;
use tracing_subscriber::Layer;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::MakeWriter;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

pub use self::queue::{Backlog, Queue};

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
        self.install(std::io::stderr);
    }

    /// For `run`, which must never wait for its log. Lines are written once the backlog is started.
    pub fn start_queued(&self) -> (Queue, Backlog) {
        let (queue, backlog) = queue::new();
        let writer = queue.clone();
        self.install(move || writer.clone());
        (queue, backlog)
    }

    fn install(&self, writer: impl for<'a> MakeWriter<'a> + Send + Sync + 'static) {
        // A log on a full disk must not end the agent.
        let layer = tracing_subscriber::fmt::layer()
            .with_writer(writer)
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

/// Logs and counts every panic, on any thread. Only its place is logged: its message can quote a relay's raw text.
pub fn count_panics(panics: Counter) {
    std::panic::set_hook(Box::new(move |panic| {
        panics.inc();
        let place = panic.location().map(ToString::to_string);
        tracing::error!(
            place,
            thread = std::thread::current().name(),
            "panicked; this is a bug in probe-agent"
        );
    }));
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Seek};

    use super::*;

    #[test]
    fn a_task_that_panics_is_logged_without_its_message_and_counted() {
        let (panics, mut log) = (Counter::default(), tempfile::tempfile().unwrap());
        let usual_hook = std::panic::take_hook();
        count_panics(panics.clone());
        let subscriber = tracing_subscriber::fmt().with_writer(log.try_clone().unwrap()).finish();
        let ended = tracing::subscriber::with_default(subscriber, || {
            crate::runtime::block_on(async { tokio::task::spawn_local(async { panic!("sk-secret") }).await })
        });
        std::panic::set_hook(usual_hook);

        let mut text = String::new();
        log.rewind().and_then(|()| log.read_to_string(&mut text)).unwrap();
        assert!(ended.unwrap().is_err() && panics.get() >= 1);
        assert!(
            text.contains("panicked") && text.contains("logging/mod.rs") && !text.contains("sk-secret"),
            "{text}"
        );
    }
}
