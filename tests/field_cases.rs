//! Plays `probe-core`'s field cases through the binary, to prove that it is wired to the same judgement.

#[path = "../probe-core/tests/scenarios/field_cases.rs"]
mod live;

use probe_lab::{Answer, Script};

pub use self::live::CASES;
use crate::support::{Record, Rig, quick};

fn probe(flags: &[&str], script: fn(&Answer) -> Script) -> Record {
    Rig::new(quick(), script).probe(&[flags, &["--retries", "0", "--frames"]].concat())
}
