//! Reads `config_table` and the catalog, in a fixed number of statements however many the tables.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use postgres_protocol::escape::escape_identifier;
use serde::{Deserialize, Serialize};
use tokio_postgres::types::{Oid, Type};

use super::catalog_cache::CatalogCache;
use super::catalog_types::{CatalogTypes, TypeId};
use super::dialect::PostgresDialect;
use super::extensions::Extensions;
use super::locks::{LockTable, Locks};
use super::log::survey::Survey;
use super::names::{Quoted, like};
use super::session::Session;
use super::zone::for_postgres;
use super::{PRODUCT, sql, tracker};
use crate::config::{TableName, ident};
use crate::db::catalogs::{self, unknown_zone};
use crate::error::{Kind, Result};
use crate::opaque::Opaque;
use crate::plan::TableEntry;
use crate::plan::catalog::{Attribute, Catalog, ForeignKey, Relation, RelationKind};
use crate::source::ConfigRow;

/// The two numbers by which the server sizes its lock table.
const LOCK_TABLE: &str = "json_build_object(
    'per_slot', current_setting('max_locks_per_transaction')::int,
    'slots', current_setting('max_connections')::int + \
    current_setting('max_prepared_transactions')::int
        + current_setting('max_worker_processes')::int + current_setting('max_wal_senders')::int
        + current_setting('autovacuum_max_workers')::int + 1)";

/// The answer to `catalog.sql`.
#[derive(Clone, Deserialize)]
pub(super) struct Described {
    role: String,
    pub(super) relations: Vec<Relation>,
    foreign_keys: Vec<ForeignKey>,
    types: CatalogTypes,
    /// `None` if there is no tracker table.
    tracker_usable: Option<bool>,
    extensions: Extensions,
    /// A table that has been dropped since the snapshot.
    dropped: Option<String>,
    #[serde(skip)]
    lock_table: LockTable,
}

/// What the dialect needs of a catalog.
#[derive(Serialize, Deserialize)]
pub(super) struct Native {
    #[serde(flatten)]
    locks: Locks,
    pub(super) log: Option<Survey>,
}

pub(super) fn config_rows(session: &Session, table: &TableName) -> Result<Vec<ConfigRow>> {
    let row = "json_build_object('name', coalesce(name::text, ''), 'settings', settings::jsonb)";
    let rows = format!("coalesce(json_agg({row} ORDER BY name), '[]')::text");
    let query = format!("SELECT {rows} FROM {} WHERE enabled", table.sql());
    session.json(&query, &[])
}

pub(super) fn read(
    session: &Session,
    cache: &mut CatalogCache,
    connector: &str,
    entries: &[TableEntry],
    zone: &str,
    publication: &str,
) -> Result<(Catalog, Option<Survey>)> {
    let queries = describe_queries(session, entries)?;
    check_zones(session, entries)?;
    let patterns = entries.iter().map(|entry| like(&entry.settings.name));
    let (schemas, tables): (Vec<_>, Vec<_>) = patterns.unzip();
    let query_columns = || queries.values().flatten();
    let query_types: Vec<_> = query_columns()
        .filter_map(|column| Some(TypeId::parse(&column.type_id)?.oid))
        .collect();
    let tracker = tracker::table(connector);
    let has_sequences = cache.has_sequences;
    let parameters = [
        (&schemas as _, Type::TEXT_ARRAY),
        (&tables as _, Type::TEXT_ARRAY),
        (&query_types as _, Type::OID_ARRAY),
        (&tracker.schema as _, Type::TEXT),
        (&tracker.table as _, Type::TEXT),
        (&has_sequences as _, Type::BOOL),
    ];
    let catalog = include_str!("catalog.sql");
    let query = format!("SELECT concat('[', ({catalog}\n), ',', {LOCK_TABLE}, ']')");
    let question = format!("{schemas:?} {tables:?} {query_types:?} {tracker}");
    let described = cache.answer(session, question, || {
        let (described, lock_table) = session.json(&query, &parameters)?;
        Ok(Described {
            lock_table,
            ..described
        })
    })?;
    if let Some(table) = described.dropped {
        return Err(Kind::Conflict.error(format!(
            "{} was dropped while the catalog was read; it is read again",
            ident(&table)
        )));
    }
    let mut relations = described.relations;
    described.extensions.mark(session, &mut relations)?;

    let columns = relations.iter().flat_map(|relation| &relation.attributes);
    let type_ids = BTreeSet::from_iter(columns.chain(query_columns()).map(|it| &it.type_id));
    let data_type = |id: &String| Some(Arc::new(described.types.data_type(TypeId::parse(id)?)));
    let types = type_ids
        .into_iter()
        .filter_map(|id| Some((id.clone(), data_type(id)?)));
    let indirect = indirect_locks(session, entries, &relations, !queries.is_empty())?;
    let native = Native {
        locks: Locks {
            table: described.lock_table,
            indirect,
        },
        log: survey(session, publication, entries, &relations)?,
    };
    let catalog = Catalog {
        dialect: &PostgresDialect,
        role: described.role,
        zone: zone.to_owned(),
        types: types.collect(),
        relations,
        queries,
        foreign_keys: described.foreign_keys,
        tracker_usable: described.tracker_usable == Some(true),
        native: Opaque::of(&native),
    };
    Ok((catalog, native.log))
}

