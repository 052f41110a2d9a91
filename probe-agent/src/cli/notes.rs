//! What a command says beside its result.

use std::io::Write;

use anyhow::Result;

use crate::render::text::style;

pub fn note(text: &str) {
    let _ = writeln!(anstream::stderr(), "{} {text}", style::WARN.on("note:"));
}

/// `None` is eBPF that was not wanted.
pub fn kernel_or_note<T>(loaded: Option<Result<T>>) -> Option<T> {
    loaded?.inspect_err(|error| note(&format!("no kernel timing, because {error:#}"))).ok()
}
