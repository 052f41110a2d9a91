//! `probe-agent watch`, with unmodified clients.

mod footprint;
mod scope;
mod verdicts;

use std::net::{TcpListener, TcpStream};
use std::process::Command;

use crate::support::Rig;
use crate::support::watch::Watch;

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
