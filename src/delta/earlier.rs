//! The schemas that the mirror's rows were published with, as they relate to today's.
//!
//! There is one difference that the mirror cannot show. An event that lacks a column does not clear
//! it in a subscriber's table, so when that column returns, the rows that were last published
//! without it are published again.

use super::diff::{Finding, MirrorRows, OnFinding, Rules};
use super::digest::MirrorEntry;
use crate::error::Result;
use crate::event::avro::SchemaId;
use crate::event::layout::Layout;
use crate::event::projection::{Projection, Renames};

pub(super) struct EarlierSchemas<'a, M> {
    mirror: &'a M,
    rules: &'a Rules<'a>,
    /// A table has few schemas, so a list is faster than a map. `None` for a foreign schema.
    known: Vec<(SchemaId, Option<Earlier>)>,
    buffer: Vec<u8>,
}

impl<'a, M: MirrorRows> EarlierSchemas<'a, M> {
    pub(super) fn new(mirror: &'a M, rules: &'a Rules<'a>) -> Self {
        Self {
            mirror,
            rules,
            known: Vec::new(),
            buffer: Vec::new(),
        }
    }

    #[inline]
    fn place(&mut self, schema: SchemaId) -> Result<usize> {
        if let Some(place) = self.known.iter().position(|(id, _)| *id == schema) {
            return Ok(place);
        }
        let layout = self.mirror.layout(schema)?;
        let earlier = layout.map(|layout| Earlier::new(layout, self.rules));
        self.known.push((schema, earlier));
        Ok(self.known.len() - 1)
    }

    #[inline]
    pub(super) fn get(&mut self, schema: SchemaId) -> Result<Option<&mut Earlier>> {
        self.place(schema).map(|place| self.known[place].1.as_mut())
    }

    #[inline]
    pub(super) fn is_unchanged(&mut self, entry: MirrorEntry, image: &[u8]) -> Result<bool> {
        let place = self.place(entry.schema)?;
        let (_, Some(earlier)) = &self.known[place] else {
            return Ok(false);
        };
        if earlier.lacks_stale_column {
            return Ok(false);
        }
        let before = earlier.projection.apply(entry.image, &mut self.buffer);
        Ok(before.is_some_and(|before| !before.lossy && self.rules.are_alike(before.row, image)))
    }
}

/// One such schema.
pub(super) struct Earlier {
    layout: Layout,
    pub(super) projection: Projection,
    /// The schema's fields that today's layout lacks, until they have been reported.
    dropped: Vec<usize>,
    pub(super) lacks_stale_column: bool,
}

impl Earlier {
    fn new(layout: Layout, rules: &Rules) -> Self {
        let mut dropped = Vec::new();
        for (position, field) in layout.fields.iter().enumerate() {
            // A row without a key is replaced as a whole, so nothing of it stays behind.
            if !rules.count_copies && rules.layout.position(&field.column).is_none() {
                dropped.push(position);
            }
        }
        let has_returned = |column: &String| {
            layout.position(column).is_none() && rules.layout.position(column).is_some()
        };
        let none = Renames::default();
        let renames = rules.renames.unwrap_or(&none);
        Self {
            projection: Projection::across_renames(&layout, rules.layout, rules.renamable, renames),
            dropped,
            lacks_stale_column: rules.stale_columns.into_iter().flatten().any(has_returned),
            layout,
        }
    }

    pub(super) fn report_stale_columns(&mut self, image: &[u8], report: OnFinding) -> Result<()> {
        if self.dropped.is_empty() {
            return Ok(());
        }
        for (field, cell) in self.layout.cells(image).enumerate() {
            if !cell.is_null()
                && let Some(place) = self.dropped.iter().position(|dropped| *dropped == field)
            {
                self.dropped.swap_remove(place);
                report(Finding::StaleColumn {
                    column: &self.layout.fields[field].column,
                })?;
            }
        }
        Ok(())
    }
}
