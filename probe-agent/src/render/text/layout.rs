//! Labels and wrapped text.

use super::style;

/// The terminal's width, within what reads well.
pub fn width() -> usize {
    terminal_size::terminal_size().map_or(100, |(width, _)| usize::from(width.0)).clamp(60, 110)
}

/// A label, and text that wraps beside it.
pub fn field(label: &str, text: &str) -> String {
    paragraph(&format!("  {} ", style::DIM.on(format!("{label:<LABEL_WIDTH$}"))), text)
}

/// Text that wraps to hang under the end of `lead`.
pub fn paragraph(lead: &str, text: &str) -> String {
    let indent = " ".repeat(textwrap::core::display_width(lead));
    let options =
        textwrap::Options::new(width()).initial_indent(lead).subsequent_indent(&indent).break_words(false);
    textwrap::fill(text, options.word_splitter(textwrap::WordSplitter::NoHyphenation)) + "\n"
}

pub const LABEL_WIDTH: usize = 11;
