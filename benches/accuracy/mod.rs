//! Attribution against known truth, on seeded random scenarios that run through the real kernel.
//!
//! `--seeds=A..B` chooses the scenarios. `--traces=FILE` keeps their traces, or judges those in the file again.
//! `--misses=1` lists each miss.

mod play;
mod producer;
mod scenario;
mod tally;
mod truth;
mod userspace;
mod watched;

use std::sync::atomic::{AtomicU64, Ordering};

use probe_core::model::{Finding, FrameTimes, Outcome};
use probe_core::response::Evidence;
use probe_core::stats::{percentile, sorted};
use probe_core::verdict::judge;
use serde_json::Value;

use self::play::{Played, play};
use self::scenario::Scenario;
use self::tally::{Case, percent};
use self::truth::Stream;
use crate::{Goal, figure, option};

/// The analysis is developed on seeds below these, and never on these.
const REPORTED_SEEDS: &str = "201000..202000";
const AT_ONCE: usize = 20;
const JITTER_LABELS: [&str; 4] = ["network", "buffer", "generation", "none"];

pub struct Trial {
    scenario: Scenario,
    played: Played,
    finding: Finding,
    /// Its line from `watch`.
    watched: Value,
}

pub fn run() {
    let kept = option("traces").and_then(|path| std::fs::read(path).ok());
    let all: Vec<(Played, Value)> =
        kept.as_ref().map_or_else(play_all, |json| serde_json::from_slice(json).unwrap());
    if let Some(path) = option("traces").filter(|_| kept.is_none()) {
        std::fs::write(path, serde_json::to_vec(&all).unwrap()).unwrap();
    }
    let trials = all.into_iter().map(|(played, watched)| {
        let (scenario, finding) = (Scenario::draw(played.seed), judge(&Evidence::of_last(&played.trace)));
        let watched = if kept.is_some() { watched::again(&played.trace) } else { watched };
        Trial { scenario, played, finding, watched }
    });
    let (broken, mut trials): (Vec<_>, Vec<_>) =
        trials.partition(|trial| trial.scenario.break_after.is_some());
    let completed = |trial: &Trial| trial.finding.outcome == Outcome::Completed;
    count("healthy streams, those called broken", trials.iter(), |trial| !completed(trial));
    count("broken streams, those called healthy", broken.iter(), completed);
    trials.retain(completed);
    let clean = trials.iter().filter(|trial| trial.played.dropped == 0);
    count("paths that lost nothing, those with a loss reported", clean, |trial| {
        trial.finding.tcp.inbound_losses > Some(0) || trial.finding.tcp.unreachable_after_ms.is_some()
    });
    let unheld = trials.iter().filter(|trial| !trial.scenario.has_hold() && trial.scenario.edge.is_none());
    count("streams that nothing held, those called `buffered`", unheld, |trial| {
        trial.finding.buffered == Some(true)
    });

    let jitter: Vec<Case> = trials.iter().filter_map(Trial::jitter).collect();
    tally::report("jitter", &JITTER_LABELS, &jitter, trials.len());
    userspace::report(&jitter, trials.len());
    let stalls: Vec<Case> = trials.iter().flat_map(Trial::stalls).collect();
    tally::report("stalls", &JITTER_LABELS[..3], &stalls, trials.len());
    let first_tokens: Vec<Case> = trials.iter().map(Trial::first_token).collect();
    tally::report("first token", &["network", "buffer", "server"], &first_tokens, trials.len());
    first_token_parts(&first_tokens);
    watched::report(&jitter, &stalls, &trials);
}

/// A figure whose goal is 0, with the seeds that miss it.
fn count<'a>(what: &str, trials: impl Iterator<Item = &'a Trial> + Clone, is_bad: impl Fn(&Trial) -> bool) {
    let bad: Vec<&Trial> = trials.clone().filter(|trial| is_bad(trial)).collect();
    figure(&format!("of {} {what}", trials.count()), bad.len() as f64, "", Goal::AtMost(0.0));
    bad.iter().for_each(|trial| println!("  {}: {}", trial.describe(), trial.finding.explanation));
}

