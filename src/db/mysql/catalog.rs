//! The catalog of the tables that the entries select.
//!
//! Invariant: the catalog is read after the tables' definitions have been locked, and so is true
//! for as long as the snapshot lasts.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::columns::{self, Column, Index};
use super::quote::{literal, qualified};
use super::server::ServerFacts;
use super::session::Session;
use super::values::types::MyType;
use super::{foreign_keys, migrations, syntax, tracker};
use crate::config::TableName;
use crate::db::catalogs::{self, unknown_zone};
use crate::db::rowwise::{self, is_same_name};
use crate::error::Result;
use crate::opaque::Opaque;
use crate::plan::TableEntry;
use crate::plan::catalog::{
    Attribute, Catalog, ForeignKey, Member, Relation, RelationId, RelationKind, Storage,
};
use crate::plan::dialect::Dialect;
use crate::plan::layers::Layers;
use crate::source::Extent;

/// What the dialect needs of a catalog, beyond what fits any database.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Native {
    /// The database that the URL names.
    pub(super) default_schema: String,
    /// By table: the columns that any update moves, and that we may not hold still.
    pub(super) moving_stamps: BTreeMap<TableName, Vec<String>>,
    /// By table: a header that is not published, and whose actions change it.
    pub(super) unpublished_headers: BTreeMap<TableName, TableName>,
}

impl Native {
    pub(super) fn of(catalog: &Catalog) -> Self {
        catalog.native.read().unwrap_or_default()
    }
}

/// A table or a view.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Listed {
    /// `None` for a view.
    pub(super) engine: Option<String>,
    /// What the entries that select it add up to.
    pub(super) entry: TableEntry,
}

pub(super) type Listing = BTreeMap<TableName, Listed>;

/// What we may write, as asked outside the snapshot.
pub(super) struct Rights {
    /// The tracker's table, if we may empty it.
    pub(super) tracker: Option<TableName>,
    deletable: BTreeSet<TableName>,
}

impl Listed {
    pub(super) fn engine_without_snapshots(&self) -> Option<String> {
        self.engine.clone().filter(|engine| engine != "InnoDB")
    }

    pub(super) fn has_snapshots(&self) -> bool {
        self.engine.as_deref() == Some("InnoDB")
    }
}

/// What the entries select, and what a pattern leaves out for being named like a migration's copy.
pub(super) fn list(session: &Session, entries: &[TableEntry]) -> Result<(Listing, Vec<TableName>)> {
    let mut databases = BTreeSet::new();
    for entry in entries
        .iter()
        .filter(|entry| entry.settings.query.is_none())
    {
        match entry.settings.name.pieces()[0] {
            [exact] => _ = databases.insert(exact.clone()),
            _ => databases.extend(
                session.rows::<String>("SELECT SCHEMA_NAME FROM information_schema.SCHEMATA")?,
            ),
        }
    }
    let layers = Layers::new(entries);
    let mut listing = Listing::new();
    let mut copies = Vec::new();
    for database in databases {
        let rows: Vec<(String, String, String, Option<String>)> = session.rows(&format!(
            "SELECT TABLE_SCHEMA, TABLE_NAME, TABLE_TYPE, ENGINE FROM information_schema.TABLES
             WHERE TABLE_SCHEMA = {} AND TABLE_TYPE NOT IN ('SEQUENCE', 'TEMPORARY')",
            literal(&database)
        ))?;
        for (schema, table, kind, engine) in &rows {
            let name = TableName {
                schema: schema.clone(),
                table: table.clone(),
            };
            let is_table = kind != "VIEW" && !session.address.dialect.is_internal(&name);
            let entry = layers.entry(&name, is_table, &|_| true);
            let Some(entry) = entry.filter(|entry| entry.settings.query.is_none()) else {
                continue;
            };
            let is_named = entry.settings.name.exact().is_some();
            if !is_named
                && migrations::is_copy(table, rows.iter().map(|(_, other, ..)| other.as_str()))
            {
                copies.push(name);
                continue;
            }
            let engine =
                (kind != "VIEW").then(|| engine.clone().unwrap_or_else(|| "unknown".to_owned()));
            listing.insert(name, Listed { engine, entry });
        }
    }
    Ok((listing, copies))
}

