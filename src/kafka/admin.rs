//! Creates missing topics, checks the settings of those that exist, and removes them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use tokio::runtime::Runtime;

use super::client::{KafkaClient, KafkaSettings};
use super::failure::ClientErrors;
use super::metadata::MetadataClient;
use super::policy;
use super::topics::{self, TopicSettings, TopicSpec};
use crate::error::{Error, Kind, Result};
use crate::retry::{Attempt, Backoff, retry};

const BY_POLICY: [Code; 2] = [Code::PolicyViolation, Code::InvalidConfig];
const UNSUPPORTED: [Code; 2] = [Code::UnsupportedFeature, Code::UnsupportedVersion];
/// A controller writes a record for each topic, partition and setting. It refuses a request for
/// over 10,000 by "policy".
const RECORDS_A_REQUEST: usize = 5000;
/// Brokers learn a moment later that a topic was created or deleted.
const UNTIL_KNOWN: Backoff = Backoff::Fixed(Duration::from_millis(5));

#[derive(Clone, Copy, PartialEq)]
pub(super) enum CreationMode {
    Create,
    /// The cluster only says what it would do.
    Validate,
}

pub(super) struct Creation {
    /// The topics that get other settings than were asked for.
    pub(super) adapted: Vec<TopicSpec>,
    pub(super) refusals: Vec<(String, Code)>,
}

/// A topic's number of partitions, and its settings unless the broker tells nobody.
type Existing = (usize, Option<TopicSettings>);

pub(super) struct Admin {
    client: KafkaClient<AdminClient<ClientErrors>>,
    runtime: Runtime,
    warned: BTreeSet<String>,
    /// A first cycle that failed leaves topics and no checkpoint, so only their settings tell our
    /// topics from others'.
    pub(super) created_by_others: BTreeSet<String>,
}

impl Admin {
    pub(super) fn new(settings: &KafkaSettings) -> Result<Self> {
        Ok(Self {
            client: settings.create(&[], &[])?,
            runtime: crate::runtime::new()?,
            warned: BTreeSet::new(),
            created_by_others: BTreeSet::new(),
        })
    }

    /// Returns the largest record that each topic takes from us.
    pub(super) fn provide(
        &mut self,
        metadata: &MetadataClient,
        specs: &[TopicSpec],
    ) -> Result<Vec<usize>> {
        let (existing, created) = self.create_missing(metadata, specs)?;
        let all_settings = existing.iter().map(|(_, settings)| settings.as_ref());
        for warning in topics::warnings(specs.iter().zip(all_settings)) {
            if self.warned.insert(warning.clone()) {
                tracing::warn!("{warning}");
            }
        }
        let config = self.client.settings.config();
        let mut limits = Vec::new();
        for (spec, (partitions, settings)) in specs.iter().zip(existing) {
            let settings = settings.unwrap_or_default();
            let looks_ours = created.contains(spec.name.as_str()) || spec.is_met_by(&settings);
            if config.kafka.create_topics && looks_ours {
                self.created_by_others.remove(&spec.name);
            } else {
                self.created_by_others.insert(spec.name.clone());
            }
            spec.check(partitions, &settings)?;
            limits.push(topics::record_limit(config, &settings));
        }
        Ok(limits)
    }

