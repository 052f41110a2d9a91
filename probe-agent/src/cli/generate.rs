//! `probe-agent generate`, for packaging.

use std::path::Path;

use anyhow::Result;
use clap_complete::Shell;

pub fn run(mut cli: clap::Command, folder: &Path) -> Result<bool> {
    std::fs::create_dir_all(folder)?;
    clap_mangen::generate_to(cli.clone(), folder)?;
    for shell in [Shell::Bash, Shell::Zsh, Shell::Fish] {
        clap_complete::generate_to(shell, &mut cli, "probe-agent", folder)?;
    }
    Ok(true)
}
