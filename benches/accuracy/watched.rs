//! What `watch` makes of the same streams, from their segments alone.

use std::collections::{BTreeSet, HashMap};
use std::net::SocketAddr;

use probe_core::model::{Connection, Seq, TcpEnd, TcpEvent};
use probe_core::watch::{Arrival, WatchedConnection};
use probe_lab::link::{FAR, ipv4, ipv6};
use serde_json::Value;

use super::tally::{Case, percent, print_matrix};
use super::{JITTER_LABELS, Trial};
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

/// The line that `watch` would now give for a kept trace.
pub fn again(trace: &Connection) -> Value {
    let (mut connection, mut expected, mut ahead) =
        (WatchedConnection::new(trace.started, true), Seq(0), Vec::new());
    for event in &trace.kernel.as_ref().unwrap().events {
        connection.on_event(event.at, trace.path.min_rtt_ms);
        match event.what {
            TcpEvent::SynAck(Seq(initial)) => expected = Seq(initial.wrapping_add(1)),
            TcpEvent::Established => connection.on_established(event.at),
            TcpEvent::Retransmit => connection.on_retransmit(),
            TcpEvent::Segment(segment) => {
                let window_end = Seq(expected.0.wrapping_add(1 << 20));
                connection.on_segment(Arrival { at: event.at, segment, expected, window_end });
                ahead.push((segment.seq, Seq(segment.seq.0.wrapping_add(segment.len))));
                while let Some(next) = ahead.iter().position(|(start, _)| start.distance_from(expected) <= 0)
                {
                    expected = Some(ahead.remove(next).1)
                        .filter(|end| end.distance_from(expected) > 0)
                        .unwrap_or(expected);
                }
            }
            _ => {}
        }
    }
    connection.on_end(Some(TcpEnd::Local));
    serde_json::to_value(connection.summary(Default::default(), trace.started)).unwrap()
}

/// `jitter` and `stalls` are the probe's own verdicts. A watched stall is one of those if it is as long.
pub fn report(jitter: &[Case], stalls: &[Case], trials: &[Trial]) {
    let label = |cause: &Value| JITTER_LABELS.into_iter().find(|label| cause == *label).unwrap_or("unknown");
    let jitter: Vec<Case> = jitter
        .iter()
        .map(|case| Case { found: label(&case.trial.watched["jitter_source"]), ..*case })
        .collect();
    print_matrix("watch", &JITTER_LABELS, &jitter);
    let clear = || jitter.iter().filter(|case| case.is_clear() && case.has_timestamps());
    let name = format!("jitter: right, of {} clear cases with TCP timestamps", clear().count());
    figure(&name, percent(clear().filter(|case| case.is_right()).count(), clear().count()), "%", Goal::None);

    let (mut wrong, mut found) = (BTreeSet::new(), Vec::new());
    let miss = |what: String, trial: &Trial| {
        crate::option("misses").map(|_| println!("watch: {what}; {}", trial.describe()))
    };
    for case in jitter.iter().filter(|case| case.is_wrong()) {
        wrong.insert(case.trial.played.seed);
        miss(
            format!("jitter {} found {}, {}", case.truth.label, case.found, case.trial.watched["jitter_ms"]),
            case.trial,
        );
    }
    for trial in trials {
        let mut claimed: Vec<&Value> = trial.watched["stalls"].as_array().into_iter().flatten().collect();
        for (case, stall) in
            stalls.iter().filter(|case| std::ptr::eq(case.trial, trial)).zip(&trial.finding.stalls)
        {
            let is_same =
                |one: &&Value| (one["duration_ms"].as_f64().unwrap() / stall.duration_ms - 1.0).abs() < 0.25;
            let same = claimed.iter().position(is_same).map(|index| claimed.remove(index));
            let case = Case { found: same.map_or("unknown", |one| label(&one["cause"])), ..*case };
            if case.is_wrong() || same.is_none() {
                wrong.extend(same.map(|_| trial.played.seed));
                let frames = trial.content().count();
                miss(
                    format!(
                        "stall {} {:?} after {} of {frames}: {same:?}",
                        case.truth.label, case.truth.twin, stall.after_frame
                    ),
                    trial,
                );
            }
            found.push((same.is_some(), case.truth.twin.is_none(), trial.scenario.gzip));
        }
        // The probe's stalls include one between the last output and the end.
        let is_invented = |one: &&&Value| {
            trial
                .finding
                .stalls
                .iter()
                .all(|stall| (one["duration_ms"].as_f64().unwrap() - stall.duration_ms).abs() > 100.0)
        };
        for invented in claimed.iter().filter(is_invented) {
            wrong.insert(trial.played.seed);
            miss(format!("invented {invented}"), trial);
        }
    }
    let recall = |what: &str, pick: fn(bool, bool) -> bool, goal: Goal| {
        let picked = || found.iter().filter(|(_, is_plain, is_gzip)| pick(*is_plain, *is_gzip));
        let name = format!("stalls found, of {} {what}", picked().count());
        figure(
            &name,
            percent(picked().filter(|(is_found, ..)| *is_found).count(), picked().count()),
            "%",
            goal,
        );
    };
    recall("in all", |_, _| true, Goal::AtLeast(90.0));
    recall("that are not just the gaps between large frames", |is_plain, _| is_plain, Goal::AtLeast(90.0));
    recall("of those in gzip", |is_plain, is_gzip| is_plain && is_gzip, Goal::AtLeast(90.0));
    let name = format!("confidently wrong on jitter or a stall, of all {} streams", trials.len());
    figure(&name, percent(wrong.len(), trials.len()), "%", Goal::AtMost(1.0));
}
