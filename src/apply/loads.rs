//! Gives tables their whole contents, where their events do not serve. Each load is one transaction.

use std::collections::BTreeSet;

use super::folded::Folded;
use super::position::Position;
use super::{Subscriber, Uncommitted};
use crate::config::TableName;
use crate::error::{Result, some_of};
use crate::observe::Phase;
use crate::target::Contents;

impl Subscriber<'_> {
    pub(super) fn reload(&mut self, cause: &str, position: &mut Position) -> Result<()> {
        let choice = self.options.choice.clone();
        let mut next = position.clone();
        next.choose(&choice, &self.feed.published_tables());
        let folded = Folded::latest(&mut self.feed, &next, &|table| choice.takes(table))?;
        tracing::info!("{cause}; loading the topics to their ends as one cycle");
        // Rows that were there before our first cycle are not ours to remove.
        let prunes = position.lsn > 0 || self.options.reload;
        self.load(&folded, prunes, position)?;
        *position = Position { left_out: folded.left_out.take(), ..folded.position.clone() };
        position.note_loaded(&position.unloaded.clone());
        self.commit(position, Uncommitted { cycles: 1, events: folded.rows()? })?;
        self.options.reload = false;
        Ok(())
    }

    pub(super) fn load_returned_columns(&mut self, position: &mut Position) -> Result<()> {
        let Some(column) = self.feed.returned_column(position)? else { return Ok(()) };
        tracing::info!("{column} is published again; loading its values from the topics");
        let followed = position.clone();
        let (folded, next) = self.load_in_place(position, &|table| followed.follows(table), false)?;
        *position = Position { left_out: folded.left_out.take(), ..next };
        self.commit(position, Uncommitted::default())
    }

    /// Those that were never written come first, and keep the rows that are not ours.
    pub(super) fn load_chosen_tables(&mut self, position: &mut Position) -> Result<()> {
        for prunes in [false, true] {
            let is_due = |table: &&TableName| position.is_abandoned(table) == prunes;
            let tables: BTreeSet<_> = position.unloaded.iter().filter(is_due).cloned().collect();
            if tables.is_empty() {
                continue;
            }
            let names: Vec<_> = tables.iter().map(ToString::to_string).collect();
            tracing::info!("loading the newly chosen {} from the topics", some_of(&names));
            let (folded, next) = self.load_in_place(position, &|table| tables.contains(table), prunes)?;
            *position = next;
            position.left_out.extend(folded.left_out.take());
            position.note_loaded(&tables);
            self.commit(position, Uncommitted { cycles: 0, events: folded.rows()? })?;
        }
        Ok(())
    }

    /// Loads the rows as of the target's own position, so that no event is stepped over.
    fn load_in_place(
        &mut self,
        position: &Position,
        is_wanted: &dyn Fn(&TableName) -> bool,
        prunes: bool,
    ) -> Result<(Folded, Position)> {
        self.feed.read_checkpoint()?;
        let mut next = position.clone();
        next.begin_version(position.read_at);
        let folded = Folded::up_to(&mut self.feed, next.clone(), is_wanted)?;
        self.load(&folded, prunes, position)?;
        Ok((folded, next))
    }

    /// Leaves the transaction open.
    fn load(&mut self, folded: &Folded, prunes: bool, position: &Position) -> Result<()> {
        self.observer.enter(Phase::Apply, None, None);
        self.begin_after(position)?;
        let tables = folded.tables(self.observer);
        let contents: Vec<_> = tables.iter().map(|table| table as &dyn Contents).collect();
        self.target.load(&contents, prunes, folded.position.valid_from)
    }
}
