//! `probe-agent watch`, with unmodified clients.

mod footprint;
mod scope;
mod verdicts;

use std::net::{TcpListener, TcpStream};
use std::process::Command;

use rustix::process::Signal;

use crate::support::servers::Daemon;
use crate::support::{AGENT, Record, Rig, eventually};

struct Watch<'a> {
    daemon: Daemon,
    rig: &'a Rig,
    name: &'static str,
}

impl<'a> Watch<'a> {
    fn start(rig: &'a Rig, args: &[&str]) -> Self {
        Self::named(
            rig,
            "watch",
            rig.command(AGENT),
            &[&["--json", "--peer", &rig.lab.address.to_string()], args].concat(),
        )
    }

    fn named(rig: &'a Rig, name: &'static str, mut program: Command, args: &[&str]) -> Self {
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

    fn output(&self) -> String {
        std::fs::read_to_string(self.rig.path(&format!("{}.log", self.name))).unwrap()
    }

    fn stop(&mut self) -> Vec<Record> {
        self.daemon.signal(Signal::INT);
        assert!(self.daemon.0.wait().unwrap().success());
        self.output().lines().filter_map(|line| serde_json::from_str(line).ok().map(Record)).collect()
    }

    fn one(&mut self) -> Record {
        let mut lines = self.stop();
        assert_eq!(lines.len(), 1, "{}", self.output());
        lines.remove(0)
    }
}

fn curl(rig: &Rig, origin: &str) -> Command {
    let mut command = rig.command("curl");
    command.args([
        "-sSN",
        "--cacert",
        "ca.pem",
        "--json",
        r#"{"model": "m", "stream": true}"#,
        &format!("{origin}/v1/chat/completions"),
    ]);
    command
}

/// A connection whose two ends the test holds: the client's, and the server's.
fn connect(rig: &Rig, listener: &TcpListener) -> (TcpStream, TcpStream) {
    let client = rig.lab.client.run(|| Ok(TcpStream::connect(listener.local_addr()?)?)).unwrap();
    (client, listener.accept().unwrap().0)
}
