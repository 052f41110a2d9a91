//! Turns the report's incidents into one notice when a target goes bad, and one when it has recovered.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::incident::{self, Incident, Scope, is_bad, slow_over};
use super::series::{Row, Samples, Series};
use crate::model::{Blame, Outcome};
use crate::score::Goals;

/// What has been told of each target. Keep it across restarts, and nothing is told twice.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ledger {
    /// Incidents that were over by then are not news.
    began: Timestamp,
    targets: BTreeMap<String, Told>,
}

/// It holds no text of a relay's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Notice {
    /// Which of the two it is.
    pub event: Event,
    /// Its name in the config.
    pub target: String,
    /// When the first bad probe began.
    pub start: Timestamp,
    /// The same of the latest.
    pub last_bad: Timestamp,
    /// Between those two.
    pub bad_probes: usize,
    /// The most common among them. `Completed` means that they stalled or were slow.
    pub outcome: Outcome,
    /// Of that outcome.
    pub blame: Option<Blame>,
    /// How far it reached, as last seen.
    pub scope: Scope,
}

/// What a notice tells.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    /// The target has gone bad.
    Opened,
    /// It has recovered.
    Ended,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Told {
    Open {
        notice: Notice,
        /// So many good probes end it.
        good_probes: usize,
        /// A first token that is no slower counts as good. It is fixed now, since a long incident becomes what is usual.
        slow_ms: f64,
    },
    Ended {
        /// When the last probe before the notice began. One that hung can be stored later than that.
        at: Timestamp,
        good_probes: usize,
    },
}

impl Ledger {
    /// For an agent that has told nothing yet.
    pub fn new(began: Timestamp) -> Self {
        Self { began, targets: BTreeMap::new() }
    }

    /// `samples` are one agent's recent scheduled probes.
    pub fn update(&mut self, mut samples: Samples) -> Vec<Notice> {
        samples.settle();
        let goal = |series: &Series| series.first_token_target_ms.unwrap_or(Goals::default().first_token_ms);
        let incidents = incident::find(&samples, &goal);
        // A target whose model or workload was changed has several series.
        let mut targets: BTreeMap<&str, (Vec<&Row>, f64)> = BTreeMap::new();
        for series in &samples.series {
            let (rows, goal_ms) = targets.entry(&series.target).or_default();
            rows.extend(series.scored());
            *goal_ms = goal(series).max(*goal_ms);
        }
        let news = |(target, (mut rows, goal_ms)): (&str, (Vec<&Row>, f64))| {
            rows.sort_by_key(|row| row.at_ms);
            let own: Vec<&Incident> =
                incidents.iter().filter(|incident| incident.targets.contains(target)).collect();
            [self.open(target, &own, &rows, goal_ms), self.end(target, &own, &rows)]
        };
        targets.into_iter().flat_map(news).flatten().collect()
    }

    fn open(&mut self, target: &str, incidents: &[&Incident], rows: &[&Row], goal_ms: f64) -> Option<Notice> {
        let ended = match self.targets.get(target) {
            Some(Told::Open { .. }) => return None,
            Some(&Told::Ended { at, good_probes }) => Some((at, good_probes)),
            None => None,
        };
        let is_news = |incident: &&&Incident| match ended {
            Some((at, _)) => incident.end > at,
            None => incident.ongoing || incident.end > self.began,
        };
        let incident = incidents.iter().find(is_news)?;
        let slow_ms = slow_over(rows, goal_ms);
        // A relay that flaps must stay well for longer each time.
        let relapse = ended.filter(|(at, _)| incident.start.as_second() - at.as_second() < RELAPSE_SECONDS);
        let good_probes = relapse.map_or(GOOD_PROBES, |(_, before)| (4 * before).min(MOST_GOOD_PROBES));
        let mut notice = Notice {
            event: Event::Opened,
            target: target.into(),
            start: incident.start,
            last_bad: incident.end,
            bad_probes: 0,
            outcome: Outcome::Completed,
            blame: None,
            scope: incident.scope,
        };
        notice.count(rows, slow_ms);
        self.targets.insert(target.into(), Told::Open { notice: notice.clone(), good_probes, slow_ms });
        Some(notice)
    }

    fn end(&mut self, target: &str, incidents: &[&Incident], rows: &[&Row]) -> Option<Notice> {
        let told = self.targets.get_mut(target)?;
        let Told::Open { notice, good_probes, slow_ms } = told else { return None };
        if let Some(latest) = incidents
            .iter()
            .filter(|incident| incident.end >= notice.last_bad)
            .max_by_key(|incident| incident.end)
        {
            (notice.last_bad, notice.scope) = (latest.end, latest.scope);
        }
        let good = rows.iter().filter(|row| row.time() > notice.last_bad && !is_bad(row, *slow_ms)).count();
        let last = rows.last().filter(|last| good >= *good_probes && !is_bad(last, *slow_ms))?;
        let mut notice = Notice { event: Event::Ended, ..notice.clone() };
        notice.count(rows, *slow_ms);
        *told = Told::Ended { at: last.time(), good_probes: *good_probes };
        Some(notice)
    }
}

impl Notice {
    fn count(&mut self, rows: &[&Row], slow_ms: f64) {
        let mut kinds: BTreeMap<(Outcome, Option<Blame>), usize> = BTreeMap::new();
        let bad = rows
            .iter()
            .filter(|row| (self.start..=self.last_bad).contains(&row.time()) && is_bad(row, slow_ms));
        bad.for_each(|row| *kinds.entry((row.outcome, row.blame)).or_default() += 1);
        self.bad_probes = kinds.values().sum::<usize>().max(self.bad_probes);
        if let Some((commonest, _)) = kinds.into_iter().max_by_key(|(_, count)| *count) {
            (self.outcome, self.blame) = commonest;
        }
    }
}

const GOOD_PROBES: usize = 5;
const MOST_GOOD_PROBES: usize = 80;
const RELAPSE_SECONDS: i64 = 3600;
