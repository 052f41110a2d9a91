//! `cargo xtask bench`

use std::path::PathBuf;

use anyhow::Result;
use xshell::cmd;

use crate::host::Host;

pub fn run(host: &Host, args: &[String]) -> Result<()> {
    host.install(&["curl", "tcpdump", "nginx"])?;
    let (python, aiperf): (PathBuf, PathBuf) =
        (host.python("sdk")?.join("python"), host.python("aiperf")?.join("aiperf"));
    let litellm = host.python("litellm")?.join("litellm");
    let runner = host.root_runner(&[("SDK_PYTHON", &python), ("AIPERF", &aiperf), ("LITELLM", &litellm)]);
    Ok(cmd!(host.sh, "cargo bench --locked --config {runner} --bench figures -- {args...}").quiet().run()?)
}
