//! Which values the server holds equal despite their bytes. Equal texts have equal weights.

use mysql_async::Value;

use super::quote::{bytes_literal, identifier, list};
use super::session::Session;
use super::syntax::from;
use super::values::types::{Family, MyType};
use crate::db::rowwise::SqlType;
use crate::db::text::{hashes, without_trailing_zeros};
use crate::error::Result;
use crate::source::ColumnOf;

const VALUES_A_STATEMENT: usize = 200;

pub(super) fn classes(session: &Session, header: ColumnOf, texts: &[String]) -> Result<Vec<u64>> {
    match MyType::of(&header.column().data_type).family {
        Family::Text => weigh(session, header, texts),
        Family::Json | Family::Binary | Family::Geometry | Family::Other => {
            Ok(hashes(texts, |text| text.into()))
        }
        _ => Ok(hashes(texts, |text| without_trailing_zeros(text).into())),
    }
}

fn weigh(session: &Session, header: ColumnOf, texts: &[String]) -> Result<Vec<u64>> {
    let name = identifier(&header.column().name);
    let from = from(&header.table.name, header.table.settings());
    let column = format!("(SELECT {name} FROM {from} LIMIT 0)");
    let (character_set, collation): (String, String) =
        session.row(&format!("SELECT CHARSET({column}), COLLATION({column})"))?;
    let character_set = identifier(&character_set);
    let collation = identifier(&collation);
    let as_stored = |text: &str| {
        let text = bytes_literal(text.as_bytes());
        format!("CONVERT(_utf8mb4 {text} USING {character_set}) COLLATE {collation}")
    };
    // Weights keep trailing spaces, also where comparisons ignore them.
    let ignores_spaces: bool =
        session.row(&format!("SELECT {} = {}", as_stored("a"), as_stored("a ")))?;
    let ignored: &[char] = if ignores_spaces { &[' '] } else { &[] };
    let weight = |text: &String| {
        format!(
            "WEIGHT_STRING({})",
            as_stored(text.trim_end_matches(ignored))
        )
    };
    let mut classes = Vec::new();
    for texts in texts.chunks(VALUES_A_STATEMENT) {
        session.each_values(
            &format!("SELECT {}", list(texts.iter().map(weight))),
            &mut |weights: &[Value]| {
                classes.extend(weights.chunks(1).map(MyType::digest));
                Ok(())
            },
        )?;
    }
    Ok(classes)
}
