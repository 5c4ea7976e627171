//! Rows on their way to the server, as text: in the lines of a `COPY`, or in the parameters of a statement. Pure.
//!
//! Text is used rather than the binary form, so that the target's column may be of any type that can hold the value.

use tokio_postgres::types::Type;

use super::table::{Column, Table};
use crate::db::postgres::session::Parameter;
use crate::db::postgres::sql::list;
use crate::target::{Refusal, Row, Shape};

pub(super) fn malformed() -> Refusal {
    Refusal::because("a value is not of the type that its schema declares")
}

/// Arrays of text, which the queries about one write all take as `$1`, `$2` and so on.
#[derive(Default)]
pub(super) struct Parameters(Vec<Vec<Option<String>>>);

impl Parameters {
    /// Adds these columns of the rows. Gives a relation with a column `c<field>` for each, `copy`, and the row's
    /// number `n`. If a row changes its key, there is also `old<field>` for each column that can find the old row.
    pub(super) fn add<'a>(
        &mut self,
        shape: &Shape,
        table: &Table,
        columns: impl Iterator<Item = &'a Column>,
        rows: &[Row],
    ) -> Result<String, Refusal> {
        let first = self.0.len();
        let mut names = self.add_values(shape, "c", columns.collect(), rows.iter().map(|row| row.image))?;
        if rows.iter().any(|row| row.replaces.is_some()) {
            let needs_whole_row = table.keyless || table.has_respellable_key();
            let finding = table.columns.iter().filter(|column| column.is_key || needs_whole_row).collect();
            let old_images = rows.iter().map(|row| row.replaces.unwrap_or(row.image));
            names.extend(self.add_values(shape, "old", finding, old_images)?);
        }
        if table.keyless {
            self.0.push(rows.iter().map(|row| Some(shape.copy(row.key).to_string())).collect());
            names.push("copy".to_owned());
        }
        let arrays = list((first..self.0.len()).map(|place| format!("${}", place + 1)));
        Ok(format!("(SELECT * FROM unnest({arrays}) WITH ORDINALITY AS u ({}, n))", names.join(", ")))
    }

    fn add_values<'a>(
        &mut self,
        shape: &Shape,
        prefix: &str,
        columns: Vec<&Column>,
        images: impl ExactSizeIterator<Item = &'a [u8]>,
    ) -> Result<Vec<String>, Refusal> {
        let mut arrays = vec![Vec::with_capacity(images.len()); columns.len()];
        for image in images {
            let values: Vec<_> = shape.row.values(image).collect();
            for (array, column) in arrays.iter_mut().zip(&columns) {
                let value = *values.get(column.field).ok_or_else(malformed)?;
                array.push(value.map(|value| text_of(column, value).ok_or_else(malformed)).transpose()?);
            }
        }
        self.0.extend(arrays);
        Ok(columns.iter().map(|column| format!("{prefix}{}", column.field)).collect())
    }

    pub(super) fn typed(&self) -> Vec<Parameter<'_>> {
        self.0.iter().map(|array| (array as _, Type::TEXT_ARRAY)).collect()
    }
}

fn text_of(column: &Column, mut value: &[u8]) -> Option<String> {
    let mut text = Vec::new();
    column.format.put(&mut text, &mut value)?;
    String::from_utf8(text).ok()
}

/// Appends these columns of a row in `COPY`'s text format, without the line's end. `None` if it is malformed.
#[inline]
pub(super) fn put_line(out: &mut Vec<u8>, shape: &Shape, columns: &[&Column], mut image: &[u8]) -> Option<()> {
    let mut columns = columns.iter().enumerate().peekable();
    for (place, field) in shape.row.fields.iter().enumerate() {
        let value = field.take(&mut image)?;
        let Some((written, column)) = columns.next_if(|(_, column)| column.field == place) else { continue };
        out.extend((written > 0).then_some(b'\t'));
        let start = out.len();
        match value {
            None => out.extend_from_slice(b"\\N"),
            Some(mut value) => column.format.put(out, &mut value).map(|()| escape_from(out, start))?,
        }
    }
    Some(())
}

#[inline]
fn escape_from(out: &mut Vec<u8>, start: usize) {
    if !out[start..].iter().fold(false, |found, byte| found | matches!(byte, b'\\' | b'\t' | b'\n' | b'\r')) {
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
