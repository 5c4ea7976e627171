//! A checksum of the catalog's rows about a plan's own tables, which costs little to ask for.
//!
//! Invariant: it differs after any change that could make a read by that plan wrong. It does not
//! show new tables or changed roles, which wait for the next whole cycle.

use super::session::Session;
use super::sql::list;
use crate::db::catalogs::members;
use crate::error::Result;
use crate::plan::{Plan, Table};

/// Each catalog, and the column by which its rows belong to a table.
const OF_TABLES: [(&str, &str); 7] = [
    ("pg_class", "oid"),
    ("pg_attribute", "attrelid"),
    ("pg_inherits", "inhparent"),
    ("pg_index", "indrelid"),
    ("pg_constraint", "conrelid"),
    ("pg_trigger", "tgrelid"),
    ("pg_rewrite", "ev_class"),
];
const WHOLE: [&str; 4] = [
    "pg_namespace",
    "pg_enum",
    "pg_publication",
    "pg_publication_rel",
];

/// `None` for a plan with a query, whose tables are not known.
pub(super) fn read(session: &Session, plan: &Plan, has_schemas: bool) -> Result<Option<String>> {
    let is_query = |table: &Table| table.source.relation.is_none() && table.document.is_none();
    if plan.all_tables().any(is_query) {
        return Ok(None);
    }
    let ids = list(
        plan.all_tables()
            .flat_map(members)
            .map(|it| it.id.to_string()),
    );
    let checksum = |rows: String| {
        format!("(SELECT sum(hashtextextended(xmin::text, 0)) FROM pg_catalog.{rows})")
    };
    let of_tables = OF_TABLES
        .map(|(catalog, column)| format!("{catalog} WHERE {column} = ANY ('{{{ids}}}'::oid[])"));
    let whole = WHOLE
        .into_iter()
        .chain(has_schemas.then_some("pg_publication_namespace"));
    let checksums = list(
        of_tables
            .into_iter()
            .chain(whole.map(str::to_owned))
            .map(checksum),
    );
    session.json_again(&format!(
        "SELECT to_json(json_build_array(
            {checksums}, current_setting('synchronous_standby_names'))::text)::text"
    ))
}
