//! The form of the published records, and the schemas that JSON has no registry for.
//!
//! Invariant: a connector's topics hold one form. A reader could not tell two apart, and compaction would keep both.

use xxhash_rust::xxh3::xxh3_64;

use super::Checkpoint;
use crate::config::Config;
use crate::error::{Kind, Result};
use crate::event::avro::SchemaId;

/// As a registry's, which are Java's positive integers.
const MAX_ID: SchemaId = i32::MAX as SchemaId;

impl Checkpoint {
    pub(crate) fn check_form(&self, config: &Config) -> Result<()> {
        let has_published = !self.outboxes.is_empty() || self.topics.values().any(|topic| !topic.tables.is_empty());
        if !has_published || self.head.form == config.form {
            return Ok(());
        }
        Err(Kind::Config.error(format!(
            "the topics of {} have {}, and the configuration asks for {}; set those keys as the topics have them. \
             To change over, run a second connector under a new `name` and move the subscribers to its topics, \
             or remove these with `strandline teardown` and load again",
            config.name, self.head.form, config.form
        )))
    }

    /// The id that this schema has, or would be given. It is a hash, so that one which was given in an aborted
    /// transaction, or before the state topic was lost, means the same when it is given again.
    pub(crate) fn schema_id(&self, text: &str) -> SchemaId {
        let mut id = xxh3_64(text.as_bytes()) as SchemaId & MAX_ID;
        while self.schemas.get(&id).is_some_and(|taken| **taken != *text) {
            id = (id + 1) & MAX_ID;
        }
        id
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Form;

    #[test]
    fn two_schemas_never_share_an_id() {
        let mut checkpoint = Checkpoint::default();
        let id = checkpoint.schema_id("one");
        checkpoint.schemas.insert(id, "other".into());
        assert_eq!(checkpoint.schema_id("one"), id + 1);
    }

    #[test]
    fn the_stored_form_is_frozen() {
        let stored = r#"{"format":"json","shape":"flat"}"#;
        assert_eq!(serde_json::to_string(&serde_json::from_str::<Form>(stored).unwrap()).unwrap(), stored);
    }
}
