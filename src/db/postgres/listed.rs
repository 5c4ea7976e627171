//! The condition that a row holds one of many sets of values. Pure.
//!
//! Invariant: its cost is that of the listed rows where an index serves, and else of one scan.

use postgres_protocol::escape::{escape_identifier as identifier, escape_literal as literal};

use super::sql::{collated, equals, from_text, joined, list};
use super::values::types::PgType;
use crate::db::text::{put_quoted, texts_of, without_trailing_zeros};
use crate::error::Result;
use crate::plan::Table;
use crate::source::{ColumnOf, Values};

pub(super) fn texts(
    column: ColumnOf,
    sought_in: ColumnOf,
    values: &[Vec<u8>],
) -> Result<Vec<String>> {
    let mut texts = texts_of(column, values)?;
    let is_integer = matches!(
        PgType::of(&sought_in.column().data_type).scalar(),
        Some("int2" | "int4" | "int8")
    );
    // An integer may refer to a `numeric`, which is written as 7.00.
    for text in texts.iter_mut().filter(|_| is_integer) {
        text.truncate(without_trailing_zeros(text).len());
    }
    Ok(texts)
}

pub(super) fn holds_one_of(table: &Table, values: &Values) -> String {
    let columns = Vec::from_iter(values.fields.iter().map(|&it| &table.row.columns[it]));
    let types = Vec::from_iter(columns.iter().map(|it| PgType::of(&it.data_type)));
    let sets = fitting(&types, values);
    let array = |place: usize| array_literal(sets.iter().map(|set| set[place].as_str()));

    // Without an index, `ANY` may compare each row with each value.
    if let ([column], [pg_type]) = (&columns[..], &types[..])
        && table.has_index(&column.name)
        && !pg_type.array
        && !pg_type.own_delimiter
    {
        let any = format!("ANY ({}::{}[])", array(0), pg_type.sql);
        return equals(&identifier(&column.name), pg_type, &any);
    }
    // The names are unlike any column's, which they would hide.
    let name = |place: usize| format!("\"strandline value {place}\"");
    let places = || 0..columns.len();
    let matches = places().map(|place| {
        let PgType { sql, array, .. } = &types[place];
        // Without its modifier, which would round a value into another.
        let to = format!("{sql}{}", if *array { "[]" } else { "" });
        let value = from_text(&collated(table, columns[place], &name(place)), &to);
        equals(&identifier(&columns[place].name), &types[place], &value)
    });
    format!(
        "EXISTS (SELECT FROM unnest({}) listed ({}) WHERE {})",
        list(places().map(|place| format!("{}::text[]", array(place)))),
        list(places().map(name)),
        joined(matches, " AND ")
    )
}

/// A query that gives the values themselves, under their columns' names.
pub(super) fn as_rows(table: &Table, values: &Values) -> String {
    let columns = Vec::from_iter(values.fields.iter().map(|&it| &table.row.columns[it]));
    let types = Vec::from_iter(columns.iter().map(|it| PgType::of(&it.data_type)));
    let sets = fitting(&types, values);
    let column = |place: usize| {
        let texts = array_literal(sets.iter().map(|set| set[place].as_str()));
        let value = from_text(
            &format!("unnest({texts}::text[])"),
            &types[place].declared(),
        );
        format!("{value} AS {}", identifier(&columns[place].name))
    };
    format!("SELECT {}", list((0..columns.len()).map(column)))
}

fn fitting<'a>(types: &[PgType], values: &'a Values) -> Vec<&'a Vec<String>> {
    let fits = |set: &&Vec<String>| types.iter().zip(*set).all(|(it, text)| may_hold(it, text));
    values.sets.iter().filter(fits).collect()
}

/// A reference may come from a wider column, and the server would refuse the whole statement.
fn may_hold(pg_type: &PgType, text: &str) -> bool {
    match (pg_type.scalar(), &pg_type.labels) {
        (Some("int2"), _) => text.parse::<i16>().is_ok(),
        (Some("int4"), _) => text.parse::<i32>().is_ok(),
        (Some("int8"), _) => text.parse::<i64>().is_ok(),
        (Some("uuid"), _) => uuid::Uuid::try_parse(text).is_ok(),
        (_, Some(labels)) if !pg_type.array => labels.iter().any(|label| label == text),
        _ => true,
    }
}

fn array_literal<'a>(items: impl Iterator<Item = &'a str>) -> String {
    let mut array = vec![b'{'];
    for item in items {
        if array.len() > 1 {
            array.push(b',');
        }
        put_quoted(&mut array, Some(item.as_bytes()));
    }
    array.push(b'}');
    literal(&String::from_utf8_lossy(&array))
}