/// Each error is in units of its allowance: 5 ms, or 5% of the true part if that is more.
fn first_token_parts(cases: &[Case]) {
    for (index, part) in ["network", "buffer", "server"].into_iter().enumerate() {
        let error = |case: &Case| {
            let (found, truth) =
                (case.trial.finding.first_token_split_ms.parts()[index].1?, case.truth.parts[index]);
            Some((found - truth).abs() / (0.05 * truth).max(5.0))
        };
        let errors = sorted(cases.iter().filter_map(error));
        figure(&format!("`{part}` is given"), percent(errors.len(), cases.len()), "%", Goal::None);
        figure(
            "  its error at P95, over 5 ms or 5%",
            percentile(&errors, 95).unwrap_or(f64::NAN),
            "×",
            Goal::AtMost(1.0),
        );
        let large = sorted(cases.iter().filter(|case| case.truth.parts[index] > 500.0).filter_map(error));
        let name = format!("  the same, of the {} where it is over 500 ms", large.len());
        figure(&name, percentile(&large, 95).unwrap_or(f64::NAN), "×", Goal::None);
        for case in cases.iter().filter(|case| error(case) > Some(1.0) && option("misses").is_some()) {
            println!("part {part}: {:.0?}; {}", case.truth.parts, case.trial.describe());
        }
    }
}

fn play_all() -> Vec<(Played, Value)> {
    let seeds = option("seeds").unwrap_or(REPORTED_SEEDS.into());
    let (first, end) =
        seeds.split_once("..").map(|(first, end)| (first.parse().unwrap(), end.parse().unwrap())).unwrap();
    let next = AtomicU64::new(first);
    let work = || {
        std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed))
            .take_while(|seed| *seed < end)
            .map(play)
            .collect::<Vec<_>>()
    };
    let (mut all, mut lines) = watched::beside(|| {
        std::thread::scope(|scope| {
            let threads = [(); AT_ONCE].map(|()| scope.spawn(work));
            threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect::<Vec<_>>()
        })
    });
    all.sort_by_key(|played| played.seed);
    let mut with_line = |played: Played| {
        let line = lines.remove(&played.pid.into()).unwrap_or_default();
        (played, line)
    };
    all.into_iter().map(&mut with_line).collect()
}

impl Trial {
    fn content(&self) -> impl Iterator<Item = &FrameTimes> {
        self.finding.frames.iter().flatten().filter(|frame| frame.kind.is_content())
    }

    fn stream(&self) -> Stream<'_> {
        Stream::new(
            &self.scenario,
            &self.played,
            self.content().map(|frame| frame.arrived_ms.expect("kernel timing")),
        )
    }

    fn jitter(&self) -> Option<Case<'_>> {
        Some(Case {
            trial: self,
            truth: self.stream().jitter()?,
            found: self.finding.jitter_source.unwrap().into(),
        })
    }

    fn stalls(&self) -> Vec<Case<'_>> {
        let both = self.stream().stalls().into_iter().zip(&self.finding.stalls);
        both.map(|(truth, stall)| Case { trial: self, truth, found: stall.cause.into() }).collect()
    }

    fn first_token(&self) -> Case<'_> {
        Case {
            trial: self,
            truth: self.stream().first_token(),
            found: self.finding.first_token_source.unwrap().into(),
        }
    }

    fn describe(&self) -> String {
        let Scenario { causes, producer, setup, backlog, chunks, .. } = &self.scenario;
        let traits = [
            (setup.no_timestamps, " no-timestamps"),
            (setup.link.zero_ids, " no-ids"),
            (setup.ipv6, " ipv6"),
            (setup.server.bbr, " bbr"),
            (setup.server.http2 || self.scenario.edge == Some(true), " h2"),
            (setup.link.merges, " merged"),
            (setup.link.drops_keepalives, " firewall"),
            (setup.link.clock_rate.is_some(), " odd-clock"),
            (self.scenario.edge.is_some(), " nginx"),
            (self.scenario.gzip, " gzip"),
            (self.scenario.has_late_head, " late-head"),
        ];
        let traits: String = traits.into_iter().filter(|(has, _)| *has).map(|(_, name)| name).collect();
        let gap = (chunks[chunks.len() - 1].made - chunks[0].made) / chunks.len() as f64;
        let (jitter, split) = (self.finding.jitter_ms, self.finding.first_token_split_ms);
        let parts =
            [jitter.network, jitter.buffer, jitter.generation, split.network, split.buffer, split.server];
        let (seed, rtt, parts) =
            (self.played.seed, 2 * setup.link.delay, parts.map(|ms| ms.unwrap_or(f64::NAN)));
        format!("{seed} {causes:?} {producer:?} {backlog:?}{traits} rtt {rtt:.0?} gap {gap:.0} {parts:.0?}")
    }
}
