//! A table's additive fields, as numbers. Pure.

use num_bigint::BigInt;

use crate::delta::Change;
use crate::event::avro;
use crate::event::layout::{Layout, Wire};
use crate::event::original::Cell;

pub(crate) struct Totals<'a> {
    pub(crate) table: usize,
    pub(crate) layout: &'a Layout,
    pub(crate) fields: Vec<usize>,
}

impl Totals<'_> {
    /// One for each field. NULL counts as 0, and so does a row that is not there.
    pub(crate) fn of(&self, image: Option<&[u8]>) -> Vec<BigInt> {
        let total = |&field: &usize| self.total(image?, field);
        let totals = self.fields.iter().map(total);
        totals.map(Option::unwrap_or_default).collect()
    }

    pub(crate) fn are_moved_by(&self, change: &Change) -> bool {
        change.table == self.table && self.of(change.before) != self.of(change.after)
    }

    /// Whether an update takes a total to NULL, or from it.
    pub(crate) fn meets_null(&self, change: &Change) -> bool {
        change.before.zip(change.after).is_some_and(|(old, new)| {
            let is_null = |image, field| self.total(image, field).is_none();
            let mut fields = self.fields.iter();
            fields.any(|&field| is_null(old, field) != is_null(new, field))
        })
    }

    /// The image with an amount added to each total that is not NULL. `None` if a sum does not fit.
    pub(crate) fn add(&self, image: &[u8], amounts: &[BigInt]) -> Option<Vec<u8>> {
        let mut sums = Vec::new();
        for (&field, amount) in self.fields.iter().zip(amounts) {
            if let Some(total) = self.total(image, field) {
                sums.push((
                    field,
                    encode(&self.layout.fields[field].wire, total + amount)?,
                ));
            }
        }
        let mut cells = Vec::from_iter(self.layout.cells(image));
        for (field, sum) in &sums {
            cells[*field] = Cell {
                value: Some(sum),
                original: None,
            };
        }
        let mut image = Vec::new();
        self.layout.write_image(&mut image, cells)?;
        Some(image)
    }

    fn total(&self, image: &[u8], field: usize) -> Option<BigInt> {
        let value = self.layout.values(image).nth(field)??;
        decode(&self.layout.fields[field].wire, value)
    }
}

/// A whole number, or a decimal without its point.
pub(super) fn decode(wire: &Wire, mut value: &[u8]) -> Option<BigInt> {
    match wire {
        Wire::Bytes => avro::take_bytes(&mut value).map(BigInt::from_signed_bytes_be),
        _ => avro::take_long(&mut value).map(BigInt::from),
    }
}

/// `None` if the number does not fit.
pub(super) fn encode(wire: &Wire, number: BigInt) -> Option<Vec<u8>> {
    let mut value = Vec::new();
    match wire {
        Wire::Bytes => avro::put_bytes(&mut value, &number.to_signed_bytes_be()),
        Wire::Int => avro::put_long(&mut value, i32::try_from(number).ok()?.into()),
        _ => avro::put_long(&mut value, number.try_into().ok()?),
    }
    Some(value)
}
