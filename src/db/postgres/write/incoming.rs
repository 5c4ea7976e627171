//! Rows on their way to the server, as the lines of a `COPY` or a statement's parameters. Pure.
//!
//! They go as text, so that the target's column may be of any type that can hold the value.

use std::error::Error;
use std::ops::Range;

use bytes::BytesMut;
use tokio_postgres::types::{IsNull, ToSql, Type, to_sql_checked};

use super::table::{PgColumn, PgTable};
use crate::config::ident;
use crate::db::postgres::session::Parameter;
use crate::db::postgres::sql::list;
use crate::db::write::malformed;
use crate::event::original::{Cell, Original};
use crate::target::{EventRow, Refusal, Verdict, WriteResult};

/// Arrays of text, which the queries about one write all take as `$1`, `$2` and so on.
#[derive(Default)]
pub(super) struct TextArrays(Vec<TextArray>);

/// All of its texts share one buffer.
#[derive(Debug, Clone, Default)]
pub(super) struct TextArray {
    texts: String,
    items: Vec<Option<Range<usize>>>,
}

impl TextArray {
    #[inline]
    fn push(&mut self, text: Option<&str>) {
        let start = self.texts.len();
        self.texts.push_str(text.unwrap_or_default());
        self.items.push(text.map(|_| start..self.texts.len()));
    }

    #[inline]
    pub(super) fn get(&self, place: usize) -> Option<&str> {
        self.items[place].clone().map(|range| &self.texts[range])
    }
}

impl ToSql for TextArray {
    fn to_sql(
        &self,
        of_type: &Type,
        out: &mut BytesMut,
    ) -> Result<IsNull, Box<dyn Error + Sync + Send>> {
        let text = |place| self.get(place).map(str::as_bytes);
        Vec::from_iter((0..self.items.len()).map(text)).to_sql(of_type, out)
    }

    fn accepts(of_type: &Type) -> bool {
        *of_type == Type::TEXT_ARRAY
    }

    to_sql_checked!();
}

impl TextArrays {
    /// Adds the wanted columns of the rows. Gives a relation with a column `c<field>` for each,
    /// `copy`, and the row's number `n`. If a row changes its key, there is also `old<field>` for
    /// each column that can find the old row.
    pub(super) fn add(
        &mut self,
        table: &PgTable,
        is_wanted: impl Fn(&PgColumn) -> bool,
        rows: &[EventRow],
    ) -> WriteResult<String> {
        let first = self.0.len();
        let columns: Vec<_> = table.columns.iter().filter(|it| is_wanted(it)).collect();
        let mut names: Vec<_> = columns.iter().map(|it| format!("c{}", it.field)).collect();
        let images = rows.iter().map(|row| row.image);
        self.0.extend(texts_by_column(table, &columns, images)?);
        if rows.iter().any(|row| row.replaces.is_some()) {
            let needs_whole_row = table.is_keyless || table.has_respellable_key();
            let finds = |column: &&PgColumn| column.is_key || needs_whole_row;
            let columns: Vec<_> = table.columns.iter().filter(finds).collect();
            names.extend(columns.iter().map(|it| format!("old{}", it.field)));
            let old_images = rows.iter().map(|row| row.replaces.unwrap_or(row.image));
            self.0.extend(texts_by_column(table, &columns, old_images)?);
        }
        if table.is_keyless {
            let mut copies = TextArray::default();
            for row in rows {
                copies.push(Some(&table.mapping.copy(row.key).to_string()));
            }
            self.0.push(copies);
            names.push("copy".to_owned());
        }
        // In a `FROM` clause, each array would first be copied to a table of its own.
        let unnest = |(name, number)| format!("unnest(${number}) AS {name}");
        let (arrays, count) = (list(names.iter().zip(first + 1..).map(unnest)), rows.len());
        Ok(format!(
            "(SELECT {arrays}, generate_series(1::int8, {count}) AS n)"
        ))
    }

    pub(super) fn typed(&self) -> Vec<Parameter<'_>> {
        let arrays = self.0.iter();
        arrays.map(|array| (array as _, Type::TEXT_ARRAY)).collect()
    }
}

pub(super) fn texts_by_column<'a>(
    table: &PgTable,
    columns: &[&PgColumn],
    images: impl Iterator<Item = &'a [u8]>,
) -> Result<Vec<TextArray>, Refusal> {
    let mut arrays = vec![TextArray::default(); columns.len()];
    let (mut cells, mut text) = (Vec::new(), Vec::new());
    for image in images {
        cells.clear();
        cells.extend(table.mapping.row.cells(image));
        for (array, column) in arrays.iter_mut().zip(columns) {
            let cell = *cells.get(column.field).ok_or_else(malformed)?;
            text.clear();
            let has_text = put_text(&mut text, table, column, cell)?;
            check_no_zero_byte(&text, table, column)?;
            let text = str::from_utf8(&text).map_err(|_| malformed())?;
            array.push(has_text.then_some(text));
        }
    }
    Ok(arrays)
}

/// Appends the text that the column is to get for a cell. `false` for NULL.
#[inline]
fn put_text(
    out: &mut Vec<u8>,
    table: &PgTable,
    column: &PgColumn,
    cell: Cell,
) -> Result<bool, Refusal> {
    let holds = |original: Original| column.sql_type.holds(original);
    if let Some(text) = table.mapping.original(column.field, cell, holds)? {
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
    table: &PgTable,
    columns: &[&PgColumn],
    image: &[u8],
) -> Verdict {
    let mut cells = table.mapping.row.cells(image).enumerate();
    for (written, column) in columns.iter().enumerate() {
        let found = cells.find(|(field, _)| *field == column.field);
        let (_, cell) = found.ok_or_else(malformed)?;
        if written > 0 {
            out.push(b'\t');
        }
        let start = out.len();
        if put_text(out, table, column, cell)? {
            if has_special_byte(&out[start..]) {
                check_no_zero_byte(&out[start..], table, column)?;
                escape_from(out, start);
            }
        } else {
            out.extend_from_slice(b"\\N");
        }
    }
    Ok(())
}

/// The server refuses one too, but does not say in which column.
fn check_no_zero_byte(text: &[u8], table: &PgTable, column: &PgColumn) -> Verdict {
    if !text.contains(&0) {
        return Ok(());
    }
    Err(Refusal::because(format!(
        "column {} of {} cannot hold the value: PostgreSQL has no text with a zero byte (0x00)",
        ident(&column.name),
        table.name
    )))
}

#[inline]
fn has_special_byte(text: &[u8]) -> bool {
    text.iter().fold(false, |found, byte| {
        found | matches!(byte, 0 | b'\\' | b'\t' | b'\n' | b'\r')
    })
}

fn escape_from(out: &mut Vec<u8>, start: usize) {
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
