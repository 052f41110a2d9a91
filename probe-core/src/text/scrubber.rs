//! Removes what we sent in confidence from what a relay says back.

use std::collections::HashSet;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};

use super::decode::Decoded;
use super::printable::{printable, strip_tags};
use crate::pattern::pattern;

/// What stands in place of a secret.
pub const REDACTED: &str = "[redacted]";

/// Every string that a relay sent passes through here before it enters a trace.
///
/// A secret is found whole or in part, in any letter case, escaped up to three times, and in base64 or hex.
///
/// ```
/// let mut scrubber = probe_core::text::Scrubber::default();
/// scrubber.add("sk-4fJq9/ZxLr27");
/// assert_eq!(scrubber.clean("bad key sk-4fJq9%2FZxLr27", 80), "bad key [redacted]");
/// ```
#[derive(Clone, Default)]
pub struct Scrubber {
    /// Those that are too short to have parts. Each is hidden only where it stands as a word.
    words: Vec<Vec<u8>>,
    runs: Vec<Arc<Runs>>,
    /// To tell a masked key of ours from someone else's.
    endings: Vec<String>,
}

/// Runs of one width from one secret. Any of them gives a part of it away.
struct Runs {
    width: usize,
    /// A run was taken at every so many bytes.
    stride: usize,
    /// Each run's bytes, packed into a number.
    packed: HashSet<u128>,
}

impl Scrubber {
    /// Adds a key, or any other value that may be a credential.
    pub fn add(&mut self, secret: &str) {
        if secret.len() >= SHORTEST_SECRET && secret.len() <= LONGEST_CREDENTIAL {
            self.endings.push(secret.into());
            let hex: String = secret.bytes().map(|byte| format!("{byte:02x}")).collect();
            self.add_runs(hex.as_bytes(), 2 * REVEALING_RUN);
        }
        self.add_forms(secret, REVEALING_RUN);
    }

