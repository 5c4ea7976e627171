//! Reads `config_table` and the catalog, in a number of statements that does not grow with the tables.

use std::collections::BTreeMap;

use postgres_protocol::escape::escape_identifier;
use tokio_postgres::types::Type;

use super::session::Session;
use super::sql;
use crate::config::{Config, Method, TableConfig, TableName, ident};
use crate::error::{Kind, Result};
use crate::plan::catalog::{Attribute, Catalog, Oid, RelationKind};
use crate::plan::locks::LockTable;
use crate::plan::{Entry, tracker};

/// The two numbers by which the server sizes its lock table.
const LOCK_TABLE: &str = "json_build_object(
    'per_slot', current_setting('max_locks_per_transaction')::int,
    'slots', current_setting('max_connections')::int + current_setting('max_prepared_transactions')::int
        + current_setting('max_worker_processes')::int + current_setting('max_wal_senders')::int
        + current_setting('autovacuum_max_workers')::int + 1)";

pub(crate) fn entries(session: &Session, config: &Config) -> Result<Vec<Entry>> {
    let mut entries = Entry::of_file(config);
    let Some(table) = &config.source.config_table else { return Ok(entries) };
    let query = format!(
        "SELECT coalesce(json_agg(json_build_array(coalesce(name::text, ''), settings::jsonb) ORDER BY name), '[]')::text FROM {} WHERE enabled",
        table.sql()
    );
    let rows: Vec<(String, serde_json::Value)> = session
        .json(&query, &[])
        .map_err(|error| error.about(format!("config_table {table} (name text, enabled boolean, settings jsonb)")))?;
    let mut earlier = config.tables.clone();
    for (name, settings) in rows {
        let checked = TableConfig::from_row(&name, &settings)
            .and_then(|row| config.check_table(&row, &earlier).map(|()| row).map_err(|problem| problem.to_string()));
        let settings = checked.map_err(|cause| Kind::Held.error(format!("the row {name} of {table}: {cause}")))?;
        earlier.push(settings.clone());
        entries.push(Entry { settings, row_of: Some(table.clone()) });
    }
    Ok(entries)
}

pub(crate) fn read(session: &Session, connector: &str, entries: &[Entry]) -> Result<Catalog> {
    let mut queries = BTreeMap::new();
    for entry in entries {
        if let (Some(name), Some(query)) = (entry.settings.name.exact(), &entry.settings.query) {
            queries.insert(
                name.clone(),
                describe(session, query)
                    .map_err(|error| entry.in_entry(error.about(format!("the query of {name}"))))?,
            );
        }
    }
    check_zones(session, entries)?;
    let (schemas, tables): (Vec<_>, Vec<_>) = entries.iter().map(|entry| entry.settings.name.like()).unzip();
    let types: Vec<Oid> = queries.values().flatten().map(|attribute| attribute.type_oid).collect();
    let TableName { schema, table } = tracker::table(connector);
    let parameters = [
        (&schemas as _, Type::TEXT_ARRAY),
        (&tables as _, Type::TEXT_ARRAY),
        (&types as _, Type::OID_ARRAY),
        (&schema as _, Type::TEXT),
        (&table as _, Type::TEXT),
    ];
    let query = format!("SELECT concat('[', ({}\n), ',', {LOCK_TABLE}, ']')", include_str!("catalog.sql"));
    let (catalog, lock_table): (Catalog, _) = session.json(&query, &parameters)?;
    let views = catalog.relations.iter().filter(|relation| relation.kind == RelationKind::View);
    let named = views.filter(|view| entries.iter().any(|entry| entry.settings.name.exact() == Some(&view.name())));
    let views: Vec<_> = named.map(|view| view.oid).collect();
    let indirect_locks =
        if views.is_empty() && queries.is_empty() { 0 } else { count_locks(session, &views, !queries.is_empty())?.0 };
    Ok(Catalog { queries, lock_table, indirect_locks, ..catalog })
}

/// The locks that reading these relations would take, and `with_held` those that the transaction has named so far.
fn count_locks(session: &Session, relations: &[Oid], with_held: bool) -> Result<(u64, LockTable)> {
    let query = format!("SELECT json_build_array(({}\n), {LOCK_TABLE})::text", include_str!("locks.sql"));
    session.json(&query, &[(&relations, Type::OID_ARRAY), (&with_held, Type::BOOL)])
}

/// An initial load does not use the zone, so a wrong one would only show in the second cycle.
fn check_zones(session: &Session, entries: &[Entry]) -> Result<()> {
    let zones = entries.iter().filter_map(|entry| match &entry.settings.method {
        Method::Timestamp { timezone: Some(zone), .. } => Some((zone, entry)),
        _ => None,
    });
    for (zone, entry) in zones.collect::<BTreeMap<_, _>>() {
        session.query("SELECT now() AT TIME ZONE $1", &[(zone, Type::TEXT)]).map_err(|error| match error.kind {
            Kind::Fatal => entry.in_entry(Kind::Config.error(format!(
                "{}: PostgreSQL does not know the timezone {zone:?}; write one such as \"Europe/Berlin\"",
                entry.settings.name
            ))),
            _ => error,
        })?;
    }
    Ok(())
}

/// A query's columns, without running it.
///
/// Preparing the query itself would make the driver look up custom types with statements that outlive
/// the transaction, which PgBouncer cannot follow. So only its built-in columns are prepared, for their modifiers.
fn describe(session: &Session, query: &str) -> Result<Vec<Attribute>> {
    // Standing alone it must be one whole statement, so it cannot reach out of the brackets that we put it in.
    let explain = format!("EXPLAIN (COSTS OFF) {query}");
    // Parsing locks only what the query names. Planning locks every partition and index, so those are counted first.
    session.wait(session.client.prepare(&explain))?;
    let (locks, lock_table) = count_locks(session, &[], true)?;
    lock_table.admit(locks)?;
    session.query(&explain, &[])?;
    let nulls = format!(
        "(SELECT t.* FROM (SELECT) one LEFT JOIN (SELECT * FROM {} LIMIT 0) t ON true) t",
        sql::subquery(query)
    );
    let names: Vec<String> = session
        .json(&format!("SELECT to_json(ARRAY(SELECT json_object_keys(row_to_json(t.*))))::text FROM {nulls}"), &[])?;
    if let Some((_, twice)) = names.iter().enumerate().find(|(index, name)| names[..*index].contains(name)) {
        return Err(Kind::Config.error(format!("it has two columns named {}; rename one with AS", ident(twice))));
    }
    let types: Vec<_> =
        names.iter().map(|name| format!("pg_typeof(t.{})::oid::int8", escape_identifier(name))).collect();
    let types: Vec<Oid> =
        session.json(&format!("SELECT to_json(ARRAY[{}]::int8[])::text FROM {nulls}", types.join(", ")), &[])?;
    let columns = || names.iter().zip(&types);
    let built_in = columns()
        .map(|(name, &oid)| Type::from_oid(oid).map_or("1".to_owned(), |_| format!("t.{}", escape_identifier(name))));
    let query = format!("SELECT {} FROM {}", built_in.collect::<Vec<_>>().join(", "), sql::subquery(query));
    let statement = session.wait(session.client.prepare(&query))?;
    let attributes = columns().zip(statement.columns()).map(|((name, &type_oid), column)| Attribute {
        name: name.clone(),
        type_oid,
        modifier: column.type_modifier(),
        selectable: true,
        ..Attribute::default()
    });
    Ok(attributes.collect())
}
