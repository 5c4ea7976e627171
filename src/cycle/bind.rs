//! Gives schemas their registry ids, and refuses a change that would mislead readers.
//!
//! It runs after the database's snapshot has ended, and only for tables that have something to publish,
//! so an outage of the registry holds no lock and a quiet table costs no call.

use std::collections::HashMap;

use super::Context;
use super::auditor::AuditSchema;
use super::recover::Leader;
use super::rekey::route;
use crate::checkpoint::{Item, Pin};
use crate::config::{Config, Format, ident};
use crate::error::{Error, Kind, Result};
use crate::event::avro::SchemaId;
use crate::event::layout::Layout;
use crate::event::projection::{changed_columns, retyped_column};
use crate::observe::audit::SchemaChange;
use crate::plan::{Schema, Table};
use crate::replay::damage::resync_arguments;
use crate::replay::schema_text;
use crate::stop;

pub(crate) const INCOMPATIBLE: &str = "the registry finds it incompatible with the last version";

/// The ids that the registry has confirmed since recovery.
pub(super) struct Bindings {
    known: HashMap<(String, String), SchemaId>,
    pub(super) transaction_key: SchemaId,
    pub(super) transaction_value: SchemaId,
    pub(super) audit: AuditSchema,
}

impl Bindings {
    pub(super) fn new(context: &mut Context) -> Result<Self> {
        let audit = AuditSchema::bind(context.registry.as_mut(), &context.names)?;
        let mut bindings = Self { known: HashMap::new(), transaction_key: 0, transaction_value: 0, audit };
        let ids = bindings.require(context, &context.names.transaction_schemas())?;
        Ok(Self { transaction_key: ids[0], transaction_value: ids[1], ..bindings })
    }

    /// The ids of these (subject, schema) pairs, which are no table's own.
    pub(super) fn require(&mut self, context: &mut Context, schemas: &[(String, String)]) -> Result<Vec<SchemaId>> {
        let id_of =
            |(subject, text): &(String, String)| self.id(context, subject, text)?.ok_or_else(|| refused(subject));
        schemas.iter().map(id_of).collect()
    }

    /// One call at a time: some registries fail registrations that overlap.
    fn id(&mut self, context: &mut Context, subject: &str, text: &str) -> Result<Option<SchemaId>> {
        let schema = (subject.to_owned(), text.to_owned());
        if let Some(id) = self.known.get(&schema) {
            return Ok(Some(*id));
        }
        stop::check()?;
        let id = context.registry.register(subject, text)?;
        self.known.extend(id.map(|id| (schema, id)));
        context.observer.made_progress();
        Ok(id)
    }
}

impl Leader {
    /// Pins these tables' schemas in the checkpoint. Recovery has seen to it that no key has changed.
    pub(super) fn bind(&mut self, context: &mut Context, tables: &[&Table]) -> Result<()> {
        for table in tables {
            let earlier = self.earlier_layout(context, table)?;
            self.check_types(context, table, earlier.as_ref())?;
            let key = self.key_pin(context, table)?;
            let id = self.schema_id(context, table, &table.output.value)?;
            let value = Pin { id, hash: table.output.value.hash };
            if self.checkpoint.table(table).map(|state| (state.key, state.value)) != Some((key, value)) {
                let state = self.checkpoint.table_mut(table);
                state.key = key;
                state.value = value;
                state.route = route(table);
                self.unsaved.insert(Item::of(table));
            }
            self.checkpoint.head.unaudited.extend(earlier.map(|earlier| schema_change(table, &earlier)));
            if self.mirror.schema(value.id)?.is_none() {
                if key.hash == table.output.key.hash {
                    self.mirror.remember_schema(key.id, &table.output.key.text)?;
                }
                self.mirror.remember_schema(value.id, &table.output.value.text)?;
            }
        }
        Ok(())
    }

