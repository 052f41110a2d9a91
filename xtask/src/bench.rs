//! `cargo xtask bench`

use std::path::PathBuf;

use anyhow::Result;
use xshell::cmd;

use crate::host::Host;

pub fn run(host: &Host, args: &[String]) -> Result<()> {
    host.install(&["curl", "tcpdump"])?;
    let (python, aiperf): (PathBuf, PathBuf) =
        (host.python("sdk")?.join("python"), host.python("aiperf")?.join("aiperf"));
    let runner: String = host.root_runner(&[("SDK_PYTHON", &python), ("AIPERF", &aiperf)]);
    Ok(cmd!(host.sh, "cargo bench --locked --config {runner} --bench figures -- {args...}").quiet().run()?)
}
