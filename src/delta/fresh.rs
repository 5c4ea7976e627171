//! Rows that the mirror cannot hold yet, as in a first load. They need no diff, and while their keys ascend, no sort.
//!
//! Invariant: the changes are those that the diff would have found, and a key that comes twice is reported.

use super::diff::{Finding, Rules, candidate};
use super::sort::Sorter;
use super::{Change, Counts, Delta};
use crate::error::Result;
use crate::event::envelope::Op;

pub(crate) struct Fresh<'a> {
    delta: &'a mut Delta,
    table: usize,
    /// The changes stay in the order in which they came, since some may have been sent already.
    keeps_order: bool,
    last_key: Vec<u8>,
    /// Every row, once one has come out of order.
    by_key: Option<Sorter>,
}

impl<'a> Fresh<'a> {
    pub(crate) fn new(delta: &'a mut Delta, rules: &Rules, keeps_order: bool) -> Self {
        delta.start_afresh(rules.table);
        Self { delta, table: rules.table, keeps_order, last_key: Vec::new(), by_key: None }
    }

    pub(crate) fn delta(&self) -> &Delta {
        self.delta
    }

    /// Without an image, the row is a bad one.
    #[inline]
    pub(crate) fn push(&mut self, key: &[u8], image: Option<&[u8]>) -> Result<()> {
        if self.by_key.is_none() {
            if let Some(image) = image.filter(|_| *key > *self.last_key) {
                key.clone_into(&mut self.last_key);
                return self.delta.create(self.table, key, image);
            }
            self.by_key = Some(self.rows_so_far()?);
        }
        if let Some(image) = image.filter(|_| self.keeps_order) {
            self.delta.create(self.table, key, image)?;
        }
        self.by_key.iter_mut().try_for_each(|by_key| push(by_key, key, image))
    }

    fn rows_so_far(&self) -> Result<Sorter> {
        let mut rows = Sorter::new(self.delta.spool.directory());
        self.delta.each(self.table, |change| push(&mut rows, change.key, change.after))?;
        Ok(rows)
    }

    pub(crate) fn finish(self, report: &mut dyn FnMut(Finding) -> Result<()>) -> Result<()> {
        let Self { delta, table, keeps_order, by_key: Some(mut by_key), mut last_key } = self else { return Ok(()) };
        if !keeps_order {
            delta.start_afresh(table);
        }
        last_key.clear();
        by_key.sort()?;
        each(&by_key, |key, image| {
            if *key == *last_key {
                report(Finding::Duplicate { key })?;
            }
            key.clone_into(&mut last_key);
            image.filter(|_| !keeps_order).map_or(Ok(()), |image| delta.create(table, key, image))
        })?;
        delta.by_key.extend(keeps_order.then_some((table, by_key)));
        Ok(())
    }
}

#[inline]
fn push(rows: &mut Sorter, key: &[u8], image: Option<&[u8]>) -> Result<()> {
    rows.push(key, [&[if image.is_some() { candidate::ROW } else { candidate::BAD }], image.unwrap_or_default()])
}

fn each(rows: &Sorter, mut visit: impl FnMut(&[u8], Option<&[u8]>) -> Result<()>) -> Result<()> {
    let mut sorted = rows.as_last_sorted()?;
    while let Some((key, value)) = sorted.current() {
        visit(key, value.strip_prefix(&[candidate::ROW]))?;
        sorted.advance()?;
    }
    Ok(())
}

impl Delta {
    fn start_afresh(&mut self, table: usize) {
        self.tables[table] = (self.spool.end()..self.spool.end(), Counts::default());
    }

    /// The table's changes must be the last in the spool.
    #[inline]
    fn create(&mut self, table: usize, key: &[u8], image: &[u8]) -> Result<()> {
        Change { table, op: Op::Read, key, replaces: None, before: None, after: Some(image) }.write(&mut self.spool)?;
        let (range, counts) = &mut self.tables[table];
        range.end = self.spool.end();
        counts.creates += 1;
        Ok(())
    }

    /// A table's keys in order, each with its new image.
    pub(crate) fn each_by_key(
        &self,
        table: usize,
        mut visit: impl FnMut(&[u8], Option<&[u8]>) -> Result<()>,
    ) -> Result<()> {
        match self.by_key.get(&table) {
            Some(rows) => each(rows, |key, image| image.map_or(Ok(()), |image| visit(key, Some(image)))),
            None => self.each(table, |change| visit(change.key, change.after)),
        }
    }

    /// Offers the changes from `place` on, in the order in which they came, until one is not taken. Moves `place` there.
    pub(crate) fn offer_from(&self, place: &mut u64, mut take: impl FnMut(Change) -> Result<bool>) -> Result<()> {
        let mut reader = self.spool.reader(*place..self.spool.end());
        while reader.advance()? && take(Change::read(reader.record())?)? {
            *place = reader.next_place();
        }
        Ok(())
    }
}
