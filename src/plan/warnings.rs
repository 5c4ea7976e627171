//! What hampers a table, or has no effect on it, without stopping it.

use super::Table;
use super::catalog::{Catalog, Relation};
use super::choice::Chosen;
use crate::config::ident;

/// For the columns that a table's own entry names and a pattern leaves out.
pub(super) fn of_entry(table: &Chosen) -> Vec<String> {
    let mut warnings = Vec::new();
    for column in table.written.as_text.iter().chain(&table.written.ignore) {
        if table.written.name.exact().is_some() && table.entry.settings.exclude.contains(column) {
            let named = format!("{}: its entry names {}", table.name, ident(column));
            warnings.push(named + ", which stays out since another entry excludes it");
        }
    }
    warnings
}

pub(super) fn of_tables(tables: &[Table], catalog: &Catalog) -> Vec<String> {
    let mut warnings = Vec::new();
    for table in tables {
        let caveat = catalog.dialect.caveat(table, catalog);
        let causes = [broken_tracker(table), uncounted_writes(table), caveat];
        for cause in causes.into_iter().flatten() {
            warnings.push(format!("{}: {cause}", table.name));
        }
    }
    warnings
}

/// A column that the sides only name differently looks just like this.
pub(super) fn of_lone_columns(table: &Table) -> Option<String> {
    let describe = |(column, side)| format!("the {side}'s {}", ident(column));
    let columns = Vec::from_iter(table.lone_columns().map(describe)).join(", ");
    let label = &table.label;
    (!columns.is_empty()).then(|| {
        format!(
            "{label}: these columns are on one side only, and are neither exchanged nor \
             published: {columns}; if two are one column, name them in `peer_columns`"
        )
    })
}

fn uncounted_writes(table: &Table) -> Option<String> {
    let is_counted = table.source.relation.iter().any(Relation::is_stored);
    let cause =
        "the server counts no writes to it, so it is read in every cycle; remove `skip_quiet`";
    (table.entry.needs.write_counts && !is_counted).then(|| cause.to_owned())
}

fn broken_tracker(table: &Table) -> Option<String> {
    let tracker = table.source.tracker.as_ref()?;
    let cause = if !tracker.triggered {
        "its tracker trigger is missing, disabled or out of date".to_owned()
    } else if !tracker.usable {
        let name = &tracker.table;
        format!("the tracker table {name} is missing, or we may not read and delete its rows")
    } else {
        return None;
    };
    Some(cause + ", so every cycle sweeps it; run `strandline tracker install`")
}
