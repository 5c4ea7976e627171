//! Removes what a connector has left in Kafka, the registry and its state directory.
//!
//! Invariant: a topic is removed only if it is provably this connector's alone: it has the
//! connector's prefix, the connector created it, and no other program has filled it. Schemas go
//! only after their topics, so whatever remains can be read. The state topic goes after both, so
//! that a teardown that was interrupted can be run again.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

use crate::apply::http::is_subscribers_topic;
use crate::checkpoint::Checkpoint;
use crate::config::Config;
use crate::cycle::recover::ownership;
use crate::error::{Kind, Result};
use crate::event::schema::record_name;
use crate::kafka::client::KafkaSettings;
use crate::kafka::cluster::Cluster;
use crate::kafka::log::{Log, NO_TOPIC_ID, Registry, Topics};
use crate::kafka::reader::{End, TopicReader};
use crate::kafka::registry::SchemaRegistry;
use crate::kafka::survey::KafkaSurvey;
use crate::kafka::topics::Names;
use crate::mirror::StateDir;
use crate::plan::Outbox;
use crate::replay::latest_checkpoint;

const NOT_CREATED: &str = "the connector did not create it";
const FILLED_BY_ANOTHER: &str = "it holds another program's records";

#[derive(Debug, Default, Serialize)]
pub(crate) struct Report {
    pub(crate) removed: bool,
    pub(crate) topics: Vec<String>,
    pub(crate) subjects: Vec<String>,
    pub(crate) group: String,
    pub(crate) state_dir: Option<String>,
    /// By topic, why the topic stays.
    pub(crate) kept: BTreeMap<String, &'static str>,
}

pub(crate) fn run(config: &Arc<Config>, timeout: Duration, removes: bool) -> Result<Report> {
    let kafka = KafkaSettings::new(config, timeout);
    let names = Names::of(&config.name);
    let survey = KafkaSurvey::new(&kafka)?;
    let mut cluster = Cluster::new(&kafka)?;
    let has_state_dir = StateDir::is_at(&config.state_dir);
    let state_dir = if removes && has_state_dir {
        Some(StateDir::lock(&config.state_dir)?)
    } else {
        None
    };
    let present = survey.topic_names()?;
    if removes {
        check_stopped(config, &survey)?;
        // A `run --once` on another machine is in no group. From here on it can commit nothing.
        if present.contains(&names.state) {
            cluster.fence()?;
        }
    }
    let mut reader = TopicReader::new(&kafka, End::Stable)?;
    let mut inventory = Inventory {
        config,
        registry: SchemaRegistry::of(config, timeout)?,
        checkpoint: latest_checkpoint(&mut reader, &names.state)?,
        reader,
    };
    let mut report = inventory.topics(&present)?;
    report.subjects = inventory.subjects(&report.topics, &present)?;
    report.state_dir = has_state_dir.then(|| config.state_dir.display().to_string());
    report.group = names.identity;
    if removes {
        let topics = report.topics.iter().map(String::as_str);
        let (state, others): (Vec<_>, Vec<_>) = topics.partition(|it| *it == names.state);
        cluster.remove_topics(&others)?;
        if let Some(registry) = &mut inventory.registry {
            for subject in &report.subjects {
                registry.remove(subject)?;
            }
        }
        cluster.remove_topics(&state)?;
        state_dir.map(StateDir::remove_all).transpose()?;
        cluster.remove_group()?;
        report.removed = true;
    }
    Ok(report)
}

fn check_stopped(config: &Config, survey: &KafkaSurvey) -> Result<()> {
    let cause = match survey.group()? {
        Some(group) if group.members == 0 => return Ok(()),
        Some(_) => {
            "is running; stop every replica, and try again after 6 seconds, when its session \
             has ended"
        }
        None => {
            "may be running, and Kafka does not let us see its group; grant the ACLs that \
             `strandline check` lists"
        }
    };
    Err(Kind::Fatal.error(format!("nothing was removed: {} {cause}", config.name)))
}

/// Tells which topics and subjects are the connector's alone.
struct Inventory<'a> {
    config: &'a Config,
    checkpoint: Checkpoint,
    reader: TopicReader,
    registry: Option<SchemaRegistry>,
}

