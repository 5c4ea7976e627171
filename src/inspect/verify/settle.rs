//! Tells the keys that are wrong from those that are only in flight.
//!
//! Invariant: a key is confirmed only if, after a cycle that began later than our read, it still
//! differs with neither its row nor its record changed. Any other key has been overtaken by a newer
//! change, and says nothing. Where no such cycle comes, the keys that stayed as they were are
//! reported, as not confirmed.

use std::time::{Duration, Instant};

use super::suspects::Suspects;
use crate::capture;
use crate::capture::sweep::AUTO_SWEEP_FACTOR;
use crate::checkpoint::{Checkpoint, Request};
use crate::config::Sweep;
use crate::delta::diff::MirrorRows;
use crate::delta::digest::{Digest, MirrorEntry};
use crate::error::Result;
use crate::inspect::inspector::{Inspection, Inspector, ReadAt, Scope};
use crate::mirror::RowPrefix;
use crate::plan::Table;
use crate::stop;

const TICK: Duration = Duration::from_millis(200);
/// The least pause before the source is read again. It doubles each time.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
/// As the connector does, we leave the database alone for four fifths of the time.
const REST_FACTOR: u32 = 4;
/// A row can go and come back between two looks and leave no trace, so on a busy table several
/// cycles must agree.
const CYCLES_ON_A_BUSY_TABLE: u32 = 3;
/// Damage has already decided the outcome, so only the list of keys is waited for.
const PATIENCE_WITH_DAMAGE: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum WaitEnd {
    Confirmed,
    /// No connector is running, and nothing is changing.
    Deserted,
    NoCycleWithin(Duration),
}

/// A trace differs between two looks if the table or its topic was written in between.
#[derive(PartialEq)]
struct Trace<'a> {
    label: &'a str,
    suspects: u64,
    published: Option<Digest>,
}

pub(super) struct Settling<'a> {
    pub(super) inspector: &'a mut Inspector,
    pub(super) first: &'a Inspection,
    pub(super) suspects: &'a mut Suspects,
}

impl<'a> Settling<'a> {
    /// With `wait`, a cycle is waited for even if no connector seems to be running, as under a
    /// scheduler.
    pub(super) fn run(mut self, wait: Option<Duration>, has_damage: bool) -> Result<WaitEnd> {
        let patience = match wait {
            Some(wait) => wait,
            None if has_damage => PATIENCE_WITH_DAMAGE,
            None => self.usual_patience(),
        };
        if patience.is_zero() {
            return Ok(WaitEnd::NoCycleWithin(patience));
        }
        let mut pause = FIRST_PAUSE.max(self.first.read_time * REST_FACTOR);
        let started = Instant::now();
        let mut looked = started;
        let mut since = self.first.taken.clone();
        let mut deadline = started + patience;
        let mut cycles = 0;
        let mut announced = false;
        let mut seen = self.traces(self.suspects);
        let mut was_running = is_running(self.inspector)?;
        let verdict = loop {
            if self.doubtful().is_empty() {
                return Ok(WaitEnd::Confirmed);
            }
            stop::sleep(TICK)?;
            let has_committed = self.drop_republished()?;
            let checkpoint = &self.inspector.replica.checkpoint;
            if has_committed && checkpoint.head.open.is_some() && !has_damage {
                // A large cycle is under way.
                deadline = deadline.max(Instant::now() + patience);
            }
            let was_read_again = |table| has_cycled(checkpoint, table, &since, patience);
            let has_cycled = self.doubtful().into_iter().all(was_read_again);
            let running = is_running(self.inspector)?;
            let is_overdue = Instant::now() >= deadline;
            let has_ended = std::mem::replace(&mut was_running, running) && !running;
            let is_due = has_cycled || is_overdue || has_ended || looked.elapsed() >= pause;
            if self.doubtful().is_empty() || !is_due {
                continue;
            }
            let Some((taken, now_seen)) = self.look_again()? else {
                if is_overdue {
                    break WaitEnd::NoCycleWithin(patience);
                }
                continue;
            };
            let is_busy = now_seen.iter().any(|trace| !seen.contains(trace));
            seen = now_seen;
            looked = Instant::now();
            if has_cycled {
                cycles += 1;
                since = taken;
                deadline = deadline.min(looked + started.elapsed() * 2);
                if !is_busy || is_overdue || cycles == CYCLES_ON_A_BUSY_TABLE {
                    break WaitEnd::Confirmed;
                }
            } else if is_overdue {
                break WaitEnd::NoCycleWithin(patience);
            } else if !running && !is_busy && wait.is_none() {
                break WaitEnd::Deserted;
            } else {
                pause *= 2;
                if cycles == 0 && !self.doubtful().is_empty() && !announced {
                    announced = true;
                    tracing::info!(
                        "some keys differ; waiting up to {}s for a later cycle, to tell whether \
                         they are in flight (see --wait)",
                        patience.as_secs()
                    );
                }
            }
        };
        self.drop_rewritten()?;
        match cycles {
            0 => Ok(verdict),
            _ => Ok(WaitEnd::Confirmed),
        }
    }

