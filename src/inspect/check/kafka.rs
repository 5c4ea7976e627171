//! The topics, their settings and our ACLs; and whether the checkpoint still fits them.

use std::collections::BTreeMap;

use super::{Acl, Report, Topic};
use crate::checkpoint::Checkpoint;
use crate::config::Config;
use crate::cycle::recover::ownership;
use crate::error::{Kind, Result, some_of};
use crate::inspect::status;
use crate::kafka::client::KafkaSettings;
use crate::kafka::log::{NO_TOPIC_ID, Topics};
use crate::kafka::reader::{End, TopicReader};
use crate::kafka::registry::SchemaRegistry;
use crate::kafka::survey::{KafkaSurvey, Presence};
use crate::kafka::topics::{self, Names, TopicSpec};
use crate::plan::{Outbox, Plan, Table};
use crate::replay::damage::Damage;
use crate::replay::latest_checkpoint;
use crate::replay::removed_tables::RemovedTables;

/// Returns the checkpoint, less the topics that have gone, if it can be read.
pub(super) fn check(kafka: &KafkaSettings, plan: &Plan, report: &mut Report) -> Option<Checkpoint> {
    let config = kafka.config();
    let mut specs = specs(config, plan);
    let routes_outbox = plan.outboxes.iter().any(|it| it.fixed_topic().is_none());
    report.acls = acls(config, &specs, routes_outbox);
    if routes_outbox && !config.kafka.create_topics {
        let recipe = outbox_spec(config, format!("{}TYPE", Outbox::TOPIC_PREFIX)).recipe();
        report.notes.push(format!(
            "an outbox needs a topic for each aggregatetype: {recipe}"
        ));
    }
    let names: Vec<_> = specs.iter().map(|spec| spec.name.as_str()).collect();
    let answer = KafkaSurvey::new(kafka).and_then(|survey| Ok((survey.topics(&names)?, survey)));
    let answer = report.greeted("Kafka", &config.kafka.brokers, answer);
    for spec in &specs {
        let exists = match answer.as_ref().and_then(|(all, _)| all.get(&spec.name)) {
            Some(Presence::Present { .. }) => Some(true),
            Some(Presence::Missing) => Some(false),
            Some(Presence::Hidden) | None => None,
        };
        report.topics.push(Topic {
            topic: spec.name.clone(),
            exists,
            partitions: spec.partitions,
            settings: spec.settings.iter().cloned().collect(),
        });
    }
    let (presences, survey) = &answer?;
    let mut check = KafkaCheck {
        kafka,
        names: Names::of(&config.name),
        survey,
        presences,
        report,
    };
    let checkpoint = check.contents(plan);
    specs.retain(|spec| !check.report.foreign_topics.contains(&spec.name));
    check.topics(&specs);
    checkpoint
}

fn outbox_spec(config: &Config, topic: String) -> TopicSpec {
    TopicSpec::expiring(config, topic, config.kafka.partitions)
}

/// By name, each once.
fn specs(config: &Config, plan: &Plan) -> Vec<TopicSpec> {
    let mut specs = TopicSpec::own(config);
    for (topic, tables) in plan.topics() {
        specs.push(TopicSpec::changes(config, topic, tables[0].output.stream));
    }
    let of_outboxes = plan.outboxes.iter().filter_map(Outbox::fixed_topic);
    specs.extend(of_outboxes.map(|topic| outbox_spec(config, topic.to_owned())));
    let by_name: BTreeMap<_, _> = specs.into_iter().map(|it| (it.name.clone(), it)).collect();
    by_name.into_values().collect()
}

fn acls(config: &Config, specs: &[TopicSpec], routes_outbox: bool) -> Vec<Acl> {
    let acl = |resource, name: &str, pattern, operations: &[_]| Acl {
        resource,
        name: name.to_owned(),
        pattern,
        operations: operations.to_vec(),
    };
    let mut on_topics = vec!["Read", "Write", "DescribeConfigs"];
    if config.kafka.create_topics {
        on_topics.push("Create");
    }
    let prefix = format!("{}.", config.name);
    let mut acls = vec![acl("topic", &prefix, "prefixed", &on_topics)];
    for spec in specs.iter().filter(|spec| !spec.name.starts_with(&prefix)) {
        acls.push(acl("topic", &spec.name, "literal", &on_topics));
    }
    if routes_outbox {
        acls.push(acl("topic", Outbox::TOPIC_PREFIX, "prefixed", &on_topics));
    }
    let identity = Names::of(&config.name).identity;
    acls.push(acl("group", &identity, "literal", &["Read"]));
    acls.push(acl("transactional-id", &identity, "literal", &["Write"]));
    acls
}

/// The checks that need a cluster that answers.
struct KafkaCheck<'a> {
    kafka: &'a KafkaSettings,
    names: Names,
    survey: &'a KafkaSurvey,
    presences: &'a BTreeMap<String, Presence>,
    report: &'a mut Report,
}

