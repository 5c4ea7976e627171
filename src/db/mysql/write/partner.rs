//! MySQL or MariaDB as one side of a two-way connector.

use super::{JOURNAL, MySqlWriter, key_generators, triggers};
use crate::db::mysql::lookout::Lock;
use crate::db::mysql::quote::{account, identifier, qualified};
use crate::db::mysql::session::Session;
use crate::db::mysql::values::types::MyType;
use crate::db::rowwise::Connection;
use crate::db::rowwise::decoder::RowDecoder;
use crate::db::rowwise::write::{Referrer, TableSteps, Values, finding, referred_rows, sharing};
use crate::db::write::{Matched, OwnTable, TargetServer, TwoWayServer, WHOLE_ROWS, Write};
use crate::error::Result;
use crate::plan::Table;
use crate::source;
use crate::target::partner::{KeyGenerator, Link, Recount, UnguardedTrigger};
use crate::target::{WriteResult, verdict};

/// The protocol's limit for a value.
const ANY_SIZE: usize = 1 << 30;

impl TwoWayServer for MySqlWriter {
    const JOURNAL: OwnTable = OwnTable {
        name: JOURNAL,
        columns: "connector VARBINARY(255), place INT UNSIGNED, chunk LONGBLOB NOT NULL,
                  PRIMARY KEY (connector, place)",
    };

    fn current(
        &mut self,
        table: &Table,
        stored: &Matched<Self>,
        images: &[&[u8]],
        locks: bool,
        visit: &mut dyn FnMut(source::Row) -> Result<()>,
    ) -> Result<bool> {
        let keys = images.iter().map(|image| Values::of_event(stored, image));
        let conditions = Result::from_iter(keys).and_then(|it: Vec<_>| finding(stored, it.iter()));
        let conditions = conditions.map_err(|refusal| refusal.into_error(&table.name))?;
        let found = self.visit_found(table, stored, &conditions, locks, visit)?;
        // Each key finds at most one row.
        Ok(!locks || found == images.len() || self.count(stored, &conditions)? == found)
    }

    fn linked(
        &mut self,
        table: &Table,
        [from, to]: [&Matched<Self>; 2],
        link: &Link,
        locks: bool,
        visit: &mut dyn FnMut(source::Row) -> Result<()>,
    ) -> Result<bool> {
        let columns = [from.columns_of(link.from)?, to.columns_of(link.to)?];
        let values = Values::of_event(from, link.image);
        let condition = values.and_then(|values| sharing(from, &values, columns));
        let conditions = [condition.map_err(|refusal| refusal.into_error(&table.name))?];
        let found = self.visit_found(table, to, &conditions, locks, visit)?;
        Ok(!locks || self.count(to, &conditions)? == found)
    }

    fn has_acting_triggers(&self, table: &Table) -> Result<bool> {
        triggers::may_act(&self.session, table)
    }

    fn write_with_triggers(&mut self, (table, batch): &Write<MyType>) -> WriteResult {
        let change = TableSteps::new(table, batch.at).plan(self, batch.op, &batch.rows, false)?;
        let set = |value| format!("SET @{} = {value}", triggers::VARIABLE);
        self.run(&set("NULL"))?;
        let written = change.write(self);
        // No rollback would set it again, so this also runs after a failure.
        self.run(&set("1"))?;
        written
    }

    fn set_synced(&mut self, tables: &[Table]) {
        let names = tables.iter().map(|table| table.name.clone());
        self.transaction.references.synced = Some(names.collect());
    }

    fn would_cascade(&mut self, deletes: &Write<MyType>) -> Result<bool> {
        let acts = self.are_referred_to(deletes, |key| key.acts_on_delete);
        // A row whose key cannot be looked up is not there.
        Ok(verdict(acts)?.unwrap_or(false))
    }

    fn have_synced_details(&mut self, deletes: &Write<MyType>) -> Result<bool> {
        let found = self.are_referred_to(deletes, |_| true);
        found.map_err(|error| error.into_error(&deletes.0.name))
    }

    fn unguarded_triggers(&mut self, table: &Table) -> Result<Vec<UnguardedTrigger>> {
        triggers::unguarded(&self.session, table)
    }

    fn has_generated_key(&self, table: &Table) -> Result<bool> {
        let columns = key_generators::columns(&self.session, table)?;
        Ok(columns.iter().any(Option::is_some))
    }

    fn key_generators(&self, table: &Table) -> Result<Vec<Option<KeyGenerator>>> {
        key_generators::read(&self.session, table)
    }

