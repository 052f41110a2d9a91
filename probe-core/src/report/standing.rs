//! One target in a report.

use serde::Serialize;

use super::series::{Row, Samples, Series};
use super::settings::Settings;
use super::trend::{Cell, Point};
use super::{signs, trend};
use crate::model::{Price, round_ms};
use crate::score::{Sample, Score, Slice};

/// One target with one model. Bursts count only in `burst`.
#[derive(Debug, Serialize)]
pub struct Standing {
    /// Its name. A target whose model was changed has a standing for each model.
    pub target: String,
    /// The one that was asked for. `None` if the records do not say.
    pub model: Option<String>,
    /// Among the targets of the same model.
    pub rank: usize,
    /// The targets of the same model whose intervals overlap this one's.
    pub too_close_to: Vec<String>,
    /// Another target names it as its baseline. It is ranked, but never put forward as the relay to buy.
    pub is_baseline: bool,
    /// Over all regions and hours.
    #[serde(flatten)]
    pub score: Score,
    /// `None` if no probe of a burst was scored.
    pub burst: Option<Slice>,
    /// The named windows, and then the rest of the day.
    pub windows: Vec<Named>,
    /// Only those with a scored probe. An agent with no region is the empty name.
    pub regions: Vec<Named>,
    /// `None` if it names no baseline, or the data holds none of that name.
    pub over_baseline: Option<Overhead>,
    /// Evidence of a swapped model or a padded bill. None of it is proof.
    pub signs: Vec<String>,
    /// From its newest record, and a scheduled one if there is any.
    pub price: Option<Price>,
    /// What usage says that all scored probes cost, over the completed answers. `None` without a price or usage.
    pub cost_per_answer: Option<f64>,
    /// The hours that had a scored probe, in order.
    pub heatmap: Vec<Cell>,
    /// Evenly spaced over the time of the whole report, for a chart.
    pub series: Vec<Point>,
}

/// The statistics of one window or region.
#[derive(Debug, Serialize)]
pub struct Named {
    /// Such as `night peak`, `rest of the day`, or what an agent calls its region.
    pub name: String,
    /// Of the scored probes that fall in it.
    #[serde(flatten)]
    pub slice: Slice,
}

/// What a relay adds to its baseline, over completed probes.
#[derive(Debug, Serialize)]
pub struct Overhead {
    /// That target's name. Only the regions and times in which both were probed are compared.
    pub baseline: String,
    /// The relay's median less the baseline's: negative if the relay is faster. `None` if either has no time.
    pub first_token_p50_ms: Option<f64>,
    /// The same for P95. It is a difference of percentiles, not a percentile of differences.
    pub first_token_p95_ms: Option<f64>,
    /// The same for the median time to the end of the answer.
    pub total_p50_ms: Option<f64>,
    /// The relay's share of failed first tries less the baseline's, from −1 to 1. `None` if they never ran side by side.
    pub failure_rate: Option<f64>,
}

pub(super) fn standing(
    series: &Series,
    samples: &Samples,
    settings: &Settings,
    span: (i64, i64),
) -> Standing {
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

const REST: &str = "rest of the day";
/// Probes in the same ten minutes met the same load.
const BESIDE_MS: i64 = 600_000;