pub(super) fn rights(
    session: &Session,
    connector: &str,
    entries: &[TableEntry],
    listing: &Listing,
) -> Result<Rights> {
    let mut deletable = BTreeSet::new();
    for (name, _) in listing
        .iter()
        .filter(|(_, listed)| listed.entry.needs.is_outbox)
    {
        if session.may_run(&format!("DELETE FROM {} WHERE false", qualified(name)))? {
            deletable.insert(name.clone());
        }
    }
    let is_usable =
        entries.iter().any(|entry| entry.needs.tracker) && tracker::is_usable(session, connector)?;
    let tracker =
        is_usable.then(|| rowwise::tracker::table(connector, &session.address.login.database));
    Ok(Rights { tracker, deletable })
}

/// The server's guesses for the listed tables, in the databases that are wanted.
pub(super) fn extents(
    session: &Session,
    listing: &Listing,
    is_wanted: impl Fn(&str) -> bool,
) -> Result<BTreeMap<RelationId, Extent>> {
    const SIZES: &str = "SELECT TABLE_NAME, DATA_LENGTH, TABLE_ROWS FROM information_schema.TABLES";
    let ids = ids(listing);
    let mut extents = BTreeMap::new();
    for database in databases(listing).filter(|database| is_wanted(database)) {
        let query = format!("{SIZES} WHERE {}", columns::scope(database, None));
        let sizes: Vec<(String, Option<u64>, Option<u64>)> = session.rows(&query)?;
        for (table, bytes, rows) in sizes {
            let name = TableName {
                schema: database.to_owned(),
                table,
            };
            let extent = Extent {
                pages: 0,
                bytes: bytes.unwrap_or(0),
                rows: rows.filter(|rows| *rows > 0),
            };
            extents.extend(ids.get(&name).map(|id| (*id, extent)));
        }
    }
    Ok(extents)
}

fn databases(listing: &Listing) -> impl Iterator<Item = &str> {
    BTreeSet::from_iter(listing.keys().map(|name| name.schema.as_str())).into_iter()
}

pub(super) struct CatalogReader<'a> {
    pub(super) session: &'a Session,
    pub(super) server: &'a ServerFacts,
    pub(super) connector: &'a str,
    pub(super) entries: &'a [TableEntry],
    pub(super) listing: &'a Listing,
    pub(super) rights: Rights,
}

