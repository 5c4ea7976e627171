//! MySQL or MariaDB as one side of a two-way connector.

use std::collections::BTreeSet;

use super::{MySqlTarget, POSITIONS};
use crate::config::TableName;
use crate::db::mysql::lookout::Lock;
use crate::db::mysql::quote::{account, bytes_literal, identifier, literal, qualified};
use crate::db::mysql::values::types::MyType;
use crate::db::rowwise::decoder::RowDecoder;
use crate::db::rowwise::write::Writer;
use crate::db::rowwise::write::batches::plan;
use crate::db::rowwise::write::refusal::{Outcome, Setback};
use crate::db::rowwise::write::statements::finding;
use crate::db::rowwise::write::values::Values;
use crate::error::Result;
use crate::plan::Table;
use crate::source::{self, Read, Rows};
use crate::target::{Batch, Counter, Partner, Review, StoredPosition, TableMapping, Target};

/// In the database that the URL names. Its columns are a format.
pub(crate) const JOURNAL: &str = "strandline_journal";
const JOURNAL_COLUMNS: &str =
    "connector VARBINARY(255), place INT UNSIGNED, chunk LONGBLOB NOT NULL, PRIMARY KEY (connector, place)";
/// The protocol's limit for a value.
const ANY_SIZE: usize = 1 << 30;

impl MySqlTarget {
    pub(super) fn has_table(&self, table: &str) -> Result<bool> {
        let name = TableName { schema: self.session.address.login.database.clone(), table: table.to_owned() };
        Ok(self.engine(&name)?.is_some())
    }

    /// For a `FROM` clause.
    fn own_journal(&self) -> String {
        format!("{JOURNAL} WHERE connector = {}", literal(&self.settings.connector))
    }

    fn counter(&self, table: &Table) -> Result<Option<Counter>> {
        let [column] = Vec::from_iter(table.key_columns())[..] else { return Ok(None) };
        let counted: Vec<(i64, i64)> = self.session.rows(&format!(
            "SELECT @@global.auto_increment_offset, @@global.auto_increment_increment FROM information_schema.COLUMNS
             WHERE {} AND COLUMN_NAME = {} AND EXTRA LIKE '%auto_increment%'",
            crate::db::mysql::columns::scope(&table.name.schema, Some(&table.name.table)),
            literal(&column.name)
        ))?;
        Ok(counted.first().map(|&(value, step)| Counter { value, step, least: 1, most: i64::MAX }))
    }
}

/// A value that cannot be looked up is not there.
fn unless_refused<T: Default>(outcome: Outcome<T>) -> Result<T> {
    match outcome {
        Err(Setback::Failed(error)) => Err(error),
        outcome => Ok(outcome.unwrap_or_default()),
    }
}

impl Partner for MySqlTarget {
    fn begin_exchange(&mut self) -> Result<Option<StoredPosition>> {
        self.session.run("SET SESSION lock_wait_timeout = 1, innodb_lock_wait_timeout = 1")?;
        if !self.has_table(JOURNAL)? {
            let created =
                self.session.run(&format!("CREATE TABLE IF NOT EXISTS {JOURNAL} ({JOURNAL_COLUMNS}) ENGINE = InnoDB"));
            created.map_err(|failure| failure.error.about(JOURNAL))?;
        }
        self.begin(&BTreeSet::new())
    }

    fn current(
        &mut self,
        table: &Table,
        mapping: &TableMapping,
        images: &[&[u8]],
        locks: bool,
        visit: &mut dyn FnMut(source::Row) -> Result<()>,
    ) -> Result<bool> {
        let stored = self.table(mapping)?;
        self.transaction.locked.entry(table.name.clone()).or_insert_with(|| {
            let lock = Lock { table: Some(table.name.clone()), query: format!("SELECT 1 FROM {}", stored.sql) };
            self.session.give_way_with(&self.watch, vec![lock])
        });
        let keys = images.iter().map(|image| Values::of_event(&stored, mapping, image)).collect::<Result<Vec<_>, _>>();
        let conditions = keys.and_then(|keys| finding(&stored, keys.iter()));
        let conditions = conditions.map_err(|refusal| refusal.into_error(&table.name))?;
        let mut decoder = RowDecoder::<MyType>::new(table, Read::Images { rows: &Rows::All, expected: None }, ANY_SIZE);
        let locking = if locks { " FOR UPDATE SKIP LOCKED" } else { "" };
        for condition in conditions {
            let rows = format!("FROM {} WHERE {condition}", stored.sql);
            let mut visited = 0;
            self.session.each_values(&format!("SELECT {} {rows}{locking}", decoder.columns), &mut |values| {
                visited += 1;
                visit(decoder.decode(values))
            })?;
            if locks && self.session.row::<u64>(&format!("SELECT COUNT(*) {rows}"))? != visited {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn would_cascade(&mut self, deletes: &Batch) -> Result<bool> {
        unless_refused(plan(self, deletes, false).and_then(|change| self.would_act(&[change])))
    }

    fn append_to_journal(&mut self, place: u32, chunk: &[u8]) -> Result<()> {
        let (connector, chunk) = (literal(&self.settings.connector), bytes_literal(chunk));
        Ok(self.session.run(&format!("INSERT INTO {JOURNAL} VALUES ({connector}, {place}, {chunk})"))?)
    }

    fn read_journal(&mut self, visit: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> {
        Ok(self.session.each_values(
            &format!("SELECT chunk FROM {} ORDER BY place", self.own_journal()),
            &mut |row| match row {
                [mysql_async::Value::Bytes(chunk)] => visit(chunk),
                _ => Err(self.session.unexpected()),
            },
        )?)
    }

    fn clear_journal(&mut self) -> Result<()> {
        Ok(self.session.run(&format!("DELETE FROM {}", self.own_journal()))?)
    }

    fn review(&mut self, tables: &[Table]) -> Result<Review> {
        let user = account(&self.session.row::<String>("SELECT CURRENT_USER()")?);
        let mut review = Review::default();
        for table in tables {
            let (name, column) = (qualified(&table.name), identifier(&table.row.columns[table.key_fields()[0]].name));
            let writes = [
                format!("INSERT INTO {name} ({column}) VALUES (NULL)"),
                format!("UPDATE {name} SET {column} = {column}"),
                format!("DELETE FROM {name}"),
            ];
            if !writes.iter().try_fold(true, |may, write| self.session.may_run(write).map(|this| may && this))? {
                review.grants.push(format!("GRANT INSERT, UPDATE, DELETE ON {name} TO {user}"));
            }
            review.counters.push(self.counter(table)?);
        }
        let default_schema = identifier(&self.session.address.login.database);
        for own in [POSITIONS, JOURNAL] {
            if !self.has_table(own)? && !self.session.may_run(&format!("CREATE TABLE {own} (place INT)"))? {
                review
                    .grants
                    .push(format!("GRANT CREATE, SELECT, INSERT, UPDATE, DELETE ON {default_schema}.{own} TO {user}"));
            }
        }
        Ok(review)
    }
}