impl KafkaCheck<'_> {
    fn note_denial(&mut self, operations: &str, resource: &str) {
        let cause =
            format!("Kafka denies {operations} on {resource}; grant the ACLs that are listed");
        self.report.problem(Kind::Fatal.error(cause));
    }

    fn is_readable(&self, topic: &str) -> bool {
        match self.presences.get(topic) {
            Some(Presence::Present { denied, .. }) => !denied.contains(&"Read"),
            Some(Presence::Missing) => true,
            Some(Presence::Hidden) | None => false,
        }
    }

    /// The settings and ACLs of the topics that exist, and whether the others can be created.
    fn topics(&mut self, specs: &[TopicSpec]) {
        let mut missing = Vec::new();
        let mut known = Vec::new();
        let mut denials = BTreeMap::<_, Vec<_>>::new();
        let mut deny = |operations, topic| denials.entry(operations).or_default().push(topic);
        for spec in specs {
            match self.presences.get(&spec.name) {
                None | Some(Presence::Missing) => missing.push(spec),
                Some(Presence::Hidden) => deny("every operation".to_owned(), &spec.name),
                Some(Presence::Present {
                    partitions,
                    settings,
                    denied,
                }) => {
                    let fit = spec.check(*partitions, &settings.clone().unwrap_or_default());
                    self.report.or_note(fit);
                    if denied.is_empty() {
                        known.push((spec, settings.clone()));
                    } else {
                        deny(denied.join(", "), &spec.name);
                    }
                }
            }
        }
        for (operations, topics) in denials {
            self.note_denial(&operations, &some_of(&topics));
        }
        if self.kafka.config().kafka.create_topics {
            let validated = self.survey.validate_creation(&missing);
            let (refusals, adapted) = self.report.or_note(validated).unwrap_or_default();
            self.report.add_problems(refusals);
            for TopicSpec { name, settings, .. } in adapted {
                let settings = settings
                    .into_iter()
                    .map(|(name, value)| (name.to_owned(), value));
                let spec = specs.iter().find(|spec| spec.name == name);
                known.extend(spec.map(|spec| (spec, Some(settings.collect()))));
            }
        } else {
            for spec in missing {
                let topic = &spec.name;
                let recipe = spec.recipe();
                self.report.problem(Kind::Fatal.error(format!(
                    "the topic {topic} does not exist, and create_topics is false; run {recipe}"
                )));
            }
        }
        let known = known
            .iter()
            .map(|(spec, settings)| (*spec, settings.as_ref()));
        self.report.warnings.extend(topics::warnings(known));
    }

    /// Reads the checkpoint and the topics, as far as our ACLs let us.
    fn contents(&mut self, plan: &Plan) -> Option<Checkpoint> {
        let group = self.report.or_note(self.survey.group())?;
        if !group.is_some_and(|group| group.readable) {
            self.note_denial("Read", &format!("the group {}", self.names.identity));
            return None;
        }
        if !self.is_readable(&self.names.state) {
            return None;
        }
        let checkpoint = self.history(plan);
        self.report.or_note(checkpoint)
    }

    /// Finds what recovery would refuse before it replays. The records are left to `verify`.
    fn history(&mut self, plan: &Plan) -> Result<Checkpoint> {
        let config = self.kafka.config();
        let mut reader = TopicReader::new(self.kafka, End::Stable)?;
        let mut topics = plan.topics();
        topics.retain(|topic, _| self.is_readable(topic));
        let change_topics: Vec<_> = topics.keys().copied().collect();
        let before = reader.describe(&change_topics)?;
        let mut checkpoint = latest_checkpoint(&mut reader, &self.names.state)?;
        checkpoint.check_form(config)?;
        let after = TopicReader::new(self.kafka, End::Written)?.describe(&change_topics)?;
        let state = reader.describe(&[&self.names.state])?;
        if state.values().any(|topic| topic.id == NO_TOPIC_ID) {
            let warning = "the brokers give topics no ids, so one that was created anew is told \
                 only by its offsets and checksums";
            self.report.warn(warning);
        }
        let tables: Vec<_> = topics.values().flatten().copied().collect();
        self.find_foreign_topics(&mut reader, &checkpoint, &tables)?;
        topics.retain(|topic, _| !self.report.foreign_topics.contains(*topic));
        for (topic, tables) in topics {
            if let Some(removed) = RemovedTables::find(&checkpoint, &tables, &plan.lagging)
                && !removed.is_being_repaired(&checkpoint)
            {
                match removed.check(&checkpoint, plan) {
                    Ok(()) => self.report.warn(removed.with_remedy()),
                    Err(error) => self.report.problem(error),
                }
            }
            let before = before.get(topic);
            let after = after.get(topic);
            match Damage::before_replay(&mut reader, &checkpoint, &tables, before, after)? {
                Some(damage) if damage.is_being_repaired(&checkpoint) => {
                    _ = checkpoint.topics.remove(topic)
                }
                Some(damage) => self.report.problem(Kind::Fatal.error(damage.with_remedy())),
                None => {}
            }
        }
        if self.is_readable(&self.names.audit) {
            self.report.last_failure =
                status::last_failure(&mut reader, &self.names, config.form.format, &checkpoint)?;
        }
        Ok(checkpoint)
    }

    fn find_foreign_topics(
        &mut self,
        reader: &mut TopicReader,
        checkpoint: &Checkpoint,
        tables: &[&Table],
    ) -> Result<()> {
        let config = self.kafka.config();
        let own = TopicSpec::own(config);
        let mut own: Vec<_> = own.iter().map(|spec| spec.name.as_str()).collect();
        own.retain(|topic| self.is_readable(topic));
        let own = ownership::foreign_own_topics(reader, &self.names, checkpoint, &own)?;
        let mut registry = SchemaRegistry::of(config, self.kafka.timeout)?;
        let changes =
            ownership::foreign_change_topics(reader, &mut registry, config, checkpoint, tables)?;
        for refusal in own.into_iter().chain(changes) {
            self.report.foreign_topics.extend(refusal.topic.clone());
            self.report.problem(refusal);
        }
        let state = &self.names.state;
        if !self.report.foreign_topics.contains(state) {
            self.report
                .warnings
                .extend(checkpoint.foreign.warning(state));
        }
        Ok(())
    }
}
