//! Which values the server holds equal although their bytes differ.
//!
//! Invariant: a collation gives no weights, so a temporary table in that collation keeps one number
//! for each group of equal texts. The first that a group gets stays its own until the snapshot
//! ends.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use xxhash_rust::xxh3::xxh3_64;

use super::quote::{collate, literal};
use super::session::Session;
use super::values::types::{Family, MsType};
use crate::db::rowwise::{Connection, SqlType};
use crate::db::text::{hashes, in_utc, without_trailing_zeros};
use crate::error::Result;
use crate::source::ColumnOf;

/// An index takes 450 characters of UTF-16. Beyond these, only letter case is ignored.
const COMPARED_CHARACTERS: usize = 225;

/// The temporary tables.
#[derive(Default)]
pub(super) struct Classes(BTreeSet<String>);

impl Classes {
    pub(super) fn of(
        &mut self,
        session: &Session,
        header: ColumnOf,
        texts: &[String],
    ) -> Result<Vec<u64>> {
        let ms_type = MsType::of(&header.column().data_type);
        let collation = ms_type.collation.as_deref().unwrap_or("DATABASE_DEFAULT");
        Ok(match ms_type.family {
            Family::Text => self.group(session, &collate(collation), texts)?,
            Family::DateTimeOffset => hashes(texts, |text| {
                in_utc(text).map_or(text.into(), |utc| utc.to_string().into())
            }),
            Family::Uuid => hashes(texts, |text| text.to_lowercase().into()),
            Family::Printable | Family::Variant | Family::Binary => {
                hashes(texts, |text| text.into())
            }
            _ => hashes(texts, |text| without_trailing_zeros(text).into()),
        })
    }

    fn group(&mut self, session: &Session, collation: &str, texts: &[String]) -> Result<Vec<u64>> {
        let table = format!("#strandline_{:016x}", xxh3_64(collation.as_bytes()));
        if self.0.insert(table.clone()) {
            session.run(&format!(
                "CREATE TABLE {table} (t nvarchar(450) {collation} NOT NULL PRIMARY KEY, \
                 class bigint)"
            ))?;
        }
        let trimmed = texts.iter().map(|text| text.trim_end_matches(' '));
        let (heads, tails): (Vec<_>, Vec<_>) = trimmed.map(split).unzip();
        let numbered = heads.iter().enumerate().map(
            |(place, head)| json!({"p": place, "t": head, "h": xxh3_64(head.as_bytes()) >> 1}),
        );
        let asked = format!(
            "(SELECT p, t {collation} AS t, h FROM OPENJSON(@texts) WITH (p int, \
             t nvarchar(450), h bigint)) a"
        );
        let classes = session.rows::<(u64,)>(&format!(
            "DECLARE @texts nvarchar(max) = {};
             INSERT INTO {table} SELECT t, MIN(h) FROM {asked} \
             WHERE NOT EXISTS (SELECT 1 FROM {table} k WHERE k.t = a.t) GROUP BY t;
             SELECT k.class FROM {asked} JOIN {table} k ON k.t = a.t ORDER BY a.p",
            literal(&Value::from_iter(numbered).to_string())
        ));
        let work = "comparing texts, which needs COMPATIBILITY_LEVEL 130";
        let classes = classes.map_err(|failure| failure.error.about(work))?;
        if classes.len() != texts.len() {
            return Err(session.unexpected());
        }
        let with_tail = |((class,), tail): ((u64,), &str)| {
            xxh3_64(format!("{class} {}", tail.to_lowercase()).as_bytes())
        };
        Ok(classes.into_iter().zip(tails).map(with_tail).collect())
    }

    pub(super) fn forget(&mut self, session: &Session) -> Result<()> {
        std::mem::take(&mut self.0)
            .iter()
            .try_for_each(|table| Ok(session.run(&format!("DROP TABLE IF EXISTS {table}"))?))
    }
}

fn split(text: &str) -> (&str, &str) {
    let first_beyond = text.char_indices().nth(COMPARED_CHARACTERS);
    text.split_at(first_beyond.map_or(text.len(), |(at, _)| at))
}