    fn recounting(&self, table: &Table, recount: &Recount) -> Result<Vec<String>> {
        key_generators::recounting(&self.session, table, recount)
    }

    fn missing_grants(&self, tables: &[Table]) -> Result<Vec<String>> {
        let user = account(&self.session.row::<String>("SELECT CURRENT_USER()")?);
        let mut grants = Vec::new();
        for table in tables {
            if !may_write(&self.session, table)? {
                let name = qualified(&table.name);
                grants.push(format!("GRANT INSERT, UPDATE, DELETE ON {name} TO {user}"));
            }
        }
        let database = identifier(&self.session.address.login.database);
        for own in [Self::POSITIONS, Self::JOURNAL] {
            let name = own.name;
            let create = format!("CREATE TABLE {name} (place INT)");
            if !self.has_own_table(&own)? && !self.session.may_run(&create)? {
                let grant = "GRANT CREATE, SELECT, INSERT, UPDATE, DELETE";
                grants.push(format!("{grant} ON {database}.{name} TO {user}"));
            }
        }
        Ok(grants)
    }

    fn number(&self, aggregate: &str, from: &str) -> Result<Option<i128>> {
        let query = format!("SELECT CONCAT(FLOOR({aggregate})) FROM {from}");
        Ok(self.session.row(&query)?)
    }

    fn run_with_bytes(&self, bytes: &[u8], statement: impl FnOnce(&str) -> String) -> Result<()> {
        Ok(self.session.run_with(&statement("?"), bytes)?)
    }

    fn each_bytes(&self, query: &str, visit: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> {
        Ok(self.session.each_values(query, &mut |row| match row {
            [mysql_async::Value::Bytes(bytes)] => visit(bytes),
            _ => Err(self.session.unexpected()),
        })?)
    }
}

impl MySqlWriter {
    /// Gives the number of rows. Where it `locks`, it passes over those that others have locked.
    fn visit_found(
        &mut self,
        table: &Table,
        stored: &Matched<Self>,
        conditions: &[String],
        locks: bool,
        visit: &mut dyn FnMut(source::Row) -> Result<()>,
    ) -> Result<usize> {
        let watched = self.transaction.watched.entry(table.name.clone());
        watched.or_insert_with(|| {
            let lock = Lock {
                table: Some(table.name.clone()),
                query: format!("SELECT 1 FROM {}", stored.sql),
            };
            self.session.give_way_with(&self.watch, vec![lock])
        });
        let mut decoder = RowDecoder::<MyType>::new(table, WHOLE_ROWS, ANY_SIZE);
        let locking = if locks { " FOR UPDATE SKIP LOCKED" } else { "" };
        let mut visited = 0;
        for condition in conditions {
            let (columns, from) = (&decoder.columns, &stored.sql);
            let query = format!("SELECT {columns} FROM {from} WHERE {condition}{locking}");
            self.session.each_values(&query, &mut |values| {
                visited += 1;
                visit(decoder.decode(values))
            })?;
        }
        Ok(visited)
    }

    /// Locked rows count too.
    fn count(&self, table: &Matched<Self>, conditions: &[String]) -> Result<usize> {
        let count = |it| format!("SELECT COUNT(*) FROM {} WHERE {it}", table.sql);
        let counts = conditions
            .iter()
            .map(|it| Ok(self.session.row::<usize>(&count(it))?));
        counts.sum()
    }

    /// Whether a row of a synced table refers to one of these, by a foreign key that `counts`.
    fn are_referred_to(
        &mut self,
        (table, deletes): &Write<MyType>,
        counts: fn(&Referrer) -> bool,
    ) -> WriteResult<bool> {
        let change =
            TableSteps::new(table, deletes.at).plan(self, deletes.op, &deletes.rows, false)?;
        let references = &mut self.transaction.references;
        let keys = references.referrers(&self.session, &table.name)?;
        for key in keys.into_iter().filter(counts) {
            for rows in referred_rows(table, &key, change.steps.iter())? {
                if self.holds(&format!("EXISTS (SELECT 1 FROM {rows})"))? {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }
}

fn may_write(session: &Session, table: &Table) -> Result<bool> {
    let name = qualified(&table.name);
    let column = identifier(&table.row.columns[table.key_fields()[0]].name);
    let insert = format!("INSERT INTO {name} ({column}) VALUES (NULL)");
    let update = format!("UPDATE {name} SET {column} = {column}");
    let delete = format!("DELETE FROM {name}");
    Ok(session.may_run(&insert)? && session.may_run(&update)? && session.may_run(&delete)?)
}
