//! 100,000 probes with mixed faults, watching for anything that grows.

use probe_core::stats::median;
use probe_lab::answer::data;
use probe_lab::{Answer, End, Request, Script, ms};
use serde_json::json;

use crate::cost::Loopback;
use crate::support::agent::{Agent, config, sum};
use crate::support::memory_mb;
use crate::{Goal, figure};

const PROBES: f64 = 100_000.0;

fn mixed(request: &Request) -> Script {
    let answer = Answer::to(request);
    let half = answer.begin().send(answer.frames[..40].concat());
    match request.number % 1000 {
        0 => half.end(End::Hang),
        1 => half.forever(": ping\n\n", ms(100)),
        2 => half.wait(ms(1100)).send(answer.frames[40..].concat()).send(answer.closing()),
        number => match number % 30 {
            0 => half.end(End::Reset),
            1 => half.end(End::Abrupt),
            2 => half.send(answer.closing_after(40)),
            3 => half.send(data(&json!({"error": format!("failure {}", request.number)}))),
            4 => half.send("data: {\"cut\n\n"),
            5 => Script::response(502, "text/plain").header("retry-after-ms", "1"),
            _ => half.wait(ms(2)).send(answer.frames[40..].concat()).send(answer.closing()),
        },
    }
}

pub fn run() {
    let Loopback { rig, url, .. } = &Loopback::new(true, mixed);
    let settings = "interval = '10ms'\nidle_timeout = '2s'";
    let mut config = config(rig, "[history]\nmax_size = '50MB'", settings, &["a", "b", "c", "d"])
        .replace(&rig.lab.url(), url);
    config += "http = '1.1'\n[[target]]\nname = 'closed'\nurl = 'https://localhost:1'\nmodel = 'm'\nretries = 0\ninterval = '100ms'\n";
    let agent = Agent::start(rig, &config);
    let pid = agent.daemon.0.id();

    // Each sample: probes so far, memory, descriptors, entries in the socket map.
    let mut samples: Vec<[f64; 4]> = Vec::new();
    while samples.last().is_none_or(|sample| sample[0] < PROBES) {
        std::thread::sleep(ms(500));
        let metrics = agent.get("/metrics").1;
        let descriptors = std::fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count() as f64;
        let metric = |name: &str| sum(&metrics, name, &[]).unwrap();
        let memory = memory_mb(&format!("/proc/{pid}/status"), "VmRSS:").unwrap();
        samples.push([
            metric("relay_probes_total"),
            memory,
            descriptors,
            metric("probe_agent_marked_sockets"),
        ]);
    }
    let fifth = samples.len() / 5;
    let (early, late) = (&samples[fifth..2 * fifth], &samples[4 * fifth..]);
    figure("probes", samples[samples.len() - 1][0], "", Goal::AtLeast(PROBES));
    figure(
        "of them not completed",
        agent.metric("relay_first_try_failures_total", &[]).unwrap(),
        "",
        Goal::None,
    );
    for (column, name, unit, most) in
        [(1, "memory", "MB", 2.0), (2, "descriptors", "", 3.0), (3, "BPF map entries", "", 3.0)]
    {
        let [early, late] =
            [early, late].map(|part| median(part.iter().map(|sample| sample[column])).unwrap());
        figure(&format!("{name}, median of the last fifth"), late, unit, Goal::None);
        figure(&format!("{name}, growth since the second fifth"), late - early, unit, Goal::AtMost(most));
    }
    for counter in ["probe_agent_lost_kernel_events_total", "probe_agent_dropped_records_total"] {
        figure(counter, agent.metric(counter, &[]).unwrap(), "", Goal::AtMost(0.0));
    }
}
