//! The members whose first load this cycle has just read, and which need not be read again.

use std::collections::BTreeSet;

use crate::delta::Delta;
use crate::error::{Error, Result};
use crate::event::original::Cell;
use crate::event::row::{Fault, RowBuilder};
use crate::plan::{Plan, Table};
use crate::source::{BadRow, EachRow, Row};

#[derive(Clone, Copy)]
pub(in crate::cycle) struct Loaded<'a> {
    /// Holds nothing but first loads.
    pub(in crate::cycle) delta: &'a Delta,
    /// The members without bad rows, which a delta lacks.
    pub(in crate::cycle) sound: &'a BTreeSet<usize>,
}

impl Loaded<'_> {
    /// Visits every row as `reader` would give it. `false` if the database must be asked.
    pub(super) fn read(self, plan: &Plan, reader: &Table, visit: EachRow) -> Result<bool> {
        let is_whole = |&it: &usize| self.sound.contains(&it) && self.delta.counts(it).total() > 0;
        let Some(index) = plan.position(&reader.name).filter(is_whole) else {
            return Ok(false);
        };
        let table = &plan.tables[index];
        let published = |column| table.row.columns.iter().position(|it| it.is_like(column));
        let Some(fields) = Option::<Vec<_>>::from_iter(reader.row.columns.iter().map(published))
        else {
            return Ok(false);
        };
        let layout = &table.output.value.layout;
        let mut builder = reader.row_builder();
        self.delta.each(index, |change| {
            let mut cells = Vec::with_capacity(layout.fields.len());
            cells.extend(layout.cells(change.after.unwrap_or_default()));
            if cells.len() < layout.fields.len() {
                return Err(Error::changed_file());
            }
            let built = build(&mut builder, fields.iter().map(|&field| cells[field]));
            let image = built.map_err(|fault| BadRow { fault, digest: 0 });
            visit(Row::of(&builder.key, image.map(|()| &builder.image[..])))
        })?;
        Ok(true)
    }
}

#[inline]
fn build<'a>(builder: &mut RowBuilder, cells: impl Iterator<Item = Cell<'a>>) -> Result<(), Fault> {
    builder.start();
    for (field, cell) in cells.enumerate() {
        match cell.value {
            Some(value) => builder.put(field, |image| {
                image.extend_from_slice(value);
                Ok(())
            })?,
            None => builder.put_null(field)?,
        }
        if let Some(original) = cell.original {
            builder.keep_original(field, original);
        }
    }
    builder.finish()
}
