//! What grants hide. The catalog lists only what we may use, so a revocation looks like a drop.
//!
//! Invariant: a table or a column counts as dropped only if the server says that it does not exist.
//! It says so only to a role that may read it, and a grant outlives its object.

use std::collections::BTreeSet;

use super::catalog::Listed;
use super::quote::{identifier, qualified};
use super::session::Session;
use crate::config::TableName;
use crate::db::rowwise::failure::Cause;
use crate::error::Result;

/// No table has this name. Only a role that may read the whole database is told so.
const NO_TABLE: &str = "strandline: no such table";

pub(super) fn is_denied(
    session: &Session,
    table: &TableName,
    column: Option<&str>,
) -> Result<bool> {
    is_refused(session, &column.map_or("1".to_owned(), identifier), table)
}

/// The tables of which the role may read only some columns.
pub(super) fn partly_hidden<'a>(
    session: &Session,
    tables: &[(&'a TableName, &Listed)],
) -> Result<Vec<&'a TableName>> {
    let mut partly_hidden = Vec::new();
    for database in BTreeSet::from_iter(tables.iter().map(|(name, _)| &name.schema)) {
        let missing = TableName {
            schema: database.clone(),
            table: NO_TABLE.to_owned(),
        };
        if !is_denied(session, &missing, None)? {
            continue;
        }
        for (name, listed) in tables.iter().filter(|(name, _)| name.schema == *database) {
            let names_its_columns = listed.entry.settings.columns.is_some();
            if !names_its_columns
                && is_refused(session, "*", name)?
                && !is_denied(session, name, None)?
            {
                partly_hidden.push(*name);
            }
        }
    }
    Ok(partly_hidden)
}

fn is_refused(session: &Session, columns: &str, table: &TableName) -> Result<bool> {
    match session.describe(&format!("SELECT {columns} FROM {}", qualified(table))) {
        Err(failure) if failure.spares_transaction() => Ok(failure.is(Cause::Denied)),
        Err(failure) => Err(failure.error),
        Ok(_) => Ok(false),
    }
}
