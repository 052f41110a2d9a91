//! Makes a relay's text safe to keep and to show.

use std::collections::HashSet;

/// Removes secrets from text. Every string that a relay sent passes through here before it enters a trace.
#[derive(Clone, Default)]
pub struct Scrubber {
    secrets: Vec<Secret>,
}

#[derive(Clone)]
struct Secret {
    whole: String,
    /// Every run of `width` bytes, so that a key that was cut or partly escaped is still found.
    runs: HashSet<Vec<u8>>,
    width: usize,
}

impl Scrubber {
    pub fn add(&mut self, secret: &str) {
        if secret.len() >= SHORTEST_SECRET {
            let width = secret.len().min(REVEALING_RUN);
            let runs = secret.as_bytes().windows(width).map(<[u8]>::to_vec).collect();
            self.secrets.push(Secret { whole: secret.into(), runs, width });
        }
    }

    /// One printable line of at most `max_chars`, with no secret in it.
    pub fn clean(&self, text: &str, max_chars: usize) -> String {
        // Secrets go first, so that neither folding nor cutting can hide one from the search.
        let head = &text[..text.floor_char_boundary(max_chars * 16)];
        let line = printable(&self.redact(head).split_whitespace().collect::<Vec<_>>().join(" "));
        match line.char_indices().nth(max_chars) {
            Some((cut, _)) => format!("{}…", &line[..cut]),
            None => line,
        }
    }

    /// Like [`Self::clean`], but keeps the end.
    pub fn clean_tail(&self, text: &str, max_chars: usize) -> String {
        let tail = &text[text.ceil_char_boundary(text.len().saturating_sub(max_chars * 16))..];
        let line = self.clean(tail, max_chars * 32);
        match line.char_indices().rev().nth(max_chars) {
            Some((cut, dropped)) => format!("…{}", &line[cut + dropped.len_utf8()..]),
            None => line,
        }
    }

    /// Whether the text quotes a masked key, such as `sk-ab***wxyz`, that is none of ours.
    pub fn names_another_key(&self, text: &str) -> bool {
        crate::pattern!(r"[A-Za-z0-9_-]{3,}\*{3,}([A-Za-z0-9_-]{3,})")
            .captures(text)
            .is_some_and(|masked| !self.secrets.iter().any(|secret| secret.whole.ends_with(&masked[1])))
    }

    fn redact(&self, text: &str) -> String {
        let mut hidden = vec![false; text.len()];
        for secret in &self.secrets {
            for (start, run) in text.as_bytes().windows(secret.width).enumerate() {
                if secret.runs.contains(run) {
                    hidden[start..start + secret.width].fill(true);
                }
            }
        }
        let mut out = String::with_capacity(text.len());
        for (at, character) in text.char_indices() {
            if !hidden[at] {
                out.push(character);
            } else if at == 0 || !hidden[at - 1] {
                out.push_str("[redacted]");
            }
        }
        out
    }
}

/// Replaces what a terminal would act on: control characters, and the marks that reorder or hide text.
pub fn printable(text: &str) -> String {
    let acts = |c: char| {
        c.is_control()
            || matches!(c, '\u{061c}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{feff}')
            || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{2069}')
    };
    text.chars().map(|c| if acts(c) { char::REPLACEMENT_CHARACTER } else { c }).collect()
}

/// Shorter keys are placeholders for servers that need none; hiding them would shred ordinary words.
const SHORTEST_SECRET: usize = 4;
/// Providers themselves print up to 8 characters of a key.
const REVEALING_RUN: usize = 10;

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: &str = "sk-Zq81LmPw77aaXc0rT5/kYu93";

    fn scrubber() -> Scrubber {
        let mut scrubber = Scrubber::default();
        scrubber.add(KEY);
        scrubber
    }

    #[test]
    fn a_whole_cut_or_escaped_key_is_hidden() {
        assert_eq!(scrubber().clean(&format!("bad key {KEY}!"), 99), "bad key [redacted]!");
        assert_eq!(scrubber().clean(&format!("key {}", &KEY[..15]), 99), "key [redacted]");
        assert_eq!(scrubber().clean(&KEY.replace('/', "%2F"), 99), "[redacted]%2FkYu93");
    }

    #[test]
    fn shortening_never_leaves_a_piece_of_the_key() {
        let text = format!("12345 {KEY} 12345");
        assert_eq!(scrubber().clean(&text, 12), "12345 [redac…");
        assert_eq!(scrubber().clean_tail(&text, 12), "…acted] 12345");
    }

    #[test]
    fn escapes_and_direction_marks_become_inert() {
        assert_eq!(scrubber().clean("a\x1b[2J\u{9b}b\u{202e}\r\nc", 99), "a\u{fffd}[2J\u{fffd}b\u{fffd} c");
    }

    #[test]
    fn a_masked_key_is_told_from_ours() {
        assert!(scrubber().names_another_key("Incorrect API key provided: sk-abc*****wxyz."));
        assert!(!scrubber().names_another_key("Incorrect API key provided: sk-Zq8*****Yu93."));
        assert!(!scrubber().names_another_key("Incorrect API key"));
    }
}
