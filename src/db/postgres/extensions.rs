//! What Citus and TimescaleDB do to tables, which PostgreSQL's own catalog does not show.

use std::collections::BTreeSet;

use serde::Deserialize;

use super::session::Session;
use crate::error::Result;
use crate::plan::catalog::{Relation, RelationId};

/// The extensions' catalogs, as SQL names them, where they exist.
#[derive(Clone, Deserialize)]
pub(super) struct Extensions {
    citus: Option<String>,
    timescale: Option<String>,
}

impl Extensions {
    pub(super) fn mark(&self, session: &Session, relations: &mut [Relation]) -> Result<()> {
        let listed = |catalog: &Option<String>,
                      column: &str,
                      condition: &str|
         -> Result<BTreeSet<RelationId>> {
            let Some(catalog) = catalog else {
                return Ok(BTreeSet::new());
            };
            session.json(
                &format!(
                    "SELECT to_json(ARRAY(SELECT {column}::oid::int8 \
                     FROM {catalog} {condition}))::text"
                ),
                &[],
            )
        };
        let distributed = listed(&self.citus, "logicalrelid", "")?;
        let named = "JOIN pg_namespace n ON nspname = hypertable_schema
                     JOIN pg_class c ON (relnamespace, relname) = (n.oid, hypertable_name) \
                     WHERE compression_enabled";
        let compressed = listed(&self.timescale, "c.oid", named)?;
        for relation in relations {
            relation.storage.is_distributed = distributed.contains(&relation.id);
            relation.storage.is_compressed = compressed.contains(&relation.id);
        }
        Ok(())
    }
}
