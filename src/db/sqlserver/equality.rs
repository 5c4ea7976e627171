//! Which values the server holds equal although their bytes differ.
//!
//! Invariant: a collation gives no weights, so the server groups new texts together with all that it was asked about
//! before. A text's class is the place of the first in its group, which later texts cannot change.

use std::collections::{BTreeMap, HashMap};

use serde_json::json;

use super::quote::{collate, literal};
use super::session::Session;
use super::values::spelling::integer;
use super::values::types::{Family, MsType};
use crate::db::rowwise::SqlType;
use crate::db::rowwise::equality::{hashes, texts};
use crate::db::text::{in_utc, without_trailing_zeros};
use crate::error::Result;
use crate::source::ColumnOf;

/// By collation.
#[derive(Default)]
pub(super) struct Classes(BTreeMap<String, Grouped>);

#[derive(Default)]
struct Grouped {
    /// In the order in which they came.
    asked: Vec<String>,
    classes: HashMap<String, u64>,
}

impl Classes {
    pub(super) fn of(
        &mut self,
        session: &Session,
        column: ColumnOf,
        compared_with: Option<ColumnOf>,
        values: &[Vec<u8>],
    ) -> Result<Vec<u64>> {
        let texts = texts(column, values)?;
        let Some(header) = compared_with else { return Ok(hashes(&texts, |text| text.into())) };
        let MsType { family, collation, .. } = MsType::of(&header.table.row.columns[header.field].data_type);
        Ok(match family {
            Family::Text => {
                let collation = collate(collation.as_deref().unwrap_or("DATABASE_DEFAULT"));
                self.0.entry(collation.clone()).or_default().classify(session, &collation, &texts)?
            }
            Family::DateTimeOffset => {
                hashes(&texts, |text| in_utc(text).map_or(text.into(), |utc| utc.to_string().into()))
            }
            Family::Uuid => hashes(&texts, |text| text.to_lowercase().into()),
            Family::Printable | Family::Variant | Family::Binary => hashes(&texts, |text| text.into()),
            _ => hashes(&texts, |text| without_trailing_zeros(text).into()),
        })
    }
}

impl Grouped {
    fn classify(&mut self, session: &Session, collation: &str, texts: &[String]) -> Result<Vec<u64>> {
        let known = self.asked.len();
        for text in texts {
            if !self.classes.contains_key(text) {
                self.classes.insert(text.clone(), self.asked.len() as u64);
                self.asked.push(text.clone());
            }
        }
        if self.asked.len() > known {
            let numbered =
                self.asked.iter().enumerate().map(|(place, text)| json!({"p": place, "t": text.trim_end_matches(' ')}));
            let query = format!(
                "SELECT p, f FROM (
                     SELECT p, MIN(p) OVER (PARTITION BY t {collation}) AS f FROM OPENJSON({}) WITH (p int, t nvarchar(4000))
                 ) g WHERE p <> f",
                literal(&serde_json::Value::from_iter(numbered).to_string())
            );
            session.each(&query, &mut |row| {
                let number = |at: usize| usize::try_from(integer(row.get(at)?)?).ok();
                let (text, first) = number(0)
                    .and_then(|place| self.asked.get(place))
                    .zip(number(1))
                    .ok_or_else(|| session.unexpected())?;
                self.classes.insert(text.clone(), first as u64);
                Ok(())
            })?;
        }
        Ok(texts.iter().map(|text| self.classes[text]).collect())
    }
}
