//! Gives tables their whole contents, where their events do not serve. Each load commits alone.

use super::feed::{Folded, IsWanted};
use super::position::Position;
use super::published::table_names;
use super::subscriber::{CountsByTable, Subscriber};
use crate::config::ident;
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
        self.position.note_all_loaded(folded.left_out.take());
        self.position.note_loaded(&folded.position.unloaded);
        self.commit(1, folded.rows()?)?;
        self.options.reload = false;
        Ok(())
    }

    /// Why only a reload can give the columns the names that `next` has for them.
    pub(super) fn obstacle_to_renaming(&mut self, next: &Position) -> Result<Option<String>> {
        if next.left_out == self.position.left_out {
            return Ok(None);
        }
        for place in self.feed.followed(next)? {
            let (table, old) = (&self.feed.mappings[place], &self.position.choice);
            let renamed = next.choice.columns_named_otherwise(old, &table.source);
            let fields = &self.feed.mappings.published(place).fields;
            let mut identifying = fields
                .iter()
                .filter(|it| !it.nullable || table.is_keyless());
            // A load finds its rows by these columns, so it cannot fill them.
            if let Some(field) = identifying.find(|it| renamed.contains(&it.column)) {
                return Ok(Some(format!(
                    "--rename gives another name to column {} of {}, by which its rows are found; \
                     rename that column of {} likewise, and give --reload",
                    ident(&field.column),
                    table.source,
                    table.table
                )));
            }
        }
        Ok((!next.parked.is_empty()).then(|| {
            "--rename gives a column another name, which cannot be loaded while rows are parked; \
             go on with the earlier options until `strandline parked` lists none, or give --reload"
                .to_owned()
        }))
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
            "{column} may have been published before; loading its values from the topics"
        );
        let position = self.position.clone();
        let folded = self.load_in_place(&|table| position.follows(table), false)?;
        self.position.note_all_loaded(folded.left_out.take());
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
