//! One `REPEATABLE READ` transaction, as a [`Snapshot`].
//!
//! Invariant: it begins in [`Snapshot::catalog`], once its tables are known and locked. What was asked before that is asked
//! again in it, and must have the same answer. Without a catalog, each read is a snapshot of its own.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use mysql_async::Value;

use super::catalog::{self, Listed, Listing, Reader};
use super::columns::scope;
use super::database::MySql;
use super::history::{History, Vitals};
use super::locks::{self, Wanted};
use super::lookout::{Lock, MySqlLookout};
use super::quote::{qualified, subquery};
use super::ranges::Ranges;
use super::server::{self, CLOCK, Server};
use super::session::Session;
use super::sql::Statements;
use super::values::types::MyType;
use super::{engines, equality, tracker, visibility};
use crate::checkpoint::load::KeyBound;
use crate::config::TableName;
use crate::db::rowwise::ack_tokens::Naming;
use crate::db::rowwise::decoder::RowDecoder;
use crate::db::rowwise::key_order::{self, KeyOrder};
use crate::db::rowwise::{pipeline, unseen};
use crate::db::watch::Watched;
use crate::error::{Error, Kind, Result};
use crate::failpoint;
use crate::plan::catalog::Catalog;
use crate::plan::{Table, TableEntry};
use crate::source::{ColumnOf, ConfigRow, Count, Extent, Question, Read, Row, Rows, Snapshot, SnapshotInfo, Stamp};

const MOST_ROWS_COUNTED: u64 = 100;

pub(super) struct MySqlSnapshot<'a> {
    database: &'a mut MySql,
    /// While the transaction is open, with the locks that it holds. Dropped before the session is.
    watched: Option<Watched<MySqlLookout>>,
    pub(super) session: Session,
    server: Server,
    /// Queries from before the transaction, with their rows.
    answers: Vec<(String, Vec<Vec<Value>>)>,
    pub(super) listing: Listing,
    /// What a pattern has left out as a migration's copy.
    copies: Vec<TableName>,
    /// The labels of the tables that will not be read.
    spared: BTreeSet<String>,
    /// What could not be locked, and why.
    unlocked: BTreeMap<TableName, Error>,
}

impl<'a> MySqlSnapshot<'a> {
    pub(super) fn begin(database: &'a mut MySql) -> Result<Self> {
        let session = database.take_session()?;
        let server = server::describe(&session)?;
        failpoint::pass("before-snapshot");
        Ok(Self {
            database,
            watched: None,
            session,
            server,
            answers: Vec::new(),
            listing: Listing::new(),
            copies: Vec::new(),
            spared: BTreeSet::new(),
            unlocked: BTreeMap::new(),
        })
    }

    fn answer(&self, query: &str) -> Result<Vec<Vec<Value>>> {
        Ok(self.session.rows::<mysql_async::Row>(query)?.into_iter().map(mysql_async::Row::unwrap).collect())
    }

    /// The answer is remembered.
    fn ask(&mut self, query: String) -> Result<Vec<Vec<Value>>> {
        let rows = self.answer(&query)?;
        self.answers.push((query, rows.clone()));
        Ok(rows)
    }

