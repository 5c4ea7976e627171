//! The catalog and the locks of one `REPEATABLE READ` transaction.
//!
//! Invariant: the transaction's tables are locked before its instant is fixed, and stay so until it
//! ends. The server lets go of locks only in the reverse of their order, so none is given up early.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::time::Instant;

use super::binlog::{Opening, View};
use super::catalog::{self, CatalogReader, Listed, Listing};
use super::database::MySql;
use super::history::{History, Vitals};
use super::kept_catalog::{KeptCatalog, Question};
use super::locks::{self, WantedLock};
use super::lookout::{Lock, MySqlLookout};
use super::quote::qualified;
use super::server::{self, CLOCK, ServerFacts};
use super::session::Session;
use super::syntax::MySqlSyntax;
use super::{acknowledge, engines, equality, replica, visibility};
use crate::config::TableName;
use crate::db::catalogs;
use crate::db::rowwise::syntax::Statements;
use crate::db::rowwise::{CatalogRequest, Connection, Division, ServerSnapshot};
use crate::db::watch::Watched;
use crate::error::{Error, Kind, Result};
use crate::failpoint;
use crate::plan::Table;
use crate::plan::catalog::{Catalog, RelationId};
use crate::plan::needs::ColumnRole;
use crate::source::advice::LogAccess;
use crate::source::log::{Followed, Logged};
use crate::source::{Acknowledgement, ColumnOf, Extent, Rows, SnapshotInfo, Stamp};

const MOST_ROWS_COUNTED: u64 = 100;

pub(super) struct MySqlSnapshot<'a> {
    database: &'a mut MySql,
    /// While the transaction is open, with the locks that it holds.
    watched: Option<Watched<MySqlLookout>>,
    server: ServerFacts,
    listing: Listing,
    /// What a pattern has left out as a migration's copy.
    copies: Vec<TableName>,
    /// The labels of the tables that will not be read.
    spared: BTreeSet<String>,
    /// What could not be locked, and why.
    unlocked: BTreeMap<TableName, Error>,
    /// What was read of the log before the snapshot.
    opening: Option<Opening>,
    /// From after the snapshot, once it has a catalog.
    vitals: Option<Vitals>,
    /// On a replica that says how far it has come.
    applied_to: Option<Stamp>,
    /// For the next snapshot, if this one proves valid.
    kept: Option<KeptCatalog>,
    /// The catalog is that of the last snapshot.
    is_unaltered: bool,
}

impl<'a> MySqlSnapshot<'a> {
    pub(super) fn new(database: &'a mut MySql, session: &Session) -> Result<Self> {
        Ok(Self {
            database,
            watched: None,
            server: server::describe(session)?,
            listing: Listing::new(),
            copies: Vec::new(),
            spared: BTreeSet::new(),
            unlocked: BTreeMap::new(),
            opening: None,
            vitals: None,
            applied_to: None,
            kept: None,
            is_unaltered: false,
        })
    }

