//! What a record takes on disk.

use std::time::Duration;

use crate::support::agent::{Agent, config, exported};
use crate::support::{Rig, quick};
use crate::{Goal, figure};

const RECORDS: f64 = 3000.0;

pub fn run() {
    for (what, trace_sample, goal) in [
        ("without traces", 0.0, Goal::AtMost(900.0)),
        ("with the default sample of traces", 0.05, Goal::None),
    ] {
        let rig = Rig::new(quick(), |answer| {
            // The headers of a provider behind a CDN, whose ids do not compress.
            let mut script = answer.begin().header("server", "cloudflare");
            for (name, value) in [
                ("x-request-id", format!("req_{:032x}", fastrand::u128(..))),
                ("cf-ray", format!("{:016x}-SJC", fastrand::u64(..))),
                ("openai-processing-ms", fastrand::u32(100..2000).to_string()),
                ("x-envoy-upstream-service-time", fastrand::u32(100..2000).to_string()),
            ] {
                script = script.header(name, &value);
            }
            let paced = answer.frames.iter().fold(script, |script, frame| {
                script.wait(Duration::from_micros(fastrand::u64(500..4000))).send(frame)
            });
            paced.send(answer.closing())
        });
        let top = format!("region = 'ap-southeast-1'\n[history]\ntrace_sample = {trace_sample}");
        let targets = ["provider-direct", "relay-one", "relay-two", "relay-three"];
        let agent = Agent::start(
            &rig,
            &config(&rig, &top, "interval = '50ms'\nbaseline = 'provider-direct'", &targets),
        );
        for step in 1..=10 {
            agent.reaches("probe_agent_stored_records_total", &[], RECORDS * f64::from(step) / 10.0);
        }
        drop(agent);
        // Reading it folds the write-ahead log into the file.
        let count = exported(&rig, "data").len() as f64;
        let bytes = rig.path("data/history.db").metadata().unwrap().len() as f64;
        figure(&format!("bytes for each stored record, {what}"), bytes / count, "", goal);
    }
}
