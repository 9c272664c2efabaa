//! Columns of figures with a name after them.

use std::io::{self, Write};

use regraft::numbers::quantity;

/// Every column but the last is aligned to the right.
pub fn write<const N: usize>(out: &mut impl Write, rows: &[[String; N]]) -> io::Result<()> {
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: [usize; N] = std::array::from_fn(width);
    for row in rows {
        std::iter::zip(&row[..N - 1], widths).try_for_each(|(cell, width)| write!(out, "{cell:>width$}  "))?;
        writeln!(out, "{}", row[N - 1])?;
    }
    Ok(())
}

/// The first `top` items, or all if that is 0, and the rest.
pub fn split_top<T>(items: &[T], top: usize) -> (&[T], &[T]) {
    items.split_at(if top == 0 { items.len() } else { top.min(items.len()) })
}

/// Stands for the items that were not listed.
pub fn others(count: usize) -> String {
    format!("({}; --top 0 lists all)", quantity(count, "other"))
}
