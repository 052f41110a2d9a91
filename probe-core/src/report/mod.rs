//! From many records to the buying decision.

mod incident;
mod sample;
mod signs;
mod summary;
mod trend;
mod window;

use std::collections::BTreeMap;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::Serialize;

pub use self::incident::{Incident, Scope};
pub use self::sample::Samples;
use self::sample::{Row, Series};
pub use self::summary::{Latency, Rate, Slice};
pub use self::trend::{Cell, Point};
pub use self::window::Window;
use crate::record::{Blame, Outcome, Price};
use crate::stats::median;
use crate::units::{counted, human_ms, round_ms};

pub struct Settings {
    pub zone: TimeZone,
    pub windows: Vec<Window>,
    pub goals: Goals,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Goals {
    /// For P95.
    pub first_token_ms: f64,
    /// For the Wilson lower bound.
    pub min_success: Option<f64>,
    pub max_interruption_rate: Option<f64>,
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
    pub verdict: Judgement,
    pub reasons: Vec<String>,
    #[serde(flatten)]
    pub overall: Slice,
    /// Probes that failed through our own fault, or ran while their VM was sick.
    pub excluded: u64,
    pub tokens_per_second: Option<f64>,
    pub parse_success: Rate,
    pub retry_to_success: Rate,
    pub interruptions: Rate,
    pub buffered: Rate,
    /// Medians.
    pub jitter_ms: BTreeMap<&'static str, Option<f64>>,
    /// Of first tries, the most common first. Excluded probes are here too.
    pub failures: Vec<Failures>,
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

#[derive(Clone, Copy, Debug, PartialEq, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Judgement {
    Pass,
    Fail,
    Unknown,
}

#[derive(Debug, Serialize)]
pub struct Failures {
    pub blame: Option<Blame>,
    pub outcome: Outcome,
    pub count: u64,
    /// How many of them are in no score.
    pub excluded: u64,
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
        samples.sort();
        let incidents = incident::find(&samples, settings.goals.first_token_ms);
        incident::exclude_sick_vms(&mut samples, &incidents);
        let times =
            || samples.series.iter().flat_map(|series| [series.rows.first(), series.rows.last()]).flatten();
        let span = times().map(|row| row.at_ms).min().zip(times().map(|row| row.at_ms).max());