    /// Locks what the entries select, then fixes the instant. Returns the vitals from before.
    fn open(
        &mut self,
        session: &Session,
        request: &CatalogRequest,
        tracker: Option<&TableName>,
    ) -> Result<Vitals> {
        let entries = request.entries;
        let tables = self.listing.iter().map(|(name, listed)| WantedLock {
            name,
            settings: &listed.entry.settings,
            is_computed: listed.engine.is_none(),
        });
        let queries = catalogs::queries(entries).map(|(entry, name, _)| WantedLock {
            name,
            settings: &entry.settings,
            is_computed: true,
        });
        let is_read = |it: &WantedLock| !self.spared.contains(&it.name.to_string());
        let wanted: Vec<_> = tables.chain(queries).filter(is_read).collect();
        // MySQL's probe moves just after a commit shows. Tables that are read regardless could then
        // be newer than the others.
        let is_read_regardless = |it: &WantedLock| it.is_computed || it.settings.filter.is_some();
        let mut needs = entries.iter().map(|entry| &entry.needs);
        let is_mixed = wanted.iter().any(is_read_regardless)
            || needs.any(|it| it.log || (it.writes && !it.is_outbox));

        let needs_snapshots = |it: &&WantedLock| {
            it.may_read()
                && it.settings.unsafe_reads != Some(true)
                && !self.lacks_snapshots(it.name)
        };
        for computed in wanted.iter().filter(needs_snapshots) {
            engines::check(session, computed)
                .map_err(|error| error.about(computed.name).caused_by([computed.name]))?;
        }
        let mut before = server::vitals(session)?;
        if is_mixed && !session.is_mariadb {
            before.probe = None;
        }
        let mut columns = entries.iter().filter_map(|it| it.needs.column.as_ref());
        let has_stamps = columns.any(|it| matches!(it.role, ColumnRole::Stamp { .. }));
        if has_stamps && before.is_replica && !before.is_galera_node {
            self.applied_to = replica::applied_to(session, self.server.info.clock)?;
        }
        if entries.iter().any(|entry| entry.needs.log) {
            self.opening = self.database.binlog.before_snapshot(&View {
                session,
                server: &self.server,
                vitals: &before,
            })?;
        }
        let unlocked = locks::begin(session, &wanted)?;
        let mut locked = wanted.iter().filter(|it| !unlocked.contains_key(it.name));
        // The application's triggers would queue behind whoever waits for the tracker.
        let of_tracker = tracker.map(|tracker| format!("SELECT 1 FROM {}", qualified(tracker)));
        let asked = request.answers.queries().chain(of_tracker);
        let asked = asked.map(|query| Lock { table: None, query });
        let locks = locked.clone().map(WantedLock::lock).chain(asked).collect();
        self.watched = Some(session.give_way_with(&self.database.watch, locks));
        failpoint::pass("after-locks");
        let is_stored =
            |name: &TableName| self.listing.get(name).is_some_and(Listed::has_snapshots);
        if let Some(WantedLock { name, .. }) = locked.find(|it| is_stored(it.name)) {
            session.run(&format!("SELECT 1 FROM {} LIMIT 1", qualified(name)))?;
        }
        self.unlocked = unlocked;
        Ok(before)
    }

    /// Begins the snapshot on the last one's catalog. `None` if that may be out of date.
    fn reuse(
        &mut self,
        session: &Session,
        request: &CatalogRequest,
        kept: KeptCatalog,
    ) -> Result<Option<Catalog>> {
        self.listing.clone_from(&kept.listing);
        self.copies.clone_from(&kept.copies);
        failpoint::pass("before-locks");
        let before = self.open(session, request, None)?;
        request.answers.confirm(session)?;
        let after = server::vitals(session)?;
        if after.definitions != Some(kept.definitions) || !self.unlocked.is_empty() {
            self.roll_back(session)?;
            return Ok(None);
        }
        self.place(session, [before, after], &kept.catalog);
        self.is_unaltered = true;
        Ok(Some(self.kept.insert(kept).catalog.clone()))
    }

    fn read_catalog(
        &mut self,
        session: &Session,
        request: &CatalogRequest,
        question: Option<Question>,
    ) -> Result<Catalog> {
        let connector = request.connector;
        let entries = request.entries;
        let (listing, copies) = catalog::list(session, entries)?;
        self.listing = listing;
        self.copies = copies;
        let rights = catalog::rights(session, connector, entries, &self.listing)?;
        failpoint::pass("before-locks");
        let before = self.open(session, request, rights.tracker.as_ref())?;
        request.answers.confirm(session)?;
        if catalog::list(session, entries)?.0 != self.listing {
            return Err(Kind::Conflict
                .error("the list of tables changed as the read began; it is tried again"));
        }
        let Self {
            server, listing, ..
        } = self;
        let catalog = CatalogReader {
            session,
            server,
            connector,
            entries,
            listing,
            rights,
        }
        .read()?;
        let after = server::vitals(session)?;
        // Where definitions are loaded all the time, a kept catalog would only cost a second try.
        let last = std::mem::replace(&mut self.database.last_definitions, after.definitions);
        let definitions = after.definitions.filter(|it| last == Some(*it));
        self.place(session, [before, after], &catalog);
        self.check_described(&catalog)?;
        self.kept = question
            .zip(definitions)
            .map(|(question, definitions)| KeptCatalog {
                catalog: catalog.clone(),
                listing: self.listing.clone(),
                copies: self.copies.clone(),
                definitions,
                question,
                at: Instant::now(),
            });
        Ok(catalog)
    }

