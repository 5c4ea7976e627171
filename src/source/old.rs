//! The seam's earlier methods, until their callers have moved.
#![allow(dead_code)]

use std::collections::BTreeMap;
use std::path::Path;

use super::advice::Database;
use super::{Count, KeyBound, Question, Read, Rows, Snapshot};
use crate::error::Result;
use crate::plan::Table;
use crate::plan::catalog::RelationId;

impl dyn Snapshot + '_ {
    pub(crate) fn count_by_partition(&mut self, question: &Question) -> Result<BTreeMap<RelationId, Count>> {
        if let Some(extras) = self.extras() {
            return extras.count_by_partition(question);
        }
        let counts = self.count(std::slice::from_ref(question))?;
        Ok(question.table.source.relation.iter().map(|relation| relation.id).zip(counts).collect())
    }
    pub(crate) fn rows_of(&mut self, partitions: &[RelationId]) -> Result<Rows> {
        self.extras().map_or(Ok(Rows::All), |extras| extras.rows_of(partitions))
    }
    pub(crate) fn share(&mut self, spill: &Path) -> Result<usize> {
        self.extras().map_or(Ok(1), |extras| extras.share(spill))
    }
    pub(crate) fn announce(&mut self, reads: &[(&Table, Read)]) -> Result<()> {
        self.extras().map_or(Ok(()), |extras| extras.announce(reads))
    }
    pub(crate) fn key_order(&self, table: &Table) -> Option<String> {
        self.key_ranges(table).map(|ranges| ranges.order())
    }
    pub(crate) fn key_after(&self, table: &Table, after: Option<&KeyBound>, rows: u64) -> Result<Option<KeyBound>> {
        self.key_ranges(table).map_or(Ok(None), |ranges| ranges.key_after(after, rows))
    }
    pub(crate) fn rows_between(&self, table: &Table, after: Option<&KeyBound>, to: Option<&KeyBound>) -> Result<Rows> {
        self.key_ranges(table).map_or(Ok(Rows::All), |ranges| ranges.rows_between(after, to))
    }
}

impl dyn Database + '_ {
    pub(crate) fn product(&self) -> &'static str {
        self.facts().product
    }
    pub(crate) fn caveat(&self) -> Option<&'static str> {
        self.facts().caveat
    }
    pub(crate) fn address(&self) -> String {
        self.facts().address
    }
}
