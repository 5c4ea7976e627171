//! One `SNAPSHOT` transaction, as a [`Snapshot`].
//!
//! Invariant: it begins in [`Snapshot::catalog`], once its tables are listed. What was asked before that is asked again in
//! it, and must have the same answer. Without a catalog, each read is a transaction of its own.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::time::Instant;

use serde_json::Value;

use super::catalog::Reader;
use super::concealment::{Reads, Survey};
use super::database::SqlServer;
use super::equality::Classes;
use super::listing::{self, Listed, Listing};
use super::lookout::{self, SqlServerLookout};
use super::objects;
use super::quote::{enclosed, qualified};
use super::ranges::Ranges;
use super::server::{self, Server};
use super::session::Session;
use super::sql::{self, Statements};
use super::tracker;
use super::values::types::{Family, MsType};
use crate::checkpoint::load::KeyBound;
use crate::config::TableName;
use crate::db::rowwise::ack_tokens::Naming;
use crate::db::rowwise::decoder::RowDecoder;
use crate::db::rowwise::key_order::{self, KeyOrder};
use crate::db::rowwise::{pipeline, unseen};
use crate::db::watch::Watched;
use crate::error::{Kind, Result};
use crate::failpoint;
use crate::plan::catalog::{Attribute, Catalog, RelationId};
use crate::plan::column::StampKind;
use crate::plan::{Table, TableEntry};
use crate::source::{ColumnOf, ConfigRow, Count, Extent, Question, Read, Row, Rows, Snapshot, SnapshotInfo, Stamp};

/// The view that has a table's size needs `VIEW DATABASE STATE`.
const GUESSED_BYTES_A_VALUE: u64 = 12;

pub(super) struct SqlServerSnapshot<'a> {
    database: &'a mut SqlServer,
    pub(super) session: Session,
    server: Server,
    /// Queries from before the transaction, with their rows.
    answers: Vec<(String, Vec<Vec<Value>>)>,
    listing: Listing,
    omissions: Vec<String>,
    /// What the catalog's reads may reach, and what was hidden of that.
    surveyed: Option<(Reads, Survey)>,
    /// The tables that were read, and have yet to prove to be as they were listed.
    unconfirmed: std::cell::RefCell<BTreeSet<TableName>>,
    /// The tables that [`Snapshot::is_bypassed`] has answered for.
    examined: BTreeSet<TableName>,
    classes: Classes,
}

impl<'a> SqlServerSnapshot<'a> {
    pub(super) fn begin(database: &'a mut SqlServer) -> Result<Self> {
        let session = database.take_session()?;
        let server = server::describe(&session, database.offsets)?;
        database.offsets = Some(server.offsets);
        failpoint::pass("before-snapshot");
        Ok(Self {
            database,
            session,
            server,
            answers: Vec::new(),
            listing: Listing::default(),
            omissions: Vec::new(),
            surveyed: None,
            unconfirmed: Default::default(),
            examined: BTreeSet::new(),
            classes: Classes::default(),
        })
    }

    /// The answer is remembered.
    fn ask(&mut self, query: String) -> Result<Vec<Vec<Value>>> {
        let rows = self.session.rows(&query)?;
        self.answers.push((query, rows.clone()));
        Ok(rows)
    }

