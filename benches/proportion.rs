//! Whether a large prompt and a long stream cost no more than their size.

use probe_lab::workloads::honest;
use probe_lab::{Request, Script, ms};

use crate::cost::{Loopback, as_named};
use crate::support::Record;
use crate::usage::{Usage, measure};
use crate::{Goal, figure};

pub fn run() {
    let relay = Loopback::new(true, by_model);
    let check = |args: &[&str]| {
        let mut command = relay.rig.command(crate::support::AGENT);
        command.args(["check", &relay.url, "--json", "--no-key", "--ca-file", "ca.pem"]).args(args);
        let usage = measure(&relay.rig, &mut command);
        Record(serde_json::from_str(&usage.stdout).unwrap()).completed().is("clock", "kernel");
        usage
    };
    let context =
        |tokens: &str| check(&["--model", "m", "--workload", "context", "--context-tokens", tokens]);
    compare("a prompt of 4 MB", context("100000"), context("1000000"));
    // As many frames as 30 minutes have at 50 a second, but 20 times as fast.
    let stream = |frames: &str| check(&["--model", &format!("{frames}x1"), "--prompt", "hi"]);
    compare("a stream of 90,000 frames", stream("9000"), stream("90000"));
}

fn by_model(request: &Request) -> Script {
    if request.body["model"] == "m" { honest(request, ms(0)) } else { as_named(request) }
}

fn compare(what: &str, tenth: Usage, whole: Usage) {
    figure(&format!("{what}: CPU, with the start"), whole.cpu.as_secs_f64(), "s", Goal::None);
    figure("  over that for a tenth of it", whole.cpu.div_duration_f64(tenth.cpu), "×", Goal::AtMost(12.0));
    figure("  peak memory", whole.peak_mb, "MB", Goal::None);
    figure("  over that for a tenth of it", whole.peak_mb / tenth.peak_mb, "×", Goal::AtMost(10.0));
}