    /// The server lists no columns for a broken view, and planning would blame the configuration.
    fn check_described(&self, catalog: &Catalog) -> Result<()> {
        let relations = catalog.relations.iter();
        for relation in relations.filter(|relation| relation.attributes.is_empty()) {
            let name = relation.name();
            let cause = match self.unlocked.get(&name) {
                Some(cause) if cause.kind == Kind::Conflict => {
                    return Err(cause.clone().about(name));
                }
                _ if relation.is_table() || self.spared.contains(&name.to_string()) => continue,
                Some(cause) => cause.clone(),
                None => Kind::Fatal.error(
                    "the server does not list its columns; GRANT the user EXECUTE on each \
                     stored function that it calls",
                ),
            };
            return Err(self.listing[&name].entry.in_table(&name, cause));
        }
        Ok(())
    }

    /// Planning deals with such a table.
    fn lacks_snapshots(&self, name: &TableName) -> bool {
        self.listing
            .get(name)
            .is_some_and(|listed| listed.engine_without_snapshots().is_some())
    }

    /// `after` is read last of all, since MySQL lists a commit's id only just after it shows.
    fn place(&mut self, session: &Session, [before, mut after]: [Vitals; 2], catalog: &Catalog) {
        self.vitals = Some(after.clone());
        if before.probe.is_none() {
            after.probe = None;
        }
        let is_settled =
            std::mem::replace(&mut self.database.last_probe, before.probe.clone()) == after.probe;
        let history = History {
            before,
            after,
            is_settled,
            applied_to: self.applied_to,
            ..History::default()
        };
        self.server.place(session, catalog, history);
    }

    fn check_locked(&self, table: &Table) -> Result<()> {
        self.unlocked
            .get(&table.name)
            .map_or(Ok(()), |cause| Err(cause.clone()))
    }
}

