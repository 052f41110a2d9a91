//! `cargo xtask test`

use std::path::PathBuf;

use anyhow::Result;
use xshell::cmd;

use crate::host::Host;

pub fn run(host: &Host, filters: &[String]) -> Result<()> {
    host.install(PACKAGES)?;
    let python: PathBuf = host.python("sdk")?.join("python");
    cmd!(host.sh, "cargo test --locked --lib --bins -- {filters...}").run()?;

    // Cargo builds as the user; only the test binary runs as root.
    let mut runner: Vec<String> = host.root_prefix().iter().map(ToString::to_string).collect();
    runner.push(format!("SDK_PYTHON={}", python.display()));
    let runner: String = format!("target.'cfg(all())'.runner={runner:?}");
    cmd!(host.sh, "cargo test --locked --config {runner} --test e2e -- --test-threads=4 {filters...}")
        .run()?;
    Ok(())
}

/// The real programs that the end-to-end tests start.
const PACKAGES: &[&str] = &["nginx", "haproxy", "tcpdump", "util-linux"];
