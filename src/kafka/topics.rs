//! The connector's topics: their names, the settings that we give them, and those we refuse. Pure.

use std::collections::BTreeMap;

use crate::config::{Config, OnBadRow};
use crate::error::{Kind, Result, some_of};
use crate::event::fixed::{self, Fixed};

/// What the broker allows by default, less a batch's own fields.
const DEFAULT_MAX_BYTES: usize = 1 << 20;

/// A topic's settings, as the broker reports them.
pub(crate) type TopicSettings = BTreeMap<String, String>;

/// The names that a connector owns in Kafka, besides its tables' topics.
#[derive(Debug, Clone)]
pub(crate) struct Names {
    pub(crate) state: String,
    pub(crate) transaction: String,
    pub(crate) audit: String,
    pub(crate) dead_letter: String,
    pub(crate) conflict: String,
    /// The transactional id and the consumer group.
    pub(crate) identity: String,
}

impl Names {
    pub(crate) fn of(connector: &str) -> Self {
        Self {
            state: format!("{connector}.state"),
            transaction: format!("{connector}.transaction"),
            audit: format!("{connector}.audit"),
            dead_letter: format!("{connector}.dead-letter"),
            conflict: format!("{connector}.conflict"),
            identity: format!("{connector}.strandline"),
        }
    }

    /// The topic that has a subscriber's position. The name has no dot, so no table has this topic.
    pub(crate) fn of_subscriber(connector: &str, name: &str) -> String {
        format!("{connector}.subscriber-{name}")
    }

    /// (subject, schema) of every record in these topics that has a schema.
    pub(crate) fn own_schemas(&self, config: &Config) -> Vec<(String, String)> {
        let key_subject = format!("{}-key", self.transaction);
        let mut schemas = vec![(key_subject, fixed::TRANSACTION_KEY.text())];
        for (topic, schema) in self.record_topics(config) {
            schemas.push((format!("{topic}-value"), schema.text()));
        }
        schemas
    }

    /// The topics in use, besides the state topic, each with the schema of its values.
    fn record_topics(&self, config: &Config) -> Vec<(&str, &'static Fixed)> {
        let mut topics = vec![
            (&*self.transaction, &fixed::TRANSACTION_VALUE),
            (&*self.audit, &fixed::AUDIT),
        ];
        if config.on_bad_row == OnBadRow::DeadLetter {
            topics.push((&self.dead_letter, &fixed::DEAD_LETTER));
        }
        if config.peer.is_some() {
            topics.push((&self.conflict, &fixed::CONFLICT));
        }
        topics
    }

    pub(crate) fn audit_subject(&self) -> String {
        format!("{}-value", self.audit)
    }
}

/// The largest record that our producer sends.
pub(crate) fn max_bytes(config: &Config) -> usize {
    let limit = config.kafka.properties.get("message.max.bytes");
    let limit = limit.and_then(|limit| limit.expose().parse().ok());
    limit.unwrap_or(DEFAULT_MAX_BYTES)
}