    /// Locks what the entries select, and then fixes the instant. Returns the vitals from before that.
    fn open(&mut self, entries: &[TableEntry], tracker: Option<&TableName>) -> Result<Vitals> {
        let tables = self.listing.iter().map(|(name, listed)| Wanted {
            name,
            settings: &listed.entry.settings,
            is_computed: listed.engine.is_none(),
        });
        let queries = entries.iter().filter(|entry| entry.settings.query.is_some());
        let queries = queries.filter_map(|TableEntry { settings, .. }| {
            Some(Wanted { name: settings.name.exact()?, settings, is_computed: true })
        });
        let is_read = |it: &Wanted| !self.spared.contains(&it.name.to_string());
        let wanted: Vec<_> = tables.chain(queries).filter(is_read).collect();
        // MySQL's probe moves just after a commit shows. Tables that are read regardless could then be ahead of the others.
        let is_read_regardless = |it: &Wanted| it.is_computed || it.settings.filter.is_some();
        let is_mixed =
            wanted.iter().any(is_read_regardless) || entries.iter().any(|it| it.needs.writes && !it.needs.is_outbox);

        let needs_snapshots = |it: &&Wanted| it.may_read() && it.settings.unsafe_reads != Some(true);
        for computed in wanted.iter().filter(needs_snapshots).filter(|it| !self.lacks_snapshots(it.name)) {
            engines::check(&self.session, computed)
                .map_err(|error| error.about(computed.name).caused_by([computed.name]))?;
        }
        let mut before = server::vitals(&self.session)?;
        before.probe.take_if(|_| is_mixed && !self.session.is_mariadb);
        let unlocked = locks::begin(&self.session, &wanted)?;
        let locked = wanted.iter().filter(|it| !unlocked.contains_key(it.name)).map(Wanted::lock);
        // The application's triggers would queue behind whoever waits for the tracker.
        let of_tracker = tracker.map(|tracker| format!("SELECT 1 FROM {}", qualified(tracker)));
        let asked = self.answers.iter().map(|(query, _)| query.clone()).chain(of_tracker);
        let asked = asked.map(|query| Lock { table: None, query });
        self.watched = Some(self.session.give_way_with(&self.database.watch, locked.chain(asked).collect()));
        failpoint::pass("after-locks");
        let is_stored = |name: &TableName| self.listing.get(name).is_some_and(Listed::has_snapshots);
        if let Some(name) = wanted.iter().map(|it| it.name).find(|name| is_stored(name) && !unlocked.contains_key(name))
        {
            self.session.run(&format!("SELECT 1 FROM {} LIMIT 1", qualified(name)))?;
        }
        self.unlocked = unlocked;
        Ok(before)
    }

    /// The server lists no column of what it cannot open, such as a broken view. Planning would blame the configuration.
    fn check_described(&self, catalog: &Catalog) -> Result<()> {
        for relation in catalog.relations.iter().filter(|relation| relation.attributes.is_empty()) {
            let name = relation.name();
            let cause = match self.unlocked.get(&name) {
                Some(cause) if cause.kind == Kind::Conflict => return Err(cause.clone().about(name)),
                _ if relation.is_table() || self.spared.contains(&name.to_string()) => continue,
                Some(cause) => cause.clone(),
                None => Kind::Fatal.error(
                    "the server does not list its columns; GRANT the user EXECUTE on each stored function that it calls",
                ),
            };
            return Err(self.listing[&name].entry.in_table(&name, cause));
        }
        Ok(())
    }

    /// Planning deals with such a table.
    fn lacks_snapshots(&self, name: &TableName) -> bool {
        self.listing.get(name).is_some_and(|listed| listed.engine.is_some() && !listed.has_snapshots())
    }

    /// Last of all, since MySQL lists a commit's id only just after the commit shows.
    fn place(&mut self, before: Vitals, catalog: &Catalog) -> Result<()> {
        let mut after = server::vitals(&self.session)?;
        after.probe.take_if(|_| before.probe.is_none());
        let is_settled = std::mem::replace(&mut self.database.last_probe, before.probe.clone()) == after.probe;
        self.server.place(&self.session, catalog, History { before, after, is_settled, ..History::default() });
        Ok(())
    }

    pub(super) fn roll_back(&mut self) -> Result<()> {
        self.watched = None;
        Ok(self.session.end("ROLLBACK")?)
    }

    /// For a statement outside the transaction, which locks its table only while it runs.
    fn give_way_alone(&self, session: &Session, table: &Table) -> Watched<MySqlLookout> {
        let wanted = Wanted { name: &table.name, settings: table.settings(), is_computed: false };
        session.give_way_with(&self.database.watch, vec![wanted.lock()])
    }

    fn check_unchanged(&mut self, entries: &[TableEntry]) -> Result<()> {
        let changed =
            |what: &str| Err(Kind::Conflict.error(format!("{what} changed as the read began; it is tried again")));
        for (query, rows) in std::mem::take(&mut self.answers) {
            if self.answer(&query)? != rows {
                return changed("source.ready or config_table");
            }
        }
        if catalog::list(&self.session, entries)?.0 != self.listing { changed("the list of tables") } else { Ok(()) }
    }

    pub(super) fn statements<'s>(&'s self, table: &'s Table) -> Result<Statements<'s>> {
        match self.unlocked.get(&table.name) {
            Some(cause) => Err(cause.clone()),
            None => Ok(Statements { table, zone: &self.server.zone }),
        }
    }

