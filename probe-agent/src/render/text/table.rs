//! Aligned columns.

use comfy_table::{CellAlignment, ColumnConstraint, Table, Width, presets};

use super::style::DIM;

/// A heading that starts with `>` aligns its column to the right.
pub fn render(headings: &[&str], rows: &[Vec<String>]) -> String {
    let titles = headings.iter().map(|heading| DIM.on(heading.trim_start_matches('>'))).collect();
    let columns = headings.iter().map(|heading| Column {
        is_right: heading.starts_with('>'),
        width: 0,
        padding: (2, 0),
    });
    lay_out(columns, std::iter::once(titles).chain(rows.iter().cloned())) + "\n"
}

/// One row of a table that is printed as it grows, so that its widths are set beforehand. A negative one aligns to the left.
pub fn row(widths: &[i16], cells: Vec<String>) -> String {
    let column = |width: &i16| Column {
        is_right: *width > 0,
        width: width.unsigned_abs(),
        padding: if *width > 0 { (0, 1) } else { (1, 0) },
    };
    lay_out(widths.iter().map(column), [cells])
}

struct Column {
    is_right: bool,
    /// At least; a longer cell widens it.
    width: u16,
    padding: (u16, u16),
}

fn lay_out(columns: impl Iterator<Item = Column>, rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).add_rows(rows);
    for (column, Column { is_right, width, padding }) in table.column_iter_mut().zip(columns) {
        let least = ColumnConstraint::LowerBoundary(Width::Fixed(width + padding.0 + padding.1));
        column.set_padding(padding).set_constraint(least);
        column.set_cell_alignment(if is_right { CellAlignment::Right } else { CellAlignment::Left });
    }
    table.trim_fmt()
}
