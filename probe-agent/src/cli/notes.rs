//! What a command says beside its result.

use std::io::Write;
use std::sync::Arc;

use anyhow::Result;

use crate::kernel::Kernel;
use crate::render::text::style;

pub fn note(text: &str) {
    let _ = writeln!(anstream::stderr(), "{} {text}", style::WARN.on("note:"));
}

/// `None` is eBPF that was not wanted.
pub fn kernel_or_note(loaded: Option<Result<Arc<Kernel>>>) -> Option<Arc<Kernel>> {
    loaded?.inspect_err(|error| note(&format!("no kernel timing, because {error:#}"))).ok()
}
