//! The figures for one kind of verdict.

use std::collections::{BTreeMap, BTreeSet};

use super::Trial;
use super::truth::{Truth, Twin};
use crate::{Goal, figure, option};

/// One verdict, and what it should have been.
pub struct Case<'a> {
    pub trial: &'a Trial,
    pub truth: Truth,
    pub found: &'static str,
}

impl Case<'_> {
    pub fn is_right(&self) -> bool {
        self.truth.allows(self.found)
    }

    pub fn is_wrong(&self) -> bool {
        !self.is_right() && self.found != "unknown"
    }

    /// One cause is at least twice the next, and no other cause would have looked the same.
    pub fn is_clear(&self) -> bool {
        self.truth.is_clear && self.truth.twin.is_none()
    }

    pub fn has_timestamps(&self) -> bool {
        !self.trial.scenario.setup.no_timestamps
    }
}

/// `streams` counts all healthy streams, with or without a case.
pub fn report(name: &str, labels: &[&str], cases: &[Case], streams: usize) {
    print_matrix(name, labels, cases);
    for (has_timestamps, which, goal) in [(true, "with", 97.0), (false, "without", 50.0)] {
        let clear = || cases.iter().filter(|case| case.is_clear() && case.has_timestamps() == has_timestamps);
        let name = format!("right, of {} clear cases {which} TCP timestamps", clear().count());
        figure(
            &name,
            percent(clear().filter(|case| case.is_right()).count(), clear().count()),
            "%",
            Goal::AtLeast(goal),
        );
    }
    let wrong: BTreeSet<u64> =
        cases.iter().filter(|case| case.is_wrong()).map(|case| case.trial.played.seed).collect();
    figure(
        &format!("confidently wrong, of all {streams} streams"),
        percent(wrong.len(), streams),
        "%",
        Goal::AtMost(0.5),
    );

    let mut twins: BTreeMap<Twin, [usize; 3]> = BTreeMap::new();
    for (twin, case) in cases.iter().filter_map(|case| Some((case.truth.twin?, case))) {
        twins.entry(twin).or_default()[usize::from(case.is_right()) + 2 * usize::from(case.is_wrong())] += 1;
    }
    for (twin, [unknown, right, wrong]) in twins {
        println!("  {}: {unknown} unknown, {right} right, {wrong} wrong", twin.describe());
    }

    let is_miss = |case: &&Case| case.is_wrong() || (case.is_clear() && !case.is_right());
    for case in cases.iter().filter(is_miss).filter(|_| option("misses").is_some()) {
        let Truth { label, parts, twin, .. } = case.truth;
        println!("{name}: {label} {parts:.0?} {twin:?} found {}; {}", case.found, case.trial.describe());
    }
}

pub fn print_matrix(name: &str, labels: &[&str], cases: &[Case]) {
    let columns = || labels.iter().chain(&["unknown"]);
    println!("\n{name:<12}{}", columns().map(|label| format!("{label:>11}")).collect::<String>());
    for truth in labels {
        let count = |found: &&str| {
            cases.iter().filter(|case| case.truth.label == *truth && case.found == *found).count()
        };
        println!(
            "  {truth:<10}{}",
            columns().map(|found| format!("{:>11}", count(found))).collect::<String>()
        );
    }
}

pub fn percent(count: usize, of: usize) -> f64 {
    100.0 * count as f64 / of as f64
}
