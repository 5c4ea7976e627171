//! Which values PostgreSQL holds equal although their bytes differ.
//!
//! Numbers and padding are decided here. Letter case, collations and intervals are the server's to
//! decide: each type's hash function agrees with its equality, so the server is asked for hashes.

use postgres_protocol::escape::{escape_identifier, escape_literal};

use super::names::Quoted;
use super::session::Session;
use super::sql::{list, subquery};
use super::values::types::PgType;
use crate::db::text::{hashes, texts_of, without_trailing_zeros};
use crate::error::Result;
use crate::source::ColumnOf;

pub(super) fn classes(
    session: &Session,
    column: ColumnOf,
    compared_with: Option<ColumnOf>,
    values: &[Vec<u8>],
) -> Result<Vec<u64>> {
    let mut texts = texts_of(column, values)?;
    if pg_type(column).scalar() == Some("bpchar") {
        texts
            .iter_mut()
            .for_each(|text| text.truncate(text.trim_end_matches(' ').len()));
    }
    let Some(header) = compared_with else {
        return Ok(hashes(&texts, |text| text.into()));
    };
    let header_type = pg_type(header);
    match header_type.scalar() {
        Some("int2" | "int4" | "int8" | "numeric" | "float4" | "float8") => {
            Ok(hashes(&texts, |text| without_trailing_zeros(text).into()))
        }
        _ if header_type.array => Ok(hashes(&texts, |text| text.into())),
        _ => ask_server(session, header, &texts),
    }
}

fn pg_type(column: ColumnOf) -> PgType {
    PgType::of(&column.column().data_type)
}

/// The literal takes type and collation from the column, so we need no right to their schema.
fn ask_server(session: &Session, header: ColumnOf, texts: &[String]) -> Result<Vec<u64>> {
    let table = header.table;
    let query = table.settings().query.as_deref();
    let from = query.map_or_else(|| table.name.sql(), subquery);
    let column = escape_identifier(&header.column().name);
    let items = texts
        .iter()
        .map(|text| format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"")));
    let array = escape_literal(&format!("{{{}}}", list(items)));
    // `coalesce` with NULL takes a domain off, whose checks an old value may no longer pass.
    let query = format!(
        "SELECT hash_array_extended(ARRAY[value], 0)
         FROM unnest(coalesce((SELECT array_agg(coalesce({column}, NULL)) FROM {from} \
         WHERE false), {array}))
              WITH ORDINALITY AS listed (value, place)
         ORDER BY place"
    );
    let rows = session.query(&query, &[])?;
    Ok(rows.iter().map(|row| row.get::<_, i64>(0) as u64).collect())
}
