//! What the commands that only look share: columns of text, and an exit status that tells the truth.

use serde::Serialize;

use super::{Common, output};
use crate::error::Result;
use crate::stop;

/// Prints a report. A reader that has gone does not change the command's status.
pub(super) fn print<R: Serialize>(common: &Common, report: &R, text: impl FnOnce(&R) -> Vec<String>) -> Result<()> {
    output::despite_closed_pipe(if common.json { output::json(report) } else { output::line(text(report).join("\n")) })
}

/// Lets a signal end the work in an orderly way, so that its temporary store is removed, but never with status 0.
pub(super) fn interruptibly<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    stop::on_signals(true).and_then(|()| work())
}

/// Indented lines whose cells stand below each other.
pub(super) fn columns<const N: usize>(header: [&str; N], rows: impl Iterator<Item = [String; N]>) -> Vec<String> {
    let rows: Vec<_> = std::iter::once(header.map(str::to_owned)).chain(rows).collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    let line = |row: &[String; N]| {
        let cells =
            row.iter().zip(widths).map(|(cell, width)| format!("  {:width$}", cell.replace(char::is_control, " ")));
        cells.collect::<String>().trim_end().to_owned()
    };
    rows.iter().map(line).collect()
}

/// "1 row", "2 rows".
pub(super) fn counted(count: u64, thing: &str) -> String {
    format!("{count} {thing}{}", if count == 1 { "" } else { "s" })
}

/// Those of the counts that are not zero, as in "2 missing, 1 extra".
pub(super) fn tally(counts: &[(u64, &str)]) -> String {
    let parts: Vec<_> =
        counts.iter().filter(|(count, _)| *count > 0).map(|(count, word)| format!("{count} {word}")).collect();
    parts.join(", ")
}
