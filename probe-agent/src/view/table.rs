//! Aligned columns.

use textwrap::core::display_width;

use super::style::DIM;

/// A heading that starts with `>` aligns its column to the right.
pub fn render(headings: &[&str], rows: &[Vec<String>]) -> String {
    let titles: Vec<String> =
        headings.iter().map(|heading| DIM.on(heading.trim_start_matches('>'))).collect();
    let all = || std::iter::once(&titles).chain(rows);
    let widths: Vec<usize> = (0..headings.len())
        .map(|column| {
            all().filter_map(|row| row.get(column)).map(|cell| display_width(cell)).max().unwrap_or(0)
        })
        .collect();
    let line = |row: &Vec<String>| {
        let cells = row.iter().zip(&widths).zip(headings).map(|((cell, width), heading)| {
            let padding = " ".repeat(width - display_width(cell));
            if heading.starts_with('>') { format!("  {padding}{cell}") } else { format!("  {cell}{padding}") }
        });
        format!("{}\n", cells.collect::<String>().trim_end())
    };
    all().map(line).collect()
}
