//! Keeps a relay's text from acting on a terminal.

use crate::pattern::pattern;

/// Replaces what a terminal would act on: control characters, and the marks that reorder or hide text.
pub fn printable(text: &str) -> String {
    let acts = |c: char| c.is_control() || is_invisible(c);
    text.chars().map(|c| if acts(c) { char::REPLACEMENT_CHARACTER } else { c }).collect()
}

/// The marks that reorder or hide text, and take no room themselves.
pub fn is_invisible(c: char) -> bool {
    matches!(c, '\u{00ad}' | '\u{034f}' | '\u{115f}' | '\u{1160}' | '\u{3164}' | '\u{ffa0}')
        || matches!(c, '\u{061c}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{feff}')
        || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{2069}')
}

/// The words that people read on a page or in a plain error body.
pub fn strip_tags(text: &str) -> String {
    pattern!(r"<[^<>]{0,200}>").replace_all(text, " ").into_owned()
}
