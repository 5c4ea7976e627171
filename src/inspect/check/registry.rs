//! Whether the registry has, or would take, each schema. It is only asked; nothing is registered.

use std::time::Duration;

use super::Report;
use crate::checkpoint::{Checkpoint, TableState};
use crate::config::{Config, OnBadRow};
use crate::cycle::bind::{moves_keys, refused};
use crate::error::{Kind, Result};
use crate::event::avro::SchemaId;
use crate::event::fixed;
use crate::event::layout::Layout;
use crate::event::projection::retyped_column;
use crate::kafka::log::Registry;
use crate::kafka::registry::SchemaRegistry;
use crate::kafka::topics::Names;
use crate::plan::{Plan, Table};

pub(super) fn check(config: &Config, timeout: Duration, plan: &Plan, checkpoint: &Checkpoint, report: &mut Report) {
    let registry =
        SchemaRegistry::new(&config.registry, timeout).and_then(|registry| registry.ping().map(|()| registry));
    let Some(registry) = report.greeted("schema registry", &config.registry.url, registry) else { return };
    let mut subjects = SubjectCheck { config, registry, report, absent: Vec::new() };
    let outcome = subjects.all_subjects(plan, checkpoint);
    if !subjects.absent.is_empty() {
        let absent = subjects.absent.join(", ");
        report.problem(Kind::Fatal.error(format!(
            "auto_register is false, and the schema registry does not have today's schema under {absent}; \
             register the files that `strandline schemas --out DIR` writes, each under its name"
        )));
    }
    report.or_note(outcome);
}

struct SubjectCheck<'a> {
    config: &'a Config,
    registry: SchemaRegistry,
    report: &'a mut Report,
    /// The subjects that somebody else must register.
    absent: Vec<String>,
}

impl SubjectCheck<'_> {
    /// Fails only if the registry stops answering.
    fn all_subjects(&mut self, plan: &Plan, checkpoint: &Checkpoint) -> Result<()> {
        for table in &plan.tables {
            let state = checkpoint.table(table);
            let key = self.subject(&table.output.key.subject, &table.output.key.text)?;
            if let Some(state) =
                state.filter(|state| state.key.hash == table.output.key.hash && key != Some(state.key.id))
            {
                let cause = format!("the registry no longer gives its key's schema the id {}", state.key.id);
                self.report.problem(moves_keys(table, &cause));
            }
            match state.map_or(Ok(None), |state| self.retyped(table, state))? {
                Some(change) => self.report.problem(refused(&table.output.value.subject, &change).about(&table.name)),
                None => _ = self.subject(&table.output.value.subject, &table.output.value.text)?,
            }
        }
        let names = Names::of(&self.config.name);
        let outboxes =
            plan.outboxes.iter().filter_map(|outbox| Some(outbox.outbox_schemas(outbox.settings().topic.as_ref()?)));
        let dead_letter = (self.config.on_bad_row == OnBadRow::DeadLetter)
            .then(|| (format!("{}-value", names.dead_letter), fixed::DEAD_LETTER.text()));
        let mut others = outboxes.flatten().chain(names.own_schemas()).chain(dead_letter);
        others.try_for_each(|(subject, text)| self.subject(&subject, &text).map(drop))
    }

    /// The schema's id, if it is registered already.
    fn subject(&mut self, subject: &str, text: &str) -> Result<Option<SchemaId>> {
        let id = self.registry.look_up(subject, text)?;
        if id.is_none() && self.registry.would_refuse(subject, text)? {
            self.report.problem(refused(subject, "the registry finds it incompatible with the last version"));
        } else if id.is_none() && !self.config.registry.auto_register {
            self.absent.push(subject.to_owned());
        }
        Ok(id)
    }

    /// A change that registries accept and readers get wrong.
    fn retyped(&mut self, table: &Table, state: &TableState) -> Result<Option<String>> {
        if state.value.hash == table.output.value.hash {
            return Ok(None);
        }
        let old = self.registry.fetch(state.value.id)?.and_then(|text| Layout::of_row(&text));
        match old.and_then(|old| retyped_column(&old, &table.output.value.layout)) {
            Some(change) if self.registry.enforces(&table.output.value.subject)? => Ok(Some(change)),
            _ => Ok(None),
        }
    }
}
