//! The command line, with one module for each command. Each returns whether all was well.

mod audit;
mod check;
mod demo;
mod doctor;
mod explain;
mod export;
mod files;
mod generate;
mod import;
mod notes;
mod report;
mod run;
mod tap;
mod watch;

use std::io::Write;
use std::process::ExitCode;

use clap::Parser;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::logging;
use crate::render::text::style::BAD;

/// Tells whether an LLM API relay is fit for production, and whose fault a bad stream was
#[derive(Parser)]
#[command(name = "probe-agent", version, max_term_width = 110)]
enum Cli {
    /// Probe a relay now, and explain the result
    Check(Box<check::Args>),
    /// Vet relays before you pay: find cheats and limits, and get a recommendation
    Audit(Box<audit::Args>),
    /// Probe on a schedule, keep the history, and serve metrics
    Run(run::Args),
    /// Show why a stored probe went as it did, or list the bad ones
    Explain(explain::Args),
    /// Rank the relays in the history
    Report(Box<report::Args>),
    /// Forward an app's own requests to its relay, and explain each streamed one
    Tap(Box<tap::Args>),
    /// Observe other programs' connections to a relay, with no key and no change to them
    Watch(watch::Args),
    /// Print stored records as JSON Lines
    Export(export::Args),
    /// Store records from JSON Lines, as export and check --json print them
    Import(import::Args),
    /// Inject faults into a built-in relay, and show what the probe finds (needs root; no key or network)
    Demo(demo::Args),
    /// Check that this host can give kernel timing, and name the fix if not
    Doctor,
    /// Write the manual pages and shell completions into a folder
    #[command(hide = true)]
    Generate { folder: std::path::PathBuf },
}

/// Runs the command line of this process. It exits with 0 if all was well, 1 for a bad finding, and 2 for an error.
pub fn main() -> ExitCode {
    let cli = Cli::parse();
    // Each stream takes a descriptor, and the usual soft limit is 1,024.
    let limit = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
    if !matches!(cli, Cli::Run(_)) {
        logging::Log::default().start();
    }

    let result = match cli {
        Cli::Check(args) => check::run(*args),
        Cli::Audit(args) => audit::run(&args),
        Cli::Run(args) => run::run(&args),
        Cli::Explain(args) => explain::run(&args),
        Cli::Report(args) => report::run(&args),
        Cli::Tap(args) => tap::run(*args),
        Cli::Watch(args) => watch::run(&args),
        Cli::Export(args) => export::run(&args),
        Cli::Import(args) => import::run(&args),
        Cli::Generate { folder } => generate::run(<Cli as clap::CommandFactory>::command(), &folder),
        Cli::Demo(args) => demo::run(&args),
        Cli::Doctor => doctor::run(),
    };
    match result {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) if is_broken_pipe(&error) => ExitCode::from(128 + libc::SIGPIPE as u8),
        Err(error) => {
            let lines: Vec<String> = format!("{error:#}").lines().map(probe_core::text::printable).collect();
            let _ = writeln!(anstream::stderr(), "{} {}", BAD.on("error:"), lines.join("\n"));
            ExitCode::from(2)
        }
    }
}

/// The reader of our output has left, as `head` does.
fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe)
}
