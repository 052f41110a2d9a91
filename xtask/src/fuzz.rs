//! `cargo xtask fuzz`

use anyhow::Result;
use xshell::cmd;

use crate::host::Host;

pub fn run(host: &Host, seconds: u32, only: &[String]) -> Result<()> {
    if cmd!(host.sh, "cargo fuzz --version").quiet().ignore_stderr().read().is_err() {
        eprintln!("Installing cargo-fuzz with cargo");
        cmd!(host.sh, "cargo install cargo-fuzz --locked").run()?;
    }
    let all: Vec<String> = cmd!(host.sh, "cargo fuzz list").read()?.lines().map(String::from).collect();
    let limit: String = format!("-max_total_time={seconds}");
    for target in if only.is_empty() { &all } else { only } {
        // The code under test has no `unsafe`, so it needs no sanitizer, and thus no nightly compiler.
        cmd!(host.sh, "cargo fuzz run --sanitizer none {target} -- {limit} -timeout=5 -dict=fuzz/words.dict")
            .run()?;
    }
    Ok(())
}
