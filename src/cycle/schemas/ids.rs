//! The ids that the registry has confirmed since recovery, so that each schema is registered once.

use std::collections::HashMap;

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
    /// By subject, for the connector's own topics.
    fixed: HashMap<String, SchemaId>,
}

impl SchemaIds {
    /// Registers what every cycle with events needs, so that no open transaction waits for that.
    pub(crate) fn new(context: &mut Context) -> Result<Self> {
        let mut ids = Self::default();
        let topic = context.names.transaction.clone();
        let marker = &fixed::TRANSACTION_VALUE;
        ids.of_fixed(context, &context.names.audit_subject(), &fixed::AUDIT)?;
        ids.of_fixed(context, &format!("{topic}-key"), &fixed::TRANSACTION_KEY)?;
        ids.of_fixed(context, &format!("{topic}-value"), marker)?;
        Ok(ids)
    }

    pub(crate) fn of_fixed(
        &mut self,
        context: &mut Context,
        subject: &str,
        schema: &Fixed,
    ) -> Result<SchemaId> {
        if !self.fixed.contains_key(subject) {
            let id = self.register(context, subject, &schema.text())?;
            let id = id.ok_or_else(|| refused(subject))?;
            self.fixed.insert(subject.to_owned(), id);
        }
        Ok(self.fixed[subject])
    }

    /// `None` if the registry refuses. One call at a time: some registries fail if they overlap.
    pub(crate) fn register(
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