    pub(super) fn statements<'t>(&self, table: &'t Table) -> Statements<'t> {
        Statements { table, offsets: self.server.offsets }
    }

    /// Before the snapshot's session reads a table. The result must live until it has.
    fn begin_reading(&self, table: &Table) -> Result<Watched<SqlServerLookout>> {
        self.unconfirmed.borrow_mut().insert(table.name.clone());
        self.give_way(&self.session, table)
    }

    fn give_way(&self, session: &Session, table: &Table) -> Result<Watched<SqlServerLookout>> {
        let reader = lookout::Reader { table: table.name.clone(), probe: self.statements(table).probe()? };
        Ok(session.give_way_with(&self.database.watch, reader))
    }

    /// The scout is a second session, which is in no transaction.
    fn with_scout<T>(&mut self, isolation: &str, work: impl FnOnce(&Self, &Session) -> Result<T>) -> Result<T> {
        let scout = self.database.scout.take().map_or_else(|| self.session.open_another(), Ok)?;
        scout.run(&format!("SET TRANSACTION ISOLATION LEVEL {isolation}"))?;
        let outcome = work(self, &scout)?;
        self.database.scout = Some(scout);
        Ok(outcome)
    }

    fn decoder<'t>(&self, table: &'t Table, read: Read) -> RowDecoder<'t, MsType> {
        RowDecoder::new(table, read, self.database.max_event_bytes)
    }

    /// The server's guesses.
    pub(super) fn row_counts(&self) -> BTreeMap<RelationId, u64> {
        let known = self.listing.0.values().filter(|listed| listed.storage.rows > 0);
        known.map(|listed| (listed.object.id.cast_unsigned(), listed.storage.rows)).collect()
    }

    /// The lowest open version is only asked for where a method goes by it.
    fn open(&mut self, catalog: &Catalog, entries: &[TableEntry]) -> Result<()> {
        let is_method_version = |attribute: &Attribute| {
            catalog.data_type(attribute).stamp == Some(StampKind::Version)
                && entries.iter().filter_map(|entry| entry.needs.column.as_ref()).any(|it| it.name == attribute.name)
        };
        let columns = catalog.relations.iter().map(|relation| &relation.attributes).chain(catalog.queries.values());
        if columns.flatten().any(is_method_version) {
            self.server.note_lowest_open_version(&self.session)?;
        }
        self.session.begin_snapshot()?;
        for (query, rows) in std::mem::take(&mut self.answers) {
            if self.session.rows::<Vec<Value>>(&query)? != rows {
                return Err(
                    Kind::Conflict.error("source.ready or config_table changed as the read began; it is tried again")
                );
            }
        }
        Ok(())
    }
}

