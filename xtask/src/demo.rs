//! `cargo xtask demo`

use std::path::PathBuf;

use anyhow::Result;

use crate::host::Host;

pub fn run(host: &Host, args: &[String]) -> Result<()> {
    let agent: PathBuf = host.build_agent()?;
    eprintln!("The demo runs as root, to load eBPF and to make private network namespaces.");
    Ok(host.as_root(agent).arg("demo").args(args).quiet().run()?)
}
