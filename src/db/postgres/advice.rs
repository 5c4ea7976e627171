//! What `init`, `check` and `tracker` ask of PostgreSQL.

use std::collections::BTreeMap;

use postgres_protocol::escape::escape_identifier;
use tokio_postgres::types::Type;

use super::database::Postgres;
use super::names::Quoted;
use super::snapshot::PostgresSnapshot;
use super::{PRODUCT, tracker};
use crate::error::Result;
use crate::plan::Table;
use crate::plan::catalog::RelationId;
use crate::plan::needs::{ColumnRole, MethodColumn};
use crate::source::advice::{Database, DryRun, Facts, TrackerChange};
use crate::source::{Acknowledgement, Read, Rows};

/// Whether some index's `WHERE` names the column. `$1` is the table, and `$2` the column.
const HAS_PARTIAL_INDEX: &str = "
    SELECT to_json(EXISTS (
        SELECT FROM pg_index
        JOIN pg_depend ON (classid, objid, refobjid) = ('pg_class'::regclass, indexrelid, indrelid)
        JOIN pg_attribute ON (attrelid, attnum) = (indrelid, refobjsubid)
        WHERE indrelid = $1 AND attname = $2::name AND indisvalid AND indpred IS NOT NULL))::text";

/// The planner's guess at the rows of each relation that has been analysed.
const ESTIMATES: &str = "
    SELECT coalesce(json_object_agg(oid::int8, reltuples::int8), '{}')::text
    FROM pg_class WHERE reltuples > 0 AND relkind IN ('r', 'p', 'm')";

impl Database for Postgres {
    fn facts(&self) -> Facts {
        Facts { product: PRODUCT, address: self.address.to_string(), caveat: None }
    }

    fn role(&mut self) -> Result<String> {
        Ok(self.address.user().to_owned())
    }

    fn begin_dry_run(&mut self) -> Result<Box<dyn DryRun + '_>> {
        Ok(Box::new(PostgresSnapshot::begin(self)?))
    }

    fn tracker_script(&mut self, connector: &str, change: TrackerChange) -> Result<String> {
        let script = match change {
            TrackerChange::Install { tables, reader, .. } => tracker::script::install(connector, reader, tables),
            TrackerChange::Remove => tracker::script::remove(connector),
        };
        // Creating a trigger blocks writers while it waits for its own lock, so it does not wait long.
        Ok(format!("BEGIN;\nSET LOCAL lock_timeout = '2s';\nSET LOCAL client_min_messages = warning;\n{script}COMMIT;"))
    }

    fn run_script(&mut self, script: &str) -> Result<()> {
        let run = self.take_session().and_then(|session| session.script(script));
        run.map(drop).map_err(|error| error.about("nothing was changed"))
    }
}

impl DryRun for PostgresSnapshot<'_> {
    fn reset(&mut self) -> Result<()> {
        self.session.script("ROLLBACK TO unlocked").map(drop)
    }

    fn prepare_statements(
        &mut self,
        table: &Table,
        rows: &Rows,
        acknowledgement: Option<&Acknowledgement>,
    ) -> Result<()> {
        self.check_filter(table)?;
        let statements = self.statements(table);
        let read = statements.read(Read::Images { rows, expected: None });
        self.session.query(&format!("SELECT FROM ({read}) t LIMIT 0"), &[])?;
        // The other acknowledgements hold nothing that the user wrote, and the catalog shows their privileges.
        if let Some(how @ Acknowledgement::SetFlag { .. }) = acknowledgement {
            let no_ack_tokens = Vec::<String>::new();
            self.session
                .query(&format!("EXPLAIN {}", statements.acknowledge(how)), &[(&no_ack_tokens, Type::TEXT_ARRAY)])?;
        }
        Ok(())
    }

    fn missing_index(&mut self, table: &Table, column: &MethodColumn) -> Result<Option<String>> {
        let Some(relation) = table.source.relation.as_ref().filter(|relation| relation.is_stored()) else {
            return Ok(None);
        };
        if relation.attributes.iter().any(|attribute| attribute.name == column.name && attribute.indexed) {
            return Ok(None);
        }
        if column.role == ColumnRole::Flag
            && self.session.json(HAS_PARTIAL_INDEX, &[(&relation.id, Type::OID), (&column.name, Type::TEXT)])?
        {
            return Ok(None);
        }
        // PostgreSQL cannot build a partitioned table's index concurrently.
        let manner = if relation.members.len() == 1 { " CONCURRENTLY" } else { "" };
        Ok(Some(format!("CREATE INDEX{manner} ON {} ({})", table.name.sql(), escape_identifier(&column.name))))
    }

    fn estimates(&mut self) -> Result<BTreeMap<RelationId, u64>> {
        self.session.json(ESTIMATES, &[])
    }
}
