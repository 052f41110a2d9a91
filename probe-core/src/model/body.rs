//! A response's body, as a trace keeps it.

use std::borrow::Cow;

use percent_encoding::{AsciiSet, percent_decode_str, percent_encode};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::mark::Mark;
use super::reading::Reading;

/// The bytes where they can be kept whole, so that a later decoder can read them better. Otherwise, what was read in them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Body {
    /// Just as it came, but decompressed.
    Whole(Recording),
    /// It may hold the user's text, or is too long, or was not worth keeping.
    Read {
        /// What the decoder of the time found.
        reading: Box<Reading>,
        /// What there is of the bytes, with parts left out or overwritten. It is only for showing.
        excerpt: Option<Recording>,
    },
}

/// Decompressed bytes of a body, and when each became readable.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Recording {
    /// Its start and its end, with any secret overwritten by `*`.
    #[serde(serialize_with = "escape", deserialize_with = "unescape")]
    pub bytes: Vec<u8>,
    /// The part of the whole body that is missing between the two.
    pub omitted: Option<std::ops::Range<u64>>,
    /// For each read, the offset in the whole body at which it ended. Those in the omitted part are missing, as are the last
    /// of very many.
    pub reads: Vec<(u64, Mark)>,
}

impl Body {
    /// The bytes that were kept, if any.
    pub fn recording(&self) -> Option<&Recording> {
        match self {
            Self::Whole(recording) => Some(recording),
            Self::Read { excerpt, .. } => excerpt.as_ref(),
        }
    }
}

impl From<Reading> for Body {
    fn from(reading: Reading) -> Self {
        Self::Read { reading: reading.into(), excerpt: None }
    }
}

impl Default for Body {
    fn default() -> Self {
        Reading::default().into()
    }
}

/// A body need not be UTF-8, and this keeps the rest of it readable in an exported trace.
fn escape<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    const ESCAPED: &AsciiSet = &AsciiSet::EMPTY.add(b'%').add(0);
    serializer.collect_str(&percent_encode(bytes, ESCAPED))
}

fn unescape<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
    Ok(percent_decode_str(&Cow::<str>::deserialize(deserializer)?).collect())
}
