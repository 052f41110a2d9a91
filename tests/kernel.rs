//! The kernel's clock, and the rights that it takes.

use probe_lab::scenario::UNEVEN_PATH;
use probe_lab::{Answer, Setup, ms};

use crate::support::capture::{even_relay, gap_error};
use crate::support::{AGENT, Rig, Run, Turn, at_once};

/// Runs the agent as `nobody` with only these capabilities.
pub fn as_nobody(rig: &Rig, capabilities: &str) -> std::process::Command {
    if !rig.path("agent").exists() {
        // A copy by this process could still be open in another test's fork when it is run.
        assert_eq!(rig.run(rig.command("cp").args([AGENT, "agent"])).code, 0);
    }
    let mut command = rig.command("setpriv");
    command.args(["--reuid=65534", "--regid=65534", "--clear-groups"]);
    command.args(
        ["--inh-caps", "--ambient-caps", "--bounding-set"].map(|set| format!("{set}=-all{capabilities}")),
    );
    command.arg("./agent");
    command
}

fn check_as_nobody(rig: &Rig, capabilities: &str) -> Run {
    rig.run(as_nobody(rig, capabilities).args([
        "check",
        &rig.lab.url(),
        "--model",
        "m",
        "--ca-file",
        "ca.pem",
        "--json",
        "--frames",
    ]))
}

#[test]
fn a_user_with_only_bpf_and_perfmon_gets_kernel_timing() {
    let rig = Rig::of(Turn::shared(), UNEVEN_PATH.start(Setup::default()));
    check_as_nobody(&rig, ",+bpf,+perfmon")
        .record()
        .completed()
        .is("clock", "kernel")
        .is("jitter_source", "network");
    let doctor = rig.run(as_nobody(&rig, ",+bpf,+perfmon").arg("doctor"));
    assert_eq!(doctor.shows("timed a loopback connection").code, 0);
}

#[test]
fn without_privileges_kernel_fields_are_null_and_the_fix_is_named() {
    let rig = Rig::of(Turn::shared(), UNEVEN_PATH.start(Setup::default()));
    let run = check_as_nobody(&rig, "");
    assert!(run.stderr.contains("setcap cap_bpf,cap_perfmon"), "{run:?}");
    let record = run.record();
    record
        .completed()
        .is("clock", "user")
        .is("jitter_source", "unknown")
        .within("timing_ms.first_token", 319.0..900.0);
    record.null(&[
        "jitter_ms.network",
        "jitter_ms.buffer",
        "jitter_ms.generation",
        "jitter_ms.local",
        "buffered",
    ]);
    record.null(&[
        "tcp.rtt_ms",
        "tcp.syn_retransmits",
        "tcp.retransmits",
        "tcp.inbound_losses",
        "frames.1.arrived_ms",
    ]);

    let doctor = rig.run(as_nobody(&rig, ",+bpf").arg("doctor"));
    assert_eq!(doctor.shows("FAIL capabilities no CAP_PERFMON").shows("setcap").code, 1);
    rig.run(as_nobody(&rig, "").arg("demo")).refuses("sudo");
}

#[test]
fn a_time_namespace_does_not_skew_kernel_times() {
    let rig = Rig::new(Setup::default(), at_once);
    let mut command = rig.command("unshare");
    command.args(["--time", "--fork", "--monotonic", "5000", AGENT, "check", &rig.lab.url()]);
    let record = rig.run(command.args(["--model", "m", "--ca-file", "ca.pem", "--json"])).record();
    record.completed().is("clock", "kernel").within("timing_ms.first_token", 19.9..500.0);
}

#[test]
fn concurrent_probes_each_get_their_own_events() {
    let rig = Rig::raw(Setup::default(), |request| {
        Answer::to(request).paced(ms(if request.number % 2 == 0 { 10 } else { 30 }))
    });
    let records = rig.check(&["--json", "--count", "20", "--concurrency", "20"]).records();
    records
        .iter()
        .for_each(|record| _ = record.completed().is("clock", "kernel").is("tcp.inbound_losses", 0));
    assert_eq!(records.iter().filter(|record| record.number("tokens.per_second") > 60.0).count(), 10);
}

#[test]
fn on_a_saturated_host_gaps_agree_with_a_packet_capture() {
    let rig = even_relay(600);
    let p99 = gap_error(&rig, || rig.probe(&["--frames", "--prompt", "hi"]).completed().arrivals());
    assert!(p99 < 0.1, "P99 is {p99} ms");
}
