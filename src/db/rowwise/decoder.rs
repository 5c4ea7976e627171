//! One row of a read: what is selected for it, and the form in which the core takes it.
//!
//! Invariant: the large values of a row that is far larger than any event are not fetched. The
//! server sends NULL for each, and a checksum. So no row takes much more memory than [`Budget`]
//! allows, however many columns it has.

use super::{Selection, SqlType, joined, list};
use crate::event::original::Original;
use crate::event::row::{Fault, RowBuilder};
use crate::event::unfit::Unfit;
use crate::plan::column::Conversion;
use crate::plan::{Column, Table};
use crate::source::{BadRow, Read, Row};

/// UTF-32 shrinks by this much on its way to UTF-8.
const SHRINKAGE: usize = 4;
const LEAST_BUDGET: usize = 6 << 20;
/// A hashed value counts for this much less than its size.
const HASHED_SHRINKAGE: usize = 8;
/// A column's SQL names all that share its budget, so a table with more has several budgets.
const COLUMNS_A_BUDGET: usize = 64;

/// The bytes that some columns' values may have together.
struct Budget<'a> {
    bytes: usize,
    /// The SQL for what each that can be large counts for.
    weights: &'a [String],
}

impl Budget<'_> {
    fn weight<T: SqlType>(column: &Column) -> Option<String> {
        let size = T::of(&column.data_type).size(&column.name)?;
        if is_hashed(column) {
            return Some(format!("{size} / {HASHED_SHRINKAGE}"));
        }
        Some(size)
    }

    /// A key is sent if it can be, so that the row is named and not taken for deleted.
    fn selection<T: SqlType>(&self, column: &Column, is_key: bool) -> Selection {
        let factor = if is_hashed(column) {
            HASHED_SHRINKAGE
        } else {
            1
        };
        let sql_type = T::of(&column.data_type);
        let within =
            |bytes: usize| sql_type.selection(&column.name, Some(bytes.saturating_mul(factor)));
        let alone = within(self.bytes);
        let weight = match Self::weight::<T>(column) {
            Some(weight) if self.weights.len() > 1 && !is_key => weight,
            _ => return alone,
        };
        // A value within its share is always sent, so the others are summed only for a large one.
        let share = self.bytes / self.weights.len();
        let or_zero = |weight| format!("COALESCE({weight}, 0)");
        let total = joined(self.weights.iter().map(or_zero), " + ");
        let fits = format!("{weight} < {share} OR {total} <= {}", self.bytes);
        Selection {
            value: sql_type.only_if(&fits, &alone.value),
            checksum: within(share - 1).checksum,
        }
    }
}

fn is_hashed(column: &Column) -> bool {
    matches!(column.conversion, Conversion::Hashed(_))
}

struct Selected<T: SqlType> {
    field: usize,
    is_key: bool,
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
        let bytes = SHRINKAGE.saturating_mul(max_event_bytes).max(LEAST_BUDGET);
        let fields = read.fields(table);
        let weights: Vec<_> = fields
            .iter()
            .filter_map(|&field| Budget::weight::<T>(&table.row.columns[field]))
            .collect();
        let mut values = Vec::new();
        let mut checksums = Vec::new();
        let mut selected = Vec::new();
        for &field in &fields {
            let column = &table.row.columns[field];
            let is_key = table.key_fields().contains(&field);
            let sharing = weights
                .chunks(COLUMNS_A_BUDGET)
                .nth(checksums.len() / COLUMNS_A_BUDGET);
            let budget = Budget {
                bytes,
                weights: sharing.unwrap_or_default(),
            };
            let Selection { value, checksum } = budget.selection::<T>(column, is_key);
            let place = checksum.is_some().then_some(fields.len() + checksums.len());
            let codec = T::of(&column.data_type).codec(&column.conversion);
            selected.push(Selected {
                field,
                is_key,
                codec,
                checksum: place,
            });
            checksums.extend(checksum);
            values.push(value);
        }
        values.append(&mut checksums);
        let is_message = matches!(read, Read::Messages(_));
        // An event written again with the same id and contents still differs in its order.
        if is_message && let Some(order) = &table.entry.needs.column {
            values.push(T::identifier(&order.name));
        }
        Self {
            builder: table.row_builder(),
            selected,
            columns: list(values),
            has_expected: read.has_expected(),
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
            Err(fault) => Err(BadRow {
                fault,
                digest: T::digest(values),
            }),
        };
        let mut row = Row {
            key: &self.builder.key,
            image,
            is_expected,
            writer: 0,
            place: 0,
        };
        if self.is_message {
            row.writer = T::digest(values);
        }
        row
    }

    #[inline]
    fn build(&mut self, values: &[T::Value]) -> Result<(), Fault> {
        self.builder.start();
        for (place, selected) in self.selected.iter().enumerate() {
            let field = selected.field;
            let codec = &selected.codec;
            let builder = &mut self.builder;
            let has_checksum = |place: usize| !values.get(place).is_some_and(T::is_null);
            match values.get(place) {
                Some(value) if T::is_null(value) && selected.checksum.is_some_and(has_checksum) => {
                    builder.put(field, |_| Err(Unfit::TooLarge))?
                }
                Some(value) if T::is_null(value) => builder.put_null(field)?,
                Some(value) => match T::inexact(codec, value) {
                    None => builder.put(field, |image| T::put(codec, image, value))?,
                    Some(inexact) => {
                        if inexact.is_null && !selected.is_key {
                            builder.put_null(field)?;
                        } else {
                            let nearest = inexact.stand_in.as_ref().unwrap_or(value);
                            builder.put(field, |image| T::put(codec, image, nearest))?;
                        }
                        let spelling = inexact.spelling;
                        let text = &inexact.text;
                        builder.keep_original(field, Original { spelling, text });
                    }
                },
                None => builder.put(field, |_| Err(Unfit::Malformed))?,
            }
        }
        self.builder.finish()
    }
}