impl ServerSnapshot for MySqlSnapshot<'_> {
    type Session = Session;
    type Syntax = MySqlSyntax;
    type Watched = Watched<MySqlLookout>;
    const HAS_LOG: bool = true;

    fn info(&self) -> &SnapshotInfo {
        &self.server.info
    }

    fn syntax(&self) -> MySqlSyntax {
        MySqlSyntax {
            zone: self.server.zone.clone(),
        }
    }

    fn clock(session: &Session) -> Result<Stamp> {
        Ok(session.row(&format!("SELECT {CLOCK}"))?)
    }

    fn catalog(&mut self, session: &Session, request: CatalogRequest) -> Result<Catalog> {
        self.spared.clone_from(request.spared);
        self.is_unaltered = false;
        let question = Question::of(&self.server.info, &request);
        let kept = self.database.catalog.take();
        if let Some(kept) = kept.filter(|kept| kept.answers(question.as_ref()))
            && let Some(catalog) = self.reuse(session, &request, kept)?
        {
            return Ok(catalog);
        }
        self.read_catalog(session, &request, question)
    }

    fn read_log(&mut self, session: &Session, tables: &[Followed]) -> Result<Vec<Logged>> {
        let view = View {
            session,
            server: &self.server,
            vitals: self.vitals.as_ref().ok_or_else(|| session.unexpected())?,
        };
        let binlog = &mut self.database.binlog;
        binlog.read(&view, self.opening.as_ref(), tables)
    }

    fn has_reused_catalog(&self) -> bool {
        self.is_unaltered
    }

    fn unlogged_cascades(&self, table: &Table) -> Vec<TableName> {
        self.database.binlog.cascading_headers(table)
    }

    fn log_access(&mut self, session: &Session) -> Result<Option<LogAccess>> {
        let view = View {
            session,
            server: &self.server,
            vitals: &server::vitals(session)?,
        };
        self.database.binlog.try_out(&view).map(Some)
    }

    fn may_hide(&self, session: &Session, table: &TableName, column: Option<&str>) -> Result<bool> {
        if column.is_none() && self.listing.contains_key(table) {
            return Ok(false);
        }
        visibility::is_denied(session, table, column)
    }

    fn omissions(&self, session: &Session) -> Vec<String> {
        let copies = self.copies.iter().map(|name| {
            format!(
                "{name} is left out: gh-ost and pt-online-schema-change give such names to \
                 their copies of a table; if it is your own, give it a [[table]] of its own, \
                 and to silence this, list it in `except`"
            )
        });
        let mut read = Vec::from_iter(&self.listing);
        read.retain(|(name, _)| !self.spared.contains(&name.to_string()));
        // A lost connection fails the read that follows.
        let partly_hidden = visibility::partly_hidden(session, &read).unwrap_or_default();
        let partly_hidden = partly_hidden.into_iter().map(|name| {
            format!(
                "{name}: the role may read only some of its columns, and those that are hidden \
                 from it are not published; GRANT SELECT on the whole table, \
                 or list the columns that you want in `columns`"
            )
        });
        copies.chain(partly_hidden).collect()
    }

    fn extents(
        &self,
        session: &Session,
        is_wanted: impl Fn(&str) -> bool,
    ) -> Result<BTreeMap<RelationId, Extent>> {
        catalog::extents(session, &self.listing, is_wanted)
    }

    fn begin_read(&self, session: &Session, table: &Table) -> Result<Option<Self::Watched>> {
        self.check_locked(table)?;
        if self.watched.is_some() {
            Ok(None)
        } else {
            self.watch(session, table).map(Some)
        }
    }

    fn watch(&self, session: &Session, table: &Table) -> Result<Self::Watched> {
        let wanted = WantedLock {
            name: &table.name,
            settings: table.settings(),
            is_computed: false,
        };
        Ok(session.give_way_with(&self.database.watch, vec![wanted.lock()]))
    }

    /// An engine without snapshots blocks writers during a statement, whose time a DBA may limit.
    fn division(&self, session: &Session, table: &Table) -> Division {
        if session.has_statement_limit || table.lacks_snapshots() {
            Division::LongScans
        } else {
            Division::None
        }
    }

    /// InnoDB counts rows by a scan, so this only looks for an emptied table, as after `TRUNCATE`.
    fn is_bypassed(
        &mut self,
        session: &Session,
        table: &Table,
        expected: RangeInclusive<u64>,
    ) -> Result<bool> {
        if !table.source.plain || (self.is_unaltered && table.entry.needs.log) {
            return Ok(false);
        }
        self.check_locked(table)?;
        let name = qualified(&table.name);
        let least = MOST_ROWS_COUNTED.min(*expected.start());
        Ok(session.row(&format!(
            "SELECT COUNT(*) < {least} FROM (SELECT 1 FROM {name} LIMIT {least}) t"
        ))?)
    }

    fn equality_classes(
        &mut self,
        session: &Session,
        column: ColumnOf,
        texts: &[String],
    ) -> Result<Vec<u64>> {
        equality::classes(session, column, texts)
    }

    fn prepare_statements(
        &self,
        session: &Session,
        table: &Table,
        rows: &Rows,
        how: Option<&Acknowledgement>,
    ) -> Result<()> {
        self.check_locked(table)?;
        let syntax = self.syntax();
        session.describe(&Statements { table, syntax }.select("1", rows)?)?;
        if let Some(Acknowledgement::SetFlag { column, value }) = how {
            let name = qualified(&table.name);
            let assignments = acknowledge::assignments(session, table, column, value)?;
            session.describe(&format!("UPDATE {name} SET {assignments}"))?;
            session.describe(&format!("SELECT 1 FROM {name} FOR UPDATE SKIP LOCKED"))?;
        }
        Ok(())
    }

    fn roll_back(&mut self, session: &Session) -> Result<()> {
        self.watched = None;
        Ok(session.end("ROLLBACK")?)
    }

    fn validate(self, session: &Session) -> Result<()> {
        drop(self.watched);
        session.end("COMMIT")?;
        self.database.catalog = self.kept;
        Ok(())
    }
}
