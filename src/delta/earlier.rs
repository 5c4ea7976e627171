//! The schemas that the mirror's rows were published with, as they relate to today's.
//!
//! One difference the mirror cannot show. An event that lacks a column does not clear it in a subscriber's table,
//! so when that column returns, the rows that were last published without it are published again.

use super::diff::{Finding, Published, Rules};
use super::digest::MirrorEntry;
use crate::error::Result;
use crate::event::avro::SchemaId;
use crate::event::layout::Layout;
use crate::event::projection::Projection;

pub(super) struct Schemas<'a, M> {
    mirror: &'a M,
    rules: &'a Rules<'a>,
    /// A table has few schemas, so a list is faster than a map. `None` for one that is not ours.
    known: Vec<(SchemaId, Option<Earlier>)>,
    buffer: Vec<u8>,
}

impl<'a, M: Published> Schemas<'a, M> {
    pub(super) fn new(mirror: &'a M, rules: &'a Rules<'a>) -> Self {
        Self { mirror, rules, known: Vec::new(), buffer: Vec::new() }
    }

    #[inline]
    fn place(&mut self, schema: SchemaId) -> Result<usize> {
        if let Some(place) = self.known.iter().position(|(id, _)| *id == schema) {
            return Ok(place);
        }
        self.known.push((schema, self.mirror.layout(schema)?.map(|old| Earlier::new(old, self.rules))));
        Ok(self.known.len() - 1)
    }

    #[inline]
    pub(super) fn get(&mut self, schema: SchemaId) -> Result<Option<&mut Earlier>> {
        self.place(schema).map(|place| self.known[place].1.as_mut())
    }

    #[inline]
    pub(super) fn is_unchanged(&mut self, entry: MirrorEntry, image: &[u8]) -> Result<bool> {
        let place = self.place(entry.schema)?;
        let earlier = self.known[place].1.as_ref().filter(|earlier| !earlier.lacks_stale_column);
        let before = earlier.and_then(|earlier| earlier.projection.apply(entry.image, &mut self.buffer));
        Ok(before.is_some_and(|before| !before.lossy && self.rules.are_alike(before.row, image)))
    }
}

pub(super) struct Earlier {
    layout: Layout,
    pub(super) projection: Projection,
    /// Its fields that today's layout lacks, until they have been reported.
    dropped: Vec<usize>,
    pub(super) lacks_stale_column: bool,
}

impl Earlier {
    fn new(layout: Layout, rules: &Rules) -> Self {
        // A row without a key is replaced as a whole, so nothing of it stays behind.
        let is_dropped =
            |field: &usize| !rules.count_copies && rules.layout.position(&layout.fields[*field].column).is_none();
        let has_returned =
            |column: &String| layout.position(column).is_none() && rules.layout.position(column).is_some();
        Self {
            projection: Projection::new(&layout, rules.layout),
            dropped: (0..layout.fields.len()).filter(is_dropped).collect(),
            lacks_stale_column: rules.stale_columns.into_iter().flatten().any(has_returned),
            layout,
        }
    }

    pub(super) fn report_stale_columns(
        &mut self,
        image: &[u8],
        report: &mut dyn FnMut(Finding) -> Result<()>,
    ) -> Result<()> {
        if self.dropped.is_empty() {
            return Ok(());
        }
        for (field, _) in self.layout.cells(image).enumerate().filter(|(_, cell)| !cell.is_null()) {
            if let Some(place) = self.dropped.iter().position(|dropped| *dropped == field) {
                self.dropped.swap_remove(place);
                report(Finding::StaleColumn { column: &self.layout.fields[field].column })?;
            }
        }
        Ok(())
    }
}