/// `None` unless an entry has the method `log`.
fn survey(
    session: &Session,
    publication: &str,
    entries: &[TableEntry],
    relations: &[Relation],
) -> Result<Option<Survey>> {
    let entries = Vec::from_iter(entries.iter().filter(|entry| entry.needs.log));
    if entries.is_empty() {
        return Ok(None);
    }
    let is_named = |it: &&Relation| {
        entries
            .iter()
            .any(|entry| entry.settings.name.matches(&it.name()))
    };
    let members = relations.iter().filter(is_named).flat_map(|it| &it.members);
    let ids = Vec::from_iter(members.map(|member| member.id));
    Survey::read(session, publication, &ids).map(Some)
}

fn describe_queries(
    session: &Session,
    entries: &[TableEntry],
) -> Result<BTreeMap<TableName, Vec<Attribute>>> {
    let mut queries = BTreeMap::new();
    for (entry, name, query) in catalogs::queries(entries) {
        let columns = describe(session, query).map_err(|error| {
            let error = error.about(format!("the query of {name}"));
            entry.in_entry(error).caused_by([name])
        })?;
        queries.insert(name.clone(), columns);
    }
    Ok(queries)
}

/// The locks that the views and queries take on what they read.
fn indirect_locks(
    session: &Session,
    entries: &[TableEntry],
    relations: &[Relation],
    has_queries: bool,
) -> Result<u64> {
    let views = relations
        .iter()
        .filter(|relation| relation.kind == RelationKind::View);
    let names = || entries.iter().flat_map(|entry| entry.settings.name.exact());
    let named = views.filter(|view| names().any(|name| *name == view.name()));
    let views: Vec<_> = named.map(|view| view.id).collect();
    if views.is_empty() && !has_queries {
        return Ok(0);
    }
    let (locks, _) = count_locks(session, &views, has_queries)?;
    Ok(locks)
}

/// The locks that reading these relations would take, and `with_held` those taken so far.
fn count_locks(session: &Session, relations: &[Oid], with_held: bool) -> Result<(u64, LockTable)> {
    let locks = include_str!("locks.sql");
    let query = format!("SELECT json_build_array(({locks}\n), {LOCK_TABLE})::text");
    session.json(
        &query,
        &[(&relations, Type::OID_ARRAY), (&with_held, Type::BOOL)],
    )
}

fn check_zones(session: &Session, entries: &[TableEntry]) -> Result<()> {
    const REMEDY: &str = "write one such as \"Europe/Berlin\"";
    for (zone, entry) in catalogs::zones(entries) {
        let told = for_postgres(zone);
        match session.query("SELECT now() AT TIME ZONE $1", &[(&told, Type::TEXT)]) {
            Err(error) if error.kind == Kind::Fatal => {
                return Err(unknown_zone(entry, PRODUCT, zone, REMEDY));
            }
            asked => asked?,
        };
    }
    Ok(())
}

/// A query's columns, without running it.
///
/// Preparing the query itself would make the driver look up custom types with statements that
/// outlive the transaction, which PgBouncer cannot follow. So only its built-in columns are
/// prepared, for their modifiers.
fn describe(session: &Session, query: &str) -> Result<Vec<Attribute>> {
    // Prepared alone, the query must be one whole statement, so it cannot leave our brackets.
    let explain = format!("EXPLAIN (COSTS OFF) {query}");
    // Parsing locks only what is named. Planning locks each partition and index, so count first.
    session.wait(session.client.prepare(&explain))?;
    let (locks, lock_table) = count_locks(session, &[], true)?;
    lock_table.admit(locks)?;
    session.query(&explain, &[])?;
    let from = sql::subquery(query);
    let nulls = format!(
        "(SELECT t.* FROM (SELECT) one LEFT JOIN (SELECT * FROM {from} LIMIT 0) t ON true) t"
    );
    let of_nulls = |array: &str| format!("SELECT to_json({array})::text FROM {nulls}");
    let names = of_nulls("ARRAY(SELECT json_object_keys(row_to_json(t.*)))");
    let names: Vec<String> = session.json(&names, &[])?;
    let mut seen = BTreeSet::new();
    if let Some(twice) = names.iter().find(|name| !seen.insert(*name)) {
        return Err(Kind::Config.error(format!(
            "it has two columns named {}; rename one with AS",
            ident(twice)
        )));
    }
    let type_of = |name: &String| format!("pg_typeof(t.{})::oid::int8", escape_identifier(name));
    let types = sql::list(names.iter().map(type_of));
    let types: Vec<Oid> = session.json(&of_nulls(&format!("ARRAY[{types}]::int8[]")), &[])?;
    let columns = || names.iter().zip(&types);
    let built_in = columns().map(|(name, &oid)| {
        Type::from_oid(oid).map_or("1".to_owned(), |_| format!("t.{}", escape_identifier(name)))
    });
    let query = format!("SELECT {} FROM {from}", sql::list(built_in));
    let statement = session.wait(session.client.prepare(&query))?;
    let attributes = columns()
        .zip(statement.columns())
        .map(|((name, &oid), column)| Attribute {
            name: name.clone(),
            type_id: TypeId {
                oid,
                modifier: column.type_modifier(),
            }
            .to_string(),
            selectable: true,
            ..Attribute::default()
        });
    Ok(attributes.collect())
}
