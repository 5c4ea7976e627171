//! One row of a read: what is selected for it, and the form in which the core takes it.
//!
//! Invariant: a value far larger than any event is not fetched. The server sends NULL for it, and a checksum.

use super::{Selection, SqlType, list};
use crate::event::row::{Fault, RowBuilder};
use crate::event::unfit::Unfit;
use crate::plan::Table;
use crate::plan::column::Conversion;
use crate::source::{BadRow, Read, Row};

/// UTF-32 shrinks by this much on its way to UTF-8.
const SHRINKAGE: usize = 4;
const LEAST_BUDGET: usize = 4 << 20;

struct Selected<T: SqlType> {
    field: usize,
    codec: T::Codec,
    /// The place of its checksum, if it can be large.
    checksum: Option<usize>,
}

pub(crate) struct RowDecoder<'a, T: SqlType> {
    builder: RowBuilder<'a>,
    selected: Vec<Selected<T>>,
    /// For a `SELECT`: the fields in their order, and then the checksums. More may follow.
    pub(crate) columns: String,
    has_expected: bool,
    is_message: bool,
}

impl<'a, T: SqlType> RowDecoder<'a, T> {
    pub(crate) fn new(table: &'a Table, read: Read, max_event_bytes: usize) -> Self {
        let budget = SHRINKAGE.saturating_mul(max_event_bytes).max(LEAST_BUDGET);
        let fields = read.fields(table);
        let mut values = Vec::new();
        let mut checksums = Vec::new();
        let mut selected = Vec::new();
        for &field in &fields {
            let column = &table.row.columns[field];
            let sql_type = T::of(&column.data_type);
            let is_hashed = matches!(column.conversion, Conversion::Hashed(_));
            let Selection { value, checksum } = sql_type.selection(&column.name, (!is_hashed).then_some(budget));
            let place = checksum.is_some().then_some(fields.len() + checksums.len());
            selected.push(Selected { field, codec: sql_type.codec(&column.conversion), checksum: place });
            checksums.extend(checksum);
            values.push(value);
        }
        let is_message = matches!(read, Read::Messages(_));
        // An event that is written again with the same id and contents still differs in its place in the order.
        let order = table.entry.needs.column.iter().filter(|_| is_message).map(|column| T::identifier(&column.name));
        Self {
            builder: table.row_builder(),
            selected,
            columns: list(values.into_iter().chain(checksums).chain(order)),
            has_expected: matches!(read, Read::Images { expected: Some(_), .. }),
            is_message,
        }
    }

    /// No server here says who wrote a row, so a message's digest stands for its writer.
    #[inline]
    pub(crate) fn decode(&mut self, values: &[T::Value]) -> Row<'_> {
        let (values, is_expected) = match values.split_last() {
            Some((last, values)) if self.has_expected => (values, T::integer(last) == Some(1)),
            _ => (values, true),
        };
        let image = match self.build(values) {
            Ok(()) => Ok(self.builder.image.as_slice()),
            Err(fault) => Err(BadRow { fault, digest: T::digest(values) }),
        };
        Row {
            key: &self.builder.key,
            image,
            is_expected,
            writer: if self.is_message { T::digest(values) } else { 0 },
            place: 0,
        }
    }

    #[inline]
    fn build(&mut self, values: &[T::Value]) -> Result<(), Fault> {
        self.builder.start();
        for (place, Selected { field, codec, checksum }) in self.selected.iter().enumerate() {
            let is_left_out = || checksum.is_some_and(|place| !values.get(place).is_some_and(T::is_null));
            match values.get(place) {
                Some(value) if T::is_null(value) && is_left_out() => {
                    self.builder.put(*field, |_| Err(Unfit::TooLarge))?
                }
                Some(value) if T::is_null(value) => self.builder.put_null(*field)?,
                Some(value) => self.builder.put(*field, |image| T::put(codec, image, value))?,
                None => self.builder.put(*field, |_| Err(Unfit::Malformed))?,
            }
        }
        self.builder.finish()
    }
}