    /// Adds prose, such as a prompt. It takes a longer run of that to reveal anything, and short ones are in any sentence.
    pub fn add_prose(&mut self, prose: &str) {
        self.add_forms(prose, WIDEST_RUN);
        // An error page is quoted without its tags, and so without those of a prompt in it.
        if prose.contains('<') {
            self.add_forms(&strip_tags(prose), WIDEST_RUN);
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

    /// Overwrites each byte of a secret with `*`, so that all others keep their places. Returns whether there was any.
    pub fn overwrite(&self, bytes: &mut [u8]) -> bool {
        let hidden = self.hidden(bytes);
        bytes.iter_mut().zip(&hidden).filter(|(_, is_hidden)| **is_hidden).for_each(|(byte, _)| *byte = b'*');
        hidden.contains(&true)
    }

    /// Whether the text quotes a masked key, such as `sk-ab***wxyz`, that is none of ours.
    pub fn names_another_key(&self, text: &str) -> bool {
        pattern!(r"[A-Za-z0-9_-]{3,}\*{3,}([A-Za-z0-9_-]{3,})")
            .captures(text)
            .is_some_and(|masked| !self.endings.iter().any(|secret| secret.ends_with(&masked[1])))
    }

    fn add_forms(&mut self, secret: &str, width: usize) {
        let folded = fold(secret.as_bytes());
        match folded.len() {
            ..SHORTEST_SECRET => return,
            SHORTEST_SECRET..SHORTEST_RUN => self.words.push(folded),
            _ => self.add_runs(&folded, width),
        }
        if secret.len() <= LONGEST_CREDENTIAL {
            // Base64 takes bytes in threes, so how it spells a secret depends on where in a longer text that begins.
            for shift in 0..3 {
                let shifted = [&[0; 2][..shift], secret.as_bytes()].concat();
                // The characters at its ends share bits with its neighbours.
                let own = (shift * 8).div_ceil(6)..shifted.len() * 8 / 6;
                for engine in [STANDARD_NO_PAD, URL_SAFE_NO_PAD] {
                    self.add_runs(&engine.encode(&shifted).as_bytes()[own.clone()], WIDEST_RUN);
                }
            }
            self.add_runs(STANDARD_NO_PAD.encode(secret).as_bytes(), WIDEST_RUN);
        }
    }

    fn add_runs(&mut self, secret: &[u8], width: usize) {
        let secret = fold(secret);
        if secret.len() < SHORTEST_ENCODED {
            return;
        }
        let (width, stride) =
            (width.min(WIDEST_RUN).min(secret.len()), secret.len().div_ceil(MOST_RUNS).min(WIDEST_RUN));
        let packed = secret.windows(width).step_by(stride).map(pack);
        let alike = self.runs.iter_mut().filter(|runs| (runs.width, runs.stride) == (width, stride));
        match alike.filter_map(Arc::get_mut).next() {
            Some(runs) => runs.packed.extend(packed),
            None => self.runs.push(Arc::new(Runs { width, stride, packed: packed.collect() })),
        }
    }

    /// For each byte, whether it is part of a secret.
    fn hidden(&self, text: &[u8]) -> Vec<bool> {
        let mut hidden = vec![false; text.len()];
        for decoded in
            std::iter::successors(Some(Decoded::of(text)), Decoded::unescaped).take(1 + MOST_LAYERS)
        {
            for found in self.find(&decoded.bytes) {
                hidden[decoded.sources[found.start].start..decoded.sources[found.end - 1].end].fill(true);
            }
        }
        hidden
    }

    fn redact(&self, text: &str) -> String {
        let hidden = self.hidden(text.as_bytes());
        let mut out = String::with_capacity(text.len());
        let mut was_hidden = false;
        for (at, character) in text.char_indices() {
            let is_hidden = hidden[at..at + character.len_utf8()].contains(&true);
            match (is_hidden, std::mem::replace(&mut was_hidden, is_hidden)) {
                (false, _) => out.push(character),
                (true, false) => out.push_str(REDACTED),
                (true, true) => {}
            }
        }
        out
    }

    /// The ranges of `text` that hold a secret or a part of one.
    fn find(&self, text: &[u8]) -> Vec<std::ops::Range<usize>> {
        let (folded, places): (Vec<u8>, Vec<usize>) =
            (fold(text), (0..text.len()).filter(|&at| !is_filler(text[at])).collect());
        let unfold = |start: usize, end: usize| places[start]..places[end.min(places.len()) - 1] + 1;
        let mut found = Vec::new();
        for runs in &self.runs {
            let starts =
                folded.windows(runs.width).enumerate().filter(|(_, run)| runs.packed.contains(&pack(run)));
            // Between the runs that were taken, the secret may reach this much further each way.
            let margin = runs.stride - 1;
            found.extend(
                starts.map(|(start, _)| unfold(start.saturating_sub(margin), start + runs.width + margin)),
            );
        }
        let is_letter =
            |at: Option<usize>| at.and_then(|at| text.get(at)).is_some_and(u8::is_ascii_alphanumeric);
        for word in &self.words {
            let ranges =
                memchr::memmem::find_iter(&folded, word).map(|start| unfold(start, start + word.len()));
            found.extend(
                ranges.filter(|range| !is_letter(range.start.checked_sub(1)) && !is_letter(Some(range.end))),
            );
        }
        found
    }
}

/// Drops what changes when text is echoed: letter case, and white space, which a query writes as `+`.
fn fold(text: &[u8]) -> Vec<u8> {
    text.iter().filter(|byte| !is_filler(**byte)).map(u8::to_ascii_lowercase).collect()
}

fn is_filler(byte: u8) -> bool {
    byte.is_ascii_whitespace() || byte == b'+'
}

fn pack(run: &[u8]) -> u128 {
    run.iter().fold(0, |packed, byte| packed << 8 | u128::from(*byte))
}

/// Shorter keys are placeholders for servers that need none; hiding them would shred ordinary words.
const SHORTEST_SECRET: usize = 4;
/// Anything shorter also turns up inside other words.
const SHORTEST_RUN: usize = 8;
/// Of base64 or hex, which no ordinary word looks like.
const SHORTEST_ENCODED: usize = 6;
/// Providers themselves print up to 8 characters of a key.
const REVEALING_RUN: usize = 10;
/// What fits in a `u128`.
const WIDEST_RUN: usize = 16;
/// Past this, runs are taken at intervals, so that a prompt of megabytes takes little memory.
const MOST_RUNS: usize = 1 << 16;
/// Above the largest JWTs.
const LONGEST_CREDENTIAL: usize = 8192;
const MOST_LAYERS: usize = 3;

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: &str = "sk-Zq81LmPw77aaXc0rT5/kYu93";

    fn hiding(secret: &str) -> Scrubber {
        let mut scrubber = Scrubber::default();
        scrubber.add(secret);
        scrubber
    }

    #[test]
    fn a_whole_cut_or_escaped_key_is_hidden() {
        assert_eq!(hiding(KEY).clean(&format!("bad key {KEY}!"), 99), "bad key [redacted]!");
        assert_eq!(hiding(KEY).clean(&format!("key {}", &KEY[..15]), 99), "key [redacted]");
        assert_eq!(hiding(KEY).clean(&KEY.replace('/', "%2F"), 99), "[redacted]");
    }

    #[test]
    fn a_secret_is_hidden_however_it_was_encoded() {
        for secret in [KEY, "a/b+c=d&e<f", "s3cr/t", "пароль 😀 é"] {
            let each_byte = |spell: fn(u8) -> String| secret.bytes().map(spell).collect::<String>();
            let percent = each_byte(|byte| format!("%{byte:02X}"));
            for echo in [
                secret.to_ascii_uppercase(),
                secret.replace(' ', "+").replace('/', "\\/"),
                secret.replace('&', "&amp;").replace('<', "&lt;"),
                secret.encode_utf16().map(|unit| format!("\\u{unit:04x}")).collect(),
                secret.chars().map(|c| format!("&#{};", u32::from(c))).collect(),
                percent.to_lowercase(),
                percent.replace('%', "%25"),
                percent,
                each_byte(|byte| format!("{byte:02x}")),
                STANDARD_NO_PAD.encode(secret),
            ] {
                assert_eq!(
                    hiding(secret).clean(&format!("got: {echo}; bye"), 999),
                    "got: [redacted]; bye",
                    "{echo}"
                );
            }
        }
        for before in ["", "a", "Bearer k"] {
            let echo = hiding(KEY).clean(&URL_SAFE_NO_PAD.encode(format!("{before}{KEY}")), 99);
            assert!(echo.replace("[redacted]", "").len() <= before.len() * 4 / 3 + 6, "{echo}");
        }
    }

    #[test]
    fn a_short_secret_is_hidden_at_any_place_in_base64() {
        for before in
            ["s=", ": s=", "cookie: s="].map(|before| before.to_owned()).into_iter().chain(["abc".into()])
        {
            assert!(
                hiding("SECRET")
                    .clean(&STANDARD_NO_PAD.encode(before + "SECRET;"), 99)
                    .contains("[redacted]")
            );
        }
    }

    #[test]
    fn a_prompt_is_hidden_without_its_tags_too() {
        let prompt = "<patient>Jo Bloggs</patient> <dx>flu</dx> <id>078-05-1120</id>";
        let mut scrubber = Scrubber::default();
        scrubber.add_prose(prompt);
        assert_eq!(scrubber.clean(&strip_tags(&format!("<p>Error: {prompt}</p>")), 99), "Error: [redacted]");
    }

    #[test]
    fn a_short_secret_is_hidden_as_a_word_and_leaves_other_words_alone() {
        assert_eq!(
            hiding("dark").clean("theme=dark; darkness, radar key", 99),
            "theme=[redacted]; darkness, radar key"
        );
    }

    #[test]
    fn any_sentence_of_a_prompt_is_hidden_whatever_its_size() {
        for lines in [1, 100_000] {
            let line = |n: u32| format!("Patient {n} owes us {} pounds.\n", n * 7919 % 1000);
            let mut scrubber = Scrubber::default();
            scrubber.add_prose(&(0..lines).map(line).collect::<String>());
            let echo = serde_json::to_string(&(line(lines - 1) + &line(0))).unwrap();
            let shown = scrubber.clean(&format!("The content filter refuses this request: {echo}"), 200);
            assert!(shown.starts_with("The content filter") && !shown.contains("owes"), "{shown}");
        }
    }

    #[test]
    fn shortening_never_leaves_a_piece_of_the_key() {
        let text = format!("12345 {KEY} 12345");
        assert_eq!(hiding(KEY).clean(&text, 12), "12345 [redac…");
        assert_eq!(hiding(KEY).clean_tail(&text, 12), "…acted] 12345");
    }

    #[test]
    fn escapes_and_direction_marks_become_inert() {
        assert_eq!(hiding(KEY).clean("a\x1b[2J\u{9b}b\u{202e}\r\nc", 99), "a\u{fffd}[2J\u{fffd}b\u{fffd} c");
    }

    #[test]
    fn a_masked_key_is_told_from_ours() {
        assert!(hiding(KEY).names_another_key("Incorrect API key provided: sk-abc*****wxyz."));
        assert!(!hiding(KEY).names_another_key("Incorrect API key provided: sk-Zq8*****Yu93."));
        assert!(!hiding(KEY).names_another_key("Incorrect API key"));
    }
}
