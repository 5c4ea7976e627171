//! Keeps a column hidden when it, or its table, gets another name.
//!
//! Invariant: a column that may be a hidden one under a new name is not published until the
//! configuration names it. Catalogs do not tell a rename from a drop and an add, so the checkpoint
//! remembers the columns of a table that hides any.

use crate::checkpoint::{Checkpoint, Hidden};
use crate::config::{Config, ident};
use crate::error::{Kind, Result};
use crate::event::layout::Layout;
use crate::plan::Table;
use crate::replay::damage::resync_arguments;

fn all_columns(table: &Table) -> Vec<String> {
    let attributes = table
        .source
        .relation
        .iter()
        .flat_map(|relation| &relation.attributes);
    attributes.map(|attribute| attribute.name.clone()).collect()
}

/// `None` if the table hides no column.
pub(crate) fn hidden_today(table: &Table) -> Option<Hidden> {
    let settings = table.settings();
    if settings.columns.is_none() && settings.exclude.is_empty() && settings.hash.is_empty() {
        return None;
    }
    let columns = all_columns(table);
    let is_hidden = |column: &&String| {
        let is_unlisted =
            settings.columns.is_some() && table.output.value.layout.position(column).is_none();
        is_unlisted || is_listed_as_hidden(table, column)
    };
    let hidden = Hidden {
        excluded_or_hashed: columns.iter().filter(is_hidden).cloned().collect(),
        columns,
    };
    (!hidden.excluded_or_hashed.is_empty()).then_some(hidden)
}

fn is_listed_as_hidden(table: &Table, column: &String) -> bool {
    table.settings().exclude.contains(column) || table.settings().hash.contains(column)
}

/// Whether the column would be published as it is, though no setting names it.
fn is_exposed(table: &Table, column: &String) -> bool {
    let settings = table.settings();
    let is_named = settings.columns.is_some()
        || settings.layer.reveal.contains(column)
        || settings.hash.contains(column);
    !is_named && table.output.value.layout.position(column).is_some()
}

/// Call before the table's schema is registered, and any of its rows read.
pub(crate) fn check(config: &Config, checkpoint: &Checkpoint, table: &Table) -> Result<()> {
    let suspicion = match checkpoint.table(table) {
        Some(state) if state.value.hash == table.output.value.hash => None,
        Some(state) => state.hidden.as_ref().and_then(|earlier| {
            renamed_column(earlier, table).or_else(|| disabled_row(config, earlier, table))
        }),
        None => copied_table(checkpoint, table),
    };
    let Some((columns, cause)) = suspicion else {
        return Ok(());
    };
    let columns: Vec<_> = columns.iter().map(|column| ident(column)).collect();
    Err(table.at_fault(Kind::Config.error(format!(
        "{cause}, so {0} may hold what was kept out of the topics; list {0} under `exclude` or \
         `hash`, or, only if that may be published, under `reveal`",
        columns.join(", ")
    ))))
}

/// The new columns, where a hidden one has gone. Or the one in its place, where a new last column
/// has taken its name.
fn renamed_column(earlier: &Hidden, table: &Table) -> Option<(Vec<String>, String)> {
    let now = all_columns(table);
    let is_new = |column: &&String| !earlier.columns.contains(column) && is_exposed(table, column);
    let kept: Vec<_> = earlier
        .columns
        .iter()
        .filter(|column| now.contains(column))
        .collect();
    earlier
        .excluded_or_hashed
        .iter()
        .filter(|column| is_listed_as_hidden(table, column))
        .find_map(|hidden| {
            let suspects: Vec<_> = match now.iter().position(|column| column == hidden) {
                None => now.iter().filter(is_new).cloned().collect(),
                Some(place) if now[place + 1..].iter().any(|later| kept.contains(&later)) => {
                    Vec::new()
                }
                Some(_) => now
                    .get(kept.iter().position(|column| *column == hidden)?)
                    .filter(is_new)
                    .cloned()
                    .into_iter()
                    .collect(),
            };
            (!suspects.is_empty()).then(|| {
                (
                    suspects,
                    format!("the hidden column {} may have been renamed", ident(hidden)),
                )
            })
        })
}

/// Whoever disables a table's row in `config_table` wants less published, but a pattern then
/// selects the table.
fn disabled_row(config: &Config, earlier: &Hidden, table: &Table) -> Option<(Vec<String>, String)> {
    let rows = config
        .source
        .config_table
        .as_ref()
        .filter(|_| table.settings().name.exact().is_none())?;
    let suspects = exposed(earlier, table);
    (!suspects.is_empty()).then(|| {
        (
            suspects,
            format!("a row of {rows} that hid columns may have been disabled"),
        )
    })
}

fn exposed(hidden: &Hidden, table: &Table) -> Vec<String> {
    hidden
        .excluded_or_hashed
        .iter()
        .filter(|column| is_exposed(table, column))
        .cloned()
        .collect()
}

/// What would be exposed of a new table that has just the columns of another, as after a rename or
/// a copy.
fn copied_table(checkpoint: &Checkpoint, table: &Table) -> Option<(Vec<String>, String)> {
    let now = all_columns(table);
    checkpoint
        .tables()
        .filter(|(label, _)| **label != table.label)
        .find_map(|(label, state)| {
            let other = state.hidden.as_ref().filter(|other| other.columns == now)?;
            let suspects = exposed(other, table);
            (!suspects.is_empty()).then(|| {
                (
                    suspects,
                    format!("it may be {label} renamed or copied, which hides columns"),
                )
            })
        })
}

/// What was published cannot be recalled, but it can be erased. `earlier` is the layout that was
/// last published.
pub(super) fn warn_of_values_left(earlier: &Layout, table: &Table) {
    let Some(today) = hidden_today(table) else {
        return;
    };
    let left = earlier
        .fields
        .iter()
        .filter(|field| !field.hashed && today.excluded_or_hashed.contains(&field.column));
    let columns: Vec<_> = left.map(|field| ident(&field.column)).collect();
    if !columns.is_empty() {
        tracing::warn!(
            "{}: earlier values of {} are still in its topic and in state_dir; `strandline resync \
             {}` erases them",
            table.label,
            columns.join(", "),
            resync_arguments(&[table])
        );
    }
}
