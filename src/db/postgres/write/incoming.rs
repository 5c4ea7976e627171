//! Rows on their way to the server, as text: in the lines of a `COPY`, or in the parameters of a
//! statement. Pure.
//!
//! Text is used rather than the binary form, so that the target's column may be of any type that
//! can hold the value.

use tokio_postgres::types::Type;

use super::table::{PgColumn, PgTable};
use crate::db::postgres::session::Parameter;
use crate::db::postgres::sql::list;
use crate::db::write::proof::malformed;
use crate::event::original::Cell;
use crate::target::{Refusal, Row, TableMapping};

/// Arrays of text, which the queries about one write all take as `$1`, `$2` and so on.
#[derive(Default)]
pub(super) struct Parameters(Vec<Vec<Option<String>>>);

impl Parameters {
    /// Adds these columns of the rows. Gives a relation with a column `c<field>` for each, `copy`,
    /// and the row's number `n`. If a row changes its key, there is also `old<field>` for each
    /// column that can find the old row.
    pub(super) fn add<'a>(
        &mut self,
        mapping: &TableMapping,
        table: &PgTable,
        columns: impl Iterator<Item = &'a PgColumn>,
        rows: &[Row],
    ) -> Result<String, Refusal> {
        let first = self.0.len();
        let mut names = self.add_values(
            mapping,
            "c",
            columns.collect(),
            rows.iter().map(|row| row.image),
        )?;
        if rows.iter().any(|row| row.replaces.is_some()) {
            let needs_whole_row = table.is_keyless || table.has_respellable_key();
            let finding = table
                .columns
                .iter()
                .filter(|column| column.is_key || needs_whole_row)
                .collect();
            let old_images = rows.iter().map(|row| row.replaces.unwrap_or(row.image));
            names.extend(self.add_values(mapping, "old", finding, old_images)?);
        }
        if table.is_keyless {
            self.0.push(
                rows.iter()
                    .map(|row| Some(mapping.copy(row.key).to_string()))
                    .collect(),
            );
            names.push("copy".to_owned());
        }
        let arrays = list((first..self.0.len()).map(|place| format!("${}", place + 1)));
        Ok(format!(
            "(SELECT * FROM unnest({arrays}) WITH ORDINALITY AS u ({}, n))",
            names.join(", ")
        ))
    }

    fn add_values<'a>(
        &mut self,
        mapping: &TableMapping,
        prefix: &str,
        columns: Vec<&PgColumn>,
        images: impl ExactSizeIterator<Item = &'a [u8]>,
    ) -> Result<Vec<String>, Refusal> {
        let mut arrays = vec![Vec::with_capacity(images.len()); columns.len()];
        for image in images {
            let cells: Vec<_> = mapping.row.cells(image).collect();
            for (array, column) in arrays.iter_mut().zip(&columns) {
                let mut text = Vec::new();
                let cell = *cells.get(column.field).ok_or_else(malformed)?;
                let has_text = put_text(&mut text, mapping, column, cell)?;
                let text = String::from_utf8(text).map_err(|_| malformed())?;
                array.push(has_text.then_some(text));
            }
        }
        self.0.extend(arrays);
        Ok(columns
            .iter()
            .map(|column| format!("{prefix}{}", column.field))
            .collect())
    }

    pub(super) fn typed(&self) -> Vec<Parameter<'_>> {
        self.0
            .iter()
            .map(|array| (array as _, Type::TEXT_ARRAY))
            .collect()
    }
}

/// Appends the text that the column is to get for a cell. `false` for NULL.
#[inline]
fn put_text(
    out: &mut Vec<u8>,
    mapping: &TableMapping,
    column: &PgColumn,
    cell: Cell,
) -> Result<bool, Refusal> {
    if let Some(text) = mapping.original(column.field, cell, |original| {
        column.sql_type.holds(original)
    })? {
        column.format.put_original(out, text);
        return Ok(true);
    }
    let Some(mut value) = cell.value else {
        return Ok(false);
    };
    column.format.put(out, &mut value).ok_or_else(malformed)?;
    Ok(true)
}

/// Appends these columns of an image in `COPY`'s text format, without the line's end.
#[inline]
pub(super) fn put_line(
    out: &mut Vec<u8>,
    mapping: &TableMapping,
    columns: &[&PgColumn],
    image: &[u8],
) -> Result<(), Refusal> {
    let mut cells = mapping.row.cells(image).enumerate();
    for (written, column) in columns.iter().enumerate() {
        let (_, cell) = cells
            .find(|(field, _)| *field == column.field)
            .ok_or_else(malformed)?;
        if written > 0 {
            out.push(b'\t');
        }
        let start = out.len();
        if put_text(out, mapping, column, cell)? {
            escape_from(out, start);
        } else {
            out.extend_from_slice(b"\\N");
        }
    }
    Ok(())
}

#[inline]
fn escape_from(out: &mut Vec<u8>, start: usize) {
    if !out[start..].iter().fold(false, |found, byte| {
        found | matches!(byte, b'\\' | b'\t' | b'\n' | b'\r')
    }) {
        return;
    }
    for byte in out.split_off(start) {
        match byte {
            b'\\' => out.extend(b"\\\\"),
            b'\t' => out.extend(b"\\t"),
            b'\n' => out.extend(b"\\n"),
            b'\r' => out.extend(b"\\r"),
            _ => out.push(byte),
        }
    }
}
