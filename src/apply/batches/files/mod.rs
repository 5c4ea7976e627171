//! A directory as a sink: a folder for each batch, with a file for each table and a manifest.
//!
//! Invariant: the directory is locked from [`Sink::begin`] to [`Sink::advance`], and a batch is all
//! the cycles that had ended when it began, or one load.

mod directory;
mod encoding;
mod manifest;
mod names;
mod staging;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::batch::{Bookmark, OpenBatch};
use super::expiry::Expiry;
use super::rows::RowChange;
use crate::apply::feed::EndedCycle;
use crate::apply::mutation::Mutation;
use crate::apply::position::Position;
use crate::apply::sink::{LoadVerdict, Sink};
use crate::config::TableName;
use crate::error::{Error, Kind, Result};
use crate::event::json::micros;
use crate::observe;
use crate::source::Stamp;
use crate::target::queue::Answer;
use crate::target::{Contents, TableMapping, Verdict};
use directory::LockedDirectory;
pub(crate) use encoding::FileFormat;
use manifest::{DirectoryPosition, Manifest};
use staging::Staging;

#[derive(Clone)]
pub(crate) struct FileSettings {
    pub(crate) directory: PathBuf,
    pub(crate) connector: String,
    pub(crate) format: FileFormat,
    /// The least time from one batch to the next.
    pub(crate) interval: Duration,
    pub(crate) keep: Option<Duration>,
}

pub(crate) struct FileSink {
    settings: FileSettings,
    work: Option<BatchWork>,
    last_batch_at: Option<Instant>,
    expiry: Expiry,
}

struct BatchWork {
    directory: LockedDirectory,
    batch: OpenBatch,
    staging: Staging,
}

impl FileSink {
    pub(crate) fn new(settings: FileSettings) -> Self {
        Self {
            expiry: Expiry::new(settings.keep),
            settings,
            work: None,
            last_batch_at: None,
        }
    }

    fn lock(&self) -> Result<(LockedDirectory, Bookmark)> {
        LockedDirectory::take(&self.settings.directory, &self.settings.connector)
    }

    fn work(&mut self) -> Result<&mut BatchWork> {
        self.work.as_mut().ok_or_else(not_begun)
    }

    /// The mutations are of one table, and at least one.
    fn append<'a>(&mut self, mutations: impl Iterator<Item = &'a Mutation>) -> Result<()> {
        let BatchWork { batch, staging, .. } = self.work()?;
        let mut mutations = mutations.peekable();
        let Some(&first) = mutations.peek() else {
            return Ok(());
        };
        staging.append(batch, &first.mapping, mutations.map(RowChange::of))
    }
}

impl Sink for FileSink {
    fn position(&mut self) -> Result<Position> {
        Ok(self.lock()?.1.position)
    }

    fn begin(&mut self, position: &Position, _: &BTreeSet<TableName>) -> Result<()> {
        self.work = None;
        let (directory, bookmark) = self.lock()?;
        let batch = bookmark.next_batch(position)?;
        self.work = Some(BatchWork {
            staging: Staging::new(directory.staged(batch.number), self.settings.format),
            directory,
            batch,
        });
        Ok(())
    }

    fn wants_old_rows(&self) -> bool {
        true
    }

    fn begin_cycle(&mut self, cycle: &EndedCycle) -> Result<()> {
        self.work()?.batch.begin_cycle(&cycle.id);
        Ok(())
    }

    fn write(&mut self, mutations: &[&Mutation]) -> Result<Answer> {
        self.append(mutations.iter().copied())?;
        Ok(Answer::Done)
    }

    /// A write costs no round trip, and so little stays in the processor's cache.
    fn batch_bytes(&self) -> usize {
        64 << 10
    }

    fn write_in_bulk(&mut self, mutations: &mut [Mutation]) -> Result<bool> {
        self.append(mutations.iter())?;
        Ok(true)
    }

    fn load(&mut self, tables: &[&dyn Contents], prunes: bool, at: Stamp) -> Result<LoadVerdict> {
        let BatchWork { batch, staging, .. } = self.work()?;
        batch.begin_load(prunes, at);
        for table in tables {
            staging.include(batch, table.mapping());
            table.each_chunk(&mut |rows| {
                let changes = rows.iter().map(|row| RowChange::loaded(*row, at));
                staging.append(batch, table.mapping(), changes)
            })?;
        }
        Ok(Ok(()))
    }

    fn is_due_to_advance(&self) -> bool {
        false
    }

    fn advance(&mut self, position: &Position, _: &[&TableMapping]) -> Result<Verdict> {
        let BatchWork {
            directory,
            batch,
            staging,
        } = self.work.take().ok_or_else(not_begun)?;
        let position = DirectoryPosition::new(&self.settings.connector, batch.bookmark(position));
        if batch.is_empty() {
            return directory.commit_position(&position).map(Ok);
        }
        directory.commit_batch(&Manifest {
            tables: staging.finish(&batch)?,
            kind: batch.kind.name(),
            after_seq: batch.after_seq,
            first_cycle: batch.first_cycle.as_deref(),
            last_cycle: batch.cycle.as_deref(),
            read_at: format!("{}Z", micros(batch.read_at)),
            written_at: format!("{}Z", micros(observe::now())),
            position: &position,
        })?;
        self.last_batch_at = Some(Instant::now());
        Ok(Ok(()))
    }

    fn tidy(&mut self) -> Result<()> {
        let Some(limit) = self.expiry.due() else {
            return Ok(());
        };
        let (directory, bookmark) = self.lock()?;
        directory.remove_written_before(limit, bookmark.batch)
    }

    fn pause(&self) -> Duration {
        let left = |at: Instant| self.settings.interval.saturating_sub(at.elapsed());
        self.last_batch_at.map_or(Duration::ZERO, left)
    }
}

fn not_begun() -> Error {
    Kind::Fatal.error("a batch of files was written before it had begun; please report this")
}