impl CatalogReader<'_> {
    pub(super) fn read(&self) -> Result<Catalog> {
        self.check_zones()?;
        let mut native = Native {
            default_schema: self.session.address.login.database.clone(),
            ..Native::default()
        };
        let role = self.server.account.clone();
        let zone = self.server.zone.clone();
        let mut catalog = catalogs::empty(self.session.address.dialect, role, zone);
        catalog.tracker_usable = self.rights.tracker.is_some();
        let ids = ids(self.listing);
        for database in databases(self.listing) {
            self.add_relations(database, &ids, &mut catalog, &mut native)?;
            self.add_foreign_keys(database, &ids, &mut catalog, &mut native)?;
        }
        respell_references(&mut catalog);
        if catalog.tracker_usable {
            self.add_triggers(&mut catalog)?;
        }
        self.add_queries(&mut catalog)?;
        catalog.native = Opaque::of(&native);
        Ok(catalog)
    }

    fn add_relations(
        &self,
        database: &str,
        ids: &Ids,
        catalog: &mut Catalog,
        native: &mut Native,
    ) -> Result<()> {
        let mut columns = columns::columns(self.session, database, None)?;
        let mut indexes = columns::indexes(self.session, database, None)?;
        let mut versions = self.versions(database)?;
        let is_beside_free_sequence = columns::has_free_sequence(&columns);
        for (name, listed) in self
            .listing
            .iter()
            .filter(|(name, _)| name.schema == database)
        {
            let mut columns = columns.remove(&name.table).unwrap_or_default();
            if listed.engine.is_none() {
                let refined = columns::refine_view(self.session, name, &mut columns);
                refined.map_err(|failure| listed.entry.in_table(name, failure.error))?;
            }
            let indexes = indexes.remove(&name.table).unwrap_or_default();
            if listed.entry.needs.flag().is_some() {
                let moving = columns
                    .iter()
                    .filter(|column| column.stamps_updates && !column.may_update);
                let names = moving.map(|column| column.name.clone()).collect();
                native.moving_stamps.insert(name.clone(), names);
            }
            let kind = if listed.engine.is_some() {
                RelationKind::Table
            } else {
                RelationKind::View
            };
            let member = Member {
                id: ids[name],
                quoted_name: qualified(name),
                kind,
                version: versions.remove(&name.table).unwrap_or_default(),
                ..Member::default()
            };
            let leading: Vec<_> = indexes.iter().flat_map(|index| &index.columns[0]).collect();
            let attribute = |column: &Column| Attribute {
                not_null: column.is_required && kind == RelationKind::Table,
                selectable: column.may_select,
                updatable: column.may_update,
                indexed: leading.contains(&&column.name),
                generated: column.expression.is_some(),
                is_numbered: column.is_numbered(),
                default: column.default.clone(),
                may_be_replacement: columns.last().is_some_and(|it| it.name == column.name),
                version: column.name.clone() + " " + column.expression.as_deref().unwrap_or(""),
                ..attribute(&column.name, &column.my_type, catalog)
            };
            let attributes = columns.iter().map(attribute).collect();
            catalog.relations.push(Relation {
                attributes,
                is_beside_free_sequence,
                unique: unique(indexes, &columns),
                selectable: columns.iter().all(|column| column.may_select),
                deletable: self.rights.deletable.contains(name),
                storage: Storage {
                    engine_without_snapshots: listed.engine_without_snapshots(),
                    ..Storage::default()
                },
                ..catalogs::relation(name, member)
            });
        }
        Ok(())
    }

    /// By table: when it was created or rebuilt, and its partitions.
    fn versions(&self, database: &str) -> Result<BTreeMap<String, String>> {
        let rows: Vec<(String, String)> = self.session.rows(&format!(
            "SELECT TABLE_NAME, CONCAT_WS(' ', CREATE_TIME, PARTITION_NAME, SUBPARTITION_NAME)
             FROM information_schema.PARTITIONS WHERE TABLE_SCHEMA = {} ORDER BY 2",
            literal(database)
        ))?;
        let mut versions = BTreeMap::<_, String>::new();
        rows.into_iter()
            .for_each(|(table, part)| *versions.entry(table).or_default() += &part);
        Ok(versions)
    }

    fn add_foreign_keys(
        &self,
        database: &str,
        ids: &Ids,
        catalog: &mut Catalog,
        native: &mut Native,
    ) -> Result<()> {
        let mut keys = foreign_keys::read(self.session, Some(database))?;
        if self.server.ignores_case {
            foreign_keys::respell(&mut keys, self.listing.keys());
        }
        for of_table in keys.chunk_by(|first, second| first.detail == second.detail) {
            let Some(&detail) = ids.get(&of_table[0].detail) else {
                continue;
            };
            let definition = foreign_keys::definition(self.session, &of_table[0].detail)?;
            for key in of_table {
                let actions = key.actions(&definition);
                if !ids.contains_key(&key.header) && (actions.on_delete || actions.on_update) {
                    native
                        .unpublished_headers
                        .insert(key.detail.clone(), key.header.clone());
                }
                catalog.foreign_keys.push(ForeignKey {
                    detail,
                    from: key.from.clone(),
                    header: ids.get(&key.header).copied().unwrap_or(UNLISTED),
                    header_name: key.header.to_string(),
                    to: key.to.clone(),
                    acts_on_update: actions.on_update,
                    clears_on_delete: actions.clears_on_delete,
                    is_temporal: false,
                });
            }
        }
        Ok(())
    }

    /// A trigger made anew may have missed writes, so its age is part of the table's version.
    fn add_triggers(&self, catalog: &mut Catalog) -> Result<()> {
        let mut triggers = tracker::triggers(self.session, self.connector)?;
        triggers.sort_by(|first, second| first.name.cmp(&second.name));
        for trigger in triggers {
            if let Ok(place) = catalog
                .relations
                .binary_search_by(|relation| relation.name().cmp(&trigger.table))
            {
                let member = &mut catalog.relations[place].members[0];
                member.version += &trigger.created;
                member.trackers.push(trigger.name);
            }
        }
        Ok(())
    }

    fn add_queries(&self, catalog: &mut Catalog) -> Result<()> {
        for (entry, name, query) in catalogs::queries(self.entries) {
            let columns = columns::of_query(self.session, query);
            let columns =
                columns.map_err(|failure| entry.in_table(name, failure.error.about("`query`")))?;
            let attribute = |(name, my_type): &(String, _)| attribute(name, my_type, catalog);
            let attributes = columns.iter().map(attribute).collect();
            catalog.queries.insert(name.clone(), attributes);
        }
        Ok(())
    }

    /// A zone that the server does not know would select no row.
    fn check_zones(&self) -> Result<()> {
        const REMEDY: &str =
            "write an offset such as \"+02:00\", or have its tables of zones loaded";
        for (zone, entry) in catalogs::zones(self.entries) {
            let quoted = syntax::zone(zone);
            let is_unknown = format!("SELECT CONVERT_TZ(NOW(), '+00:00', {quoted}) IS NULL");
            if self.session.row(&is_unknown)? {
                return Err(unknown_zone(entry, "the server", zone, REMEDY));
            }
        }
        Ok(())
    }
}

