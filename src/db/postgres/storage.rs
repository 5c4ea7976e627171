//! What the server knows of tables' storage: sizes, indexes, partitions and counts of writes.

use std::collections::BTreeMap;

use postgres_protocol::escape::escape_identifier;
use tokio_postgres::types::Type;

use super::names::Quoted;
use super::session::Session;
use super::sql::is_stored_in;
use crate::db::catalogs::{members, relation_is};
use crate::error::Result;
use crate::plan::Table;
use crate::plan::catalog::RelationId;
use crate::plan::needs::{ColumnRole, MethodColumn};
use crate::source::{Extent, Rows};

/// Before version 14, a condition on `ctid` scans the whole table, so only a small one has pages.
const EXTENTS: &str = "
    SELECT coalesce(json_object_agg(c.oid::int8, json_build_object(
        'pages', CASE WHEN current_setting('server_version_num')::int >= 140000 \
        OR bytes <= 32 << 20
            THEN bytes / current_setting('block_size')::int ELSE 0 END,
        'bytes', bytes + coalesce(pg_relation_size(nullif(reltoastrelid, 0)), 0),
        'rows', CASE WHEN reltuples >= 0 AND relpages > 0 THEN reltuples::int8 WHEN bytes = 0 \
        THEN 0 END)), '{}')::text
    FROM pg_class c, coalesce(pg_relation_size(c.oid), 0) AS bytes
    WHERE c.oid = ANY ($1) AND relkind IN ('r', 'm')";

/// A standby does not count what it replays.
const WRITES: &str = "
    SELECT coalesce(json_object_agg(id::int8,
        pg_stat_get_tuples_inserted(id) + pg_stat_get_tuples_updated(id) + \
        pg_stat_get_tuples_deleted(id)), '{}')::text
    FROM unnest($1) AS id
    WHERE current_setting('track_counts')::bool AND NOT pg_is_in_recovery()";

/// A child by plain inheritance has no bounds.
const BOUNDS: &str = "
    SELECT to_json(string_agg(coalesce(pg_get_partition_constraintdef(id), 'true'), ' \
    OR '))::text FROM unnest($1) AS id";

/// Whether some index's `WHERE` names the column. `$1` is the table, and `$2` the column.
const HAS_PARTIAL_INDEX: &str = "
    SELECT to_json(EXISTS (
        SELECT FROM pg_index
        JOIN pg_depend ON (classid, objid, refobjid) = ('pg_class'::regclass, indexrelid, indrelid)
        JOIN pg_attribute ON (attrelid, attnum) = (indrelid, refobjsubid)
        WHERE indrelid = $1 AND attname = $2::name AND indisvalid AND indpred IS NOT NULL))::text";

/// The planner's guess at the rows of each relation that has been analysed.
const ESTIMATES: &str = "
    SELECT coalesce(json_object_agg(oid::int8, reltuples::int8), '{}')::text
    FROM pg_class WHERE reltuples > 0 AND relkind IN ('r', 'p', 'm')";

pub(super) fn measure(session: &Session, tables: &[&Table]) -> Result<Vec<Extent>> {
    let is_stored = |table: &Table| relation_is(table, |relation| relation.is_stored());
    let stored = tables.iter().filter(|table| is_stored(table));
    let ids = Vec::from_iter(stored.flat_map(|table| members(table)).map(|it| it.id));
    let extents: BTreeMap<RelationId, Extent> = if ids.is_empty() {
        BTreeMap::new()
    } else {
        session.json(EXTENTS, &[(&ids, Type::OID_ARRAY)])?
    };
    let of_table = |table: &&Table| {
        if !is_stored(table) {
            return Extent::default();
        }
        let parts: Vec<_> = members(table)
            .filter_map(|member| extents.get(&member.id))
            .collect();
        // Naming `ctid` takes what naming `xmin` does.
        let has_pages = relation_is(table, |relation| relation.is_traceable());
        let most_pages = parts.iter().map(|part| part.pages).max().unwrap_or(0);
        let rows: Option<u64> = parts.iter().map(|part| part.rows).sum();
        Extent {
            pages: if has_pages { most_pages } else { 0 },
            bytes: parts.iter().map(|part| part.bytes).sum(),
            rows: rows.filter(|rows| *rows > 0),
        }
    };
    Ok(tables.iter().map(of_table).collect())
}

/// Call outside a transaction, in which the server would answer from a cache.
pub(super) fn writes(
    session: &Session,
    relations: &[RelationId],
) -> Result<BTreeMap<RelationId, u64>> {
    if relations.is_empty() {
        return Ok(BTreeMap::new());
    }
    session.json(WRITES, &[(&relations, Type::OID_ARRAY)])
}

/// Partitions are read through their parent, for its privilege. Their bounds prune the others.
pub(super) fn rows_of(session: &Session, partitions: &[RelationId]) -> Result<Rows> {
    let bounds: String = session.json(BOUNDS, &[(&partitions, Type::OID_ARRAY)])?;
    let is_stored_in = is_stored_in(partitions.iter().copied());
    Ok(Rows::Described(format!("{is_stored_in} AND ({bounds})")))
}

pub(super) fn estimates(session: &Session) -> Result<BTreeMap<RelationId, u64>> {
    session.json(ESTIMATES, &[])
}

/// The statement that would give a method's column an index, if it has none.
pub(super) fn missing_index(
    session: &Session,
    table: &Table,
    column: &MethodColumn,
) -> Result<Option<String>> {
    let relation = match &table.source.relation {
        Some(relation) if table.lacks_index(&column.name) => relation,
        _ => return Ok(None),
    };
    let parameters = [
        (&relation.id as _, Type::OID),
        (&column.name as _, Type::TEXT),
    ];
    if column.role == ColumnRole::Flag && session.json(HAS_PARTIAL_INDEX, &parameters)? {
        return Ok(None);
    }
    // PostgreSQL cannot build a partitioned table's index concurrently.
    let is_single = relation.members.len() == 1;
    let manner = if is_single { " CONCURRENTLY" } else { "" };
    let on = format!("{} ({})", table.name.sql(), escape_identifier(&column.name));
    Ok(Some(format!("CREATE INDEX{manner} ON {on}")))
}
