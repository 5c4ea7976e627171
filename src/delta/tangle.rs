//! Orders rows one by one, where tables refer to themselves or to each other.
//!
//! It is a depth-first search for strongly connected components, so rows that refer to each other in a
//! ring come out together. The rows stay on disk; memory holds a few words for each row of the chain
//! that is being followed.

use std::collections::HashMap;

use xxhash_rust::xxh3::xxh3_128;

use super::index::Index;
use super::reference::Reference;
use super::{Change, Delta};
use crate::error::Result;

enum Step {
    Enter(u64),
    /// All that the row at this depth of the path depends on has been entered.
    Leave(usize),
}

pub(super) struct Tangle<'a> {
    pub(super) delta: &'a Delta,
    pub(super) tables: &'a [usize],
    /// The references among those tables.
    pub(super) references: &'a [&'a Reference],
    /// Whether to order the deletes, by their before images, or all other changes.
    pub(super) deletes: bool,
}

impl Tangle<'_> {
    /// Gives the places of the changes, headers before their details. Several at once are a ring.
    pub(super) fn header_first(&self, mut emit: impl FnMut(&[u64]) -> Result<()>) -> Result<()> {
        let rows: u64 = self.tables.iter().map(|&table| self.delta.counts(table).total()).sum();
        let headers = self.headers(rows)?;
        let mut done = Index::new(self.delta.spool.directory(), rows)?;
        let token = |place: u64| xxh3_128(&place.to_le_bytes());
        let (mut path, mut depths, mut ring_starts) = (Vec::new(), HashMap::new(), Vec::new());
        let (mut steps, mut buffer) = (Vec::new(), Vec::new());
        self.each(|first, _| {
            steps.push(Step::Enter(first));
            while let Some(step) = steps.pop() {
                match step {
                    Step::Enter(place) if depths.contains_key(&place) => {
                        while ring_starts.pop_if(|start| *start > depths[&place]).is_some() {}
                    }
                    Step::Enter(place) if done.get(token(place))?.is_none() => {
                        depths.insert(place, path.len());
                        ring_starts.push(path.len());
                        steps.push(Step::Leave(path.len()));
                        path.push(place);
                        let change = self.delta.at(place, &mut buffer)?;
                        for reference in
                            self.references.iter().filter(|reference| reference.detail.table == change.table)
                        {
                            if let Some(value) = reference.detail.value(change.after.or(change.before)) {
                                steps.extend(headers.get(reference.token(&value))?.map(Step::Enter));
                            }
                        }
                    }
                    Step::Leave(depth) if ring_starts.pop_if(|start| *start == depth).is_some() => {
                        emit(&path[depth..])?;
                        for place in path.drain(depth..) {
                            depths.remove(&place);
                            done.insert(token(place), 0)?;
                        }
                    }
                    Step::Enter(_) | Step::Leave(_) => {}
                }
            }
            Ok(())
        })
    }

    /// Where each referenced value comes or goes. An update that keeps its value orders nothing.
    fn headers(&self, rows: u64) -> Result<Index> {
        let mut headers = Index::new(self.delta.spool.directory(), rows * self.references.len() as u64)?;
        self.each(|place, change| {
            for reference in self.references.iter().filter(|reference| reference.header.table == change.table) {
                let value =
                    if self.deletes { reference.header.lost(&change) } else { reference.header.gained(&change) };
                value.map_or(Ok(()), |value| headers.insert(reference.token(&value), place))?;
            }
            Ok(())
        })?;
        Ok(headers)
    }

    fn each(&self, mut visit: impl FnMut(u64, Change) -> Result<()>) -> Result<()> {
        self.tables.iter().try_for_each(|&table| {
            self.delta.each_placed(table, |place, change| {
                if change.after.is_none() == self.deletes { visit(place, change) } else { Ok(()) }
            })
        })
    }
}
