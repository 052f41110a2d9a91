//! Attribution against known truth, on seeded random scenarios that run through the real kernel.
//!
//! `--seeds=A..B` chooses the scenarios. `--traces=FILE` keeps their traces, or judges those in the file again.
//! `--misses=1` lists each miss.

mod scenario;
mod userspace;
mod watched;

use std::sync::atomic::{AtomicU64, Ordering};

use probe_core::model::{Connection, Finding, Outcome};
use probe_core::response::Evidence;
use probe_core::stats::deviation;
use probe_core::verdict::judge;
use serde_json::Value;

use self::scenario::{Cause, Scenario};
use crate::support::{Rig, Run};
use crate::{Goal, figure, option};

/// The analysis is developed on seeds below these, and never on these.
const REPORTED_SEEDS: &str = "100000..100600";
const AT_ONCE: usize = 12;
const LABELS: [&str; 5] = ["network", "buffer", "generation", "none", "unknown"];

struct Trial {
    seed: u64,
    scenario: Scenario,
    finding: Finding,
    reads: Vec<f64>,
    /// The true network, buffer and generation parts.
    parts: [f64; 3],
    truth: &'static str,
    /// One cause is at least twice the next.
    is_clear: bool,
    found: &'static str,
    /// Its line from `watch`.
    watched: Value,
}

pub fn run() {
    let kept = option("traces").and_then(|path| std::fs::read(path).ok());
    let traces: Vec<(u64, Connection, Value)> =
        kept.map_or_else(play_all, |json| serde_json::from_slice(&json).unwrap());
    if let Some(path) = option("traces") {
        std::fs::write(path, serde_json::to_vec(&traces).unwrap()).unwrap();
    }
    let judged = traces
        .iter()
        .map(|(seed, trace, line)| (*seed, Scenario::draw(*seed), line, judge(&Evidence::of_last(trace))));
    let (broken, healthy): (Vec<_>, Vec<_>) =
        judged.partition(|(_, scenario, ..)| scenario.break_after.is_some());
    let completed = |finding: &Finding| finding.outcome == Outcome::Completed;
    let false_alarms: Vec<_> = healthy.iter().filter(|(.., finding)| !completed(finding)).collect();
    false_alarms.iter().for_each(|(seed, .., finding)| println!("seed {seed}: {}", finding.explanation));
    figure(
        &format!("of {} healthy streams, those called broken", healthy.len()),
        false_alarms.len() as f64,
        "",
        Goal::AtMost(0.0),
    );
    let unnoticed = broken.iter().filter(|(.., finding)| completed(finding)).count();
    figure(
        &format!("of {} broken streams, those called healthy", broken.len()),
        unnoticed as f64,
        "",
        Goal::AtMost(0.0),
    );

    let trials: Vec<Trial> =
        healthy.into_iter().filter(|(.., finding)| completed(finding)).map(Trial::new).collect();
    let guesses =
        userspace::classify(&trials.iter().map(|trial| (&trial.reads[..], trial.truth)).collect::<Vec<_>>());
    print_matrices(&trials, &guesses);

    for group in ["timestamps and IPv4 ids", "IPv6", "ids zeroed", "no TCP timestamps"] {
        let clear = || {
            trials.iter().zip(&guesses).filter(|(trial, _)| trial.is_clear && trial.scenario.group() == group)
        };
        let (ours, theirs) = (
            clear().filter(|(t, _)| t.found == t.truth).count(),
            clear().filter(|(t, guess)| **guess == t.truth).count(),
        );
        let all = clear().count();
        let goal = if group.starts_with("timestamps") { Goal::AtLeast(98.0) } else { Goal::None };
        figure(&format!("right, of {all} with one clear cause: {group}"), percent(ours, all), "%", goal);
        figure("  from userspace times alone", percent(theirs, all), "%", Goal::None);
    }
    let wrong = trials.iter().filter(|trial| ![trial.truth, "unknown"].contains(&trial.found)).count();
    figure(
        &format!("confidently wrong, of all {}", trials.len()),
        percent(wrong, trials.len()),
        "%",
        Goal::AtMost(1.0),
    );
    let guessed_wrong = trials.iter().zip(&guesses).filter(|(trial, guess)| **guess != trial.truth).count();
    figure("  from userspace times alone", percent(guessed_wrong, trials.len()), "%", Goal::None);

    let is_miss = |trial: &&Trial| {
        trial.found != trial.truth
            && (trial.found != "unknown" || (trial.is_clear && !trial.scenario.setup.no_timestamps))
    };
    for trial in trials.iter().filter(is_miss).filter(|_| option("misses").is_some()) {
        let jitter = trial.finding.jitter_ms;
        let ours = [jitter.network, jitter.buffer, jitter.generation].map(|ms| ms.unwrap_or(f64::NAN));
        println!("{}; found {} {ours:.0?}", trial.describe(), trial.found);
    }
    watched::report(&trials);
}

