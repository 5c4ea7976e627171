//! The topics, their settings and our ACLs; and whether the checkpoint still fits the topics and the tables.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::{Acl, Report, Topic};
use crate::checkpoint::Checkpoint;
use crate::config::Config;
use crate::cycle::ownership;
use crate::error::{Kind, Result, some_of};
use crate::inspect::status;
use crate::kafka::client::Settings;
use crate::kafka::log::{NO_TOPIC_ID, Topics};
use crate::kafka::reader::{End, Reader};
use crate::kafka::registry::SchemaRegistry;
use crate::kafka::survey::{Presence, Survey};
use crate::kafka::topics::{self, Names, TopicSpec};
use crate::plan::Plan;
use crate::replay::damage::Damage;
use crate::replay::latest_checkpoint;
use crate::replay::removed_tables::RemovedTables;

const OUTBOX_PREFIX: &str = "outbox.event.";

/// Returns the checkpoint, less the topics that have gone, if it can be read.
pub(super) fn check(config: &Arc<Config>, timeout: Duration, plan: &Plan, report: &mut Report) -> Option<Checkpoint> {
    let kafka = Settings::new(config, timeout);
    let specs = specs(config, plan);
    let routes_outbox = plan.outboxes.iter().any(|outbox| outbox.settings().topic.is_none());
    report.acls = acls(config, &specs, routes_outbox);
    if routes_outbox && !config.kafka.create_topics {
        let recipe = TopicSpec::expiring(config, format!("{OUTBOX_PREFIX}TYPE"), config.kafka.partitions).recipe();
        report.notes.push(format!("an outbox needs a topic for each aggregatetype: {recipe}"));
    }
    let names: Vec<_> = specs.iter().map(|spec| spec.name.as_str()).collect();
    let answer = Survey::new(&kafka).and_then(|survey| Ok((survey.topics(&names)?, survey)));
    let answer = report.greeted("Kafka", &config.kafka.brokers, answer);
    let presence = |topic: &str| answer.as_ref().and_then(|(presences, _)| presences.get(topic));
    report.topics.extend(specs.iter().map(|spec| {
        Topic {
            topic: spec.name.clone(),
            exists: presence(&spec.name)
                .filter(|presence| !matches!(presence, Presence::Hidden))
                .map(|presence| matches!(presence, Presence::Present { .. })),
            partitions: spec.partitions,
            settings: spec.settings.iter().cloned().collect(),
        }
    }));
    let (presences, survey) = answer.as_ref()?;
    let checkpoint = check_contents(&kafka, timeout, survey, plan, presences, report);
    let ours: Vec<_> = specs.into_iter().filter(|spec| !report.foreign_topics.contains(&spec.name)).collect();
    check_topics(config, survey, &ours, presences, report);
    checkpoint
}

/// As far as our ACLs let us read.
fn check_contents(
    kafka: &Settings,
    timeout: Duration,
    survey: &Survey,
    plan: &Plan,
    presences: &BTreeMap<String, Presence>,
    report: &mut Report,
) -> Option<Checkpoint> {
    let names = Names::of(&kafka.config().name);
    let identity = &names.identity;
    if !report.or_note(survey.group())?.is_some_and(|group| group.readable) {
        report.problem(
            Kind::Fatal.error(format!("Kafka denies Read on the group {identity}; grant the ACLs that are listed")),
        );
        return None;
    }
    let is_readable = |topic: &str| match presences.get(topic) {
        Some(Presence::Present { denied, .. }) => !denied.contains(&"Read"),
        presence => matches!(presence, Some(Presence::Missing)),
    };
    let checkpoint =
        is_readable(&names.state).then(|| check_history(kafka, timeout, &names, plan, is_readable, report))?;
    report.or_note(checkpoint)
}

fn specs(config: &Config, plan: &Plan) -> Vec<TopicSpec> {
    let changes =
        plan.topics().into_iter().map(|(topic, tables)| TopicSpec::changes(config, topic, tables[0].output.stream));
    let outboxes = plan.outboxes.iter().filter_map(|outbox| outbox.settings().topic.clone());
    let outboxes = outboxes.map(|topic| TopicSpec::expiring(config, topic, config.kafka.partitions));
    let all = TopicSpec::own(config).into_iter().chain(changes).chain(outboxes);
    all.map(|spec| (spec.name.clone(), spec)).collect::<BTreeMap<_, _>>().into_values().collect()
}

fn acls(config: &Config, specs: &[TopicSpec], routes_outbox: bool) -> Vec<Acl> {
    let prefix = format!("{}.", config.name);
    let identity = Names::of(&config.name).identity;
    let on_topics =
        ["Read", "Write", "DescribeConfigs"].into_iter().chain(config.kafka.create_topics.then_some("Create"));
    let topic = |name: &str, pattern| Acl {
        resource: "topic",
        name: name.to_owned(),
        pattern,
        operations: on_topics.clone().collect(),
    };
    let own =
        |resource, operation| Acl { resource, name: identity.clone(), pattern: "literal", operations: vec![operation] };
    let mut acls = vec![topic(&prefix, "prefixed")];
    acls.extend(specs.iter().filter(|spec| !spec.name.starts_with(&prefix)).map(|spec| topic(&spec.name, "literal")));
    acls.extend(routes_outbox.then(|| topic(OUTBOX_PREFIX, "prefixed")));
    acls.extend([own("group", "Read"), own("transactional-id", "Write")]);
    acls
}

