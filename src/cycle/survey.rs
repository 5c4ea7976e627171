//! Finds every column that makes rows bad. A cycle stops at the first, and a row tells only of its first.

use std::collections::BTreeSet;

use super::diff::bad_rows::BadRows;
use super::planner;
use crate::config::Config;
use crate::error::{Error, Kind, Result};
use crate::event::row::Fault;
use crate::plan::{Plan, Table, TableEntry};
use crate::source::{Read, Rows, Snapshot, Source};

/// One error for each such column. A table that has any is read again without them, until no more are found.
pub(crate) fn bad_columns(source: &mut dyn Source, config: &Config) -> Result<Vec<Error>> {
    let mut findings = Findings::default();
    let mut narrowed: Option<Vec<TableEntry>> = None;
    while narrowed.as_ref().is_none_or(|entries| !entries.is_empty()) {
        let mut snapshot = source.begin()?;
        let mut entries = planner::entries(snapshot.as_mut(), config)?;
        entries.extend(narrowed.iter().flatten().cloned());
        let plan = Plan::new(config, &entries, &snapshot.catalog(&config.name, &entries)?);
        let is_due = |table: &&Table| {
            narrowed
                .as_ref()
                .is_none_or(|entries| entries.iter().any(|it| it.settings.name.exact() == Some(&table.name)))
        };
        let mut again = Vec::new();
        for table in plan.tables.iter().filter(is_due).filter(|_| !plan.lacks_locks) {
            if findings.search(snapshot.as_mut(), config, table)? {
                again.push(findings.without_bad_columns(table)?);
            }
        }
        snapshot.validate()?;
        narrowed = Some(again);
    }
    Ok(findings.errors)
}

#[derive(Default)]
struct Findings {
    /// By table. A key that is too long has no column.
    columns: BTreeSet<(String, Option<String>)>,
    errors: Vec<Error>,
}

impl Findings {
    /// Returns whether it has found any that were not known.
    fn search(&mut self, snapshot: &mut dyn Snapshot, config: &Config, table: &Table) -> Result<bool> {
        let known = self.errors.len();
        let mut bad_rows = BadRows::new(config, table, None);
        let read = snapshot.read(table, Read::Images { rows: &Rows::All, expected: None }, &mut |row| {
            let Err(bad_row) = row.image else { return Ok(()) };
            let column = match bad_row.fault {
                Fault::Unfit { field, .. } | Fault::NullKey { field } => Some(table.row.columns[field].name.clone()),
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
        });
        read.map_err(|error| table.at_fault(error))?;
        Ok(self.errors.len() > known)
    }

    fn without_bad_columns(&self, table: &Table) -> Result<TableEntry> {
        let is_good = |column: &String| !self.columns.contains(&(table.label.clone(), Some(column.clone())));
        let good: Vec<_> = table.row.columns.iter().map(|column| column.name.clone()).filter(is_good).collect();
        let mut entry = table.entry.clone();
        let settings = &mut entry.settings;
        settings.name = table.name.to_string().parse().map_err(|cause: String| Kind::Fatal.error(cause))?;
        settings.exclude.clear();
        for named in [&mut settings.ignore, &mut settings.hash, &mut settings.as_text, &mut settings.layer.reveal] {
            named.retain(|column| good.contains(column));
        }
        settings.columns = Some(good);
        Ok(entry)
    }
}