    fn decoder<'t>(&self, table: &'t Table, read: Read) -> RowDecoder<'t, MyType> {
        RowDecoder::new(table, read, self.database.max_event_bytes)
    }

    /// The server's guesses, for the tables in these databases.
    pub(super) fn extents(&self, databases: BTreeSet<&str>) -> Result<BTreeMap<TableName, Extent>> {
        let mut extents = BTreeMap::new();
        for database in databases {
            let query = format!(
                "SELECT TABLE_NAME, DATA_LENGTH, TABLE_ROWS FROM information_schema.TABLES WHERE {}",
                scope(database, None)
            );
            for (table, bytes, rows) in self.session.rows::<(String, Option<u64>, Option<u64>)>(&query)? {
                let extent = Extent { pages: 0, bytes: bytes.unwrap_or(0), rows: rows.filter(|rows| *rows > 0) };
                extents.insert(TableName { schema: database.to_owned(), table }, extent);
            }
        }
        Ok(extents)
    }
}

impl Snapshot for MySqlSnapshot<'_> {
    fn info(&self) -> &SnapshotInfo {
        &self.server.info
    }

    fn clock(&mut self) -> Result<Stamp> {
        Ok(self.session.row(&format!("SELECT {CLOCK}"))?)
    }

    fn is_ready(&mut self, query: &str) -> Result<bool> {
        Ok(self.ask(format!("SELECT (SELECT * FROM {}) IS TRUE", subquery(query)))? == [[Value::Int(1)]])
    }

    fn config_rows(&mut self, table: &TableName) -> Result<Vec<ConfigRow>> {
        let table = qualified(table);
        let rows = self.ask(format!(
            "SELECT COALESCE(name, ''), COALESCE(settings, 'null') FROM {table} WHERE enabled ORDER BY name"
        ))?;
        let config_row = |row: Vec<Value>| {
            let [Value::Bytes(name), Value::Bytes(settings)] = &row[..] else { return Err(self.session.unexpected()) };
            ConfigRow::parse(&String::from_utf8_lossy(name), settings)
        };
        rows.into_iter().map(config_row).collect()
    }

    fn spare(&mut self, tables: BTreeSet<String>) {
        self.spared = tables;
    }

    fn catalog(&mut self, connector: &str, entries: &[TableEntry]) -> Result<Catalog> {
        self.roll_back()?;
        (self.listing, self.copies) = catalog::list(&self.session, entries)?;
        let rights = catalog::rights(&self.session, connector, entries, &self.listing)?;
        failpoint::pass("before-locks");
        let before = self.open(entries, rights.tracker.as_ref())?;
        self.check_unchanged(entries)?;
        let Self { session, server, listing, .. } = self;
        let catalog = Reader { session, server, connector, entries, listing, rights }.read()?;
        self.place(before, &catalog)?;
        self.check_described(&catalog)?;
        Ok(catalog)
    }

    fn may_hide(&mut self, table: &TableName, column: Option<&str>) -> Result<bool> {
        if column.is_none() && self.listing.contains_key(table) {
            return Ok(false);
        }
        visibility::is_denied(&self.session, table, column)
    }

    fn omissions(&self) -> Vec<String> {
        let copies = self.copies.iter().map(|name| {
            format!(
                "{name} is left out: gh-ost and pt-online-schema-change give such names to their copies of a table; \
                 if it is your own, give it a [[table]] of its own, and to silence this, list it in `except`"
            )
        });
        let read: Vec<_> = self.listing.iter().filter(|(name, _)| !self.spared.contains(&name.to_string())).collect();
        // A lost connection fails the read that follows.
        let partly_hidden = visibility::partly_hidden(&self.session, &read).unwrap_or_default();
        let partly_hidden = partly_hidden.into_iter().map(|name| {
            format!(
                "{name}: the role may read only some of its columns, and those that are hidden from it are not published; \
                 GRANT SELECT on the whole table, or list the columns that you want in `columns`"
            )
        });
        copies.chain(partly_hidden).collect()
    }

    fn count(&mut self, questions: &[Question]) -> Result<Vec<Count>> {
        let count = |Question { table, rows, .. }: &Question| {
            let counted =
                self.statements(table).and_then(|statements| Ok(self.session.row(&statements.count(rows)?)?));
            let nominated = counted.map_err(|error| table.at_fault(error))?;
            Ok(Count::without_writers(rows, nominated))
        };
        questions.iter().map(count).collect()
    }

    /// InnoDB counts rows by a scan, so this only looks whether the table has been emptied, as by `TRUNCATE`.
    fn is_bypassed(&mut self, table: &Table, expected: RangeInclusive<u64>) -> Result<bool> {
        if !table.source.plain {
            return Ok(false);
        }
        let (from, least) = (self.statements(table)?.from(), MOST_ROWS_COUNTED.min(*expected.start()));
        Ok(self.session.row(&format!("SELECT COUNT(*) < {least} FROM (SELECT 1 FROM {from} LIMIT {least}) t"))?)
    }

    fn measure(&mut self, tables: &[&Table]) -> Result<Vec<Extent>> {
        let extents = self.extents(tables.iter().map(|table| table.name.schema.as_str()).collect())?;
        Ok(tables.iter().map(|table| extents.get(&table.name).copied().unwrap_or_default()).collect())
    }

    fn key_ranges<'a>(&'a self, table: &'a Table) -> Option<Box<dyn crate::source::KeyRanges + 'a>> {
        Some(Box::new(Ordered(self, table, KeyOrder::<MyType>::of(table)?.identity())))
    }

    fn read(&mut self, table: &Table, read: Read, visit: &mut dyn FnMut(Row) -> Result<()>) -> Result<()> {
        let decoder = self.decoder(table, read);
        let columns = decoder.columns.clone();
        self.statements(table)?;
        let statements = Statements { table, zone: &self.server.zone };
        let _watched = self.watched.is_none().then(|| self.give_way_alone(&self.session, table));
        let session = &mut self.session;
        pipeline::read(decoder, move |each| Ranges { session, statements }.each(read, &columns, each), visit)
    }

    fn oldest_unseen(&mut self, table: &Table, rows: &Rows) -> Result<Option<Stamp>> {
        let Rows::StampedSince { column, unit, zone, .. } = rows else { return Ok(None) };
        let statements = self.statements(table)?;
        let columns = self.decoder(table, Read::Images { rows, expected: None }).columns;
        // Without `where`, since a row that leaves it is a change too.
        let (seconds, from) = (statements.seconds(column, *unit, zone.as_deref()), statements.from());
        let query = format!("SELECT {columns}, {seconds} FROM {from} WHERE {}", statements.condition(rows)?);
        let scout = match self.database.scout.take().filter(Session::is_open) {
            Some(scout) => scout,
            None => {
                let scout = self.session.open_another()?;
                scout.run("SET SESSION TRANSACTION ISOLATION LEVEL READ UNCOMMITTED, READ ONLY")?;
                scout
            }
        };
        let watched = self.give_way_alone(&scout, table);
        let oldest = unseen::oldest::<MyType>(
            |each| Ok(self.session.each_values(&query, each)?),
            |each| Ok(scout.each_values(&query, each)?),
        );
        drop(watched);
        oldest.inspect(|_| self.database.scout = Some(scout))
    }

    fn ack_tokens(&mut self, table: &Table, rows: &Rows, visit: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> {
        if *rows == Rows::Tracked {
            let query = format!("SELECT id FROM {}", tracker::entries(table));
            return Ok(self
                .session
                .each_values(&query, &mut |id| id.iter().try_for_each(|id| visit(id.as_sql(false).as_bytes())))?);
        }
        let naming = Naming::<MyType>::of(table);
        let query = self
            .statements(table)?
            .select(&self.decoder(table, Read::Images { rows, expected: None }).columns, rows)?;
        Ok(self.session.each_values(&query, &mut |row| {
            naming.ack_token(row).map_or(Ok(()), |ack_token| visit(ack_token.as_bytes()))
        })?)
    }

    fn equality_classes(
        &mut self,
        column: ColumnOf,
        compared_with: Option<ColumnOf>,
        values: &[Vec<u8>],
    ) -> Result<Vec<u64>> {
        equality::classes(&self.session, column, compared_with, values)
    }

    /// The server lets go of locks only in the reverse of their order, and later reads need theirs.
    fn unlock(&mut self) -> Result<()> {
        Ok(())
    }

    fn validate(self: Box<Self>) -> Result<()> {
        drop(self.watched);
        self.database.commit(self.session)
    }
}

struct Ordered<'a>(&'a MySqlSnapshot<'a>, &'a Table, String);

impl crate::source::KeyRanges for Ordered<'_> {
    fn order(&self) -> String {
        self.2.clone()
    }

    fn key_after(&self, after: Option<&KeyBound>, rows: u64) -> Result<Option<KeyBound>> {
        Ranges { session: &self.0.session, statements: self.0.statements(self.1)? }.key_after(after, rows)
    }

    fn rows_between(&self, after: Option<&KeyBound>, through: Option<&KeyBound>) -> Result<Rows> {
        key_order::rows_between::<MyType>(self.1, after, through)
    }
}