fn check_topics(
    config: &Config,
    survey: &Survey,
    specs: &[TopicSpec],
    presences: &BTreeMap<String, Presence>,
    report: &mut Report,
) {
    let mut missing = Vec::new();
    let mut known = Vec::new();
    let mut denials = BTreeMap::<_, Vec<_>>::new();
    for spec in specs {
        let topic = spec.name.as_str();
        match presences.get(topic) {
            None | Some(Presence::Missing) => missing.push(spec),
            Some(Presence::Hidden) => denials.entry("every operation".to_owned()).or_default().push(topic),
            Some(Presence::Present { partitions, settings, denied }) => {
                if !denied.is_empty() {
                    denials.entry(denied.join(", ")).or_default().push(topic);
                }
                report.or_note(spec.check(*partitions, &settings.clone().unwrap_or_default()));
                known.extend(denied.is_empty().then(|| (spec, settings.clone())));
            }
        }
    }
    for (operations, topics) in denials {
        report.problem(
            Kind::Fatal
                .error(format!("Kafka denies {operations} on {}; grant the ACLs that are listed", some_of(&topics))),
        );
    }
    let obstacles = match config.kafka.create_topics {
        true => {
            let (obstacles, adapted) = report.or_note(survey.validate_creation(&missing)).unwrap_or_default();
            for TopicSpec { name, settings, .. } in adapted {
                let settings = settings.into_iter().map(|(name, value)| (name.to_owned(), value)).collect();
                known.extend(specs.iter().find(|spec| spec.name == name).map(|spec| (spec, Some(settings))));
            }
            obstacles
        }
        false => (missing.iter())
            .map(|spec| {
                Kind::Fatal.error(format!(
                    "the topic {} does not exist, and create_topics is false; run {}",
                    spec.name,
                    spec.recipe()
                ))
            })
            .collect(),
    };
    report.warnings.extend(topics::warnings(known.iter().map(|(spec, settings)| (*spec, settings.as_ref()))));
    obstacles.into_iter().for_each(|obstacle| report.problem(obstacle));
}

/// What recovery would refuse before it replays anything. What the topics hold is left to `verify`.
fn check_history(
    kafka: &Settings,
    timeout: Duration,
    names: &Names,
    plan: &Plan,
    is_readable: impl Fn(&str) -> bool,
    report: &mut Report,
) -> Result<Checkpoint> {
    let mut reader = Reader::new(kafka, End::Stable)?;
    let mut topics = plan.topics();
    topics.retain(|topic, _| is_readable(topic));
    let state = &names.state;
    let change_topics: Vec<_> = topics.keys().copied().collect();
    let before = reader.describe(&change_topics)?;
    let mut checkpoint = latest_checkpoint(&mut reader, state)?;
    checkpoint.check_form(kafka.config())?;
    let after = Reader::new(kafka, End::Written)?.describe(&change_topics)?;
    if reader.describe(&[state])?.values().any(|topic| topic.id == NO_TOPIC_ID) {
        report.warnings.push(
            "the brokers give topics no ids, so one that was created anew is told only by its offsets and checksums"
                .to_owned(),
        );
    }
    let tables: Vec<_> = topics.values().flatten().copied().collect();
    let config = kafka.config();
    let own = TopicSpec::own(config);
    let own: Vec<_> = own.iter().map(|spec| spec.name.as_str()).filter(|topic| is_readable(topic)).collect();
    let mut refusals = ownership::foreign_own_topics(&mut reader, names, &checkpoint, &own)?;
    let mut registry = SchemaRegistry::of(config, timeout)?;
    refusals.extend(ownership::foreign_change_topics(&mut reader, &mut registry, config, &checkpoint, &tables)?);
    for refusal in refusals {
        report.foreign_topics.extend(refusal.topic.clone());
        report.problem(refusal);
    }
    topics.retain(|topic, _| !report.foreign_topics.contains(*topic));
    report.warnings.extend(checkpoint.foreign.warning(state).filter(|_| !report.foreign_topics.contains(state)));
    for (topic, tables) in topics {
        if let Some(removed_tables) = RemovedTables::find(&checkpoint, &tables, &plan.lagging)
            .filter(|removed_tables| !removed_tables.is_being_repaired(&checkpoint))
        {
            let verdict = report.or_note(removed_tables.check(&checkpoint, plan));
            report.warnings.extend(verdict.map(|()| removed_tables.with_remedy()));
        }
        match Damage::before_replay(&mut reader, &checkpoint, &tables, before.get(topic), after.get(topic))? {
            Some(damage) if damage.is_being_repaired(&checkpoint) => _ = checkpoint.topics.remove(topic),
            Some(damage) => report.problem(Kind::Fatal.error(damage.with_remedy())),
            None => {}
        }
    }
    if is_readable(&names.audit) {
        report.last_failure = status::last_failure(&mut reader, names, kafka.config().form.format, &checkpoint)?;
    }
    Ok(checkpoint)
}
