//! The connector's topics: their names, the settings that we create them with, and those that we refuse. Pure.

use std::collections::BTreeMap;

use crate::config::Config;
use crate::error::{Kind, Result, some_of};
use crate::event::fixed;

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
        let [state, transaction, audit, dead_letter, conflict, identity] =
            ["state", "transaction", "audit", "dead-letter", "conflict", "strandline"]
                .map(|suffix| format!("{connector}.{suffix}"));
        Self { state, transaction, audit, dead_letter, conflict, identity }
    }

    /// (subject, schema) of the transaction topic's key and value.
    pub(crate) fn transaction_schemas(&self) -> [(String, String); 2] {
        [
            (format!("{}-key", self.transaction), fixed::TRANSACTION_KEY.text()),
            (format!("{}-value", self.transaction), fixed::TRANSACTION_VALUE.text()),
        ]
    }

    /// (subject, schema) of the dead-letter and conflict topics' values, for those that are used.
    pub(crate) fn report_schemas(&self, config: &Config) -> Vec<(String, String)> {
        let dead_letter = (config.on_bad_row == crate::config::OnBadRow::DeadLetter)
            .then_some((&self.dead_letter, &fixed::DEAD_LETTER));
        let conflict = config.peer.as_ref().map(|_| (&self.conflict, &fixed::CONFLICT));
        dead_letter
            .into_iter()
            .chain(conflict)
            .map(|(topic, schema)| (format!("{topic}-value"), schema.text()))
            .collect()
    }

    pub(crate) fn audit_subject(&self) -> String {
        format!("{}-value", self.audit)
    }
}

/// The largest record that our producer sends.
pub(crate) fn max_bytes(config: &Config) -> usize {
    config
        .kafka
        .properties
        .get("message.max.bytes")
        .and_then(|limit| limit.expose().parse().ok())
        .unwrap_or(DEFAULT_MAX_BYTES)
}

