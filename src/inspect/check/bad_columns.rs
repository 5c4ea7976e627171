//! Finds every column that makes rows bad.
//!
//! Invariant: no bad column hides another. A row tells only of its first bad column, so a table
//! that has any is read again without them, until no more are found.

use std::collections::BTreeSet;

use crate::config::Config;
use crate::cycle::diff::bad_rows::BadRows;
use crate::cycle::planning::entries::entries;
use crate::error::{Error, Result};
use crate::event::row::Fault;
use crate::plan::{Plan, Table, TableEntry};
use crate::source::{Read, Rows, Snapshot, Source};

/// One error for each such column.
pub(super) fn find(source: &mut dyn Source, config: &Config) -> Result<Vec<Error>> {
    let mut search = Search {
        config,
        columns: BTreeSet::new(),
        errors: Vec::new(),
    };
    let mut narrowed = search.pass(source, &[])?;
    while !narrowed.is_empty() {
        narrowed = search.pass(source, &narrowed)?;
    }
    Ok(search.errors)
}

struct Search<'a> {
    config: &'a Config,
    /// The bad columns, each with its table's label. A key that is too long has no column.
    columns: BTreeSet<(String, Option<String>)>,
    errors: Vec<Error>,
}

impl Search<'_> {
    /// Reads the `narrowed` tables, or at first all. Returns the entries for the next pass.
    fn pass(
        &mut self,
        source: &mut dyn Source,
        narrowed: &[TableEntry],
    ) -> Result<Vec<TableEntry>> {
        let mut snapshot = source.begin()?;
        let mut entries = entries(snapshot.as_mut(), self.config)?;
        entries.extend_from_slice(narrowed);
        let catalog = snapshot.catalog(&self.config.name, &entries)?;
        let plan = Plan::new(self.config, &entries, &catalog);
        let mut next = Vec::new();
        for table in plan.tables.iter().filter(|it| it.document.is_none()) {
            let is_narrowed = narrowed.iter().any(|it| it.settings.selects(&table.name));
            let known = self.errors.len();
            if (narrowed.is_empty() || is_narrowed) && plan.problems.allow_reading(table) {
                self.read(snapshot.as_mut(), table)
                    .map_err(|it| table.at_fault(it))?;
            }
            if self.errors.len() > known {
                next.push(self.without_bad_columns(table));
            }
        }
        snapshot.validate()?;
        Ok(next)
    }

    fn read(&mut self, snapshot: &mut dyn Snapshot, table: &Table) -> Result<()> {
        let mut bad_rows = BadRows::new(self.config, table, None);
        let every_row = Read::Images {
            rows: &Rows::All,
            expected: None,
        };
        snapshot.read(table, every_row, &mut |row| {
            let Err(bad_row) = row.image else {
                return Ok(());
            };
            let column = match bad_row.fault {
                Fault::Unfit { field, .. } | Fault::NullKey { field } => {
                    Some(table.row.columns[field].name.clone())
                }
                Fault::LongKey => None,
            };
            let place = (table.label.clone(), column);
            if !self.columns.contains(&place)
                && let Err(error) = bad_rows.unfit(bad_row, row.key)
            {
                self.columns.insert(place);
                self.errors.push(table.at_fault(error));
            }
            Ok(())
        })
    }

    fn without_bad_columns(&self, table: &Table) -> TableEntry {
        let place = |name: &String| (table.label.clone(), Some(name.clone()));
        let mut good: Vec<_> = table.row.columns.iter().map(|it| it.name.clone()).collect();
        good.retain(|name| !self.columns.contains(&place(name)));
        let mut entry = table.entry.clone();
        let settings = &mut entry.settings;
        settings.name = (&table.name).into();
        settings.except.clear();
        settings.exclude.clear();
        for named in [
            &mut settings.ignore,
            &mut settings.hash,
            &mut settings.as_text,
            &mut settings.layer.reveal,
        ] {
            named.retain(|column| good.contains(column));
        }
        settings.columns = Some(good);
        entry
    }
}
