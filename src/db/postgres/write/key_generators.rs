//! The sequences that fill keys, for two-way sync.
//!
//! Invariant: nothing here moves a sequence, and the statements that it words never move one back.

use postgres_protocol::escape::{escape_identifier as identifier, escape_literal as literal};
use tokio_postgres::types::Type;

use super::sequences::{Sequence, of_table};
use super::session::WriteSession;
use crate::db::postgres::names::Quoted;
use crate::db::write::first_number_after;
use crate::error::{Kind, Result};
use crate::plan::Table;
use crate::target::partner::{KeyGenerator, Recount};

const MISSING_GRANT: &str = "
    SELECT to_json(format('GRANT SELECT ON ALL SEQUENCES IN SCHEMA %s TO %I',
                          relnamespace::regnamespace, current_user))::text
    FROM pg_class WHERE oid = $1::regclass AND NOT has_sequence_privilege(oid, 'SELECT')";

/// A sequence of the schema that has one of these names, and fills no column.
const NAMED: &str = "
    SELECT coalesce(json_agg(json_build_object(
        'column', $3, 'name', c.oid::regclass::text, 'rises', seqincrement > 0,
        'is_number', true, 'is_in_default', false) ORDER BY place), '[]')::text
    FROM unnest($2) WITH ORDINALITY AS wanted (name, place)
    JOIN pg_class c ON lower(relname) = lower(name)
    JOIN pg_namespace n ON n.oid = relnamespace
    JOIN pg_sequence ON seqrelid = c.oid
    WHERE nspname = $1
      AND NOT EXISTS (SELECT FROM pg_depend WHERE (classid, objid) = ('pg_class'::regclass, c.oid)
                      AND refobjsubid > 0)
      AND NOT EXISTS (SELECT FROM pg_depend WHERE (refclassid, refobjid, classid)
                      = ('pg_class'::regclass, c.oid, 'pg_attrdef'::regclass))";

/// By the columns of the key.
pub(super) fn sequences(session: &WriteSession, table: &Table) -> Result<Vec<Option<Sequence>>> {
    let mut all = of_table(session, &table.name)?;
    if let Some((column, names)) = KeyGenerator::customary_names(table)
        && all.iter().all(|it| it.column != column)
    {
        all = session.json(
            NAMED,
            &[
                (&table.name.schema, Type::TEXT),
                (&names.to_vec(), Type::TEXT_ARRAY),
                (&column, Type::TEXT),
            ],
        )?;
        all.truncate(1);
    }
    let filling = |column: &String| {
        let of_column = all.iter().filter(|it| it.column == *column);
        of_column.max_by_key(|it| it.is_in_default).cloned()
    };
    Ok(table.key_columns().map(|it| filling(&it.name)).collect())
}

pub(super) fn read(session: &WriteSession, table: &Table) -> Result<Vec<Option<KeyGenerator>>> {
    let read = |it: Option<Sequence>| it.map(|it| generator(session, table, it)).transpose();
    sequences(session, table)?.into_iter().map(read).collect()
}

fn generator(session: &WriteSession, table: &Table, sequence: Sequence) -> Result<KeyGenerator> {
    let Sequence { column, name, .. } = sequence;
    if let Some(grant) = session.json::<Option<String>>(MISSING_GRANT, &[(&name, Type::TEXT)])? {
        return Err(Kind::Fatal.error(format!(
            "permission denied: a two-way connector must know which keys {name} gives out; \
             run {grant}"
        )));
    }
    let mut keys = None;
    if sequence.is_number {
        let (key, rows) = (identifier(&column), table.name.sql());
        let query = format!(
            "SELECT json_build_array(min({key})::numeric(38), max({key})::numeric(38))::text
             FROM {rows} HAVING min({key}) IS NOT NULL"
        );
        keys = session.json(&query, &[])?;
    }
    // `pg_sequences` does not show where a sequence has been restarted.
    let query = format!(
        "SELECT json_build_object(
            'next', last_value::numeric + CASE WHEN is_called THEN seqincrement ELSE 0 END,
            'step', seqincrement, 'least', seqmin, 'most', seqmax, 'cycles', seqcycle)::text
         FROM {name}, pg_sequence WHERE seqrelid = $1::regclass"
    );
    Ok(KeyGenerator {
        counter: session.json(&query, &[(&name, Type::TEXT)])?,
        column,
        sequence: Some(name),
        keys,
        server: None,
    })
}

pub(super) fn recounting(
    Recount {
        generator, counter, ..
    }: &Recount,
) -> Vec<String> {
    let Some(name) = &generator.sequence else {
        return Vec::new();
    };
    let next = first_number_after("last_value", *counter);
    let (step, text) = (counter.step, literal(name));
    vec![
        format!("ALTER SEQUENCE {name} INCREMENT BY {step} NO CYCLE;"),
        format!("SELECT setval({text}, ({next})::int8, false) FROM {name};"),
    ]
}
