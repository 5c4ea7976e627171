//! Moves the target's sequences past the values that were copied, so that it can take over from the
//! source.

use postgres_protocol::escape::{escape_identifier as identifier, escape_literal as literal};
use serde::Deserialize;
use tokio_postgres::types::Type;

use super::relation::TargetAttribute;
use super::session::WriteSession;
use crate::config::{TableName, ident};
use crate::db::postgres::names::Quoted;
use crate::db::write::{column_name, is_alike};
use crate::error::Result;
use crate::target::TableMapping;

/// The sequences that a column owns, as a serial or an identity does, and those that its default
/// calls.
const SEQUENCES: &str = "
    SELECT coalesce(json_agg(json_build_object(
        'column', attname, 'rises', seqincrement > 0, 'is_in_default', is_in_default,
        'name', seqrelid::regclass::text,
        'is_number', (SELECT typcategory = 'N' FROM pg_type WHERE oid = atttypid))), '[]')::text
    FROM pg_attribute, LATERAL (
        SELECT objid, false FROM pg_depend
        WHERE (classid, refclassid, refobjid, refobjsubid)
            = ('pg_class'::regclass, 'pg_class'::regclass, attrelid, attnum)
        UNION
        SELECT refobjid, true FROM pg_attrdef d
        JOIN pg_depend ON (classid, objid) = ('pg_attrdef'::regclass, d.oid)
        WHERE (adrelid, adnum, refclassid) = (attrelid, attnum, 'pg_class'::regclass))
        used (id, is_in_default)
    JOIN pg_sequence ON seqrelid = id
    WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped";

#[derive(Clone, Deserialize)]
pub(super) struct Sequence {
    pub(super) column: String,
    /// The name as SQL writes it.
    pub(super) name: String,
    rises: bool,
    pub(super) is_number: bool,
    pub(super) is_in_default: bool,
}

pub(super) fn of_table(session: &WriteSession, table: &TableName) -> Result<Vec<Sequence>> {
    session.json(SEQUENCES, &[(&table.sql(), Type::TEXT)])
}

pub(super) fn move_past_values(
    session: &WriteSession,
    table: &TableName,
    mapping: &TableMapping,
) -> Result<()> {
    for sequence in of_table(session, table)? {
        let Sequence { column, name, .. } = &sequence;
        let fills_it = |field| {
            is_alike(
                &column_name::<TargetAttribute>(field, session.history),
                column,
            )
        };
        if !mapping.row.fields.iter().any(fills_it) {
            continue;
        }
        let about = format!(
            "--sync-sequences: {name}, for column {} of {table}",
            ident(column)
        );
        if !sequence.is_number {
            let warning = format!("{about}: the column is no number, so set the sequence by hand");
            session.warn_once(about, &warning);
            continue;
        }
        let (furthest, beyond) = if sequence.rises {
            ("max", ">")
        } else {
            ("min", "<")
        };
        let moved = session.script(&format!(
            "SELECT setval({}, copied)
             FROM {name}, (SELECT {furthest}({})::int8 AS copied FROM {}) copied
             WHERE copied {beyond} last_value OR copied = last_value AND NOT is_called",
            literal(name),
            identifier(column),
            table.sql()
        ));
        moved.map_err(|error| error.about(about))?;
    }
    Ok(())
}