impl Inventory<'_> {
    fn own_topics(&self) -> [String; 5] {
        let it = Names::of(&self.config.name);
        [
            it.state,
            it.transaction,
            it.audit,
            it.dead_letter,
            it.conflict,
        ]
    }

    fn has_prefix(&self, topic: &str) -> bool {
        topic.starts_with(&format!("{}.", self.config.name))
    }

    /// A report of the topics that go, and of those that stay.
    fn topics(&mut self, present: &[String]) -> Result<Report> {
        let names = Names::of(&self.config.name);
        let own = self.own_topics();
        let own = own.each_ref().map(String::as_str);
        let refusals =
            ownership::foreign_own_topics(&mut self.reader, &names, &self.checkpoint, &own)?;
        let mut report = Report::default();
        for topic in present {
            let cause = if own.contains(&topic.as_str()) {
                let is_foreign = refusals.iter().any(|it| it.topic.as_ref() == Some(topic));
                is_foreign.then_some(FILLED_BY_ANOTHER)
            } else if self.checkpoint.topics.contains_key(topic) {
                self.reason_to_keep(topic)?
            } else if is_subscribers_topic(&mut self.reader, &self.config.name, topic)? {
                None
            } else if self.has_prefix(topic) {
                Some(
                    "the checkpoint has no table in it, so it may be an outbox's or another \
                     program's",
                )
            } else if topic.starts_with(Outbox::TOPIC_PREFIX)
                && !self.checkpoint.outboxes.is_empty()
            {
                Some("any outbox may write to it")
            } else {
                continue;
            };
            if cause.is_none() && self.config.kafka.create_topics {
                report.topics.push(topic.clone());
            } else {
                let cause = cause.unwrap_or(NOT_CREATED);
                report.kept.insert(topic.clone(), cause);
            }
        }
        Ok(report)
    }

    /// For a topic that the checkpoint has.
    fn reason_to_keep(&mut self, topic: &str) -> Result<Option<&'static str>> {
        let recorded = &self.checkpoint.topics[topic];
        let described = self.reader.describe(&[topic])?;
        let is_same = |id: &str| recorded.id == NO_TOPIC_ID || recorded.id == id;
        let Some(info) = described.get(topic).filter(|info| is_same(&info.id)) else {
            return Ok(Some(
                "it has been created anew since the connector wrote to it",
            ));
        };
        if !self.has_prefix(topic) {
            return Ok(Some(
                "its name is not under the connector's, so others may write to it",
            ));
        }
        if recorded.adopted {
            return Ok(Some(NOT_CREATED));
        }
        let Self {
            reader,
            registry,
            config,
            ..
        } = self;
        let is_foreign =
            ownership::begins_with_foreign_event(reader, registry, config, topic, info)?;
        Ok(is_foreign.then_some(FILLED_BY_ANOTHER))
    }

    /// The topics that an interrupted teardown has removed without their subjects.
    fn removed_earlier(&self, present: &[String]) -> Vec<String> {
        if self.checkpoint.head.sequence == 0 || !self.config.kafka.create_topics {
            return Vec::new();
        }
        let recorded = self.checkpoint.topics.iter();
        let created = recorded.filter(|(topic, state)| self.has_prefix(topic) && !state.adopted);
        let topics = created
            .map(|(topic, _)| topic.clone())
            .chain(self.own_topics());
        topics.filter(|topic| !present.contains(topic)).collect()
    }

    /// The subjects of the topics that go or have gone. A stream's are named for its records.
    fn subjects(&mut self, going: &[String], present: &[String]) -> Result<Vec<String>> {
        let gone = self.removed_earlier(present);
        let mut subjects = Vec::new();
        // Where others register the schemas, the subjects are theirs.
        if self.config.registry.iter().any(|it| !it.auto_register) {
            return Ok(subjects);
        }
        let Some(registry) = &mut self.registry else {
            return Ok(subjects);
        };
        for topic in going.iter().chain(&gone) {
            let mut suffixes = vec!["key".to_owned(), "value".to_owned()];
            let recorded = self.checkpoint.topics.get(topic);
            for table in recorded.iter().flat_map(|state| state.tables.values()) {
                for pin in [table.key, table.value] {
                    suffixes.extend(registry.fetch(pin.id)?.and_then(|text| record_name(&text)));
                }
            }
            for subject in suffixes.iter().map(|suffix| format!("{topic}-{suffix}")) {
                if registry.has(&subject)? {
                    subjects.push(subject);
                }
            }
        }
        Ok(subjects)
    }
}
