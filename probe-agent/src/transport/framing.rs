//! The pieces in which a connection's bytes are handed upward.

#[derive(Clone, Copy, PartialEq)]
pub enum Framing {
    TlsRecord,
    /// Without TLS. Every header block and SSE event ends with a line.
    Line,
}

impl Framing {
    /// The length of the record or line at the start of `bytes`, or `None` if more must come first.
    pub fn len_in(self, bytes: &[u8]) -> Option<usize> {
        match (self, bytes) {
            (_, []) => None,
            (Self::Line, _) => Some(memchr::memchr2(b'\n', b'\r', bytes).map_or(bytes.len(), |end| end + 1)),
            (Self::TlsRecord, &[20..=24, 3, _, high, low, ..]) => {
                Some(5 + usize::from(u16::from_be_bytes([high, low]))).filter(|len| *len <= bytes.len())
            }
            (Self::TlsRecord, short) if short.len() < 5 => None,
            // This is not TLS, which rustls will say.
            (Self::TlsRecord, _) => Some(bytes.len()),
        }
    }
}
