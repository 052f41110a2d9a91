//! The pieces in which a connection's bytes are handed upward.

#[derive(Clone, Copy, PartialEq)]
pub enum Framing {
    TlsRecord,
    /// Without TLS. Every header block and SSE event ends with a line.
    Line,
    /// HTTP/2 without TLS, which is cut into lines too.
    Http2,
}

impl Framing {
    /// Bytes that the peer takes no notice of until more follow, if `sent` such bytes have gone before: the next of those
    /// that start any TLS data record or HTTP/2 frame of ours, or the empty line that may come before an HTTP/1.1 request.
    pub fn inert_bytes(self, sent: usize) -> &'static [u8] {
        let start: &[u8] = match self {
            Self::TlsRecord => &[23, 3, 3],
            Self::Http2 => &[0, 0],
            Self::Line => return b"\r\n",
        };
        start.get(sent..=sent).unwrap_or_default()
    }

    /// The length of the record or line at the start of `bytes`, or `None` if more must come first.
    pub fn len_in(self, bytes: &[u8]) -> Option<usize> {
        match (self, bytes) {
            (_, []) => None,
            (Self::Line | Self::Http2, _) => {
                Some(memchr::memchr2(b'\n', b'\r', bytes).map_or(bytes.len(), |end| end + 1))
            }
            (Self::TlsRecord, &[20..=24, 3, _, high, low, ..]) => {
                Some(5 + usize::from(u16::from_be_bytes([high, low]))).filter(|len| *len <= bytes.len())
            }
            (Self::TlsRecord, short) if short.len() < 5 => None,
            // This is not TLS, which rustls will say.
            (Self::TlsRecord, _) => Some(bytes.len()),
        }
    }
}
