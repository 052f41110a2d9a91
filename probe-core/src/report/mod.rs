//! From many records to the buying decision.

mod incident;
mod ranking;
mod series;
mod signs;
mod trend;
mod window;

use std::collections::BTreeMap;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::Serialize;

pub use self::incident::{Incident, Scope};
pub use self::ranking::headline;
pub use self::series::Samples;
use self::series::{Row, Series};
pub use self::trend::{Cell, Point};
pub use self::window::Window;
use crate::record::Price;
use crate::score::{Goals, Sample, Score, Slice};
use crate::units::round_ms;

pub struct Settings {
    pub zone: TimeZone,
    pub windows: Vec<Window>,
    pub goals: Goals,
    /// Holds every target to the goals' first token. Otherwise that is only for those that have no target of their own.
    pub overrides_first_token: bool,
}

impl Settings {
    fn goals_for(&self, series: &Series) -> Goals {
        let own = series.first_token_target_ms.filter(|_| !self.overrides_first_token);
        Goals { first_token_ms: own.unwrap_or(self.goals.first_token_ms), ..self.goals }
    }
}

#[derive(Debug, Serialize)]
pub struct Report {
    pub from: Option<Timestamp>,
    pub to: Option<Timestamp>,
    pub zone: String,
    pub goals: Goals,
    pub windows: Vec<Window>,
    pub warnings: Vec<String>,
    /// Best first.
    pub targets: Vec<Standing>,
    pub incidents: Vec<Incident>,
}

/// One target with one model. Bursts count only in `burst`.
#[derive(Debug, Serialize)]
pub struct Standing {
    pub target: String,
    pub model: Option<String>,
    /// Among the targets of the same model.
    pub rank: usize,
    /// The targets of the same model whose intervals overlap this one's.
    pub too_close_to: Vec<String>,
    pub is_baseline: bool,
    #[serde(flatten)]
    pub score: Score,
    pub burst: Option<Slice>,
    /// The named windows, and then the rest of the day.
    pub windows: Vec<Named>,
    pub regions: Vec<Named>,
    pub over_baseline: Option<Overhead>,
    /// Evidence of a swapped model or a padded bill. None of it is proof.
    pub signs: Vec<String>,
    pub price: Option<Price>,
    pub cost_per_answer: Option<f64>,
    pub heatmap: Vec<Cell>,
    pub series: Vec<Point>,
}

#[derive(Debug, Serialize)]
pub struct Named {
    pub name: String,
    #[serde(flatten)]
    pub slice: Slice,
}

/// What a relay adds to its baseline, over completed probes.
#[derive(Debug, Serialize)]
pub struct Overhead {
    pub baseline: String,
    pub first_token_p50_ms: Option<f64>,
    pub first_token_p95_ms: Option<f64>,
    pub total_p50_ms: Option<f64>,
    pub failure_rate: Option<f64>,
}

impl Report {
    pub fn new(mut samples: Samples, settings: &Settings) -> Self {
        samples.settle();
        let incidents = incident::find(&samples, &|series| settings.goals_for(series).first_token_ms);
        incident::exclude_sick_vms(&mut samples, &incidents);
        let times =
            || samples.series.iter().flat_map(|series| [series.rows.first(), series.rows.last()]).flatten();
        let span = times().map(|row| row.at_ms).min().zip(times().map(|row| row.at_ms).max());

        let all = samples.series.iter();
        let mut targets: Vec<Standing> =
            all.map(|series| standing(series, &samples, settings, span.unwrap_or_default())).collect();
        let warnings = warnings(&samples, &targets);
        ranking::rank(&mut targets);
        Self {
            from: span.map(|(from, _)| series::timestamp(from)),
            to: span.map(|(_, to)| series::timestamp(to)),
            zone: window::zone_name(&settings.zone),
            goals: settings.goals,
            windows: settings.windows.clone(),
            warnings,
            targets,
            incidents,
        }
    }

    /// The ranking of each model.
    pub fn by_model(&self) -> BTreeMap<Option<&str>, Vec<&Standing>> {
        let mut models: BTreeMap<_, Vec<_>> = BTreeMap::new();
        self.targets
            .iter()
            .for_each(|standing| models.entry(standing.model.as_deref()).or_default().push(standing));
        models
    }

    /// At most `count` incidents: those still going on, and then the longest.
    pub fn worst_incidents(&self, count: usize) -> Vec<&Incident> {
        let mut incidents: Vec<&Incident> = self.incidents.iter().collect();
        incidents.sort_by_key(|incident| {
            std::cmp::Reverse((incident.ongoing, incident.end.duration_since(incident.start), incident.start))
        });
        incidents.truncate(count);
        incidents
    }

    /// Every region, if there are several.
    pub fn regions(&self) -> Vec<&str> {
        let mut names: Vec<&str> =
            self.targets.iter().flat_map(|t| &t.regions).map(|region| &region.name[..]).collect();
        names.sort_unstable();
        names.dedup();
        if names.len() > 1 { names } else { Vec::new() }
    }
}

