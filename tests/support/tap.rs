//! `probe-agent tap` in the lab.

use std::process::Command;

use rustix::process::Signal;

use super::servers::Daemon;
use super::{AGENT, KEY, Record, Rig, eventually};

pub const TAP_URL: &str = "http://127.0.0.1:8787";

pub struct Tap<'a> {
    pub daemon: Daemon,
    rig: &'a Rig,
}

impl<'a> Tap<'a> {
    pub fn start(rig: &'a Rig, args: &[&str]) -> Self {
        Self::to(rig, &rig.lab.url(), args)
    }

    pub fn to(rig: &'a Rig, url: &str, args: &[&str]) -> Self {
        rig.write("tap.log", "");
        let mut command = rig.command(AGENT);
        command.args(["tap", url, "--json", "--ca-file", "ca.pem"]).args(args);
        let tap = Self { daemon: Daemon::listening(rig, &rig.lab.client, "tap", 8787, &mut command), rig };
        eventually("the tap", || tap.output().contains("Forwarding").then_some(()));
        tap
    }

    pub fn output(&self) -> String {
        let output = std::fs::read_to_string(self.rig.path("tap.log")).unwrap();
        assert!(!output.contains(KEY) && !output.contains("panicked"), "{output}");
        output
    }

    /// Waits for so many.
    pub fn records(&self, count: usize) -> Vec<Record> {
        eventually("the tap's records", || Some(self.so_far()).filter(|records| records.len() >= count))
    }

    pub fn stop(mut self) -> Vec<Record> {
        self.daemon.signal(Signal::TERM);
        assert!(self.daemon.0.wait().unwrap().success(), "{}", self.output());
        self.so_far()
    }

    fn so_far(&self) -> Vec<Record> {
        self.output().lines().filter_map(|line| serde_json::from_str(line).ok().map(Record)).collect()
    }
}

/// A streamed chat request for this model. Options, or more URLs, follow.
pub fn curl(rig: &Rig, origin: &str, model: &str) -> Command {
    let mut command = rig.command("curl");
    let body = serde_json::json!({"model": model, "stream": true, "messages": [{"role": "user", "content": "Count."}]});
    command.args(["-sN", "--http1.1", "--compressed", "--cacert", "ca.pem", "--json", &body.to_string()]);
    command.args(["-H", &format!("authorization: Bearer {KEY}"), &format!("{origin}/v1/chat/completions")]);
    command
}