fn percent(count: usize, of: usize) -> f64 {
    100.0 * count as f64 / of as f64
}

fn play_all() -> Vec<(u64, Connection, Value)> {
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
    let (mut played, mut lines) = watched::beside(|| {
        std::thread::scope(|scope| {
            let threads = [(); AT_ONCE].map(|()| scope.spawn(work));
            threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect::<Vec<_>>()
        })
    });
    played.sort_by_key(|(seed, ..)| *seed);
    played.into_iter().map(|(seed, trace, pid)| (seed, trace, lines.remove(&pid.into()).unwrap())).collect()
}

/// Also gives the id of the process that probed.
fn play(seed: u64) -> (u64, Connection, u32) {
    let scenario = Scenario::draw(seed);
    let rig = Rig::raw(scenario.setup, move |request| scenario.script(request));
    let mut check = rig.checker(&rig.lab.url());
    let child = rig.lab.client.spawn(check.args(["--json", "--data-dir", "data", "--retries", "0"])).unwrap();
    let pid = child.id();
    Run::of(child).record();
    let mut stored = rig.agent(&["export", "--traces", "--data-dir", "data"]).records().remove(0).0;
    (seed, serde_json::from_value(stored["traces"][0].take()).unwrap(), pid)
}

impl Trial {
    /// The script gives the true times of generation and handoff. Arrivals are the kernel's, which `gaps` checks.
    fn new((seed, scenario, watched, finding): (u64, Scenario, &Value, Finding)) -> Self {
        let content = || finding.frames.iter().flatten().filter(|frame| frame.kind.is_content());
        let arrived: Vec<f64> = content().map(|frame| frame.arrived_ms.expect("kernel timing")).collect();
        // Nagle's algorithm holds data inside the sender, and the path behind it is even.
        let sent = if scenario.causes.contains(&Cause::Nagle) { &arrived } else { &scenario.written };
        let zero = vec![0.0; arrived.len()];
        let step = |to: &[f64], from: &[f64]| {
            deviation((1..to.len()).map(|n| (to[n] - to[n - 1]) - (from[n] - from[n - 1]))).unwrap()
        };
        let parts = [step(&arrived, sent), step(sent, &scenario.generated), step(&scenario.generated, &zero)];
        let mut order = [0, 1, 2];
        order.sort_by(|&a, &b| parts[b].total_cmp(&parts[a]));
        let truth = if step(&arrived, &zero) < 5.0 { "none" } else { LABELS[order[0]] };
        let is_clear = truth != "none" && parts[order[0]] >= 2.0 * parts[order[1]];
        let (reads, found) =
            (content().map(|frame| frame.read_ms).collect(), finding.jitter_source.unwrap().into());
        Self { seed, scenario, finding, reads, parts, truth, is_clear, found, watched: watched.clone() }
    }

    fn describe(&self) -> String {
        let Self { seed, scenario, parts, truth, is_clear, .. } = self;
        let (link, gap) = (scenario.setup.link, scenario.generated[1] - scenario.generated[0]);
        format!(
            "{seed} {:?} {} clear={is_clear}: {truth} {parts:.0?}; rtt {:.0?} gap {gap:.0} jitter {:.0?} clock {:.2?}",
            scenario.causes,
            scenario.group(),
            2 * link.delay,
            link.jitter,
            link.clock_rate,
        )
    }
}

fn print_matrices(trials: &[Trial], guesses: &[&str]) {
    let heading = LABELS.map(|label| format!("{label:>11}")).concat();
    println!(
        "\n{:<12}{:<55}  from userspace times alone\n{:<11}{heading} |{heading}",
        "", "probe-agent found", "truth"
    );
    for truth in &LABELS[..4] {
        let (ours, theirs) = (row(trials, truth, |n| trials[n].found), row(trials, truth, |n| guesses[n]));
        println!("{truth:<11}{ours} |{theirs}");
    }
    println!();
}

/// Of the trials with this truth, how many were `found` to have each label.
fn row<'a>(trials: &[Trial], truth: &str, found: impl Fn(usize) -> &'a str) -> String {
    let count =
        |label: &str| (0..trials.len()).filter(|&n| trials[n].truth == truth && found(n) == label).count();
    LABELS.map(|label| format!("{:>11}", count(label))).concat()
}
