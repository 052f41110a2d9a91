//! `probe-agent demo`

use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use probe_lab::Setup;
use probe_lab::scenario::{self, Scenario};
use rustix::thread::{CapabilitySet, capabilities};

use crate::kernel::Kernel;
use crate::probe::{self, Probe};
use crate::target::options::Period;
use crate::target::{Options, Target, trust};
use crate::view;

#[derive(clap::Args)]
pub struct Args {
    /// Print one JSON record a line, and nothing else
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> Result<bool> {
    let needed = CapabilitySet::SYS_ADMIN | CapabilitySet::NET_ADMIN;
    ensure!(
        capabilities(None)?.effective.contains(needed),
        "the demo makes private network namespaces, which needs root: run `sudo {} demo`",
        std::env::current_exe()?.display()
    );
    let kernel = Kernel::load().context("the demo needs eBPF")?;
    let mut out = anstream::stdout();
    if !args.json {
        write!(out, "{}", view::demo::heading())?;
    }

    let mut results: Vec<(Scenario, Probe)> = Vec::new();
    std::thread::scope(|scope| {
        let running = scenario::ALL.map(|scenario| {
            let kernel = &kernel;
            (scenario, scope.spawn(move || play(scenario, kernel)))
        });
        for (scenario, thread) in running {
            let mut probe = thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
            if args.json {
                probe.record.last.frames = None;
                writeln!(std::io::stdout(), "{}", serde_json::to_string(&probe.record)?)?;
            } else {
                write!(out, "{}", view::demo::scene(&scenario, &probe.record))?;
            }
            results.push((scenario, probe));
        }
        anyhow::Ok(())
    })?;

    let rows: Vec<_> = results.iter().map(|(scenario, probe)| (scenario, &probe.record)).collect();
    if !args.json {
        write!(out, "{}", view::demo::table(&rows))?;
    }
    Ok(rows.iter().all(|(scenario, record)| view::demo::is_right(scenario, record)))
}

fn play(scenario: Scenario, kernel: &Arc<Kernel>) -> Result<Probe> {
    let lab = scenario.start(Setup::default())?;
    let options = Options { no_key: true, idle_timeout: Some(Period(IDLE_TIMEOUT)), ..Options::default() };
    lab.client.run(|| {
        let target = Target::trusting(
            trust::parse_pem(&lab.pki.ca)?,
            Some(scenario.name),
            &lab.url(),
            "lab-model",
            &options,
        )?;
        super::block_on(probe::run(&target, Some(kernel), &|_| {}))
    })
}

/// Shorter than the default, so that the silent drop does not keep people waiting.
const IDLE_TIMEOUT: Duration = Duration::from_secs(5);
