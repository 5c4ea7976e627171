//! Creates missing topics, and checks the settings of those that exist.

use std::collections::BTreeMap;
use std::time::Duration;

use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};

use super::client::{ClientErrors, Settings};
use super::reader::MetadataClient;
use super::topics::{self, TopicSpec};
use crate::error::{Error, Kind, Result};
use crate::retry::{Attempt, Backoff, retry};

pub(super) struct Admin {
    settings: Settings,
    client: AdminClient<ClientErrors>,
}

impl Admin {
    pub(super) fn new(settings: &Settings) -> Result<Self> {
        Ok(Self { settings: settings.clone(), client: settings.create(&[], &[], ClientErrors::default())? })
    }

    /// Returns the largest record that each topic takes from us.
    pub(super) fn provide(&self, metadata: &MetadataClient, specs: &[TopicSpec]) -> Result<Vec<usize>> {
        if specs.is_empty() {
            return Ok(Vec::new());
        }
        let names: Vec<_> = specs.iter().map(|spec| spec.name.as_str()).collect();
        let mut existing = metadata.find(&names)?;
        let missing: Vec<_> = specs.iter().filter(|spec| !existing.contains_key(&spec.name)).collect();
        self.create(&missing)?;
        // Brokers learn of a new topic a moment after it is created; until then it has no settings.
        let settings = retry(Backoff::Fixed(Duration::from_millis(5)), |retries| {
            if retries.count() > 0 {
                existing = metadata.find(&names)?;
            }
            let settings = self.settings_of(&names)?;
            let unknown = names
                .iter()
                .zip(&settings)
                .find(|(name, settings)| settings.is_empty() || !existing.contains_key(**name));
            let Some((name, _)) = unknown else { return Ok(Attempt::Done(settings)) };
            let is_new = missing.iter().any(|spec| spec.name == *name);
            if is_new && retries.elapsed() < self.settings.timeout {
                return Ok(Attempt::Again);
            }
            Err(self.failure(&format!("read the settings of the topic {name}"), Code::TopicAuthorizationFailed))
        })?;
        let limits = specs.iter().zip(settings).map(|(spec, settings)| {
            spec.check(existing[&spec.name].partitions, &settings)?;
            Ok(topics::record_limit(self.settings.config(), &settings))
        });
        limits.collect()
    }

    fn create(&self, specs: &[&TopicSpec]) -> Result<()> {
        let Some(first) = specs.first() else { return Ok(()) };
        if !self.settings.config().kafka.create_topics {
            return Err(Kind::Fatal.error(format!(
                "the topic {} does not exist, and create_topics is false; create it with `{}` (`strandline check` lists all that are missing)",
                first.name,
                first.recipe()
            )));
        }
        let refusal = self.refusals(specs, self.options())?.into_iter().next();
        refusal.map_or(Ok(()), |(topic, code)| Err(self.failure(&format!("create the topic {topic}"), code)))
    }

    /// The topics that the cluster would not create. It only validates the request.
    pub(super) fn rehearse(&self, specs: &[&TopicSpec]) -> Result<Vec<(String, Code)>> {
        self.refusals(specs, self.options().validate_only(true))
    }

    fn refusals(&self, specs: &[&TopicSpec], options: AdminOptions) -> Result<Vec<(String, Code)>> {
        let replication = self.settings.config().kafka.replication_factor.unwrap_or(-1);
        let topics = specs.iter().map(|spec| {
            let topic = NewTopic::new(&spec.name, spec.partitions, TopicReplication::Fixed(replication));
            spec.settings.iter().fold(topic, |topic, (name, value)| topic.set(name, value))
        });
        let outcomes = self.wait("create topics", self.client.create_topics(&topics.collect::<Vec<_>>(), &options))?;
        Ok(outcomes.into_iter().filter_map(Result::err).filter(|(_, code)| *code != Code::TopicAlreadyExists).collect())
    }

    /// Each topic's settings. They are empty if the topic is missing, or we may not describe it.
    pub(super) fn settings_of(&self, topics: &[&str]) -> Result<Vec<BTreeMap<String, String>>> {
        let resources: Vec<_> = topics.iter().map(|topic| ResourceSpecifier::Topic(topic)).collect();
        let described =
            self.wait("read the topics' settings", self.client.describe_configs(&resources, &self.options()))?;
        let settings = described.into_iter().map(|resource| {
            let entries = resource.into_iter().flat_map(|resource| resource.entries);
            entries.filter_map(|entry| Some((entry.name, entry.value?))).collect()
        });
        Ok(settings.collect())
    }

    fn options(&self) -> AdminOptions {
        let timeout = Some(self.settings.timeout.min(Duration::from_secs(3600)));
        AdminOptions::new().request_timeout(timeout).operation_timeout(timeout)
    }

    fn wait<T>(&self, doing: &str, answer: impl Future<Output = Result<T, KafkaError>>) -> Result<T> {
        let runtime =
            tokio::runtime::Builder::new_current_thread().build().map_err(|cause| Kind::Fatal.error(cause))?;
        runtime.block_on(answer).map_err(|error| self.settings.failure(doing, &error, self.client.inner().context()))
    }

    pub(super) fn failure(&self, doing: &str, code: Code) -> Error {
        self.settings.failure(doing, &KafkaError::AdminOp(code), self.client.inner().context())
    }
}
