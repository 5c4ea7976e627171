//! The seam's earlier methods, until their callers have moved.
#![allow(dead_code)]

use std::path::Path;

use super::advice::Database;
use super::{KeyBound, Read, Rows, Snapshot};
use crate::error::Result;
use crate::plan::Table;

impl dyn Snapshot + '_ {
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