    pub(super) fn schema_id(&mut self, context: &mut Context, table: &Table, schema: &Schema) -> Result<SchemaId> {
        if context.config.form.format == Format::Json {
            let id = self.checkpoint.schema_id(&schema.text);
            if self.checkpoint.schemas.insert(id, schema.text.as_str().into()).is_none() {
                self.unsaved.insert(Item::Schema(id));
            }
            return Ok(id);
        }
        let id = self.bindings.id(context, &schema.subject, &schema.text);
        let id = id.map_err(|error| error.caused_by([&table.label]))?;
        id.ok_or_else(|| unbridgeable(&context.config, table, &schema.subject, INCOMPATIBLE))
    }

    /// The id is part of every Kafka key. So where an enum has gained a label, the key keeps its old schema.
    fn key_pin(&mut self, context: &mut Context, table: &Table) -> Result<Pin> {
        let schema = &table.output.key;
        let pinned = self.checkpoint.table(table).map(|state| state.key);
        if let Some(pin) = pinned.filter(|pin| pin.hash != schema.hash) {
            return Ok(pin);
        }
        let id = self.schema_id(context, table, schema)?;
        match pinned.filter(|pin| pin.id != id) {
            Some(pin) => Err(lost_key_id(table, pin.id)),
            None => Ok(Pin { id, hash: schema.hash }),
        }
    }

    /// That of the last published schema, if today's is another.
    fn earlier_layout(&self, context: &mut Context, table: &Table) -> Result<Option<Layout>> {
        let state = self.checkpoint.table(table).filter(|state| state.value.hash != table.output.value.hash);
        let Some(state) = state else { return Ok(None) };
        Ok(schema_text(context.registry.as_mut(), &self.checkpoint, &self.mirror, state.value.id)?
            .and_then(|text| Layout::of_row(&text)))
    }

    /// Registries accept a decimal of another scale, or a date turned timestamp, and readers then get wrong numbers.
    fn check_types(&self, context: &mut Context, table: &Table, earlier: Option<&Layout>) -> Result<()> {
        let schema = &table.output.value;
        match earlier.and_then(|earlier| retyped_column(earlier, &schema.layout)) {
            Some(change) if !self.checkpoint.accepts_schema(table) && context.registry.enforces(&schema.subject)? => {
                Err(unbridgeable(&context.config, table, &schema.subject, &change))
            }
            _ => Ok(()),
        }
    }
}

fn schema_change(table: &Table, earlier: &Layout) -> SchemaChange {
    let changed = changed_columns(earlier, &table.output.value.layout);
    let changes: String =
        changed.iter().map(|(column, change)| format!("; column {} {change}", ident(column))).collect();
    let columns = changed.into_iter().map(|(column, _)| column).collect();
    SchemaChange { table: table.label.clone(), change: format!("its schema has a new version{changes}"), columns }
}

pub(crate) fn lost_key_id(table: &Table, id: SchemaId) -> Error {
    table.at_fault(Kind::Fatal.error(format!(
        "the registry no longer gives its key's schema the id {id}, which would move every key in {}; restore the \
         registry, give the table a new `topic`, or delete the topic and run `strandline resync {}`",
        table.output.topic,
        resync_arguments(&[table])
    )))
}

pub(crate) fn unbridgeable(config: &Config, table: &Table, subject: &str, cause: &str) -> Error {
    if config.form.format == Format::Json {
        return table.at_fault(Kind::Fatal.error(format!(
            "{cause}, and readers of the JSON are not told. Nothing is lost; once they are ready, run \
             `strandline resync {} --accept-schema`. They then get every row again, as an `r` event. \
             Or give the table a new `topic`",
            resync_arguments(&[table])
        )));
    }
    table.at_fault(Kind::Fatal.error(format!(
        "the new schema of the subject {subject} is refused: {cause}. Nothing is lost; to go on, run \
         `strandline resync {} --accept-schema`, which registers it with the subject's compatibility at NONE for that \
         moment. Readers then get every row again, as an `r` event in the new schema. One that reads each record with \
         its own schema goes on; one with a fixed schema must be updated first. Or give the table a new `topic`",
        resync_arguments(&[table])
    )))
}

pub(crate) fn refused(subject: &str) -> Error {
    Kind::Fatal.error(format!(
        "the new schema of the subject {subject} is refused: {INCOMPATIBLE}. Nothing is lost; to go on, set that \
         subject's compatibility to NONE once its readers are ready, or choose a new `topic`"
    ))
}