        let all = samples.series.iter();
        let mut targets: Vec<Standing> =
            all.map(|series| standing(series, &samples, settings, span.unwrap_or_default())).collect();
        let warnings = warnings(&samples, &targets);
        rank(&mut targets);
        Self {
            from: span.map(|(from, _)| sample::timestamp(from)),
            to: span.map(|(_, to)| sample::timestamp(to)),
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
    let overall = Slice::of(scored.iter().copied());
    let rate = |pick: fn(&Row) -> Option<bool>| Rate::of(scored.iter().filter_map(|row| pick(row)));
    let interruptions = rate(|row| row.interrupted);
    let (verdict, reasons) = judge(&overall, interruptions, settings.goals);
    let baseline = samples.baseline_of(series);
    let named = |name: &str, pick: &dyn Fn(&Row) -> bool| Named {
        name: name.into(),
        slice: Slice::of(scored.iter().copied().filter(|row| pick(row))),
    };

    let mut windows: Vec<Named> =
        settings.windows.iter().map(|window| named(&window.name, &|row| window.holds(row.time()))).collect();
    windows.push(named(REST, &|row| !settings.windows.iter().any(|window| window.holds(row.time()))));
    let regions = samples
        .regions
        .iter()
        .enumerate()
        .map(|(index, name)| named(name, &|row| usize::from(row.region) == index));
    let mut bursts = series.rows.iter().filter(|row| row.is_burst && !row.is_excluded).peekable();
    let parts = ["total", "network", "buffer", "generation", "local"].into_iter().enumerate();
    let middle = |pick: &dyn Fn(&Row) -> f32| {
        median(scored.iter().map(|row| f64::from(pick(row))).filter(|v| !v.is_nan())).map(round_ms)
    };

    Standing {
        target: series.target.clone(),
        model: series.model.clone(),
        rank: 0,
        too_close_to: Vec::new(),
        is_baseline: samples.is_baseline(series),
        verdict,
        reasons,
        excluded: series.rows.iter().filter(|row| row.is_excluded && !row.is_burst).count() as u64,
        tokens_per_second: middle(&|row| row.per_second),
        parse_success: rate(|row| row.parsed),
        retry_to_success: rate(|row| row.recovered),
        interruptions,
        buffered: rate(|row| row.buffered),
        jitter_ms: parts.map(|(index, name)| (name, middle(&|row| row.jitter[index]))).collect(),
        failures: failures(series),
        burst: bursts.peek().is_some().then(|| Slice::of(bursts)),
        windows,
        regions: regions.filter(|region| region.slice.probes > 0).collect(),
        over_baseline: baseline.map(|baseline| overhead(series, baseline)),
        signs: signs::find(series, baseline),
        price: series.price,
        cost_per_answer: series.cost_per_answer(),
        heatmap: trend::heatmap(&scored, &settings.zone, settings.goals.first_token_ms),
        series: trend::smoothed(&scored, span),
        overall,
    }
}

fn judge(overall: &Slice, interruptions: Rate, goals: Goals) -> (Judgement, Vec<String>) {
    let is_over = |ms: Option<f64>| ms.is_none_or(|ms| ms > goals.first_token_ms);
    let percent = |share: f64| format!("{:.2}%", share * 100.0);
    let latency = overall.first_token_ms;
    let is_timed = overall.successes == 0 || latency.completed_p50.is_some();
    let is_enough = overall.probes >= FEWEST_FOR_P95;
    // Even a few probes fail a relay if most of them miss, or if their whole interval does.
    let shows_p95 = is_timed && (is_enough || (overall.probes >= FEWEST_TO_FAIL && is_over(latency.p50)));
    let success = if is_enough { overall.wilson_lower } else { overall.wilson_upper };
    let reasons = [
        (shows_p95 && is_over(latency.p95)).then(|| match latency.p95 {
            Some(ms) => {
                format!("P95 first token is {}, over {}", human_ms(ms), human_ms(goals.first_token_ms))
            }
            None => "over 5% of first tries failed, so P95 first token is a failure".into(),
        }),
        goals.min_success.filter(|least| success.is_some_and(|success| success < *least)).map(|least| {
            format!(
                "success is only shown to be {}, under {}",
                percent(overall.wilson_lower.unwrap_or(0.0)),
                percent(least)
            )
        }),
        goals
            .max_interruption_rate
            .zip(interruptions.rate)
            .filter(|(most, rate)| is_enough && rate > most)
            .map(|(most, rate)| {
                format!("{} of streams were interrupted, over {}", percent(rate), percent(most))
            }),
    ];
    match reasons.into_iter().flatten().collect::<Vec<String>>() {
        reasons if !reasons.is_empty() => (Judgement::Fail, reasons),
        _ if !is_timed => (Judgement::Unknown, vec!["no record has a time to the first token".into()]),
        _ if !is_enough => {
            let few = counted(overall.probes, "scored probe");
            (Judgement::Unknown, vec![format!("{few} cannot show a P95; it takes {FEWEST_FOR_P95}")])
        }
        none => (Judgement::Pass, none),
    }
}

fn failures(series: &Series) -> Vec<Failures> {
    let mut counts: BTreeMap<_, (u64, u64)> = BTreeMap::new();
    for row in series.rows.iter().filter(|row| !row.is_burst && !row.succeeded()) {
        let (count, excluded) = counts.entry((row.blame, row.outcome)).or_default();
        *count += 1;
        *excluded += u64::from(row.is_excluded);
    }
    let all = counts.into_iter().map(|((blame, outcome), (count, excluded))| Failures {
        blame,
        outcome,
        count,
        excluded,
    });
    let mut all: Vec<Failures> = all.collect();
    all.sort_by_key(|failures| std::cmp::Reverse(failures.count));
    all
}

/// Only the regions and times in which both were probed count, or distance and the hour would pass for the relay's doing.
fn overhead(relay: &Series, baseline: &Series) -> Overhead {
    let beside = |series: &Series, other: &Series| {
        let place = |row: &Row| (row.region, row.at_ms / BESIDE_MS);
        let places: std::collections::HashSet<(u16, i64)> = other.scored().map(place).collect();
        Slice::of(series.scored().filter(|row| places.contains(&place(row))))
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

fn rank(targets: &mut [Standing]) {
    let bound = |standing: &Standing| standing.overall.wilson_lower.unwrap_or(-1.0);
    let p95 = |standing: &Standing| standing.overall.first_token_ms.p95.unwrap_or(f64::INFINITY);
    targets.sort_by(|a, b| {
        bound(b).total_cmp(&bound(a)).then(p95(a).total_cmp(&p95(b))).then(a.target.cmp(&b.target))
    });
    for index in 0..targets.len() {
        let this = &targets[index];
        let rivals = || {
            targets.iter().enumerate().filter(|(other, rival)| *other != index && rival.model == this.model)
        };
        let overlaps = |rival: &Standing| {
            this.overall.probes > 0
                && rival.overall.wilson_lower <= this.overall.wilson_upper
                && this.overall.wilson_lower <= rival.overall.wilson_upper
        };
        let too_close_to =
            rivals().filter(|(_, rival)| overlaps(rival)).map(|(_, rival)| rival.target.clone()).collect();
        let rank = 1 + rivals().filter(|(other, _)| *other < index).count();
        (targets[index].rank, targets[index].too_close_to) = (rank, too_close_to);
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
/// Below this, the 95th percentile is just the slowest probe.
const FEWEST_FOR_P95: u64 = 20;
const FEWEST_TO_FAIL: u64 = 5;
const LEAST_DAYS: i64 = 3;
const HOUR_MS: i64 = 3_600_000;
/// Probes in the same ten minutes met the same load.
const BESIDE_MS: i64 = 600_000;

#[cfg(test)]
mod tests;