/// The largest record that a topic with these settings takes from us.
pub(crate) fn record_limit(config: &Config, settings: &TopicSettings) -> usize {
    let limit = settings.get("max.message.bytes").and_then(|limit| limit.parse().ok());
    max_bytes(config).min(limit.unwrap_or(usize::MAX))
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct TopicSpec {
    pub(crate) name: String,
    pub(crate) partitions: i32,
    /// An existing topic must have just that many partitions.
    pub(crate) exact: bool,
    /// Its keys are a table or a checkpoint, so none may ever expire.
    pub(crate) keeps_keys: bool,
    pub(crate) settings: Vec<(&'static str, String)>,
}

impl TopicSpec {
    /// The state, transaction and audit topics, and the dead-letter and conflict topics if they are used.
    pub(crate) fn own(config: &Config) -> Vec<Self> {
        let Names { transaction, audit, dead_letter, conflict, .. } = Names::of(&config.name);
        let mut specs = vec![
            Self::state(config),
            Self { exact: true, ..Self::expiring(config, transaction, 1) },
            Self::expiring(config, audit, 1),
        ];
        specs.extend(
            (config.on_bad_row == crate::config::OnBadRow::DeadLetter).then(|| Self::expiring(config, dead_letter, 1)),
        );
        specs.extend(config.peer.as_ref().map(|_| Self::expiring(config, conflict, 1)));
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
        let settings = settings.map(|(name, value)| (name, value.to_owned())).to_vec();
        Self { name: Names::of(&config.name).state, partitions: 1, exact: true, keeps_keys: true, settings }
    }

    /// A topic of change events. That of a stream has just as many partitions as the stream says.
    pub(crate) fn changes(config: &Config, name: &str, stream_partitions: Option<i32>) -> Self {
        let whole = keep_whole_ms(config).unwrap_or(i64::MAX).to_string();
        let mut settings = vec![
            ("cleanup.policy", "compact".to_owned()),
            ("min.compaction.lag.ms", whole.clone()),
            ("delete.retention.ms", whole),
        ];
        settings.extend(size_setting(config));
        let partitions = stream_partitions.unwrap_or(config.kafka.partitions);
        Self { name: name.to_owned(), partitions, exact: stream_partitions.is_some(), keeps_keys: true, settings }
    }

    /// A topic whose records are deleted after `keep_whole`.
    pub(crate) fn expiring(config: &Config, name: String, partitions: i32) -> Self {
        let mut settings = vec![
            ("cleanup.policy", "delete".to_owned()),
            ("retention.ms", keep_whole_ms(config).unwrap_or(-1).to_string()),
        ];
        settings.extend(size_setting(config));
        Self { name, partitions, exact: false, keeps_keys: false, settings }
    }

    /// The topic as an operator would create it.
    pub(crate) fn recipe(&self) -> String {
        let settings: String = self.settings.iter().map(|(name, value)| format!(" --config {name}={value}")).collect();
        format!("kafka-topics --create --topic {} --partitions {}{settings}", self.name, self.partitions)
    }

    /// Whether a topic has every setting that we would create it with.
    pub(super) fn is_met_by(&self, settings: &TopicSettings) -> bool {
        self.settings.iter().all(|(name, value)| settings.get(*name) == Some(value))
    }

    /// Refuses an existing topic that would break a promise.
    pub(crate) fn check(&self, partitions: usize, settings: &TopicSettings) -> Result<()> {
        let setting = |name: &str| settings.get(name).map_or("", String::as_str);
        let topic = &self.name;
        let policy = setting("cleanup.policy");
        let problem = if self.exact && partitions != self.partitions as usize {
            format!(
                "the topic {topic} has {partitions} partitions, but the order of its records needs {}; if it is a stream's, \
                 set partitions = {partitions} there, and a resync then carries it over; otherwise delete it, and run `strandline resync` for all tables",
                self.partitions
            )
        } else if self.keeps_keys
            && policy.contains("delete")
            && (setting("retention.ms"), setting("retention.bytes")) != ("-1", "-1")
        {
            format!(
                "the topic {topic} has cleanup.policy={policy}, so retention would delete live keys; set cleanup.policy=compact"
            )
        } else if !self.keeps_keys && policy.contains("compact") {
            format!(
                "the topic {topic} has cleanup.policy={policy}, so compaction would drop records; set cleanup.policy=delete"
            )
        } else {
            return Ok(());
        };
        Err(Kind::Fatal.error(problem).of_topic(topic))
    }

    /// Which promise a topic with these settings weakens, if any. `None` are those of a broker that tells none.
    fn weakness(&self, settings: Option<&TopicSettings>) -> Option<String> {
        let Some(settings) = settings else {
            return Some(
                "its settings to itself, so it may drop live keys, or events before keep_whole; \
                 set those that `strandline check --json` lists"
                    .to_owned(),
            );
        };
        let shortfalls = self.shortfalls(settings).join(",");
        (!shortfalls.is_empty()).then(|| {
            format!(
                "every event for less than keep_whole, so header before detail and one moment are promised only to a \
                 subscriber that keeps up; where the broker allows it, run kafka-configs --alter with --add-config {shortfalls}"
            )
        })
    }

    /// A setting that the broker does not report is one that it may ignore.
    fn shortfalls(&self, settings: &TopicSettings) -> Vec<String> {
        let millis = |text: &str| text.parse::<i64>().ok().map(|millis| if millis < 0 { i64::MAX } else { millis });
        let is_compacted = settings.get("cleanup.policy").is_some_and(|policy| policy.contains("compact"));
        let applies = |name: &str| match name {
            "min.compaction.lag.ms" | "delete.retention.ms" => is_compacted,
            name => name == "retention.ms",
        };
        let found = |name: &str| settings.get(name).and_then(|found| millis(found)).unwrap_or(0);
        let short = self.settings.iter().filter(|(name, wanted)| applies(name) && Some(found(name)) < millis(wanted));
        short.map(|(name, wanted)| format!("{name}={wanted}")).collect()
    }
}

/// One warning for each weakness, with the topics that have it.
pub(crate) fn warnings<'a>(topics: impl Iterator<Item = (&'a TopicSpec, Option<&'a TopicSettings>)>) -> Vec<String> {
    let mut weak = BTreeMap::<_, Vec<_>>::new();
    for (spec, settings) in topics {
        if let Some(weakness) = spec.weakness(settings) {
            weak.entry(weakness).or_default().push(spec.name.as_str());
        }
    }
    weak.into_iter().map(|(weakness, topics)| format!("{}: Kafka keeps {weakness}", some_of(&topics))).collect()
}

fn keep_whole_ms(config: &Config) -> Option<i64> {
    config.kafka.keep_whole.and_then(|duration| duration.as_millis().try_into().ok())
}

fn size_setting(config: &Config) -> Option<(&'static str, String)> {
    Some(max_bytes(config))
        .filter(|limit| *limit > DEFAULT_MAX_BYTES)
        .map(|limit| ("max.message.bytes", limit.to_string()))
}