impl Snapshot for SqlServerSnapshot<'_> {
    fn info(&self) -> &SnapshotInfo {
        &self.server.info
    }

    fn clock(&mut self) -> Result<Stamp> {
        server::clock(&self.session)
    }

    fn is_ready(&mut self, query: &str) -> Result<bool> {
        let answer = self.ask(format!("SELECT CAST((SELECT ready FROM {} t (ready)) AS bit)", enclosed(query)?))?;
        Ok(answer == [[true]])
    }

    fn config_rows(&mut self, table: &TableName) -> Result<Vec<ConfigRow>> {
        let text = |column: &str| format!("CAST({column} AS nvarchar(max))");
        let (name, settings, table) = (text("name"), text("settings"), qualified(table));
        let rows = self.ask(format!("SELECT {name}, {settings} FROM {table} WHERE enabled = 1 ORDER BY 1"))?;
        let config_row = |row: &Vec<Value>| {
            ConfigRow::parse(row[0].as_str().unwrap_or_default(), row[1].as_str().unwrap_or("null").as_bytes())
        };
        rows.iter().map(config_row).collect()
    }

    fn catalog(&mut self, connector: &str, entries: &[TableEntry]) -> Result<Catalog> {
        self.session.end("ROLLBACK")?;
        self.classes.forget(&self.session)?;
        let visible = &objects::all(&self.session)?;
        self.listing = Listing::take(&self.session, visible, entries)?;
        let omission = |name| format!("{name} is left out: it is memory-optimized, and no snapshot can read it");
        self.omissions = listing::passed_over(visible, entries).into_iter().map(omission).collect();
        let Self { session, server, listing, .. } = self;
        let reads = Reads::new(listing.0.iter().map(|(name, listed)| (name, &listed.object)), entries);
        let survey = reads.survey(session, &server.user)?;
        let catalog = Reader { session, server, connector, entries, visible, listing, survey: &survey }.read()?;
        self.surveyed = Some((reads, survey));
        failpoint::pass("before-locks");
        self.open(&catalog, entries)?;
        Ok(catalog)
    }

    /// The catalog shows all columns of a table or none. A statement tells a denied table from one that is gone.
    fn may_hide(&mut self, table: &TableName, column: Option<&str>) -> Result<bool> {
        if column.is_some() {
            return Ok(false);
        }
        self.with_scout("READ UNCOMMITTED", |_, scout| {
            if objects::all(scout)?.contains_key(table) {
                return Ok(false);
            }
            match scout.run(&format!("SELECT TOP (0) * FROM {}", qualified(table))) {
                Err(failure) if failure.error.kind.is_transient() => Err(failure.error),
                Err(failure) => Ok(!failure.finds_no_such_object()),
                Ok(()) => Ok(true),
            }
        })
    }

    fn omissions(&self) -> Vec<String> {
        self.omissions.clone()
    }

    fn count(&mut self, questions: &[Question]) -> Result<Vec<Count>> {
        let count = |Question { table, rows, .. }: &Question| {
            let _watched = self.begin_reading(table).map_err(|error| table.at_fault(error))?;
            let counted = self.statements(table).count(rows).and_then(|query| Ok(self.session.value(&query)?));
            let nominated = counted.map_err(|error| table.at_fault(error))?;
            Ok(Count::without_writers(rows, nominated))
        };
        questions.iter().map(count).collect()
    }

    fn measure(&mut self, tables: &[&Table]) -> Result<Vec<Extent>> {
        let counts = self.row_counts();
        let extent = |table: &&Table| {
            let rows = table.source.relation.as_ref().and_then(|relation| counts.get(&relation.id).copied());
            let row_bytes = GUESSED_BYTES_A_VALUE * table.row.columns.len() as u64;
            Extent { pages: 0, bytes: rows.unwrap_or(0).saturating_mul(row_bytes), rows }
        };
        Ok(tables.iter().map(extent).collect())
    }

    fn key_ranges<'a>(&'a self, table: &'a Table) -> Option<Box<dyn crate::source::KeyRanges + 'a>> {
        Some(Box::new(Ordered(self, table, KeyOrder::<MsType>::of(table)?.identity())))
    }

    fn read(&mut self, table: &Table, read: Read, visit: &mut dyn FnMut(Row) -> Result<()>) -> Result<()> {
        let _watched = self.begin_reading(table)?;
        let decoder = self.decoder(table, read);
        let columns = decoder.columns.clone();
        let statements = self.statements(table);
        let is_divided = self.listing.0.get(&table.name).is_some_and(Listed::is_worth_dividing);
        let session = &mut self.session;
        pipeline::read(
            decoder,
            move |each| Ranges { session, statements }.each(read, &columns, is_divided, each),
            visit,
        )
    }

    fn oldest_unseen(&mut self, table: &Table, rows: &Rows) -> Result<Option<Stamp>> {
        let Rows::StampedSince { column, unit, zone, bound } = rows else { return Ok(None) };
        if sql::method_type(table).family == Family::Version {
            return Ok(None);
        }
        let offsets = self.server.offsets.for_open_transactions(*bound, self.server.info.clock);
        let statements = Statements { offsets, ..self.statements(table) };
        let columns = self.decoder(table, Read::Images { rows, expected: None }).columns;
        // Without `where`, since a row that leaves it is a change too.
        let (seconds, from) = (statements.seconds(column, *unit, zone.as_deref()), statements.from()?);
        let query = format!("SELECT {columns}, {seconds} FROM {from} WHERE {}", statements.condition(rows)?);
        let _watched = self.begin_reading(table)?;
        self.with_scout("READ UNCOMMITTED", |snapshot, scout| {
            let _watched = snapshot.give_way(scout, table)?;
            let session = &snapshot.session;
            unseen::oldest::<MsType>(|each| Ok(session.each(&query, each)?), |each| Ok(scout.each(&query, each)?))
        })
    }

    fn is_bypassed(&mut self, table: &Table, expected: RangeInclusive<u64>) -> Result<bool> {
        let stored =
            self.listing.0.get(&table.name).filter(|_| table.source.relation.as_ref().is_some_and(|it| it.is_table()));
        let Some((id, running)) = stored.map(|listed| (listed.object.id, listed.storage.rows)) else {
            return Ok(false);
        };
        if !self.examined.insert(table.name.clone()) {
            return Ok(false);
        }
        if table.source.tracker.as_ref().is_some_and(|tracker| tracker.usable)
            && self.session.holds(&tracker::has_lost_a_key(table))?
        {
            return Ok(true);
        }
        let started = Instant::now();
        if !self.database.recounts.is_due(id, running, &expected, started) {
            return Ok(false);
        }
        let _watched = self.begin_reading(table)?;
        let query = self.statements(table).count_published()?;
        let is_bypassed = !expected.contains(&self.session.value(&query)?);
        if !is_bypassed {
            self.database.recounts.found_nothing(id, started.elapsed(), Instant::now());
        }
        Ok(is_bypassed)
    }

    fn ack_tokens(&mut self, table: &Table, rows: &Rows, visit: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let _watched = self.begin_reading(table)?;
        let mut each = |query: &str, ack_token: &dyn Fn(&[super::values::Value]) -> Option<String>| {
            Ok(self.session.each(query, &mut |row| ack_token(row).map_or(Ok(()), |it| visit(it.as_bytes())))?)
        };
        if *rows == Rows::Tracked {
            let id = |row: &[_]| Some(super::values::spelling::text(row.first()?).ok()?.into_owned());
            return each(&format!("SELECT id FROM {}", tracker::entries(table)), &id);
        }
        let naming = Naming::<MsType>::of(table);
        let columns = self.decoder(table, Read::Images { rows, expected: None }).columns;
        each(&self.statements(table).select(&columns, rows)?, &|row| naming.ack_token(row))
    }

    fn equality_classes(
        &mut self,
        column: ColumnOf,
        compared_with: Option<ColumnOf>,
        values: &[Vec<u8>],
    ) -> Result<Vec<u64>> {
        self.classes.of(&self.session, column, compared_with, values)
    }

    /// A statement's locks end with it. What happens to a table after it is confirmed no longer voids its read.
    fn unlock(&mut self) -> Result<()> {
        let tables = self.unconfirmed.take();
        if tables.is_empty() {
            return Ok(());
        }
        self.with_scout("READ COMMITTED", |snapshot, scout| snapshot.listing.confirm(scout, &tables))
    }

    fn validate(mut self: Box<Self>) -> Result<()> {
        self.session.end("COMMIT")?;
        self.classes.forget(&self.session)?;
        self.listing.confirm(&self.session, &self.unconfirmed.take())?;
        if let Some((reads, survey)) = &self.surveyed
            && reads.survey(&self.session, &self.server.user)? != *survey
        {
            return Err(Kind::Conflict.error(
                "a security policy, a mask or what is under a view changed during the read, and it is tried again",
            ));
        }
        self.database.idle_session = Some(self.session);
        Ok(())
    }
}

struct Ordered<'a>(&'a SqlServerSnapshot<'a>, &'a Table, String);

impl crate::source::KeyRanges for Ordered<'_> {
    fn order(&self) -> String {
        self.2.clone()
    }

    fn key_after(&self, after: Option<&KeyBound>, rows: u64) -> Result<Option<KeyBound>> {
        let _watched = self.0.begin_reading(self.1)?;
        let rest = self.rows_between(after, None)?;
        Ranges { session: &self.0.session, statements: self.0.statements(self.1) }.key_within(&rest, rows)
    }

    fn rows_between(&self, after: Option<&KeyBound>, through: Option<&KeyBound>) -> Result<Rows> {
        key_order::rows_between::<MsType>(self.1, after, through)
    }
}
