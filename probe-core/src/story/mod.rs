//! One attempt told in full, for `explain`.

mod evidence;
mod timeline;

pub use self::evidence::{caveats, stall_evidence};
pub use self::timeline::{Layer, Moment, Note, timeline};
