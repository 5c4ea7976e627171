//! Keeps a column hidden when it, or its table, gets another name.
//!
//! Invariant: a column that may be a hidden one under a new name is not published until the
//! configuration names it. Catalogs do not tell a rename from a drop and an add, so the checkpoint
//! remembers the columns of a table that hides any.

use std::collections::BTreeSet;

use crate::checkpoint::{Checkpoint, Hidden};
use crate::config::{Config, ident};
use crate::error::{Kind, Result};
use crate::event::layout::Layout;
use crate::plan::Table;
use crate::plan::document::Member;
use crate::replay::damage::resync_arguments;

fn all_columns(table: &Table) -> Vec<String> {
    let attributes = table.source.relation.iter().flat_map(|it| &it.attributes);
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

/// Call before any of the tables' schemas is registered, and any of their rows read.
pub(crate) fn check_all(config: &Config, checkpoint: &Checkpoint, tables: &[Table]) -> Result<()> {
    let check = |table| check(config, checkpoint, table);
    tables.iter().try_for_each(check)
}

pub(crate) fn check(config: &Config, checkpoint: &Checkpoint, table: &Table) -> Result<()> {
    let suspicion = match checkpoint.table(table) {
        Some(state) if state.value.hash == table.output.value.hash => None,
        _ if table.settings().layer.is_implied => lost_entry(checkpoint, table),
        Some(state) => state.hidden.as_ref().and_then(|earlier| {
            renamed_column(earlier, table).or_else(|| disabled_row(config, earlier, table))
        }),
        None => copied_table(checkpoint, table),
    };
    let Some((columns, cause)) = suspicion else {
        return Ok(());
    };
    Err(table.at_fault(Kind::Config.error(format!(
        "{cause}, so {columns} may hold what was kept out of the topics; list {columns} under \
         `exclude` or `hash`, or, only if that may be published, under `reveal`"
    ))))
}

/// The new columns, where a hidden one has gone. Or the one in its place, where a new last column
/// has taken its name.
fn renamed_column(earlier: &Hidden, table: &Table) -> Suspicion {
    let now = all_columns(table);
    let is_new = |column: &&String| !earlier.columns.contains(column) && is_exposed(table, column);
    let mut kept = earlier.columns.clone();
    kept.retain(|column| now.contains(column));
    let mut hidden = earlier.excluded_or_hashed.iter();
    hidden.find_map(|hidden| {
        let suspects = match now.iter().position(|column| column == hidden) {
            _ if !is_listed_as_hidden(table, hidden) => return None,
            None => &now[..],
            Some(place) if now[place + 1..].iter().any(|it| kept.contains(it)) => return None,
            Some(_) => std::slice::from_ref(now.get(kept.iter().position(|it| it == hidden)?)?),
        };
        let cause = format!("the hidden column {} may have been renamed", ident(hidden));
        suspect(suspects.iter().filter(is_new), cause)
    })
}

/// Whoever disables a table's row in `config_table` wants less published, but a pattern then
/// selects the table.
fn disabled_row(config: &Config, earlier: &Hidden, table: &Table) -> Suspicion {
    let rows = config.source.config_table.as_ref()?;
    if table.settings().name.exact().is_some() {
        return None;
    }
    let cause = format!("a row of {rows} that hid columns may have been disabled");
    suspect(exposed(earlier, table), cause)
}

/// Whoever removes a table's entry wants less published, but a document still includes the table.
fn lost_entry(checkpoint: &Checkpoint, table: &Table) -> Suspicion {
    let earlier = checkpoint.tables().filter(|(it, _)| **it == table.label);
    let cause = "the entry that hid columns is gone, and a document includes the table";
    let mut hidden = earlier.flat_map(|(_, state)| &state.hidden);
    hidden.find_map(|hidden| suspect(exposed(hidden, table), cause.to_owned()))
}

fn exposed<'a>(hidden: &'a Hidden, table: &'a Table) -> impl Iterator<Item = &'a String> {
    let columns = hidden.excluded_or_hashed.iter();
    columns.filter(|column| is_exposed(table, column))
}

/// The columns that may hold hidden values, as a message lists them, and why they may.
type Suspicion = Option<(String, String)>;

fn suspect<'a>(columns: impl Iterator<Item = &'a String>, cause: String) -> Suspicion {
    let columns: Vec<_> = columns.map(|column| ident(column)).collect();
    (!columns.is_empty()).then(|| (columns.join(", "), cause))
}

/// What would be exposed of a new table that has just the columns of another, as after a rename or
/// a copy.
fn copied_table(checkpoint: &Checkpoint, table: &Table) -> Suspicion {
    let now = all_columns(table);
    let mut others = checkpoint.tables().filter(|(it, _)| **it != table.label);
    others.find_map(|(label, state)| {
        let other = state.hidden.as_ref().filter(|other| other.columns == now)?;
        let cause = format!("it may be {label} renamed or copied, which hides columns");
        suspect(exposed(other, table), cause)
    })
}

/// The columns that a document does not show as they are, named as [`Layout::with_nested_columns`]
/// would name them.
fn hidden_paths(member: &Member, prefix: &str) -> BTreeSet<String> {
    let fields = &member.record.fields;
    let is_shown = |name: &String| fields.iter().any(|it| it.column == *name && !it.hashed);
    let hidden = all_columns(&member.reader)
        .into_iter()
        .filter(|it| !is_shown(it));
    let mut paths = BTreeSet::from_iter(hidden.map(|column| format!("{prefix}{column}")));
    for (nested, field) in member.nested.iter().zip(&fields[member.embedded.len()..]) {
        let prefix = format!("{prefix}{}.", field.column);
        paths.extend(hidden_paths(&nested.member, &prefix));
    }
    paths
}

/// What was published cannot be recalled, but it can be erased. `earlier` is the layout that was
/// last published.
pub(super) fn warn_of_values_left(earlier: &Layout, table: &Table) {
    let hidden = match &table.document {
        Some(document) => hidden_paths(&document.root, ""),
        None => hidden_today(table).unwrap_or_default().excluded_or_hashed,
    };
    let earlier = earlier.with_nested_columns();
    let plain = earlier.fields.iter().filter(|field| !field.hashed);
    let left = plain.filter(|field| hidden.contains(&field.column));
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
