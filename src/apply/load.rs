//! Writes one load: as a whole, or else row by row, so that refused rows can be parked.
//!
//! Invariant: only a whole load removes rows. One that should have, and went row by row, commits
//! with its tables noted as unpruned.

use super::feed::{Folded, IsWanted};
use super::mutation::Mutation;
use super::position::{ColumnsByTable, Position};
use super::refusals::OnRefused;
use super::retries::{Checking, RefusedCommit};
use super::session::{CountsByTable, Session};
use super::sink::LoadVerdict;
use super::stepwise;
use crate::error::Result;
use crate::observe::Phase;
use crate::target::Contents;

/// Notes a load in the position, given the columns that it has left out.
pub(super) type Note<'a> = &'a dyn Fn(&mut Position, ColumnsByTable);

pub(super) struct Load {
    pub(super) folded: Folded,
    /// The rows that the topics lack are to be removed.
    pub(super) prunes: bool,
    /// Where the sink then stands, but for the [`Note`].
    pub(super) next: Position,
    /// What the load counts as.
    pub(super) cycles: u64,
    pub(super) counts: CountsByTable,
}

impl Load {
    /// The rows as of the sink's own position, so that no event is stepped over.
    pub(super) fn in_place(
        session: &mut Session,
        is_wanted: IsWanted,
        prunes: bool,
    ) -> Result<Self> {
        session.feed.read_checkpoint()?;
        let mut next = session.position.clone();
        next.begin_version(next.read_at);
        let folded = Folded::up_to(&mut session.feed, next.clone(), is_wanted)?;
        // The load brings each row's last version.
        next.parked
            .retain(|row| !folded.sources().any(|table| *table == row.table));
        Ok(Self {
            counts: folded.rows()?,
            folded,
            prunes,
            next,
            cycles: 0,
        })
    }

    /// For rows that have been counted before.
    pub(super) fn uncounted(mut self) -> Self {
        self.counts.values_mut().for_each(|counts| counts.fill(0));
        self
    }

    pub(super) fn run(&self, session: &mut Session, note: Note) -> Result<()> {
        if session.sink.outlet().is_some() {
            return stepwise::send_load(session, self, self.noted(note));
        }
        let start = session.position.clone();
        let Err(refusal) = self.try_whole(session, note)? else {
            return Ok(());
        };
        if session.options.on_refused == OnRefused::Stop {
            return Err(refusal);
        }
        tracing::info!("the target refuses the load as a whole, so it is written row by row");
        session.start_over(&start)?;
        if self.try_rows(session, note, Checking::AtCommit)?.is_ok() {
            return Ok(());
        }
        session.start_over(&start)?;
        self.try_rows(session, note, Checking::EachWrite)?
            .map_err(RefusedCommit::into_error)
    }

    /// After a refusal, the session must start over.
    pub(super) fn try_whole(&self, session: &mut Session, note: Note) -> Result<LoadVerdict> {
        session.observer.enter(Phase::Apply, None, None);
        session.begin()?;
        let tables = self.folded.tables(session.observer);
        let in_order = self.folded.order().into_iter();
        let contents = Vec::from_iter(in_order.map(|place| &tables[place] as &dyn Contents));
        if let Err(refusal) = session
            .sink
            .load(&contents, self.prunes, self.next.valid_from)?
        {
            return Ok(Err(refusal));
        }
        session.position = self.noted(note);
        let committed = session.try_commit(self.cycles, self.counts.clone())?;
        Ok(committed.map_err(RefusedCommit::into_error))
    }

    fn try_rows(
        &self,
        session: &mut Session,
        note: Note,
        checking: Checking,
    ) -> Result<Result<(), RefusedCommit>> {
        session.observer.enter(Phase::Apply, None, None);
        let (mut batcher, mut counts) = session.batcher(&self.next.parked)?;
        counts.extend(self.counts.clone());
        session.begin_batches(checking)?;
        let sink = session.sink.as_mut();
        self.folded
            .each_row(session.observer, &mut |topic, mapping, row| {
                batcher.push_loaded(
                    sink,
                    Mutation::loaded(topic, mapping, row, self.next.valid_from),
                )
            })?;
        batcher.finish_cycle(sink)?;
        session.position = self.noted(note);
        if self.prunes {
            session
                .position
                .unpruned
                .extend(self.folded.sources().cloned());
        }
        session.commit_batches(&batcher, self.cycles, counts)
    }

    /// Call once the rows have been visited, which shows what is left out.
    fn noted(&self, note: Note) -> Position {
        let mut next = self.next.clone();
        note(&mut next, self.folded.left_out.borrow().clone());
        next
    }
}
