//! Which table and which column of a target take those of the source. Pure.
//!
//! Invariant: no column takes two fields, and a name is never guessed between two candidates. The
//! exact name comes first, and then the only one that differs from it by letter case.

use std::collections::{HashMap, HashSet};

use xxhash_rust::xxh3::xxh3_64;

use super::{StoredTable, TableNames, TargetType, VERSION_COLUMNS, WantedTable};
use crate::config::{TableName, ident};
use crate::error::{Error, Kind, Result};
use crate::event::layout::Field;
use crate::target::TableMapping;

/// What PostgreSQL cuts a name to. No target allows less.
pub(crate) const MAX_NAME_BYTES: usize = 63;

/// The name itself if the target can have it, or else its start and a hash of all of it. Targets
/// hold these names, so they are a format.
pub(crate) fn fitted_name<T: TargetType>(name: &str) -> String {
    if T::allows_name(name) {
        return name.to_owned();
    }
    let hash = format!("_{:08x}", xxh3_64(name.as_bytes()) >> 32);
    let plain = name.replace(|letter: char| letter.len_utf16() > 1, "");
    format!("{}{hash}", start(&plain, MAX_NAME_BYTES - hash.len()))
}

fn start(name: &str, bytes: usize) -> &str {
    &name[..name.floor_char_boundary(bytes)]
}

pub(crate) fn table_name<T: TargetType>(table: &str, history: bool) -> String {
    let suffix = if history { "_history" } else { "" };
    fitted_name::<T>(&format!("{table}{suffix}"))
}

/// The name of a field's new column. The server's own columns and a history's keep their names.
pub(crate) fn column_name<T: TargetType>(field: &Field, history: bool) -> String {
    let versions = if history { &VERSION_COLUMNS[..] } else { &[] };
    let mut taken = T::SYSTEM_COLUMNS.iter().chain(versions);
    let is_taken = taken.any(|name| is_same_column::<T>(name, &field.column));
    let prefix = if is_taken { "source_" } else { "" };
    fitted_name::<T>(&format!("{prefix}{}", field.column))
}

pub(super) fn is_same_column<T: TargetType>(first: &str, second: &str) -> bool {
    first == second || (T::FOLDS_CASE && is_alike(first, second))
}

pub(crate) fn is_alike(first: &str, second: &str) -> bool {
    let [first, second] = [first, second].map(|name| name.chars().flat_map(char::to_lowercase));
    first.eq(second)
}

/// Whether the column is a history's own, or marks deleted rows.
pub(super) fn is_bookkeeping<T: TargetType>(
    column: &str,
    mapping: &TableMapping,
    history: bool,
) -> bool {
    let versions = if history { &VERSION_COLUMNS[..] } else { &[] };
    let mut names = mapping
        .soft_delete
        .as_deref()
        .into_iter()
        .chain(versions.iter().copied());
    names.any(|name| is_same_column::<T>(name, column))
}

/// For each field, the place of the column that takes it, if the table has one.
pub(super) fn match_columns<T: TargetType>(
    stored: Option<&StoredTable<T>>,
    mapping: &TableMapping,
    history: bool,
) -> Result<Vec<Option<usize>>> {
    let fields = &mapping.row.fields;
    let names = Vec::from_iter(fields.iter().map(|it| column_name::<T>(it, history)));
    let columns = stored.iter().flat_map(|table| &table.columns);
    let columns = Vec::from_iter(columns.map(|column| column.name.as_str()));
    let by_name: HashMap<&str, usize> = columns.iter().copied().zip(0..).collect();
    let mut places = Vec::from_iter(names.iter().map(|it| by_name.get(it.as_str()).copied()));

    let exact: HashSet<usize> = places.iter().flatten().copied().collect();
    let mut free = Vec::from_iter(0..columns.len());
    free.retain(|it| !exact.contains(it) && !is_bookkeeping::<T>(columns[*it], mapping, history));
    for ((field, name), place) in fields.iter().zip(&names).zip(&mut places) {
        if place.is_some() {
            continue;
        }
        // PostgreSQL cuts a long name in silence, so the source's own DDL gives that column.
        let is_cut = |column| {
            !T::allows_name(&field.column) && is_alike(column, start(&field.column, MAX_NAME_BYTES))
        };
        let could_take = |it: &&usize| is_alike(columns[**it], name) || is_cut(columns[**it]);
        let mut candidates = free.iter().filter(could_take).copied();
        *place = candidates.next();
        if let Some((first, second)) = place.zip(candidates.next()) {
            let [first, second] = [columns[first], columns[second]].map(ident);
            let field = format!("column {}", ident(&field.column));
            return Err(two_candidates(&field, &first, &second));
        }
    }

    let mut takers = HashMap::new();
    for (taker, (name, place)) in names.iter().zip(&places).enumerate() {
        let column = place.map_or(name.as_str(), |place| columns[place]);
        let folded = if T::FOLDS_CASE {
            column.to_lowercase()
        } else {
            column.to_owned()
        };
        // A server that mostly folds names may yet have both.
        if let Some(other) = takers.insert(folded, taker)
            && (place.is_none() || places[other].is_none() || places[other] == *place)
        {
            let [first, second] = [other, taker].map(|it| ident(&fields[it].column));
            return Err(Kind::Config.error(format!(
                "columns {first} and {second} would both go to the target's column {}; \
                 rename or exclude one of them",
                ident(column)
            )));
        }
    }
    Ok(places)
}

/// The one among the `candidates`, whose names differ from the wanted one by letter case, that
/// takes the table's rows. `None` if each is another published table's.
pub(super) fn match_table<T: TargetType>(
    wanted: &WantedTable,
    mut candidates: Vec<TableName>,
    published: &TableNames,
) -> Result<Option<TableName>> {
    let ours = &wanted.mapping.table;
    let is_rivals = |candidate: &TableName, rival: &TableName| {
        candidate.table == table_name::<T>(&rival.table, wanted.history)
            && (candidate.schema == rival.schema || rival.table != ours.table)
    };
    candidates.retain(|it| !rivals(wanted, published).any(|rival| is_rivals(it, rival)));
    if let [first, second, ..] = &candidates[..] {
        return Err(two_candidates(
            "it",
            &first.to_string(),
            &second.to_string(),
        ));
    }
    Ok(candidates.pop())
}

/// Refuses a table under another spelling, if a second published table could go there as well.
pub(super) fn check_no_rival(
    wanted: &WantedTable,
    found: &TableName,
    published: &TableNames,
) -> Result<()> {
    match rivals(wanted, published).next() {
        Some(rival) if *found != wanted.name => Err(Kind::Config.error(format!(
            "it and {rival} would both go to the target's table {found}; \
             rename or leave out one of them"
        ))),
        _ => Ok(()),
    }
}

/// The other published tables whose names in the target may differ from ours only by letter case.
fn rivals<'a>(
    wanted: &'a WantedTable,
    published: &'a TableNames,
) -> impl Iterator<Item = &'a TableName> {
    let ours = &wanted.mapping.table;
    // A target may put the tables of several schemas into one.
    let is_moved = wanted.name.schema != ours.schema;
    published.iter().filter(move |other| {
        *other != ours
            && is_alike(&other.table, &ours.table)
            && (is_moved || is_alike(&other.schema, &ours.schema))
    })
}

fn two_candidates(subject: &str, first: &str, second: &str) -> Error {
    Kind::Config.error(format!(
        "{subject} could go to {first} or to {second} in the target; \
         give one of them its exact name"
    ))
}
