//! The catalog and the locks of one `SNAPSHOT` transaction.
//!
//! Invariant: locks end with their statement, so rows count only once their table proves unchanged.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::time::Instant;

use super::catalog::CatalogReader;
use super::concealment::{Reads, Survey};
use super::database::SqlServer;
use super::equality::Classes;
use super::listing::{self, Listed, Listing};
use super::lookout::{self, SqlServerLookout};
use super::quote::qualified;
use super::server::{self, ServerFacts};
use super::session::Session;
use super::syntax::{SqlServerSyntax, any_number};
use super::{acknowledge, objects, tracker};
use crate::config::TableName;
use crate::db::catalogs::{relation_is, tracker_of};
use crate::db::rowwise::failure::Cause;
use crate::db::rowwise::syntax::{Statements, Syntax};
use crate::db::rowwise::{CatalogRequest, Connection, Division, ServerSnapshot};
use crate::db::watch::Watched;
use crate::error::{Kind, Result};
use crate::failpoint;
use crate::plan::catalog::{Attribute, Catalog, RelationId};
use crate::plan::column::StampKind;
use crate::plan::{Table, TableEntry};
use crate::source::{Acknowledgement, ColumnOf, Extent, Rows, SnapshotInfo, Stamp};

pub(super) struct SqlServerSnapshot<'a> {
    database: &'a mut SqlServer,
    server: ServerFacts,
    listing: Listing,
    omissions: Vec<String>,
    /// What the catalog's reads may reach, and what was hidden of that.
    surveyed: Option<(Reads, Survey)>,
    /// The tables that were read, and have yet to prove to be as they were listed.
    unconfirmed: RefCell<BTreeSet<TableName>>,
    /// The tables that `is_bypassed` has answered for.
    examined: BTreeSet<TableName>,
    classes: Classes,
}

impl<'a> SqlServerSnapshot<'a> {
    pub(super) fn new(database: &'a mut SqlServer, session: &Session) -> Result<Self> {
        let server = server::describe(session, database.offsets)?;
        database.offsets = Some(server.offsets);
        Ok(Self {
            database,
            server,
            listing: Listing::default(),
            omissions: Vec::new(),
            surveyed: None,
            unconfirmed: RefCell::default(),
            examined: BTreeSet::new(),
            classes: Classes::default(),
        })
    }

    fn select(&self, table: &Table, columns: &str, rows: &Rows) -> Result<String> {
        let syntax = self.syntax();
        Statements { table, syntax }.select(columns, rows)
    }
}

/// Whether some method goes by a `rowversion`.
fn goes_by_versions(catalog: &Catalog, entries: &[TableEntry]) -> bool {
    let method_columns = || entries.iter().flat_map(|entry| &entry.needs.column);
    let is_method_version = |attribute: &Attribute| {
        catalog.data_type(attribute).stamp == Some(StampKind::Version)
            && method_columns().any(|column| column.name == attribute.name)
    };
    let stored = catalog.relations.iter().map(|it| &it.attributes);
    let mut columns = stored.chain(catalog.queries.values()).flatten();
    columns.any(is_method_version)
}

