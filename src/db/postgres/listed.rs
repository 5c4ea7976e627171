//! The condition that a row holds one of many sets of values. Pure.
//!
//! Invariant: its cost is that of the listed rows where an index serves, and else of one scan.

use postgres_protocol::escape::{escape_identifier as identifier, escape_literal as literal};

use super::sql::{collated, equals, from_text, joined, list};
use super::values::types::PgType;
use crate::db::text::put_quoted;
use crate::plan::{Column, Table};
use crate::source::Values;

pub(super) fn holds_one_of(table: &Table, values: &Values) -> String {
    let columns = Vec::from_iter(values.fields.iter().map(|&it| &table.row.columns[it]));
    let types = Vec::from_iter(columns.iter().map(|it| PgType::of(&it.data_type)));
    let sets = fitting(&types, values);
    let array = |place: usize| array_literal(sets.iter().map(|set| set[place].as_str()));

    // Without an index, `ANY` may compare each row with each value.
    if let ([column], [pg_type]) = (&columns[..], &types[..])
        && is_indexed(table, column)
        && !pg_type.array
        && !pg_type.own_delimiter
    {
        let any = format!("ANY ({}::{}[])", array(0), pg_type.declared());
        return equals(&identifier(&column.name), pg_type, &any);
    }
    // The names are unlike any column's, which they would hide.
    let name = |place: usize| format!("\"strandline value {place}\"");
    let places = || 0..columns.len();
    let matches = places().map(|place| {
        let text = collated(table, columns[place], &name(place));
        let value = from_text(&text, &types[place].declared());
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

fn is_indexed(table: &Table, column: &Column) -> bool {
    let mut attributes = table.source.relation.iter().flat_map(|it| &it.attributes);
    attributes.any(|it| it.name == column.name && it.indexed)
}

/// A reference may come from a wider column, and the server would refuse the whole statement.
fn may_hold(pg_type: &PgType, text: &str) -> bool {
    match (pg_type.scalar(), &pg_type.labels) {
        (Some("int2"), _) => text.parse::<i16>().is_ok(),
        (Some("int4"), _) => text.parse::<i32>().is_ok(),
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
