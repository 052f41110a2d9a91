//! `probe-agent watch`

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use anyhow::Result;
use probe_core::model::counted;
use signal_hook::consts::{SIGINT, SIGTERM};

use super::notes::note;
use crate::kernel::privileges;
use crate::render::text::watch::{Table, hang};
use crate::settings::Filter;
use crate::settings::Period;
use crate::watch::{News, Watcher};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    filter: Filter,
    /// Stop after this long [default: at Ctrl-C]
    #[arg(long, value_name = "TIME")]
    duration: Option<Period>,
    /// Print one JSON line for each finished connection, and nothing else
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> Result<bool> {
    let mut watcher = Watcher::attach(&[&args.filter])?;
    privileges::drop_all(true, || true)?;
    let addresses: Vec<String> = watcher.resolve(0)?.iter().map(ToString::to_string).collect();
    watcher.follow_dns()?;
    let stop = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, stop.clone())?;
    }
    writeln!(std::io::stderr(), "Watching connections to {} ({}).", args.filter.peer, addresses.join(", "))?;

    let mut table = (!args.json).then(Table::start).transpose()?;
    let mut show = |news: &News, watcher: Option<&Watcher>| {
        if news.unfit > 0 {
            note(&format!(
                "{} went unseen, because too many are open",
                counted(news.unfit, "new connection")
            ));
        }
        match &mut table {
            Some(table) => table.update(news, watcher.map(|watcher| &watcher.trackers[0]))?,
            None => {
                news.hangs.iter().for_each(|line| note(&hang(line)));
                for line in &news.finished {
                    writeln!(std::io::stdout(), "{}", serde_json::to_string(line)?)?;
                }
            }
        }
        anyhow::Ok(())
    };
    let started = Instant::now();
    while !stop.load(Ordering::Relaxed)
        && args.duration.is_none_or(|Period(duration)| started.elapsed() < duration)
    {
        show(&watcher.turn()[0], Some(&watcher))?;
    }
    show(&watcher.stop()[0], None)?;
    Ok(true)
}
