//! Undoes the escapes in which an echoed secret can hide, and remembers where each byte came from.
//!
//! A library's decoder would give the text but not the positions, which redaction needs.

use std::ops::Range;

use crate::pattern::pattern;

/// Text in some state of decoding.
pub(super) struct Decoded {
    pub bytes: Vec<u8>,
    /// For each byte, its place in the original text.
    pub sources: Vec<Range<usize>>,
}

impl Decoded {
    pub fn of(text: &[u8]) -> Self {
        Self { bytes: text.into(), sources: (0..text.len()).map(|at| at..at + 1).collect() }
    }

    /// With one layer of percent, backslash and HTML escapes undone. `None` if there is none.
    pub fn unescaped(&self) -> Option<Self> {
        let mut plain = Self { bytes: Vec::new(), sources: Vec::new() };
        let mut at = 0;
        while at < self.bytes.len() {
            let len = unescape(&self.bytes[at..], &mut plain.bytes).unwrap_or_else(|| {
                plain.bytes.push(self.bytes[at]);
                1
            });
            plain.sources.resize(plain.bytes.len(), self.sources[at].start..self.sources[at + len - 1].end);
            at += len;
        }
        (plain.bytes.len() < self.bytes.len()).then_some(plain)
    }
}

/// If `text` starts with an escape, appends what it stands for and returns its length.
fn unescape(text: &[u8], out: &mut Vec<u8>) -> Option<usize> {
    if !matches!(text[0], b'%' | b'\\' | b'&') {
        return None;
    }
    let head = text[..text.len().min(LONGEST_ESCAPE)].utf8_chunks().next()?.valid();
    let escape = pattern!(concat!(
        r#"(?i-u)^(?:(?:%|\\x)[0-9a-f]{2}|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|\\u[0-9a-f]{4}|\\[/\\"'nrt]"#,
        r"|&#x[0-9a-f]{1,6};|&#[0-9]{1,7};|&(?:amp|lt|gt|quot|apos);)"
    ));
    let escape = escape.find(head)?.as_str().to_ascii_lowercase();
    let character = match &escape[..] {
        byte if let Some(hex) = byte.strip_prefix('%').or(byte.strip_prefix("\\x")) => {
            out.push(u8::from_str_radix(hex, 16).ok()?);
            return Some(escape.len());
        }
        "&amp;" => '&',
        "&lt;" => '<',
        "&gt;" => '>',
        "&quot;" => '"',
        "&apos;" | "\\'" => '\'',
        entity if let Some(number) = entity.strip_prefix("&#").and_then(|rest| rest.strip_suffix(';')) => {
            let (digits, radix) = number.strip_prefix('x').map_or((number, 10), |hex| (hex, 16));
            char::from_u32(u32::from_str_radix(digits, radix).ok()?)?
        }
        json => serde_json::from_str(&format!("\"{json}\"")).ok()?,
    };
    out.extend(character.encode_utf8(&mut [0; 4]).bytes());
    Some(escape.len())
}

/// A surrogate pair.
const LONGEST_ESCAPE: usize = 12;
