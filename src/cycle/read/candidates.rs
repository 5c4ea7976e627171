//! Fetches a table's rows as candidates for the diff. Bad rows are set aside on the way.

use xxhash_rust::xxh3::xxh3_64;

use super::task::Task;
use crate::capture::quiet;
use crate::cycle::diff::MirrorPrefilter;
use crate::cycle::diff::bad_rows::BadRows;
use crate::cycle::document::{Links, Loaded, Nester};
use crate::delta::Delta;
use crate::delta::diff::{MirrorRows, Oversized, candidate};
use crate::delta::sort::Sorter;
use crate::error::Result;

use crate::event::original::Originals;
use crate::event::row::Identity;
use crate::failpoint;
use crate::plan::document::Member;
use crate::source::{Count, Question, Read, Row, Rows, Snapshot};

/// A row that can be published.
pub(super) struct GoodRow<'r> {
    /// One of [`candidate`].
    pub(super) kind: u8,
    pub(super) image: &'r [u8],
}

pub(super) enum Wanted<'w> {
    /// Of a document, all are read.
    Rows(&'w Rows),
    /// Those of this root's rows that have these keys.
    Documents(&'w Member, &'w mut Links),
}

impl<'w> From<&'w Rows> for Wanted<'w> {
    fn from(rows: &'w Rows) -> Self {
        Self::Rows(rows)
    }
}

/// One table of a snapshot.
pub(super) struct TableReader<'r, 'a> {
    pub(super) snapshot: &'r mut dyn Snapshot,
    pub(super) task: &'r mut Task<'a>,
    /// The first loads that have gone to a sink, unless this is one.
    pub(super) streamed: Option<&'r Delta>,
}

impl TableReader<'_, '_> {
    pub(super) fn new_sorter(&self) -> Sorter {
        Sorter::new(self.task.diff.baseline.spill)
    }

    /// Under `skip_quiet`, it also notes each partition's count.
    pub(super) fn count(&mut self, rows: Rows, among: Rows) -> Result<Count> {
        let table = self.task.table;
        let question = Question { table, rows, among };
        match self.snapshot.extras() {
            Some(extras) if quiet::counts_partitions(table) => {
                let counts = extras.count_by_partition(&question)?;
                self.task.partition_counts.extend(&counts);
                Ok(counts.into_values().sum())
            }
            _ => Ok(self.snapshot.count(&[question])?[0]),
        }
    }

    pub(super) fn push_rows<'w>(
        &mut self,
        rows: impl Into<Wanted<'w>>,
        candidates: &mut Sorter,
        mut prefilter: Option<&mut MirrorPrefilter>,
    ) -> Result<()> {
        self.each_row(rows, |_, key, row| {
            let Some(GoodRow { kind, image }) = row else {
                return candidates.push(key, [&[candidate::BAD], &[]]);
            };
            if let Some(prefilter) = &mut prefilter
                && kind != candidate::REPEATED_ROW
                && prefilter.drops(key, image, candidates)?
            {
                return Ok(());
            }
            candidates.push(key, [&[kind], image])
        })
    }

    /// `take` gets each row that has a key; a bad one as `None`.
    pub(super) fn each_row<'w>(
        &mut self,
        rows: impl Into<Wanted<'w>>,
        mut take: impl FnMut(&mut BadRows, &[u8], Option<GoodRow>) -> Result<()>,
    ) -> Result<()> {
        let baseline = self.task.diff.baseline;
        let observer = baseline.observer;
        let rows_before = observer.rows();
        let table = self.task.table;
        let expected = self.task.expected();
        let limit = self.task.diff.limit;
        let published = self.task.diff.published();
        // Such a row is kept out of the sort, whose merge holds a row of each run in memory.
        let is_hopeless = |key: &[u8], image: &[u8]| -> Result<bool> {
            if image.len() <= limit || table.row.identity == Identity::WholeRow {
                return Ok(false);
            }
            // A row that was published may prove to need no event.
            let old = published.get(key)?;
            Ok(old.is_none_or(|old| old.len() <= limit && table.row.ignored.is_empty()))
        };
        let bad_rows = &mut self.task.diff.bad_rows;
        let repeated = &self.task.repeated;
        let expected = expected.as_ref();
        let visit = &mut |row: Row| {
            observer.count_row();
            if observer.rows() == 1 {
                failpoint::pass("mid-read");
            }
            let key = row.key;
            match row.image {
                Ok(image) if is_hopeless(key, image)? => {
                    let bytes = key.len() + image.len();
                    bad_rows.oversized(Oversized { key, image, bytes }, limit)?;
                    take(bad_rows, key, None)
                }
                Ok(image) => {
                    bad_rows.clear(key);
                    let kind = if !repeated.is_empty() && repeated.contains(&xxh3_64(key)) {
                        candidate::REPEATED_ROW
                    } else if row.is_expected {
                        candidate::ROW
                    } else {
                        candidate::SWEPT_ROW
                    };
                    take(bad_rows, key, Some(GoodRow { kind, image }))
                }
                Err(bad_row) => match bad_rows.unfit(bad_row, key)? {
                    Some(key) => take(bad_rows, key, None),
                    None => Ok(()),
                },
            }
        };
        let sound = &self.task.sound_members;
        let loaded = self.streamed.map(|delta| Loaded { delta, sound });
        let nester = |snapshot| Nester::new(snapshot, baseline, loaded, limit);
        match (rows.into(), &table.document) {
            (Wanted::Documents(root, keys), _) => {
                nester(self.snapshot).read(root, Some(keys), visit)
            }
            (Wanted::Rows(_), Some(it)) => nester(self.snapshot).read(&it.root, None, visit),
            (Wanted::Rows(rows), None) => {
                self.snapshot
                    .read(table, Read::Images { rows, expected }, visit)
            }
        }?;
        self.task.read.rows_read += observer.rows() - rows_before;
        Ok(())
    }

    pub(super) fn push_keys(
        &mut self,
        reads: &[Read],
        kind: u8,
        candidates: &mut Sorter,
    ) -> Result<()> {
        let table = self.task.table;
        if let Some(extras) = self.snapshot.extras() {
            extras.announce(&reads.iter().map(|read| (table, *read)).collect::<Vec<_>>())?;
        }
        let bad_rows = &mut self.task.diff.bad_rows;
        let mut push = |row: Row| match row.image {
            Ok(image) if kind == candidate::GONE => {
                bad_rows.forget_unless_met(row.key);
                let layout = &table.output.value.layout;
                let variant =
                    Originals::after_fields(layout, table.key_fields(), image).key_variant(layout);
                candidates.push(row.key, [&[kind], &variant.to_le_bytes()])
            }
            Ok(_) => {
                bad_rows.meet(Some(row.key));
                candidates.push(row.key, [&[kind], &[]])
            }
            // A key that cannot be encoded was never published, so it is neither kept nor deleted.
            Err(_) => {
                bad_rows.meet(None);
                Ok(())
            }
        };
        let mut reads = reads.iter();
        reads.try_for_each(|read| self.snapshot.read(table, *read, &mut push))
    }
}
