//! Whether the registry has, or would take, each schema. Nothing is registered.

use super::Report;
use crate::checkpoint::Checkpoint;
use crate::config::Config;
use crate::cycle::schemas::refusals::{INCOMPATIBLE, lost_key_id, refused, unbridgeable};
use crate::cycle::schemas::rekey;
use crate::error::{Error, Kind, Result, some_of};
use crate::event::avro::SchemaId;
use crate::event::projection::retyped_columns;
use crate::kafka::client::KafkaSettings;
use crate::kafka::log::Registry;
use crate::kafka::registry::SchemaRegistry;
use crate::kafka::topics::Names;
use crate::plan::{Outbox, Output, Plan, Table};
use crate::replay::fetch_schema;

pub(super) fn check(
    kafka: &KafkaSettings,
    plan: &Plan,
    checkpoint: &Checkpoint,
    report: &mut Report,
) {
    let config = kafka.config();
    let mut registry = None;
    if let Some(settings) = &config.registry {
        let opened = SchemaRegistry::new(settings, kafka.timeout);
        let opened = opened.and_then(|mut registry| registry.ping().map(|()| registry));
        registry = report.greeted("schema registry", &settings.url, opened);
        if registry.is_none() {
            return;
        }
    }
    let mut subjects = SubjectCheck {
        config,
        checkpoint,
        registry,
        report,
        absent: Vec::new(),
    };
    let outcome = subjects.all_subjects(plan);
    if !subjects.absent.is_empty() {
        let absent = some_of(&subjects.absent);
        report.problem(Kind::Fatal.error(format!(
            "auto_register is false, and the schema registry does not have today's schema under \
             {absent}; register the files that `strandline schemas --out DIR` writes, each under \
             its name"
        )));
    }
    report.or_note(outcome);
}

struct SubjectCheck<'a> {
    config: &'a Config,
    checkpoint: &'a Checkpoint,
    /// `None` with JSON, whose changes of keys and types are still checked.
    registry: Option<SchemaRegistry>,
    report: &'a mut Report,
    /// The subjects that somebody else must register.
    absent: Vec<String>,
}

impl SubjectCheck<'_> {
    /// Fails only if the registry stops answering.
    fn all_subjects(&mut self, plan: &Plan) -> Result<()> {
        let checkpoint = self.checkpoint;
        let fetch = &mut |id| fetch_schema(&mut self.registry, checkpoint, id);
        let moved = rekey::moved_tables(checkpoint, &Vec::from_iter(&plan.tables), fetch)?;
        self.report
            .or_note(rekey::check_resynced(checkpoint, &moved));
        for table in &plan.tables {
            let is_moved = moved.iter().any(|moved| moved.name == table.name);
            if !is_moved && !self.report.foreign_topics.contains(&table.output.topic) {
                self.table(table)?;
            }
        }
        let of_outbox = |outbox: &Outbox| Some(outbox.schemas(outbox.fixed_topic()?));
        let of_outboxes = plan.outboxes.iter().filter_map(of_outbox).flatten();
        let own = Names::of(&self.config.name).own_schemas(self.config);
        for (subject, text) in of_outboxes.chain(own) {
            self.subject(&subject, &text, refused)?;
        }
        Ok(())
    }

    fn table(&mut self, table: &Table) -> Result<()> {
        let pin = self.checkpoint.table(table).map(|state| state.key);
        let Output { key, value, .. } = &table.output;
        let config = self.config;
        let refusal = |subject: &str| unbridgeable(config, table, subject, INCOMPATIBLE);
        // A key whose enum has gained a label keeps its old schema.
        if self.registry.is_some() && pin.is_none_or(|pin| pin.hash == key.hash) {
            let id = self.subject(&key.subject, &key.text, refusal)?;
            if let Some(pin) = pin.filter(|pin| id != Some(pin.id)) {
                self.report.problem(lost_key_id(table, pin.id));
            }
        }
        let changes = self.retyped(table)?.join(", and ");
        if !changes.is_empty() && self.registry.enforces(&value.subject)? {
            self.report
                .problem(unbridgeable(config, table, &value.subject, &changes));
            return Ok(());
        }
        self.subject(&value.subject, &value.text, refusal).map(drop)
    }

    /// The schema's id, if it is registered already.
    fn subject(
        &mut self,
        subject: &str,
        text: &str,
        refusal: impl Fn(&str) -> Error,
    ) -> Result<Option<SchemaId>> {
        let (Some(registry), Some(settings)) = (&mut self.registry, &self.config.registry) else {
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

    /// The changes that registries take and readers get wrong, unless an operator accepts them.
    fn retyped(&mut self, table: &Table) -> Result<Vec<String>> {
        if self.checkpoint.accepts_schema(table) {
            return Ok(Vec::new());
        }
        let fetch = &mut |id| fetch_schema(&mut self.registry, self.checkpoint, id);
        let earlier = rekey::earlier_layout(self.checkpoint, table, fetch)?;
        let today = &table.output.value.layout;
        Ok(earlier.map_or(Vec::new(), |it| retyped_columns(&it, today)))
    }
}
