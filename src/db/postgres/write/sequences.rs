//! Moves the target's sequences past the values that were copied, so that it can take over from the source.

use postgres_protocol::escape::{escape_identifier as identifier, escape_literal as literal};
use serde::Deserialize;
use tokio_postgres::types::Type;

use super::PostgresTarget;
use crate::config::ident;
use crate::db::postgres::names::Quoted;
use crate::error::Result;
use crate::target::TableMapping;

/// Those that a column owns, as a serial or an identity does, and those that its default calls.
const SEQUENCES: &str = "
    SELECT coalesce(json_agg(json_build_object(
        'column', attname, 'name', seqrelid::regclass::text, 'rises', seqincrement > 0,
        'is_number', (SELECT typcategory = 'N' FROM pg_type WHERE oid = atttypid))), '[]')::text
    FROM pg_attribute, LATERAL (
        SELECT objid FROM pg_depend
        WHERE (classid, refclassid, refobjid, refobjsubid) = ('pg_class'::regclass, 'pg_class'::regclass, attrelid, attnum)
        UNION
        SELECT refobjid FROM pg_attrdef d JOIN pg_depend ON (classid, objid) = ('pg_attrdef'::regclass, d.oid)
        WHERE (adrelid, adnum, refclassid) = (attrelid, attnum, 'pg_class'::regclass)) used (id)
    JOIN pg_sequence ON seqrelid = id
    WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped";

#[derive(Deserialize)]
struct Sequence {
    column: String,
    /// As SQL writes it.
    name: String,
    rises: bool,
    is_number: bool,
}

impl PostgresTarget {
    pub(super) fn move_sequences_of(&mut self, mapping: &TableMapping) -> Result<()> {
        let table = mapping.table.sql();
        let sequences: Vec<Sequence> = self.session.json(SEQUENCES, &[(&table, Type::TEXT)])?;
        for Sequence { column, name, rises, is_number } in sequences {
            if mapping.row.position(&column).is_none() {
                continue;
            }
            let about = format!("--sync-sequences: {name}, for column {} of {}", ident(&column), mapping.table);
            if !is_number {
                self.warn_once(format!("{about}: the column is no number, so set the sequence by hand"));
                continue;
            }
            let (furthest, beyond) = if rises { ("max", ">") } else { ("min", "<") };
            let statement = format!(
                "SELECT setval({}, copied) FROM {name}, (SELECT {furthest}({})::int8 AS copied FROM {table}) copied
                 WHERE copied {beyond} last_value OR copied = last_value AND NOT is_called",
                literal(&name),
                identifier(&column)
            );
            self.session.script(&statement).map_err(|error| error.about(about))?;
        }
        Ok(())
    }
}
