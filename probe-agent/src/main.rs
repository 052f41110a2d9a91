//! The `probe-agent` command.

mod clock;
mod command;
mod config;
mod daemon;
mod dossier;
mod fleet;
mod host;
mod kernel;
mod logging;
mod metrics;
mod page;
mod probe;
mod store;
mod target;
mod transport;
mod view;
mod watch;

use std::io::Write;
use std::process::ExitCode;

use clap::Parser;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Tells whether an LLM API relay is fit for production, and whose fault a bad stream was
#[derive(Parser)]
#[command(name = "probe-agent", version, max_term_width = 110)]
enum Cli {
    /// Probe a relay now, and explain the result
    Check(Box<command::check::Args>),
    /// Probe on a schedule, keep the history, and serve metrics
    Run(command::run::Args),
    /// Show why a stored probe went as it did, or list the bad ones
    Explain(command::explain::Args),
    /// Rank the relays in the history
    Report(Box<command::report::Args>),
    /// Observe other programs' connections to a relay, with no key and no change to them
    Watch(command::watch::Args),
    /// Print stored records as JSON Lines
    Export(command::export::Args),
    /// Store records from JSON Lines, as export and check --json print them
    Import(command::import::Args),
    /// Inject faults into a built-in relay, and show what the probe finds (needs root; no key or network)
    Demo(command::demo::Args),
    /// Check that this host can give kernel timing, and name the fix if not
    Doctor,
    /// Write the manual pages and shell completions into a folder
    #[command(hide = true)]
    Generate { folder: std::path::PathBuf },
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    // Each stream takes a descriptor, and the usual soft limit is 1,024.
    let limit = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
    if !matches!(cli, Cli::Run(_)) {
        logging::Log::default().start();
    }

    let result = match cli {
        Cli::Check(args) => command::check::run(*args),
        Cli::Run(args) => command::run::run(&args),
        Cli::Explain(args) => command::explain::run(&args),
        Cli::Report(args) => command::report::run(&args),
        Cli::Watch(args) => command::watch::run(&args),
        Cli::Export(args) => command::export::run(&args),
        Cli::Import(args) => command::import::run(&args),
        Cli::Generate { folder } => command::generate::run(<Cli as clap::CommandFactory>::command(), &folder),
        Cli::Demo(args) => command::demo::run(&args),
        Cli::Doctor => command::doctor::run(),
    };
    match result {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) if is_broken_pipe(&error) => ExitCode::from(128 + libc::SIGPIPE as u8),
        Err(error) => {
            let lines: Vec<String> = format!("{error:#}").lines().map(probe_core::text::printable).collect();
            let _ = writeln!(anstream::stderr(), "{} {}", view::style::BAD.on("error:"), lines.join("\n"));
            ExitCode::from(2)
        }
    }
}

/// The reader of our output has left, as `head` does.
fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe)
}
