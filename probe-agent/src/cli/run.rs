//! `probe-agent run`

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use jiff::Timestamp;
use probe_core::model::counted;

use crate::render::text::table;
use crate::settings::{Config, Plan};

#[derive(clap::Args)]
pub struct Args {
    /// The TOML config. SIGHUP reads it again
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
    /// Check the config, with the keys and files that it names, and exit
    #[arg(long)]
    check: bool,
    #[command(flatten)]
    log: crate::logging::Log,
}

pub fn run(args: &Args) -> Result<bool> {
    let config = Config::load(&args.config)?;
    if !args.check {
        let (log, backlog) = args.log.start_queued();
        let ended = crate::daemon::run(&args.config, config, &log, backlog);
        log.drain();
        return ended.map(|()| true);
    }
    let rows: Vec<Vec<String>> = config.plans.iter().map(row).collect();
    let mut out = anstream::stdout();
    writeln!(
        out,
        "The config is valid: {}, metrics on {}.\n",
        counted(rows.len(), "target"),
        config.fixed.listen
    )?;
    write!(
        out,
        "{}",
        table::render(&["target", "endpoint", "model", "every", ">tokens a day", ">budget", ""], &rows)
    )?;
    Ok(true)
}

fn row(plan: &Plan) -> Vec<String> {
    let daily = |interval: std::time::Duration, size: u64| size as f64 * 86_400.0 / interval.as_secs_f64();
    let probes = daily(plan.interval, 1) + plan.burst.map_or(0.0, |burst| daily(burst.interval, burst.size));
    let tokens = probes * plan.target.cost_model().guess() as f64;
    let is_over = tokens > plan.allowance().budget(Timestamp::now()).sustained_per_day();
    let bursts = plan.burst.map(|burst| {
        format!(", {} at once every {}", burst.size, humantime::format_duration(burst.interval))
    });
    vec![
        plan.target.name.clone(),
        plan.target.shown_url(),
        plan.target.prompt.model.clone(),
        format!("{}{}", humantime::format_duration(plan.interval), bursts.unwrap_or_default()),
        format!("about {:.0}", (tokens / 1000.0).ceil() * 1000.0),
        plan.daily_tokens.to_string(),
        if is_over { "some probes will be skipped".into() } else { String::new() },
    ]
}
