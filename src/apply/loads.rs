//! Gives tables their whole contents, where their events do not serve. Each load commits alone.

use super::feed::{Folded, IsWanted};
use super::published::table_names;
use super::subscriber::{CountsByTable, Subscriber};
use crate::error::{Result, some_of};
use crate::observe::Phase;
use crate::target::Contents;

impl Subscriber<'_> {
    pub(super) fn reload(&mut self, cause: &str) -> Result<()> {
        let choice = &self.feed.mappings.choice.clone();
        let mut next = self.position.clone();
        // The load brings each row's last version.
        next.parked.clear();
        next.choose(choice, &table_names(&self.feed.checkpoint));
        let folded = Folded::latest(&mut self.feed, next, &|table| choice.takes(table))?;
        tracing::info!("{cause}; loading the topics to their ends as one cycle");
        // Rows that were there before our first cycle are not ours to remove.
        let prunes = self.position.lsn > 0 || self.options.reload;
        self.load(&folded, prunes)?;
        self.position = folded.position.clone();
        self.position.left_out = folded.left_out.take();
        self.position.note_loaded(&folded.position.unloaded);
        self.commit(1, folded.rows()?)?;
        self.options.reload = false;
        Ok(())
    }

    pub(super) fn load_returned_columns(&mut self) -> Result<()> {
        let Some(column) = self.feed.returned_column(&self.position)? else {
            return Ok(());
        };
        if !self.position.parked.is_empty() {
            // The load would be refused for them.
            self.feed.warn_once(format!(
                "the values of {column} are loaded once no row is parked"
            ));
            return Ok(());
        }
        tracing::info!(
            "{column} is published again, or renamed; loading its values from the topics"
        );
        let position = self.position.clone();
        let folded = self.load_in_place(&|table| position.follows(table), false)?;
        self.position.left_out = folded.left_out.take();
        self.commit(0, CountsByTable::new())
    }

    /// The tables that were never written come first, and keep the rows that are not ours.
    pub(super) fn load_chosen_tables(&mut self) -> Result<()> {
        for prunes in [false, true] {
            let mut tables = self.position.unloaded.clone();
            tables.retain(|table| self.position.is_abandoned(table) == prunes);
            if tables.is_empty() {
                continue;
            }
            let names: Vec<_> = tables.iter().map(ToString::to_string).collect();
            let names = some_of(&names);
            tracing::info!("loading the newly chosen {names} from the topics");
            let folded = self.load_in_place(&|table| tables.contains(table), prunes)?;
            self.position.left_out.extend(folded.left_out.take());
            self.position.note_loaded(&tables);
            self.commit(0, folded.rows()?)?;
        }
        Ok(())
    }

    /// Loads the rows as of the sink's own position, so that no event is stepped over.
    fn load_in_place(&mut self, is_wanted: IsWanted, prunes: bool) -> Result<Folded> {
        self.feed.read_checkpoint()?;
        let mut next = self.position.clone();
        next.begin_version(next.read_at);
        let folded = Folded::up_to(&mut self.feed, next.clone(), is_wanted)?;
        self.load(&folded, prunes)?;
        self.position = next;
        Ok(folded)
    }

    /// The caller moves the position, and commits.
    fn load(&mut self, folded: &Folded, prunes: bool) -> Result<()> {
        self.observer.enter(Phase::Apply, None, None);
        self.begin()?;
        let tables = folded.tables(self.observer);
        let contents: Vec<_> = tables.iter().map(|table| table as &dyn Contents).collect();
        self.sink
            .load(&contents, prunes, folded.position.valid_from)
    }
}
