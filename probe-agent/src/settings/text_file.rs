//! Reads the files that people write.

use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};

/// A small UTF-8 file, less the byte order mark and carriage returns that an editor may have added.
pub fn read_text(path: &Path, what: &str) -> Result<String> {
    Ok(read_verbatim(path, what)?.replace("\r\n", "\n"))
}

/// The same, with its line ends as they are.
pub fn read_verbatim(path: &Path, what: &str) -> Result<String> {
    read_within(path, what, MOST_MIB)
}

pub fn read_within(path: &Path, what: &str, most_mib: u64) -> Result<String> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take((most_mib << 20) + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read the {what} {}", path.display()))?;
    ensure!(bytes.len() as u64 <= most_mib << 20, "the {what} {} is over {most_mib} MiB", path.display());
    let text = String::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
    let text =
        text.with_context(|| format!("the {what} {} is not UTF-8 text; save it as UTF-8", path.display()))?;
    Ok(text.trim_start_matches('\u{feff}').into())
}

/// About four million tokens of prompt.
const MOST_MIB: u64 = 16;