impl ServerSnapshot for SqlServerSnapshot<'_> {
    type Session = Session;
    type Syntax = SqlServerSyntax;
    type Watched = Watched<SqlServerLookout>;

    fn info(&self) -> &SnapshotInfo {
        &self.server.info
    }

    fn syntax(&self) -> SqlServerSyntax {
        SqlServerSyntax {
            offsets: self.server.offsets,
        }
    }

    fn clock(session: &Session) -> Result<Stamp> {
        server::clock(session)
    }

    fn catalog(&mut self, session: &Session, request: CatalogRequest) -> Result<Catalog> {
        let connector = request.connector;
        let entries = request.entries;
        self.classes.forget(session)?;
        let visible = &objects::all(session)?;
        self.listing = listing::take(session, visible, entries)?;
        let omission = |name| {
            format!("{name} is left out: it is memory-optimized, and no snapshot can read it")
        };
        let passed_over = listing::passed_over(visible, entries);
        self.omissions = passed_over.into_iter().map(omission).collect();
        let Self {
            server, listing, ..
        } = self;
        let objects = listing.iter().map(|(name, listed)| (name, &listed.object));
        let reads = Reads::new(objects, entries);
        let survey = reads.survey(session, &server.user)?;
        let catalog = CatalogReader {
            session,
            server,
            connector,
            entries,
            visible,
            listing,
            survey: &survey,
        }
        .read()?;
        self.surveyed = Some((reads, survey));
        failpoint::pass("before-locks");
        if goes_by_versions(&catalog, entries) {
            self.server.note_lowest_open_version(session)?;
        }
        session.begin_snapshot()?;
        request.answers.confirm(session)?;
        Ok(catalog)
    }

    /// The catalog shows all columns or none. A statement tells a denied table from a dropped one.
    fn may_hide(&self, session: &Session, table: &TableName, column: Option<&str>) -> Result<bool> {
        if column.is_some() {
            return Ok(false);
        }
        session.with_second(|second| {
            if objects::all(second)?.contains_key(table) {
                return Ok(false);
            }
            match second.run(&format!("SELECT TOP (0) * FROM {}", qualified(table))) {
                Err(failure) if failure.error.kind.is_transient() => Err(failure.error),
                Err(failure) => Ok(!failure.is(Cause::Missing)),
                Ok(()) => Ok(true),
            }
        })
    }

    fn omissions(&self, _: &Session) -> Vec<String> {
        self.omissions.clone()
    }

    /// The view that has a table's size needs `VIEW DATABASE STATE`.
    fn extents(
        &self,
        _: &Session,
        _: impl Fn(&str) -> bool,
    ) -> Result<BTreeMap<RelationId, Extent>> {
        let counted = self
            .listing
            .values()
            .filter(|listed| listed.storage.rows > 0);
        let extent = |listed: &Listed| Extent {
            rows: Some(listed.storage.rows),
            ..Extent::default()
        };
        Ok(counted
            .map(|listed| (listed.object.id.cast_unsigned(), extent(listed)))
            .collect())
    }

    fn begin_read(&self, session: &Session, table: &Table) -> Result<Option<Self::Watched>> {
        self.unconfirmed.borrow_mut().insert(table.name.clone());
        self.watch(session, table).map(Some)
    }

    fn watch(&self, session: &Session, table: &Table) -> Result<Self::Watched> {
        // The probe takes the locks that a read does, and reads nothing.
        let probe = self.select(table, &format!("TOP (0) {}", any_number(table)), &Rows::All)?;
        let table = table.name.clone();
        Ok(session.give_way_with(&self.database.watch, lookout::Reader { table, probe }))
    }

    /// A statement locks its table's definition until we take its rows, however long that is.
    fn division(&self, _: &Session, table: &Table) -> Division {
        match self.listing.get(&table.name) {
            Some(listed) if listed.is_worth_dividing() => Division::LongResults,
            _ => Division::None,
        }
    }

    fn is_bypassed(
        &mut self,
        session: &Session,
        table: &Table,
        expected: RangeInclusive<u64>,
    ) -> Result<bool> {
        let Some(listed) = self.listing.get(&table.name) else {
            return Ok(false);
        };
        let is_table = relation_is(table, |relation| relation.is_table());
        if !is_table || !self.examined.insert(table.name.clone()) {
            return Ok(false);
        }
        if tracker_of(table).is_some_and(|tracker| tracker.usable)
            && session.holds(&tracker::has_lost_a_key(table))?
        {
            return Ok(true);
        }
        let id = listed.object.id;
        let started = Instant::now();
        let recounts = &self.database.recounts;
        if !recounts.is_due(id, listed.storage.rows, &expected, started) {
            return Ok(false);
        }
        let _watched = self.begin_read(session, table)?;
        let count = self.select(table, &self.syntax().row_count(Some(table)), &Rows::All)?;
        let is_bypassed = !expected.contains(&session.value(&count)?);
        if !is_bypassed {
            self.database
                .recounts
                .found_nothing(id, started.elapsed(), Instant::now());
        }
        Ok(is_bypassed)
    }

    fn equality_classes(
        &mut self,
        session: &Session,
        column: ColumnOf,
        texts: &[String],
    ) -> Result<Vec<u64>> {
        self.classes.of(session, column, texts)
    }

    /// An acknowledgement is not run even for no rows, since that fires the table's triggers.
    fn prepare_statements(
        &self,
        session: &Session,
        table: &Table,
        rows: &Rows,
        how: Option<&Acknowledgement>,
    ) -> Result<()> {
        if let Some(how) = how {
            acknowledge::statement(table, how)?;
        }
        let query = self.select(table, &format!("{} AS one", any_number(table)), rows)?;
        Ok(session.run(&format!("SELECT TOP (0) one FROM ({query}) r"))?)
    }

    /// What happens to a table after it is confirmed no longer voids its read.
    fn unlock(&mut self, session: &Session) -> Result<()> {
        let tables = self.unconfirmed.take();
        if tables.is_empty() {
            return Ok(());
        }
        session.with_second(|second| {
            second.run("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")?;
            listing::confirm(second, &self.listing, &tables)?;
            Ok(second.run(Session::READ_UNCOMMITTED)?)
        })
    }

    fn roll_back(&mut self, session: &Session) -> Result<()> {
        Ok(session.end("ROLLBACK")?)
    }

    fn validate(mut self, session: &Session) -> Result<()> {
        session.end("COMMIT")?;
        self.classes.forget(session)?;
        listing::confirm(session, &self.listing, self.unconfirmed.get_mut())?;
        if let Some((reads, survey)) = &self.surveyed
            && reads.survey(session, &self.server.user)? != *survey
        {
            return Err(Kind::Conflict.error(
                "a security policy, a mask or what is under a view changed during the read, \
                 and it is tried again",
            ));
        }
        Ok(())
    }
}