    /// Returns every topic as the brokers then have it, and the names of the missing ones.
    fn create_missing<'a>(
        &self,
        metadata: &MetadataClient,
        specs: &'a [TopicSpec],
    ) -> Result<(Vec<Existing>, BTreeSet<&'a str>)> {
        let names: Vec<_> = specs.iter().map(|spec| spec.name.as_str()).collect();
        let mut found = metadata.find(&names)?;
        let missing = Vec::from_iter(specs.iter().filter(|spec| !found.contains_key(&spec.name)));
        self.create(&missing)?;
        let created: BTreeSet<_> = missing.iter().map(|spec| spec.name.as_str()).collect();
        let existing = retry(UNTIL_KNOWN, |retries| {
            if retries.count() > 0 {
                found = metadata.find(&names)?;
            }
            let mut all_settings = self.settings_of(&names)?.into_iter().flatten();
            let mut existing = Vec::new();
            for &name in &names {
                let settings = all_settings.next();
                let has_no_settings = settings.as_ref().is_some_and(TopicSettings::is_empty);
                if !has_no_settings && let Some(topic) = found.get(name) {
                    existing.push((topic.size, settings));
                } else if created.contains(name) && retries.elapsed() < metadata.timeout {
                    return Ok(Attempt::Again);
                } else {
                    let doing = format!("read the settings of the topic {name}");
                    let failure = self.failure(&doing, Code::TopicAuthorizationFailed);
                    return Err(failure.of_topic(name));
                }
            }
            Ok(Attempt::Done(existing))
        })?;
        Ok((existing, created))
    }

    fn create(&self, specs: &[&TopicSpec]) -> Result<()> {
        if !self.client.settings.config().kafka.create_topics
            && let Some(first) = specs.first()
        {
            let error = Kind::Fatal.error(format!(
                "the topic {} does not exist, and create_topics is false; \
                 create it with `{}` (`strandline check` lists all that are missing)",
                first.name,
                first.recipe()
            ));
            return Err(error.of_topic(&first.name));
        }
        match self
            .try_creating(specs, CreationMode::Create)?
            .refusals
            .first()
        {
            Some((topic, code)) => Err(self.refused_creation(topic, *code).of_topic(topic)),
            None => Ok(()),
        }
    }

    /// Where a policy refuses our settings, a topic gets the nearest ones that are allowed.
    pub(super) fn try_creating(
        &self,
        specs: &[&TopicSpec],
        mode: CreationMode,
    ) -> Result<Creation> {
        let mut refusals = self.request_topics(specs, mode)?;
        let by_policy = refusals.extract_if(.., |(_, code)| BY_POLICY.contains(code));
        let by_policy: Vec<_> = by_policy.map(|(topic, _)| topic).collect();
        let mut allowed = BTreeMap::new();
        let mut adapted = Vec::new();
        for &spec in specs.iter().filter(|spec| by_policy.contains(&spec.name)) {
            if !allowed.contains_key(&spec.settings) {
                let nearest = policy::negotiate(spec, |spec| self.is_allowed(spec))?;
                allowed.insert(&spec.settings, nearest.settings);
            }
            let mut spec = spec.clone();
            spec.settings = allowed[&spec.settings].clone();
            adapted.push(spec);
        }
        refusals.extend(self.request_topics(&Vec::from_iter(&adapted), mode)?);
        Ok(Creation { adapted, refusals })
    }

    fn is_allowed(&self, spec: &TopicSpec) -> Result<bool> {
        match self.request_topics(&[spec], CreationMode::Validate)?.pop() {
            None => Ok(true),
            Some((_, code)) if BY_POLICY.contains(&code) => Ok(false),
            Some((topic, code)) => Err(self.refused_creation(&topic, code)),
        }
    }

    fn refused_creation(&self, topic: &str, code: Code) -> Error {
        self.failure(&format!("create the topic {topic}"), code)
    }

    /// Returns the refusals. No request is sent for an empty list.
    fn request_topics(
        &self,
        specs: &[&TopicSpec],
        mode: CreationMode,
    ) -> Result<Vec<(String, Code)>> {
        let replication = self.client.settings.config().kafka.replication_factor;
        let mut topics = Vec::new();
        let mut most_records = 1;
        for spec in specs {
            let replication = TopicReplication::Fixed(replication.unwrap_or(-1));
            let mut topic = NewTopic::new(&spec.name, spec.partitions, replication);
            for (name, value) in &spec.settings {
                topic = topic.set(name, value);
            }
            topics.push(topic);
            most_records = most_records.max(1 + spec.partitions as usize + spec.settings.len());
        }
        let options = self.options().validate_only(mode == CreationMode::Validate);
        let mut refusals = Vec::new();
        for batch in topics.chunks((RECORDS_A_REQUEST / most_records).max(1)) {
            let creation = self.client.create_topics(batch, &options);
            let outcomes = self.runtime.block_on(creation);
            let outcomes = outcomes.map_err(|error| self.unanswered("create topics", error))?;
            refusals.extend(outcomes.into_iter().filter_map(Result::err));
        }
        refusals.retain(|(_, code)| *code != Code::TopicAlreadyExists);
        Ok(refusals)
    }

    /// Returns when the brokers no longer have the topics.
    pub(super) fn remove_topics(&self, metadata: &MetadataClient, topics: &[&str]) -> Result<()> {
        for batch in topics.chunks(RECORDS_A_REQUEST) {
            let deletion = self.client.delete_topics(batch, &self.options());
            let outcomes = self.runtime.block_on(deletion);
            let outcomes = outcomes.map_err(|error| self.unanswered("delete topics", error))?;
            for (topic, code) in outcomes.into_iter().filter_map(Result::err) {
                if code != Code::UnknownTopicOrPartition {
                    return Err(self.refused_deletion(&format!("the topic {topic}"), code));
                }
            }
        }
        retry(UNTIL_KNOWN, |retries| {
            match metadata.find(topics)?.keys().next() {
                None => Ok(Attempt::Done(())),
                Some(_) if retries.elapsed() < metadata.timeout => Ok(Attempt::Again),
                Some(topic) => Err(Kind::Kafka.error(format!(
                    "the topic {topic} was deleted, but is still there; is the connector running?"
                ))),
            }
        })
    }

    /// A service that cannot delete groups lets an empty one expire.
    pub(super) fn remove_group(self) -> Result<()> {
        let group = &self.client.settings.names.identity;
        let deletion = self.client.delete_groups(&[group], &self.options());
        let refusal = match self.runtime.block_on(deletion) {
            Ok(mut outcomes) => outcomes.pop().and_then(Result::err).map(|(_, code)| code),
            Err(KafkaError::AdminOp(code)) if UNSUPPORTED.contains(&code) => Some(code),
            Err(error) => return Err(self.unanswered("delete the group", error)),
        };
        match refusal {
            None | Some(Code::GroupIdNotFound) => {}
            Some(code) if UNSUPPORTED.contains(&code) => {
                tracing::warn!(
                    "the brokers cannot delete the group {group}, so it stays until it expires"
                );
                // On this path librdkafka lets go of one of its queues twice, and aborts when the
                // client is closed.
                std::mem::forget(self);
            }
            Some(code) => return Err(self.refused_deletion(&format!("the group {group}"), code)),
        }
        Ok(())
    }

    fn refused_deletion(&self, object: &str, code: Code) -> Error {
        let remedy = match code {
            Code::TopicAuthorizationFailed | Code::GroupAuthorizationFailed => "grant Delete on it",
            Code::TopicDeletionDisabled => "have the cluster's delete.topic.enable turned on",
            _ => return self.failure(&format!("delete {object}"), code),
        };
        Kind::Fatal.error(format!(
            "Kafka refuses to delete {object}: {code}; {remedy}, and run this again"
        ))
    }

    /// Each topic's settings. They are empty if the topic is missing, or we may not describe it.
    /// `None` if the broker has no such request, or no topic is named.
    pub(super) fn settings_of(&self, topics: &[&str]) -> Result<Option<Vec<TopicSettings>>> {
        if topics.is_empty() {
            return Ok(None);
        }
        let resources = Vec::from_iter(topics.iter().copied().map(ResourceSpecifier::Topic));
        let request = self.client.describe_configs(&resources, &self.options());
        let described = match self.runtime.block_on(request) {
            Ok(described) => described,
            Err(KafkaError::AdminOp(Code::UnsupportedFeature)) => return Ok(None),
            Err(error) => return Err(self.unanswered("read the topics' settings", error)),
        };
        let mut all = Vec::new();
        for topic in described {
            let entries = topic.map(|topic| topic.entries).unwrap_or_default();
            let with_value = entries
                .into_iter()
                .filter_map(|it| Some((it.name, it.value?)));
            all.push(with_value.collect());
        }
        Ok(Some(all))
    }

    fn options(&self) -> AdminOptions {
        let timeout = Some(self.client.settings.timeout.min(Duration::from_secs(3600)));
        AdminOptions::new()
            .request_timeout(timeout)
            .operation_timeout(timeout)
    }

    fn unanswered(&self, doing: &str, error: KafkaError) -> Error {
        self.client.choose_broker_again();
        self.client.failure(doing, &error)
    }

    pub(super) fn failure(&self, doing: &str, code: Code) -> Error {
        self.client.failure(doing, &KafkaError::AdminOp(code))
    }
}
