//! Gives schemas their registry ids, and refuses a change that would move keys or mislead readers.
//!
//! It runs after the database's snapshot has ended, and only for tables that have something to publish,
//! so an outage of the registry holds no lock and a quiet table costs no call.

use std::collections::HashMap;

use super::Context;
use super::recover::Leader;
use crate::checkpoint::{Checkpoint, Item, Pin};
use crate::error::{Error, Kind, Result};
use crate::event::avro::SchemaId;
use crate::event::layout::Layout;
use crate::event::projection::retyped_column;
use crate::plan::Table;
use crate::replay::schema_text;
use crate::stop;

/// The ids that the registry has confirmed since recovery.
pub(super) struct Bindings {
    known: HashMap<(String, String), SchemaId>,
    pub(super) transaction_key: SchemaId,
    pub(super) transaction_value: SchemaId,
    pub(super) audit: SchemaId,
}

impl Bindings {
    pub(super) fn new(context: &mut Context) -> Result<Self> {
        let mut bindings = Self { known: HashMap::new(), transaction_key: 0, transaction_value: 0, audit: 0 };
        let ids = bindings.require(context, &context.names.own_schemas())?;
        Ok(Self { transaction_key: ids[0], transaction_value: ids[1], audit: ids[2], ..bindings })
    }

    /// The ids of these (subject, schema) pairs. One call at a time: some registries fail registrations that overlap.
    pub(super) fn require(&mut self, context: &mut Context, schemas: &[(String, String)]) -> Result<Vec<SchemaId>> {
        let ids = schemas.iter().map(|schema @ (subject, text)| {
            if let Some(id) = self.known.get(schema) {
                return Ok(*id);
            }
            stop::check()?;
            let id = context.registry.register(subject, text)?;
            let id = id.ok_or_else(|| refused(subject, "the registry finds it incompatible with the last version"))?;
            self.known.insert(schema.clone(), id);
            context.observer.made_progress();
            Ok(id)
        });
        ids.collect()
    }
}

impl Leader {
    /// Pins these tables' schemas in the checkpoint.
    pub(super) fn bind(&mut self, context: &mut Context, tables: &[&Table]) -> Result<()> {
        let mut schemas = Vec::new();
        for table in tables {
            check_key(&self.checkpoint, table)?;
            // Registries accept a decimal of another scale, or a date turned timestamp, and readers then get wrong numbers.
            if let Some(change) = self.retyped(context, table)?
                && context.registry.enforces(&table.output.value.subject)?
            {
                return Err(table.entry.in_entry(refused(&table.output.value.subject, &change).about(&table.name)));
            }
            schemas.extend(
                [&table.output.key, &table.output.value].map(|schema| (schema.subject.clone(), schema.text.clone())),
            );
        }
        let ids = self.bindings.require(context, &schemas)?;
        for (table, ids) in tables.iter().zip(ids.chunks(2)) {
            let key = Pin { id: ids[0], hash: table.output.key.hash };
            let value = Pin { id: ids[1], hash: table.output.value.hash };
            let pinned = self.checkpoint.table(table).map(|state| (state.key, state.value));
            if let Some((old, _)) = pinned.filter(|(old, _)| *old != key) {
                return Err(moves_keys(
                    table,
                    &format!("the registry now gives its key's schema the id {} instead of {}", key.id, old.id),
                ));
            }
            if pinned != Some((key, value)) {
                let state = self.checkpoint.table_mut(table);
                state.key = key;
                state.value = value;
                state.route = route(table);
                self.unsaved.insert(Item::of(table));
            }
            if self.mirror.schema(value.id)?.is_none() {
                self.mirror.remember_schema(key.id, &table.output.key.text)?;
                self.mirror.remember_schema(value.id, &table.output.value.text)?;
            }
        }
        Ok(())
    }

    fn retyped(&self, context: &mut Context, table: &Table) -> Result<Option<String>> {
        let Some(state) = self.checkpoint.table(table).filter(|state| state.value.hash != table.output.value.hash)
        else {
            return Ok(None);
        };
        let old = schema_text(context.registry.as_mut(), &self.mirror, state.value.id)?
            .and_then(|text| Layout::of_row(&text));
        Ok(old.and_then(|old| retyped_column(&old, &table.output.value.layout)))
    }
}

/// Under another key, every row would look deleted and created, and compaction would keep both.
pub(crate) fn check_key(checkpoint: &Checkpoint, table: &Table) -> Result<()> {
    match checkpoint.table(table) {
        Some(state) if state.key.hash != table.output.key.hash || state.route != route(table) => {
            let columns: Vec<_> = table.output.key.layout.fields.iter().map(|field| field.column.as_str()).collect();
            Err(moves_keys(
                table,
                &format!(
                    "its key, now ({}), has other columns, types or names than the published one",
                    columns.join(", ")
                ),
            ))
        }
        _ => Ok(()),
    }
}

fn route(table: &Table) -> Vec<usize> {
    table.output.route.as_ref().map(|route| route.key_fields.clone()).unwrap_or_default()
}

pub(crate) fn moves_keys(table: &Table, cause: &str) -> Error {
    let name = &table.name;
    let topic = &table.output.topic;
    table.entry.in_entry(Kind::Fatal.error(format!(
        "{name}: {cause}, which would move every key in {topic}; undo the change, give the table a new `topic`, \
         or delete the topic and run `strandline resync {name}`"
    )))
}

pub(crate) fn refused(subject: &str, cause: &str) -> Error {
    Kind::Fatal.error(format!(
        "the new schema of the subject {subject} is refused: {cause}. Nothing is lost; to go on, set that subject's \
         compatibility to NONE once its readers are ready, or give the table a new `topic`"
    ))
}