/// A foreign key may name a header's columns in another letter case.
fn respell_references(
    Catalog {
        relations,
        foreign_keys,
        ..
    }: &mut Catalog,
) {
    let by_id = BTreeMap::from_iter(relations.iter().map(|it| (it.id, &it.attributes)));
    for key in foreign_keys {
        let attributes = by_id
            .get(&key.header)
            .map_or(&[][..], |attributes| attributes);
        for name in &mut key.to {
            if let Some(attribute) = attributes
                .iter()
                .find(|attribute| is_same_name(&attribute.name, name))
            {
                name.clone_from(&attribute.name);
            }
        }
    }
}

/// Notes the column's type in the catalog.
fn attribute(name: &str, my_type: &MyType, catalog: &mut Catalog) -> Attribute {
    let known = catalog.types.entry(my_type.id());
    known.or_insert_with(|| Arc::new(my_type.data_type()));
    Attribute {
        name: name.to_owned(),
        type_id: my_type.id(),
        selectable: true,
        ..Attribute::default()
    }
}

/// The primary key first, then the smallest. All current rows of a versioned table share their end.
fn unique(mut indexes: Vec<Index>, columns: &[Column]) -> Vec<Vec<String>> {
    indexes.sort_by_key(|index| (!index.is_primary, index.columns.len()));
    let ends_period = |name: &str| match columns.iter().find(|column| column.name == name) {
        Some(column) => column.expression.as_deref() == Some("ROW END"),
        // For a table that names no period, the server adds this column and does not list it.
        None => name == "row_end",
    };
    let is_part = |column: &Option<String>| !column.as_deref().is_some_and(ends_period);
    let unique = indexes.into_iter().filter(|index| index.is_unique);
    unique
        .filter_map(|index| index.columns.into_iter().filter(is_part).collect())
        .collect()
}

type Ids<'a> = BTreeMap<&'a TableName, RelationId>;
const UNLISTED: RelationId = 0;

/// Plain users get no ids. A hash of the name stays the same when other tables come and go.
pub(super) fn ids(listing: &Listing) -> Ids<'_> {
    let mut taken = BTreeSet::from([UNLISTED]);
    let mut ids = Ids::new();
    for name in listing.keys() {
        let mut id = xxh3_64(name.to_string().as_bytes()) as RelationId;
        while !taken.insert(id) {
            id = id.wrapping_add(1);
        }
        ids.insert(name, id);
    }
    ids
}
