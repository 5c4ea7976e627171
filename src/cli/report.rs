//! Pieces of the reports that people read: columns, times and counts. Pure.

use std::iter::once;

/// Indented lines whose cells stand below each other.
pub(super) fn columns<const N: usize>(
    header: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> Vec<String> {
    let rows: Vec<_> = once(header.map(str::to_owned)).chain(rows).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let widths: Vec<_> = (0..N).filter_map(width).collect();
    let line = |row: &[String; N]| {
        let cells = row.iter().map(|cell| cell.replace(char::is_control, " "));
        let cells = cells
            .zip(&widths)
            .map(|(cell, width)| format!("  {cell:width$}"));
        cells.collect::<String>().trim_end().to_owned()
    };
    rows.iter().map(line).collect()
}

pub(super) fn time(millis: Option<i64>) -> String {
    let time = millis.and_then(|millis| jiff::Timestamp::from_second(millis / 1000).ok());
    time.map_or_else(|| "-".to_owned(), |time| time.to_string())
}

/// "1 row", "2 rows".
pub(super) fn counted(count: u64, thing: &str) -> String {
    format!("{count} {thing}{}", if count == 1 { "" } else { "s" })
}

/// Those of the counts that are not zero, as in "2 missing, 1 extra".
pub(super) fn tally(counts: &[(u64, &str)]) -> String {
    let counts = counts.iter().filter(|(count, _)| *count > 0);
    Vec::from_iter(counts.map(|(count, word)| format!("{count} {word}"))).join(", ")
}
