//! `probe-agent report`

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use jiff::tz::{Offset, TimeZone};
use probe_core::report::{Settings, Window};
use probe_core::score::{FIRST_TOKEN_TARGET_MS, Goals, Judgement, MAX_STALL_RATE};

use super::{Source, moment, save};
use crate::target::options::Period;
use crate::{page, view};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    source: Source,
    #[command(flatten)]
    query: Query,
    /// Print JSON instead of tables
    #[arg(long)]
    json: bool,
    /// Also write one self-contained page
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Exit with 1 unless every relay passes. Baselines do not count
    #[arg(long)]
    strict: bool,
}

/// What a report covers and holds relays to. The served page takes the same names in its query.
#[derive(clap::Parser)]
#[command(about = None, long_about = None)]
pub struct Query {
    /// From this time on: 7d, a date in --tz such as 2026-03-01, or RFC 3339
    #[arg(long, value_name = "TIME", default_value = "7d")]
    since: String,
    /// Up to this time
    #[arg(long, value_name = "TIME")]
    until: Option<String>,
    /// The zone of the night peak and the heatmap, such as Asia/Shanghai or +08:00 [default: this host's]
    #[arg(long, value_name = "ZONE", value_parser = zone, allow_hyphen_values = true)]
    tz: Option<TimeZone>,
    /// A peak window, in place of the two defaults; may be repeated. Example: 'Berlin office=09:00-17:00,Europe/Berlin,weekdays'
    #[arg(long = "window", value_name = "NAME=FROM-TO[,ZONE][,weekdays]")]
    windows: Vec<String>,
    /// What P95 first token must stay within [default: each target's own, or 1500ms]
    #[arg(long, value_name = "TIME")]
    first_token_target: Option<Period>,
    /// What the Wilson lower bound of success must reach, such as 99%
    #[arg(long, value_name = "SHARE", value_parser = share)]
    min_success: Option<f64>,
    /// What the interruption rate must stay within, such as 0.5%
    #[arg(long, value_name = "SHARE", value_parser = share)]
    max_interruptions: Option<f64>,
    /// The share of streams that may stall for over a second [default: 5%]
    #[arg(long, value_name = "SHARE", value_parser = share)]
    max_stalls: Option<f64>,
}

impl Query {
    pub fn from_pairs(pairs: impl Iterator<Item = (String, String)>) -> Result<Self, clap::Error> {
        let flags = pairs.map(|(name, value)| format!("--{}={value}", name.replace('_', "-")));
        clap::Parser::try_parse_from(std::iter::once("report".into()).chain(flags))
    }

    pub fn time(&self) -> Result<std::ops::Range<Timestamp>> {
        let until =
            self.until.as_deref().map(|until| moment(until, self.zone())).transpose().context("--until")?;
        let time = moment(&self.since, self.zone()).context("--since")?..until.unwrap_or(Timestamp::MAX);
        ensure!(!time.is_empty(), "--until must be later than --since, which is 7d by default");
        Ok(time)
    }

    fn zone(&self) -> TimeZone {
        self.tz.clone().unwrap_or_else(TimeZone::system)
    }

    pub fn settings(&self) -> Result<Settings> {
        let zone = self.zone();
        let windows = match &self.windows[..] {
            [] => vec![
                Window::night_peak(zone.clone()),
                Window::north_american_work(TimeZone::get("America/New_York")?),
            ],
            given => given
                .iter()
                .map(|text| window(text, &zone).with_context(|| format!("--window “{text}”")))
                .collect::<Result<_>>()?,
        };
        let goals = Goals {
            first_token_ms: self.first_token_target.map_or(FIRST_TOKEN_TARGET_MS, Period::ms),
            max_stall_rate: self.max_stalls.unwrap_or(MAX_STALL_RATE),
            min_success: self.min_success,
            max_interruption_rate: self.max_interruptions,
        };
        Ok(Settings { zone, windows, goals, overrides_first_token: self.first_token_target.is_some() })
    }
}

pub fn run(args: &Args) -> Result<bool> {
    let settings = args.query.settings()?;
    let (report, damage) = args.source.open()?.report(args.query.time()?, &settings)?;
    if let Some(path) = &args.html {
        save(path, &page::report::render(&report, &settings.zone, false))?;
    }
    match args.json {
        true => writeln!(std::io::stdout(), "{}", serde_json::to_string(&report)?)?,
        false => write!(anstream::stdout(), "{}", view::report::render(&report, &settings.zone))?,
    }
    damage.map_or(Ok(()), Err)?;
    let mut relays = report.targets.iter().filter(|standing| !standing.is_baseline).peekable();
    Ok(!args.strict
        || (relays.peek().is_some() && relays.all(|relay| relay.score.verdict == Judgement::Pass)))
}

fn zone(text: &str) -> Result<TimeZone> {
    let offset = || {
        let time =
            jiff::fmt::temporal::Pieces::parse(&format!("2000-01-01T00:00{text}")).ok()?.to_numeric_offset();
        time.filter(|_| text.starts_with(['+', '-'])).map(Offset::to_time_zone)
    };
    TimeZone::get(text).ok().or_else(offset).context("expected a zone such as Asia/Shanghai, UTC or +08:00")
}

fn window(text: &str, default_zone: &TimeZone) -> Result<Window> {
    let form = "expected NAME=FROM-TO, such as lunch=12:00-13:30";
    let (name, rest) = text.rsplit_once('=').context(form)?;
    let mut parts = rest.split(',').map(str::trim);
    let (start, end) = parts.next().and_then(|times| times.split_once(['-', '–'])).context(form)?;
    let time = |text: &str| {
        jiff::civil::Time::strptime("%H:%M", text.trim().replace("24:00", "00:00")).ok().context(form)
    };
    let mut window = Window {
        name: name.trim().into(),
        start: time(start)?,
        end: time(end)?,
        weekdays_only: false,
        zone: default_zone.clone(),
    };
    for part in parts {
        match part {
            "weekdays" => window.weekdays_only = true,
            name => window.zone = zone(name)?,
        }
    }
    Ok(window)
}

fn share(text: &str) -> Result<f64> {
    let (number, scale) = text.strip_suffix('%').map_or((text, 1.0), |percent| (percent, 100.0));
    let share = number
        .trim()
        .parse::<f64>()
        .ok()
        .map(|number| number / scale)
        .filter(|share| (0.0..=1.0).contains(share));
    share.context("expected a share such as 99% or 0.99")
}
