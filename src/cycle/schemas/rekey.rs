//! A table whose key is no longer the published one, and the resync that carries it over.
//!
//! Under another key every row would look new, and compaction would keep both. So a resync pins the
//! new key before it replays the topic. The old keys are then unknown keys, which get tombstones
//! before any row is published again.
//!
//! Invariant: a row that was deleted meanwhile gets no event, so the events' numbers skip one. That
//! makes `apply` reload.

use std::collections::BTreeSet;

use crate::checkpoint::Checkpoint;
use crate::error::{Error, Kind, Result};
use crate::event::avro::SchemaId;
use crate::event::layout::Layout;
use crate::event::schema;

use crate::plan::{Plan, Table};
use crate::replay::damage::resync_arguments;

/// Gives the text of a schema that was published with.
pub(crate) type FetchSchema<'a> = &'a mut dyn FnMut(SchemaId) -> Result<Option<String>>;

/// The layout of the table's last published schema, if today's is another.
pub(crate) fn earlier_layout(
    checkpoint: &Checkpoint,
    table: &Table,
    fetch: FetchSchema,
) -> Result<Option<Layout>> {
    match checkpoint.table(table) {
        Some(state) if state.value.hash != table.output.value.hash => {
            Ok(fetch(state.value.id)?.and_then(|text| Layout::of_row(&text)))
        }
        _ => Ok(None),
    }
}

pub(crate) fn has_new_key(
    checkpoint: &Checkpoint,
    table: &Table,
    fetch: FetchSchema,
) -> Result<bool> {
    let Some(state) = checkpoint.table(table).filter(|state| !state.retired) else {
        return Ok(false);
    };
    if state.route != route(table) {
        return Ok(true);
    }
    Ok(state.key.hash != table.output.key.hash
        && !fetch(state.key.id)?
            .is_some_and(|published| schema::is_same_key(&published, &table.output.key.text)))
}

pub(crate) fn route(table: &Table) -> Vec<usize> {
    let route = table.output.route.as_ref();
    route.map_or(Vec::new(), |route| route.key_fields.clone())
}

/// The tables whose keys move: those with a new key, and the details whose partition such a header
/// chooses.
pub(crate) fn moved_tables<'a>(
    checkpoint: &Checkpoint,
    tables: &[&'a Table],
    fetch: FetchSchema,
) -> Result<Vec<&'a Table>> {
    let mut changed = BTreeSet::new();
    for table in tables {
        if has_new_key(checkpoint, table, fetch)? {
            changed.insert(&table.name);
        }
    }
    let mut moved = tables.to_vec();
    moved.retain(|table| {
        let header = table.output.route.as_ref().map(|route| &route.header);
        changed.contains(&table.name) || header.is_some_and(|header| changed.contains(header))
    });
    Ok(moved)
}

/// Refuses the tables among `moved` whose resync has not been asked for.
pub(crate) fn check_resynced(checkpoint: &Checkpoint, moved: &[&Table]) -> Result<()> {
    let mut unasked = moved.to_vec();
    unasked.retain(|table| !checkpoint.wants_resync(table));
    let Some(first) = unasked.first() else {
        return Ok(());
    };
    let key = |table: &&Table| format!("{} ({})", table.name, key_columns(table).join(", "));
    let keys: Vec<_> = unasked.iter().map(key).collect();
    let error = Kind::Fatal.error(format!(
        "the key of {} has other columns, types or names than the published one, so every key in \
         its topic would move. Nothing is lost; run `strandline resync {}`: readers then get a \
         tombstone for each old key, and every row again as an `r` event under the new key and \
         schema. Or undo the change, or give the table a new `topic`",
        keys.join(" and of "),
        resync_arguments(&unasked)
    ));
    let labels = unasked.iter().map(|table| &table.label);
    Err(first.entry.in_entry(error).caused_by(labels))
}

fn key_columns(table: &Table) -> Vec<String> {
    let fields = &table.output.key.layout.fields;
    fields.iter().map(|field| field.column.clone()).collect()
}

/// Records that the table's keys move. A gap in the events' numbers makes `apply` reload.
pub(crate) fn note_move(checkpoint: &mut Checkpoint, table: &Table, cause: &str) {
    let change = format!(
        "{cause}; the old keys in {} get tombstones, and every row follows again",
        table.output.topic
    );
    let head = &mut checkpoint.head;
    head.audit(&table.label, change, key_columns(table));
    head.lsn += 1;
}

/// The old keys go all at once, so none may be one that subscribers must keep.
pub(crate) fn check_can_move(checkpoint: &Checkpoint, plan: &Plan, table: &Table) -> Result<()> {
    if table.skips_deletes() {
        return Err(table.at_fault(Kind::Config.error(
            "its keys must move, and only the rows that the table still has would follow; \
             remove deletes = \"skip\" for the resync to give the others up, or undo the change",
        )));
    }
    for guard in &plan.guards {
        let is_of_table = plan.tables[guard.header.table].name == table.name;
        if is_of_table && checkpoint.has_rows_of(&guard.detail) {
            return Err(waits_for(table, &guard.detail));
        }
    }
    Ok(())
}

/// A repair of the table's whole topic would take away the keys of another table there that lags.
pub(crate) fn check_none_lags(checkpoint: &Checkpoint, plan: &Plan, table: &Table) -> Result<()> {
    let topic = checkpoint.topics.get(&table.output.topic);
    let is_there = |label: &&String| topic.is_some_and(|topic| topic.tables.contains_key(*label));
    let lagging = plan.lagging.keys().find(is_there);
    lagging.map_or(Ok(()), |label| Err(waits_for(table, label)))
}

fn waits_for(table: &Table, lagging: &str) -> Error {
    let cause = format!("its resync waits for {lagging}, which lags; see `strandline status`");
    table.at_fault(Kind::Held.error(cause))
}
