//! What `watch` makes of the same streams, from their segments alone.

use std::collections::HashMap;
use std::net::SocketAddr;

use probe_lab::link::{FAR, ipv4, ipv6};
use serde_json::Value;

use super::JITTER_LABELS;
use super::tally::{Case, percent, print_matrix};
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

/// `probed` are the probe's own verdicts on jitter.
pub fn report(probed: &[Case], streams: usize) {
    let watched = probed.iter().map(|case| {
        let found = JITTER_LABELS.into_iter().find(|label| case.trial.watched["jitter_source"] == *label);
        Case { found: found.unwrap_or("unknown"), ..*case }
    });
    let cases: Vec<Case> = watched.collect();
    print_matrix("watch", &JITTER_LABELS, &cases);
    let clear = || cases.iter().filter(|case| case.is_clear() && case.has_timestamps());
    let name = format!("right, of {} clear cases with TCP timestamps", clear().count());
    figure(&name, percent(clear().filter(|case| case.is_right()).count(), clear().count()), "%", Goal::None);

    let wrong: Vec<&Case> = cases.iter().filter(|case| case.is_wrong()).collect();
    figure(
        &format!("confidently wrong, of all {streams} streams"),
        percent(wrong.len(), streams),
        "%",
        Goal::None,
    );
    let blamed = wrong.iter().filter(|case| case.found != "none").count();
    figure("  by naming a cause, rather than `none`", percent(blamed, streams), "%", Goal::None);
    for case in wrong.iter().filter(|_| crate::option("misses").is_some()) {
        println!("watch: {} found {}; {}", case.truth.label, case.found, case.trial.describe());
    }
}
