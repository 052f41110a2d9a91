//! What `watch` makes of the same streams, from their segments alone.

use std::collections::HashMap;
use std::net::SocketAddr;

use probe_lab::link::{FAR, ipv4, ipv6};
use serde_json::Value;

use super::{LABELS, Trial, percent};
use crate::support::watch::Watch;
use crate::support::{AGENT, Rig, at_once, quick};
use crate::{Goal, figure};

/// Watches every lab's relay during `work`, and gives each process's line.
pub fn beside<T>(work: impl FnOnce() -> T) -> (T, HashMap<u64, Value>) {
    let rig = Rig::new(quick(), at_once);
    let watches = [("ipv4", ipv4(0, FAR).into()), ("ipv6", ipv6(0, FAR).into())].map(|(name, address)| {
        let peer = SocketAddr::new(address, probe_lab::PORT).to_string();
        Watch::named(&rig, name, rig.command(AGENT), &["--json", "--all-namespaces", "--peer", &peer])
    });
    let result = work();
    let lines = watches.into_iter().flat_map(|mut watch| watch.stop());
    (result, lines.map(|line| (line["pid"].as_u64().unwrap(), line.0)).collect())
}

pub fn report(trials: &[Trial]) {
    let found = |trial: &Trial| {
        LABELS.into_iter().find(|label| trial.watched["jitter_source"] == *label).unwrap_or("unknown")
    };
    println!(
        "\nwatch, on the same streams\n{:<11}{}",
        "truth",
        LABELS.map(|label| format!("{label:>11}")).concat()
    );
    for truth in &LABELS[..4] {
        println!("{truth:<11}{}", super::row(trials, truth, |n| found(&trials[n])));
    }
    let clear = || trials.iter().filter(|trial| trial.is_clear && !trial.scenario.setup.no_timestamps);
    let right = clear().filter(|trial| found(trial) == trial.truth).count();
    let name = format!("right, of {} with one clear cause and TCP timestamps", clear().count());
    figure(&name, percent(right, clear().count()), "%", Goal::None);

    let wrong: Vec<&Trial> =
        trials.iter().filter(|trial| ![trial.truth, "unknown"].contains(&found(trial))).collect();
    let name = format!("confidently wrong, of all {}", trials.len());
    figure(&name, percent(wrong.len(), trials.len()), "%", Goal::None);
    let blamed = wrong.iter().filter(|trial| found(trial) != "none").count();
    figure("  by naming a cause, rather than `none`", percent(blamed, trials.len()), "%", Goal::None);
    for trial in wrong.iter().filter(|_| crate::option("misses").is_some()) {
        println!("{}; watch found {} {}", trial.describe(), found(trial), trial.watched["jitter_ms"]);
    }
}
