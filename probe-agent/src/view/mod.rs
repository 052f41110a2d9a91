//! Text for people. It carries colours, which the output stream drops for pipes and under `NO_COLOR`.

pub mod demo;
pub mod explain;
pub mod figures;
pub mod live;
pub mod probe;
pub mod report;
mod sparkline;
pub mod style;
pub mod summary;
pub mod table;
pub mod watch;

use probe_core::units::human_ms;

/// A time, or a dash where it was not measured.
pub fn time(ms: Option<f64>) -> String {
    ms.map_or("–".into(), human_ms)
}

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

const LABEL_WIDTH: usize = 11;
