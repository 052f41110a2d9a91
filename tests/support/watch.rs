//! `probe-agent watch` in the lab.

use std::process::Command;

use rustix::process::Signal;

use super::servers::Daemon;
use super::{AGENT, Record, Rig, eventually};

pub struct Watch<'a> {
    pub daemon: Daemon,
    rig: &'a Rig,
    name: &'static str,
}

impl<'a> Watch<'a> {
    pub fn start(rig: &'a Rig, args: &[&str]) -> Self {
        Self::named(
            rig,
            "watch",
            rig.command(AGENT),
            &[&["--json", "--peer", &rig.lab.address.to_string()], args].concat(),
        )
    }

    pub fn named(rig: &'a Rig, name: &'static str, mut program: Command, args: &[&str]) -> Self {
        rig.write(&format!("{name}.log"), "");
        let mut watch = Self {
            daemon: Daemon::start(rig, &rig.lab.client, name, program.arg("watch").args(args)),
            rig,
            name,
        };
        eventually("the watch", || {
            assert!(watch.daemon.0.try_wait().unwrap().is_none(), "{}", watch.output());
            watch.output().contains("Watching").then_some(())
        });
        watch
    }

    pub fn output(&self) -> String {
        std::fs::read_to_string(self.rig.path(&format!("{}.log", self.name))).unwrap()
    }

    pub fn stop(&mut self) -> Vec<Record> {
        self.daemon.signal(Signal::INT);
        assert!(self.daemon.0.wait().unwrap().success());
        self.output().lines().filter_map(|line| serde_json::from_str(line).ok().map(Record)).collect()
    }

    pub fn one(&mut self) -> Record {
        let mut lines = self.stop();
        assert_eq!(lines.len(), 1, "{}", self.output());
        lines.remove(0)
    }
}
