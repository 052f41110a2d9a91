//! Makes a relay's text safe to keep and to show.

mod decode;
mod printable;
mod scrubber;

pub use self::printable::{is_invisible, printable, strip_tags};
pub use self::scrubber::{REDACTED, Scrubber};
