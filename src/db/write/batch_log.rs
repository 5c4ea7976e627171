//! Reads and prunes the table of batches, in SQL that every server takes.
//!
//! Invariant: batches go oldest first, each with all of its rows, and the newest one stays. So
//! what is left has no gap, and says where it begins.

use super::{TargetSchema, TargetServer, TargetType};
use crate::config::TableName;
use crate::error::Result;
use crate::event::json::micros;
use crate::source::Stamp;
use crate::target::BatchLog;

pub(super) struct SqlBatchLog<'a, D> {
    pub(super) server: &'a D,
    /// The table and the connector's name, as SQL.
    pub(super) table: String,
    pub(super) connector: String,
}

impl<D: TargetServer> SqlBatchLog<'_, D> {
    /// The connector's rows, for a `FROM` clause that may go on with `AND`.
    fn ours(&self) -> String {
        format!("{} WHERE connector = {}", self.table, self.connector)
    }

    fn newest(&self) -> String {
        format!("(SELECT MAX(batch) FROM {})", self.ours())
    }

    /// The batch whose number this expression gives, with one of its sequence numbers.
    fn batch(&self, number: &str, column: &str) -> Result<Option<(i64, String)>> {
        let ours = self.ours();
        let query = format!("SELECT batch, {column} FROM {ours} AND batch = {number}");
        Ok(self.server.numbered_texts(&query)?.pop())
    }

    fn delete(&self, rows: &str) -> Result<()> {
        let deleted = self.server.run(&format!("DELETE FROM {rows}"));
        deleted.map_err(|error| error.into_error("--keep"))
    }
}

impl<D: TargetServer> BatchLog for SqlBatchLog<'_, D> {
    fn last(&self) -> Result<Option<(i64, String)>> {
        self.batch(&self.newest(), "last_seq")
    }

    fn other_writer(&self, change_table: &TableName) -> Result<Option<String>> {
        let (table, connector) = (&self.table, &self.connector);
        let name = D::literal(&change_table.to_string());
        let mut others = self.server.numbered_texts(&format!(
            "SELECT MAX(batch), connector FROM {table}
             WHERE (connector < {connector} OR connector > {connector}) AND change_table = {name}
             GROUP BY connector"
        ))?;
        Ok(others.pop().map(|(_, other)| other))
    }

    fn lists(&self, change_table: &TableName) -> Result<bool> {
        let (ours, name) = (self.ours(), D::literal(&change_table.to_string()));
        let query = format!(
            "SELECT MAX(batch), connector FROM {ours} AND change_table = {name} GROUP BY connector"
        );
        Ok(!self.server.numbered_texts(&query)?.is_empty())
    }

    fn remove_written_before(&self, limit: Stamp) -> Result<()> {
        let ours = self.ours();
        // Babelfish would compare a literal in Unicode as text.
        let limit = micros(limit).strftime("'%F %T%.6f'");
        let first_kept = format!(
            "COALESCE((SELECT MIN(batch) FROM {ours} AND written_at >= {limit}), {})",
            self.newest()
        );
        let Some((first_kept, after_seq)) = self.batch(&first_kept, "after_seq")? else {
            return Ok(());
        };
        let expired = format!("{ours} AND batch < {first_kept}");
        let tables =
            format!("SELECT MAX(batch), change_table FROM {expired} GROUP BY change_table");
        for (_, label) in self.server.numbered_texts(&tables)? {
            // A user may have dropped the change table of a table that is no longer chosen.
            if let Ok(name) = label.parse::<TableName>()
                && self.server.schema().describe(&name)?.is_some()
            {
                let [schema, table] = [&name.schema, &name.table].map(|it| D::Type::quote(it));
                let last = D::literal(&after_seq);
                self.delete(&format!(
                    "{schema}.{table} WHERE header__change_seq <= {last}"
                ))?;
            }
        }
        self.delete(&expired)
    }
}
