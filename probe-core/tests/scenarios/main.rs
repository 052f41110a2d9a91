//! Whole probes of the lab's scripted relay, in memory and on virtual time: no socket, no root and no sleeping.
//!
//! ```text
//! flags ─▶ Question ─▶ Script ─▶ playback ─▶ Connection ─▶ judge ─▶ Record
//! ```

mod field_cases;
mod outcomes;
mod playback;
mod question;
mod record;

use probe_core::response::Evidence;
use probe_core::verdict::judge;
use probe_lab::{Answer, Script};

use self::question::{KEY, Question};
use self::record::Record;

/// What `probe-agent check` finds with these flags, in one try, if the relay follows `script`.
fn probe(flags: &[&str], script: fn(&Answer) -> Script) -> Record {
    let connection = playback::play(&Question::new(flags), script);
    let finding = serde_json::to_value(judge(&Evidence::of_last(&connection))).unwrap();
    assert!(!finding.to_string().contains(KEY), "the key leaked: {finding}");
    Record(finding)
}
