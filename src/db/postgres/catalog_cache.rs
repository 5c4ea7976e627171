//! Spares a connector of many tables the description of them all in each cycle.
//!
//! Invariant: an answer is reused only while every catalog row that it was made from is the same
//! version. Roles have no version that we may read, so an answer also expires, and any failure
//! discards it.

use std::time::{Duration, Instant};

use super::catalog::Described;
use super::session::Session;
use super::sql::list;
use crate::error::Result;

/// Fewer are described faster than a large catalog is scanned.
const LEAST_RELATIONS: usize = 100;
const LIFETIME: Duration = Duration::from_secs(10);

/// All that `catalog.sql` reads, and what it also reads for sequences.
const CATALOGS: &str = "pg_am pg_amop pg_attribute pg_class pg_collation pg_constraint pg_enum \
                        pg_index pg_inherits pg_namespace pg_opclass pg_operator pg_proc \
                        pg_range pg_rewrite pg_trigger pg_type";
const FOR_SEQUENCES: [&str; 2] = ["pg_attrdef", "pg_depend"];

pub(super) struct CatalogCache {
    /// The description says what sequences fill.
    pub(super) has_sequences: bool,
    is_worthwhile: bool,
    last: Option<Cached>,
}

struct Cached {
    question: String,
    version: String,
    expires: Instant,
    answer: Described,
}

impl CatalogCache {
    pub(super) fn new(has_sequences: bool) -> Self {
        Self {
            has_sequences,
            is_worthwhile: false,
            last: None,
        }
    }

    pub(super) fn answer(
        &mut self,
        session: &Session,
        question: String,
        describe: impl FnOnce() -> Result<Described>,
    ) -> Result<Described> {
        let version = self
            .is_worthwhile
            .then(|| version(session, self.has_sequences));
        let version = version.transpose()?;
        let holds = |last: &&Cached| {
            last.question == question
                && Some(&last.version) == version.as_ref()
                && Instant::now() < last.expires
        };
        if let Some(last) = self.last.as_ref().filter(holds) {
            return Ok(last.answer.clone());
        }
        let answer = describe()?;
        self.is_worthwhile = answer.relations.len() >= LEAST_RELATIONS;
        let expires = Instant::now() + LIFETIME;
        self.last = version.map(|version| Cached {
            question,
            version,
            expires,
            answer: answer.clone(),
        });
        Ok(answer)
    }
}

/// A checksum of the transactions that wrote the catalogs' rows.
fn version(session: &Session, has_sequences: bool) -> Result<String> {
    let checksum = |catalog| {
        format!("(SELECT sum(hashtextextended(xmin::text, 0)) FROM pg_catalog.{catalog})")
    };
    let more = FOR_SEQUENCES.into_iter().filter(|_| has_sequences);
    let checksums = list(CATALOGS.split_whitespace().chain(more).map(checksum));
    let query = format!("SELECT to_json(concat_ws(' ', pg_is_in_recovery(), {checksums}))::text");
    session.json(&query, &[])
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_version_covers_every_catalog_that_the_description_reads() {
        let words: Vec<_> = include_str!("catalog.sql").split_whitespace().collect();
        let read = words
            .windows(2)
            .filter(|pair| ["FROM", "JOIN"].contains(&pair[0]) && pair[1].starts_with("pg_"));
        let read: std::collections::BTreeSet<_> = read
            .map(|pair| pair[1].trim_end_matches([',', ')']))
            .collect();
        let covered = super::CATALOGS.split_whitespace();
        assert_eq!(read, covered.chain(super::FOR_SEQUENCES).collect());
    }
}
