//! Pins a table's schemas in the checkpoint, and refuses a change that would mislead readers.
//!
//! Binding runs after the database's snapshot has ended, and only for tables that have something to
//! publish, so an outage of the registry holds no lock and a quiet table costs no call.

use super::hidden;
use super::ids::SchemaIds;
use super::refusals::{INCOMPATIBLE, lost_key_id, unbridgeable};
use super::rekey::{self, route};
use crate::checkpoint::{Checkpoint, Pin};
use crate::config::{Format, ident};
use crate::cycle::context::Context;
use crate::error::Result;
use crate::event::layout::Layout;
use crate::event::projection::{changed_columns, retyped_column};
use crate::mirror::Mirror;

use crate::plan::{Schema, Table};
use crate::replay::schema_text;

pub(crate) struct Binder<'a> {
    pub(crate) context: &'a mut Context,
    pub(crate) checkpoint: &'a mut Checkpoint,
    pub(crate) mirror: &'a Mirror,
    pub(crate) ids: &'a mut SchemaIds,
}

impl Binder<'_> {
    /// Recovery has seen to it that the table's key has not changed.
    pub(crate) fn bind(&mut self, table: &Table) -> Result<()> {
        let registry = self.context.registry.as_mut();
        let fetch = &mut |id| schema_text(registry, self.checkpoint, self.mirror, id);
        let earlier = rekey::earlier_layout(self.checkpoint, table, fetch)?;
        if let Some(earlier) = &earlier {
            table.check_exchanged_columns(earlier)?;
            if !self.checkpoint.wants_resync(table) {
                hidden::warn_of_values_left(earlier, table);
            }
            self.check_types(table, earlier)?;
        }
        let key = self.key_pin(table)?;
        let value = self.pin(table, &table.output.value)?;
        let state = self.checkpoint.table_mut(table);
        state.key = key;
        state.value = value;
        state.is_private = table.settings().is_private();
        state.route = route(table);
        if let Some(earlier) = &earlier {
            note_schema_change(self.checkpoint, table, earlier);
        }
        let mirror = self.mirror;
        if mirror.schema(value.id)?.is_none() {
            if key.hash == table.output.key.hash {
                mirror.remember_schema(key.id, &table.output.key.text)?;
            }
            mirror.remember_schema(value.id, &table.output.value.text)?;
        }
        Ok(())
    }

    /// Pins today's key in place of the published one. The topic must be replayed next.
    pub(crate) fn adopt_key(&mut self, table: &Table) -> Result<()> {
        let key = self.pin(table, &table.output.key)?;
        let state = self.checkpoint.table_mut(table);
        state.key = key;
        state.route = route(table);
        self.mirror
            .remember_schema(key.id, &table.output.key.text)?;
        rekey::note_move(self.checkpoint, table, "its key has changed");
        Ok(())
    }

    fn pin(&mut self, table: &Table, schema: &Schema) -> Result<Pin> {
        let Schema { subject, text, .. } = schema;
        let id = if self.context.config.form.format == Format::Json {
            let id = self.checkpoint.schema_id(text);
            self.checkpoint.schemas.insert(id, text.as_str().into());
            id
        } else {
            let id = self.ids.register(self.context, subject, text);
            let id = id.map_err(|error| error.caused_by([&table.label]))?;
            id.ok_or_else(|| unbridgeable(&self.context.config, table, subject, INCOMPATIBLE))?
        };
        let hash = schema.hash;
        Ok(Pin { id, hash })
    }

    /// The id is part of every Kafka key. So where an enum has gained a label, the key keeps its
    /// old schema.
    fn key_pin(&mut self, table: &Table) -> Result<Pin> {
        let pinned = self.checkpoint.table(table).map(|state| state.key);
        if let Some(pin) = pinned.filter(|pin| pin.hash != table.output.key.hash) {
            return Ok(pin);
        }
        let today = self.pin(table, &table.output.key)?;
        match pinned {
            Some(pin) if pin.id != today.id => Err(lost_key_id(table, pin.id)),
            _ => Ok(today),
        }
    }

    /// Registries accept a decimal of another scale, or a date turned timestamp, and readers then
    /// get wrong numbers.
    fn check_types(&mut self, table: &Table, earlier: &Layout) -> Result<()> {
        let schema = &table.output.value;
        if let Some(change) = retyped_column(earlier, &schema.layout)
            && !self.checkpoint.accepts_schema(table)
            && self.context.registry.enforces(&schema.subject)?
        {
            let config = &self.context.config;
            return Err(unbridgeable(config, table, &schema.subject, &change));
        }
        Ok(())
    }
}

fn note_schema_change(checkpoint: &mut Checkpoint, table: &Table, earlier: &Layout) {
    let mut account = "its schema has a new version".to_owned();
    let mut columns = Vec::new();
    for (column, change) in changed_columns(earlier, &table.output.value.layout) {
        account += &format!("; column {} {change}", ident(&column));
        columns.push(column);
    }
    checkpoint.head.audit(&table.label, account, columns);
}