fn standing(series: &Series, samples: &Samples, settings: &Settings, span: (i64, i64)) -> Standing {
    let scored: Vec<&Row> = series.scored().collect();
    let all: Vec<&Sample> = series.rows.iter().filter(|row| !row.is_burst).map(|row| &row.sample).collect();
    let goals = settings.goals_for(series);
    let baseline = samples.baseline_of(series);
    let named = |name: &str, pick: &dyn Fn(&Row) -> bool| Named {
        name: name.into(),
        slice: Slice::of(scored.iter().filter(|row| pick(row)).map(|row| &row.sample)),
    };

    let mut windows: Vec<Named> =
        settings.windows.iter().map(|window| named(&window.name, &|row| window.holds(row.time()))).collect();
    windows.push(named(REST, &|row| !settings.windows.iter().any(|window| window.holds(row.time()))));
    let regions = samples
        .regions
        .iter()
        .enumerate()
        .map(|(index, name)| named(name, &|row| usize::from(row.region) == index));
    let mut bursts =
        series.rows.iter().map(|row| &row.sample).filter(|row| row.is_burst && row.is_scored()).peekable();

    Standing {
        target: series.target.clone(),
        model: series.model.clone(),
        rank: 0,
        too_close_to: Vec::new(),
        is_baseline: samples.is_baseline(series),
        score: Score::new(&all, goals),
        burst: bursts.peek().is_some().then(|| Slice::of(bursts)),
        windows,
        regions: regions.filter(|region| region.slice.probes > 0).collect(),
        over_baseline: baseline.map(|baseline| overhead(series, baseline)),
        signs: signs::find(series, baseline),
        price: series.price,
        cost_per_answer: series.cost_per_answer(),
        heatmap: trend::heatmap(&scored, &settings.zone, goals.first_token_ms),
        series: trend::smoothed(&scored, span),
    }
}

/// Only the regions and times in which both were probed count, or distance and the hour would pass for the relay's doing.
fn overhead(relay: &Series, baseline: &Series) -> Overhead {
    let beside = |series: &Series, other: &Series| {
        let place = |row: &Row| (row.region, row.at_ms / BESIDE_MS);
        let places: std::collections::HashSet<(u16, i64)> = other.scored().map(place).collect();
        Slice::of(series.scored().filter(|row| places.contains(&place(row))).map(|row| &row.sample))
    };
    let (ours, theirs) = (beside(relay, baseline), beside(baseline, relay));
    let added = |pick: fn(&Slice) -> Option<f64>| Some(round_ms(pick(&ours)? - pick(&theirs)?));
    Overhead {
        baseline: baseline.target.clone(),
        first_token_p50_ms: added(|slice| slice.first_token_ms.completed_p50),
        first_token_p95_ms: added(|slice| slice.first_token_ms.completed_p95),
        total_p50_ms: added(|slice| slice.total_ms.completed_p50),
        failure_rate: theirs.success_rate.zip(ours.success_rate).map(|(theirs, ours)| theirs - ours),
    }
}

/// `standings` are in the order of the samples' series.
fn warnings(samples: &Samples, standings: &[Standing]) -> Vec<String> {
    let name = |problem: &str, has_it: &dyn Fn(&Series, &Standing) -> bool| {
        let both = samples.series.iter().zip(standings);
        let names: Vec<&str> =
            both.filter(|(series, standing)| has_it(series, standing)).map(|(s, _)| &s.target[..]).collect();
        let whose = if names.len() == standings.len() {
            "The data".into()
        } else {
            format!("The data of {}", names.join(", "))
        };
        (!names.is_empty()).then(|| format!("{whose} {problem}"))
    };
    let is_brief = |series: &Series, _: &Standing| {
        let mut times = series.scored().map(|row| row.at_ms).peekable();
        let first = times.peek().copied().unwrap_or(0);
        let mut days: Vec<i64> = times.map(|at| (at - first) / HOUR_MS).collect();
        let hours = days.last().map_or(0, |last| last + 1);
        days.dedup_by_key(|hour| *hour / 24);
        hours < 24 * LEAST_DAYS || (days.len() as i64) < LEAST_DAYS
    };
    let misses_night = |_: &Series, standing: &Standing| {
        standing.windows.iter().any(|window| window.name == window::NIGHT_PEAK && window.slice.probes == 0)
    };
    let warnings = [
        name("covers under 3 days, so one good or bad evening can decide the ranking.", &is_brief),
        name("misses the night peak, when relays are at their worst.", &misses_night),
        name("is held against a baseline that asks for another model.", &|series, _| {
            samples.baseline_of(series).is_some_and(|baseline| !signs::asks_alike(series, baseline))
        }),
    ];
    warnings.into_iter().flatten().collect()
}

const REST: &str = "rest of the day";
const LEAST_DAYS: i64 = 3;
const HOUR_MS: i64 = 3_600_000;
/// Probes in the same ten minutes met the same load.
const BESIDE_MS: i64 = 600_000;

#[cfg(test)]
mod tests;
