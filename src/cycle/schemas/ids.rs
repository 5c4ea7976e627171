//! The ids that the registry has confirmed since recovery, so that each schema is registered once.

use std::collections::HashMap;

use serde::Serialize;

use super::refusals::refused;
use crate::cycle::context::Context;
use crate::error::Result;
use crate::event::avro::SchemaId;
use crate::event::fixed::{self, Fixed};
use crate::stop;

#[derive(Default)]
pub(crate) struct SchemaIds {
    /// By subject and text.
    known: HashMap<(String, String), SchemaId>,
}

/// The schema of one of the connector's own topics, with its id.
#[derive(Clone, Copy)]
pub(crate) struct OwnSchema {
    schema: &'static Fixed,
    id: SchemaId,
}

impl OwnSchema {
    pub(crate) fn encode(self, context: &Context, value: &impl Serialize) -> Result<Vec<u8>> {
        self.schema
            .encode(context.config.form.format, self.id, value)
    }
}

/// The schemas that every cycle with events needs.
pub(crate) struct OwnSchemas {
    pub(crate) audit: OwnSchema,
    pub(crate) marker_key: OwnSchema,
    pub(crate) marker: OwnSchema,
}

impl SchemaIds {
    pub(crate) fn own_schemas(&mut self, context: &mut Context) -> Result<OwnSchemas> {
        let topic = context.names.transaction.clone();
        Ok(OwnSchemas {
            audit: self.own(context, &context.names.audit_subject(), &fixed::AUDIT)?,
            marker_key: self.own(context, &format!("{topic}-key"), &fixed::TRANSACTION_KEY)?,
            marker: self.own(
                context,
                &format!("{topic}-value"),
                &fixed::TRANSACTION_VALUE,
            )?,
        })
    }

    pub(crate) fn own(
        &mut self,
        context: &mut Context,
        subject: &str,
        schema: &'static Fixed,
    ) -> Result<OwnSchema> {
        Ok(OwnSchema {
            schema,
            id: self.require(context, subject, &schema.text())?,
        })
    }

    /// For a schema that is no table's own.
    pub(crate) fn require(
        &mut self,
        context: &mut Context,
        subject: &str,
        text: &str,
    ) -> Result<SchemaId> {
        self.register(context, subject, text)?
            .ok_or_else(|| refused(subject))
    }

    /// `None` if the registry refuses the schema. One call at a time: some registries fail
    /// registrations that overlap.
    pub(super) fn register(
        &mut self,
        context: &mut Context,
        subject: &str,
        text: &str,
    ) -> Result<Option<SchemaId>> {
        let schema = (subject.to_owned(), text.to_owned());
        if let Some(id) = self.known.get(&schema) {
            return Ok(Some(*id));
        }
        stop::check()?;
        let id = context.registry.register(subject, text)?;
        if let Some(id) = id {
            self.known.insert(schema, id);
        }
        context.observer.made_progress();
        Ok(id)
    }
}
