//! Whether the registry has, or would take, each schema. It is only asked; nothing is registered.

use std::time::Duration;

use super::Report;
use crate::checkpoint::{Checkpoint, TableState};
use crate::config::Config;
use crate::cycle::bind::{INCOMPATIBLE, lost_key_id, refused, unbridgeable};
use crate::cycle::rekey;
use crate::error::{Error, Kind, Result, some_of};
use crate::event::avro::SchemaId;
use crate::event::fixed;
use crate::event::layout::{Field, Layout};
use crate::event::projection::retyped_column;
use crate::kafka::log::Registry;
use crate::kafka::registry::SchemaRegistry;
use crate::kafka::topics::Names;
use crate::plan::{Output, Plan, Table};
use crate::replay::fetch_schema;

pub(super) fn check(config: &Config, timeout: Duration, plan: &Plan, checkpoint: &Checkpoint, report: &mut Report) {
    let registry = config.registry.as_ref().map(|settings| {
        let registry =
            SchemaRegistry::new(settings, timeout).and_then(|mut registry| registry.ping().map(|()| registry));
        report.greeted("schema registry", &settings.url, registry)
    });
    if matches!(registry, Some(None)) {
        return;
    }
    let registry = registry.flatten();
    let mut subjects = SubjectCheck { config, registry, report, absent: Vec::new() };
    let outcome = subjects.all_subjects(plan, checkpoint);
    if !subjects.absent.is_empty() {
        let absent = some_of(&subjects.absent);
        report.problem(Kind::Fatal.error(format!(
            "auto_register is false, and the schema registry does not have today's schema under {absent}; \
             register the files that `strandline schemas --out DIR` writes, each under its name"
        )));
    }
    report.or_note(outcome);
}

struct SubjectCheck<'a> {
    config: &'a Config,
    /// `None` with JSON, whose changes of keys and types are still checked.
    registry: Option<SchemaRegistry>,
    report: &'a mut Report,
    /// The subjects that somebody else must register.
    absent: Vec<String>,
}

impl SubjectCheck<'_> {
    /// Fails only if the registry stops answering.
    fn all_subjects(&mut self, plan: &Plan, checkpoint: &Checkpoint) -> Result<()> {
        let fetch = &mut |id| fetch_schema(&mut self.registry, checkpoint, id);
        let moved = rekey::moved_tables(checkpoint, &Vec::from_iter(&plan.tables), fetch)?;
        self.report.or_note(rekey::check_resynced(checkpoint, &moved));
        for table in plan.tables.iter().filter(|table| !moved.iter().any(|moved| moved.name == table.name)) {
            if !self.report.foreign_topics.contains(&table.output.topic) {
                self.table(table, checkpoint)?;
            }
        }
        let names = Names::of(&self.config.name);
        let outboxes = plan.outboxes.iter().filter_map(|outbox| Some(outbox.schemas(outbox.fixed_topic()?)));
        let reports = names.report_schemas(self.config);
        let audit = [(names.audit_subject(), fixed::AUDIT.text())];
        let mut others = outboxes.flatten().chain(names.transaction_schemas()).chain(audit).chain(reports);
        others.try_for_each(|(subject, text)| self.subject(&subject, &text, refused).map(drop))
    }

    fn table(&mut self, table: &Table, checkpoint: &Checkpoint) -> Result<()> {
        let state = checkpoint.table(table);
        let Output { key, value, .. } = &table.output;
        let config = self.config;
        let refusal = |subject: &str| unbridgeable(config, table, subject, INCOMPATIBLE);
        // A key whose enum has gained a label keeps its old schema.
        if self.registry.is_some() && state.is_none_or(|state| state.key.hash == key.hash) {
            let id = self.subject(&key.subject, &key.text, refusal)?;
            if let Some(state) = state.filter(|state| id != Some(state.key.id)) {
                self.report.problem(lost_key_id(table, state.key.id));
            }
        }
        let changes = match state.filter(|_| !checkpoint.accepts_schema(table)) {
            Some(state) => self.retyped(table, checkpoint, state)?,
            None => Vec::new(),
        };
        if changes.is_empty() {
            self.subject(&value.subject, &value.text, refusal)?;
        } else {
            self.report.problem(unbridgeable(config, table, &value.subject, &changes.join(", and ")));
        }
        Ok(())
    }

    /// The schema's id, if it is registered already.
    fn subject(&mut self, subject: &str, text: &str, refusal: impl Fn(&str) -> Error) -> Result<Option<SchemaId>> {
        let Some((registry, settings)) = self.registry.as_mut().zip(self.config.registry.as_ref()) else {
            return Ok(None);
        };
        let id = registry.look_up(subject, text)?;
        if id.is_none() && registry.would_refuse(subject, text)? {
            self.report.problem(refusal(subject));
        } else if id.is_none() && !settings.auto_register {
            self.absent.push(subject.to_owned());
        }
        Ok(id)
    }

    /// The changes that registries accept and readers get wrong.
    fn retyped(&mut self, table: &Table, checkpoint: &Checkpoint, state: &TableState) -> Result<Vec<String>> {
        let Output { value, .. } = &table.output;
        if state.value.hash == value.hash {
            return Ok(Vec::new());
        }
        let old = fetch_schema(&mut self.registry, checkpoint, state.value.id)?.and_then(|text| Layout::of_row(&text));
        let Some(old) = old else { return Ok(Vec::new()) };
        let of_one_column = |field: &Field| {
            let mut alone = old.clone();
            alone.fields.retain(|other| other.column == field.column);
            retyped_column(&alone, &value.layout)
        };
        let changes: Vec<_> = old.fields.iter().filter_map(of_one_column).collect();
        Ok(if !changes.is_empty() && self.registry.enforces(&value.subject)? { changes } else { Vec::new() })
    }
}