    fn doubtful(&self) -> Vec<&'a Table> {
        let tables = self.first.plan.tables.iter();
        tables.filter(|it| self.suspects.has_doubtful(it)).collect()
    }

    /// Long enough for the slowest of the tables to be read again.
    fn usual_patience(&self) -> Duration {
        let period = |table: &&Table| {
            let last_sweep = match self.inspector.replica.checkpoint.marks(table) {
                Some(marks) if sweep_of(table) == Some(Sweep::Auto) => marks.sweep.micros,
                _ => 0,
            };
            table.related.every.unwrap_or_default()
                + Duration::from_micros(last_sweep.saturating_mul(AUTO_SWEEP_FACTOR).unsigned_abs())
        };
        let rest = self.first.read_time * REST_FACTOR;
        let cycle = self.inspector.config.interval.unwrap_or(rest) + self.first.read_time;
        self.inspector.timeout
            + cycle
            + self.doubtful().iter().map(period).max().unwrap_or_default()
    }

    fn traces(&self, suspects: &Suspects) -> Vec<Trace<'a>> {
        let checkpoint = &self.inspector.replica.checkpoint;
        let trace = |table: &'a Table| Trace {
            label: &table.label,
            suspects: suspects.checksum(table),
            published: checkpoint.table(table).map(|state| state.digest),
        };
        self.doubtful().into_iter().map(trace).collect()
    }

    /// Returns whether the connector has committed anything.
    fn drop_republished(&mut self) -> Result<bool> {
        if !self.inspector.replica.has_news()? {
            return Ok(false);
        }
        self.inspector.replica.catch_up()?;
        for table in self.doubtful() {
            let mirror = &self.inspector.replica.scratch.mirror;
            let prefix = RowPrefix::of(&table.output.topic, &table.label);
            let rows = mirror.rows(prefix, Digest::default());
            self.suspects.retain(table, |suspect| {
                let entry = rows.get(suspect.key)?;
                let checksum = entry.map_or(0, |it| MirrorEntry::parse(&it).checksum(suspect.key));
                Ok(checksum == suspect.published)
            })?;
        }
        Ok(true)
    }

    /// `None` if `source.ready` says no.
    fn look_again(&mut self) -> Result<Option<(ReadAt, Vec<Trace<'a>>)>> {
        let tables = self.doubtful();
        let is_doubtful = |table: &Table| tables.iter().any(|doubtful| doubtful.name == table.name);
        let Some(inspection) = self.inspector.look(Scope::EveryRow(&is_doubtful))? else {
            return Ok(None);
        };
        let later = Suspects::of(&inspection, self.inspector.replica.spill())?;
        for table in tables {
            self.suspects.retain_unchanged(table, &later)?;
        }
        Ok(Some((inspection.taken, self.traces(&later))))
    }

    /// A row that was changed and changed back looks untouched, but for its writer.
    fn drop_rewritten(&mut self) -> Result<()> {
        let since = self.first.taken.timeline.as_ref();
        if !since.traces_writes() {
            return Ok(());
        }
        for table in self.doubtful() {
            if !table.source.plain || table.key_fields().is_empty() {
                continue;
            }
            let mut rewritten = self.inspector.rewritten(table, since)?;
            let mut keys = rewritten.sorted()?;
            self.suspects.retain(table, |suspect| {
                while keys.current().is_some_and(|(key, _)| key < suspect.key) {
                    keys.advance()?;
                }
                Ok(keys.current().is_none_or(|(key, _)| key != suspect.key))
            })?;
        }
        Ok(())
    }
}

/// A group that we may not see is taken to have a member.
fn is_running(inspector: &Inspector) -> Result<bool> {
    let group = inspector.replica.survey.group()?;
    Ok(group.is_none_or(|group| group.members > 0))
}

pub(super) fn has_pending_resync(checkpoint: &Checkpoint) -> bool {
    checkpoint
        .pending()
        .any(|it| matches!(it, Request::Resync(_)))
}

/// Lets a running connector carry out the resyncs that were asked for, and finish its loads, so
/// that `verify` sees their result.
pub(super) fn await_resyncs(inspector: &mut Inspector) -> Result<()> {
    inspector.replica.catch_up()?;
    let mut progress = Instant::now();
    let is_under_way = |checkpoint: &Checkpoint| {
        has_pending_resync(checkpoint) || checkpoint.loading().next().is_some()
    };
    while is_under_way(&inspector.replica.checkpoint)
        && progress.elapsed() < inspector.timeout
        && is_running(inspector)?
    {
        stop::sleep(TICK)?;
        if inspector.replica.has_news()? {
            inspector.replica.catch_up()?;
            progress = Instant::now();
        }
    }
    Ok(())
}

/// The schedule of a table whose method leaves something to the sweep.
pub(super) fn sweep_of(table: &Table) -> Option<Sweep> {
    let method = capture::method(table.settings());
    if method.sees_everything(table) {
        return None;
    }
    method.schedule()
}

/// Whether a finished cycle has read the table after we did; and swept it, if a sweep is due within
/// our patience.
fn has_cycled(checkpoint: &Checkpoint, table: &Table, since: &ReadAt, patience: Duration) -> bool {
    let Some(marks) = checkpoint.marks(table) else {
        return false;
    };
    // A quiet table's marks are seldom saved, but without `every` each cycle reads it.
    let read_at = match table.related.every {
        Some(_) => marks.read_at,
        None => checkpoint.head.server.clock,
    };
    let awaits_sweep = match sweep_of(table) {
        Some(Sweep::Auto) => true,
        Some(Sweep::Every(period)) => period <= patience,
        Some(Sweep::Never) | None => false,
    };
    let has_swept = marks.sweep.at > since.clock || since.timeline.is_covered_by(&marks.swept);
    read_at > since.clock && (has_swept || !awaits_sweep)
}