/// The largest record that a topic with these settings takes from us.
pub(crate) fn record_limit(config: &Config, settings: &TopicSettings) -> usize {
    let limit = settings
        .get("max.message.bytes")
        .and_then(|limit| limit.parse().ok());
    max_bytes(config).min(limit.unwrap_or(usize::MAX))
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct TopicSpec {
    pub(crate) name: String,
    pub(crate) partitions: i32,
    /// An existing topic must have just that many partitions.
    pub(crate) exact: bool,
    /// The topic's keys are a table or a checkpoint, so no key may ever expire.
    pub(crate) keeps_keys: bool,
    pub(crate) settings: Vec<(&'static str, String)>,
}

impl TopicSpec {
    /// The state, transaction and audit topics, and the dead-letter and conflict topics if used.
    pub(crate) fn own(config: &Config) -> Vec<Self> {
        let names = Names::of(&config.name);
        let mut specs = vec![Self::state(config)];
        for (topic, _) in names.record_topics(config) {
            let mut spec = Self::expiring(config, topic.to_owned(), 1);
            spec.exact = topic == names.transaction;
            specs.push(spec);
        }
        specs
    }

    /// Small segments, because the active one is never compacted and every start reads it.
    pub(crate) fn state(config: &Config) -> Self {
        let settings = [
            ("cleanup.policy", "compact"),
            ("min.compaction.lag.ms", "0"),
            ("segment.bytes", "2097152"),
            ("segment.ms", "3600000"),
        ];
        let settings = settings.map(|(name, value)| (name, value.to_owned()));
        Self {
            name: Names::of(&config.name).state,
            partitions: 1,
            exact: true,
            keeps_keys: true,
            settings: settings.into(),
        }
    }

    /// A topic of change events. A stream's topic has just as many partitions as the stream says.
    pub(crate) fn changes(config: &Config, name: &str, stream_partitions: Option<i32>) -> Self {
        let whole = keep_whole_ms(config).unwrap_or(i64::MAX).to_string();
        let mut settings = vec![
            ("cleanup.policy", "compact".to_owned()),
            ("min.compaction.lag.ms", whole.clone()),
            ("delete.retention.ms", whole),
        ];
        settings.extend(size_setting(config));
        let partitions = stream_partitions.unwrap_or(config.kafka.partitions);
        Self {
            name: name.to_owned(),
            partitions,
            exact: stream_partitions.is_some(),
            keeps_keys: true,
            settings,
        }
    }

    /// A topic whose records are deleted after `keep_whole`.
    pub(crate) fn expiring(config: &Config, name: String, partitions: i32) -> Self {
        let retention = keep_whole_ms(config).unwrap_or(-1).to_string();
        let mut settings = vec![
            ("cleanup.policy", "delete".to_owned()),
            ("retention.ms", retention),
        ];
        settings.extend(size_setting(config));
        Self {
            name,
            partitions,
            exact: false,
            keeps_keys: false,
            settings,
        }
    }

    /// The topic as an operator would create it.
    pub(crate) fn recipe(&self) -> String {
        let (name, partitions) = (&self.name, self.partitions);
        let mut command = format!("kafka-topics --create --topic {name} --partitions {partitions}");
        for (name, value) in &self.settings {
            command += &format!(" --config {name}={value}");
        }
        command
    }

    /// Whether a topic has every setting that we would create it with.
    pub(super) fn is_met_by(&self, settings: &TopicSettings) -> bool {
        self.settings
            .iter()
            .all(|(name, value)| settings.get(*name) == Some(value))
    }

    /// Refuses an existing topic that would break a promise.
    pub(crate) fn check(&self, partitions: usize, settings: &TopicSettings) -> Result<()> {
        let setting = |name: &str| settings.get(name).map_or("", String::as_str);
        let topic = &self.name;
        let policy = setting("cleanup.policy");
        let never_deletes = setting("retention.ms") == "-1" && setting("retention.bytes") == "-1";
        let problem = if self.exact && partitions != self.partitions as usize {
            format!(
                "the topic {topic} has {partitions} partitions, \
                 but the order of its records needs {}; if it is a stream's, \
                 set partitions = {partitions} there, and a resync then carries it over; \
                 otherwise delete it, and run `strandline resync` for all tables",
                self.partitions
            )
        } else if self.keeps_keys && policy.contains("delete") && !never_deletes {
            format!(
                "the topic {topic} has cleanup.policy={policy}, \
                 so retention would delete live keys; set cleanup.policy=compact"
            )
        } else if !self.keeps_keys && policy.contains("compact") {
            format!(
                "the topic {topic} has cleanup.policy={policy}, \
                 so compaction would drop records; set cleanup.policy=delete"
            )
        } else {
            return Ok(());
        };
        Err(Kind::Fatal.error(problem).of_topic(topic))
    }

    /// Which promise a topic with these settings weakens, if any. `settings` is `None` if the
    /// broker tells nobody.
    fn weakness(&self, settings: Option<&TopicSettings>) -> Option<String> {
        let Some(settings) = settings else {
            return Some(
                "its settings to itself, so it may drop live keys, or events before keep_whole; \
                 set those that `strandline check --json` lists"
                    .to_owned(),
            );
        };
        let shortfalls = self.shortfalls(settings).join(",");
        if shortfalls.is_empty() {
            return None;
        }
        Some(format!(
            "every event for less than keep_whole, so header before detail and one moment \
             are promised only to a subscriber that keeps up; where the broker allows it, \
             run kafka-configs --alter with --add-config {shortfalls}"
        ))
    }

    /// A setting that the broker does not report is one that the broker may ignore.
    fn shortfalls(&self, settings: &TopicSettings) -> Vec<String> {
        let setting = |name: &str| settings.get(name).map_or("", String::as_str);
        let is_compacted = setting("cleanup.policy").contains("compact");
        let mut shortfalls = Vec::new();
        for &(name, ref wanted) in &self.settings {
            let applies = match name {
                "min.compaction.lag.ms" | "delete.retention.ms" => is_compacted,
                name => name == "retention.ms",
            };
            if applies && millis(setting(name)) < millis(wanted) {
                shortfalls.push(format!("{name}={wanted}"));
            }
        }
        shortfalls
    }
}

/// A negative time means for ever, and a missing one counts as 0.
fn millis(setting: &str) -> i64 {
    let millis = setting.parse().unwrap_or(0);
    if millis < 0 { i64::MAX } else { millis }
}

/// One warning for each weakness, with the topics that have it.
pub(crate) fn warnings<'a>(
    topics: impl Iterator<Item = (&'a TopicSpec, Option<&'a TopicSettings>)>,
) -> Vec<String> {
    let mut weak = BTreeMap::<_, Vec<_>>::new();
    for (spec, settings) in topics {
        if let Some(weakness) = spec.weakness(settings) {
            weak.entry(weakness).or_default().push(spec.name.as_str());
        }
    }
    weak.into_iter()
        .map(|(weakness, topics)| format!("{}: Kafka keeps {weakness}", some_of(&topics)))
        .collect()
}

fn keep_whole_ms(config: &Config) -> Option<i64> {
    config.kafka.keep_whole?.as_millis().try_into().ok()
}

fn size_setting(config: &Config) -> Option<(&'static str, String)> {
    let limit = max_bytes(config);
    (limit > DEFAULT_MAX_BYTES).then(|| ("max.message.bytes", limit.to_string()))
}
