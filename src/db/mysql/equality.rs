//! Which values the server holds equal although their bytes differ. A collation gives equal texts equal weights.

use mysql_async::Value;
use xxhash_rust::xxh3::xxh3_64;

use super::quote::{bytes_literal, identifier, list};
use super::session::Session;
use super::sql::from;
use super::values::row::digest;
use super::values::types::{Family, MyType};
use crate::db::text::{TextFormat, without_trailing_zeros};
use crate::error::{Error, Result};
use crate::source::ColumnOf;

const VALUES_A_STATEMENT: usize = 200;

pub(super) fn classes(
    session: &Session,
    column: ColumnOf,
    compared_with: Option<ColumnOf>,
    values: &[Vec<u8>],
) -> Result<Vec<u64>> {
    let format = TextFormat::of(&column.table.output.value.layout.fields[column.field]);
    let text_of = |value: &Vec<u8>| {
        let mut text = Vec::new();
        format.put(&mut text, &mut &value[..])?;
        String::from_utf8(text).ok()
    };
    let texts: Vec<_> = values.iter().map(text_of).collect::<Option<_>>().ok_or_else(Error::changed_file)?;
    let hash_each =
        |normalize: fn(&str) -> &str| texts.iter().map(|text| xxh3_64(normalize(text).as_bytes())).collect();
    let Some(header) = compared_with else { return Ok(hash_each(|text| text)) };
    match MyType::of(&header.table.row.columns[header.field].data_type).family {
        Family::Text => weigh(session, header, &texts),
        Family::Json | Family::Binary | Family::Geometry | Family::Other => Ok(hash_each(|text| text)),
        _ => Ok(hash_each(without_trailing_zeros)),
    }
}

fn weigh(session: &Session, ColumnOf { table, field }: ColumnOf, texts: &[String]) -> Result<Vec<u64>> {
    let column = format!(
        "(SELECT {} FROM {} LIMIT 0)",
        identifier(&table.row.columns[field].name),
        from(&table.name, table.settings())
    );
    let (character_set, collation): (String, String) =
        session.row(&format!("SELECT CHARSET({column}), COLLATION({column})"))?;
    let as_stored = |text: &str| {
        let text = bytes_literal(text.as_bytes());
        format!("CONVERT(_utf8mb4 {text} USING {}) COLLATE {}", identifier(&character_set), identifier(&collation))
    };
    // Weights keep trailing spaces, also where comparisons ignore them.
    let ignores_spaces: bool = session.row(&format!("SELECT {} = {}", as_stored("a"), as_stored("a ")))?;
    let weight = |text: &String| {
        format!("WEIGHT_STRING({})", as_stored(if ignores_spaces { text.trim_end_matches(' ') } else { text }))
    };
    let mut classes = Vec::new();
    for texts in texts.chunks(VALUES_A_STATEMENT) {
        session.each_values(&format!("SELECT {}", list(texts.iter().map(weight))), &mut |weights: &[Value]| {
            classes.extend(weights.chunks(1).map(digest));
            Ok(())
        })?;
    }
    Ok(classes)
}
