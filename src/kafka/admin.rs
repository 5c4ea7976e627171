//! Creates missing topics, checks the settings of those that exist, and removes them.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use rdkafka::admin::{AdminClient, AdminOptions, ConfigResourceResult, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use tokio::runtime::Runtime;

use super::client::{ClientErrors, Settings, SignedIn};
use super::policy;
use super::reader::MetadataClient;
use super::topics::{self, TopicSettings, TopicSpec};
use crate::error::{Error, Kind, Result};
use crate::retry::{Attempt, Backoff, retry};

const BY_POLICY: [Code; 2] = [Code::PolicyViolation, Code::InvalidConfig];
const UNSUPPORTED: [Code; 2] = [Code::UnsupportedFeature, Code::UnsupportedVersion];
/// A controller writes a record for each topic, partition and setting. It refuses a request for over 10,000 by "policy".
const RECORDS_A_REQUEST: usize = 5000;

pub(super) struct Creation {
    /// The topics that get other settings than were asked for.
    pub(super) adapted: Vec<TopicSpec>,
    pub(super) refusals: Vec<(String, Code)>,
}

pub(super) struct Admin {
    settings: Settings,
    client: SignedIn<AdminClient<ClientErrors>>,
    runtime: Runtime,
    warned: RefCell<BTreeSet<String>>,
    /// A first cycle that failed leaves topics and no checkpoint, so only their settings tell ours from others.
    pub(super) created_by_others: RefCell<BTreeSet<String>>,
}

impl Admin {
    pub(super) fn new(settings: &Settings) -> Result<Self> {
        Ok(Self {
            settings: settings.clone(),
            client: settings.create(&[], &[], ClientErrors::default())?,
            runtime: crate::runtime::new()?,
            warned: RefCell::default(),
            created_by_others: RefCell::default(),
        })
    }

    /// Returns the largest record that each topic takes from us.
    pub(super) fn provide(&self, metadata: &MetadataClient, specs: &[TopicSpec]) -> Result<Vec<usize>> {
        if specs.is_empty() {
            return Ok(Vec::new());
        }
        let names: Vec<_> = specs.iter().map(|spec| spec.name.as_str()).collect();
        let mut existing = metadata.find(&names)?;
        let missing: Vec<_> = specs.iter().filter(|spec| !existing.contains_key(&spec.name)).collect();
        let missing_names: BTreeSet<_> = missing.iter().map(|spec| spec.name.clone()).collect();
        self.create(&missing)?;
        // Brokers learn of a new topic a moment after it is created; until then it has no settings.
        let settings = retry(Backoff::Fixed(Duration::from_millis(5)), |retries| {
            if retries.count() > 0 {
                existing = metadata.find(&names)?;
            }
            let settings = self.settings_of(&names)?;
            let is_unknown = |place: usize, name: &str| {
                !existing.contains_key(name) || settings.as_ref().is_some_and(|settings| settings[place].is_empty())
            };
            let unknown = names.iter().enumerate().find(|(place, name)| is_unknown(*place, name));
            let Some((_, name)) = unknown else { return Ok(Attempt::Done(settings)) };
            let is_new = missing_names.contains(*name);
            if is_new && retries.elapsed() < self.settings.timeout {
                return Ok(Attempt::Again);
            }
            let doing = format!("read the settings of the topic {name}");
            Err(self.failure(&doing, Code::TopicAuthorizationFailed).of_topic(name))
        })?;
        let of_topic = |place: usize| settings.as_ref().map(|settings| &settings[place]);
        for warning in topics::warnings(specs.iter().enumerate().map(|(place, spec)| (spec, of_topic(place)))) {
            if self.warned.borrow_mut().insert(warning.clone()) {
                tracing::warn!("{warning}");
            }
        }
        let limits = specs.iter().enumerate().map(|(place, spec)| {
            let settings = of_topic(place).cloned().unwrap_or_default();
            let is_ours = self.settings.config().kafka.create_topics
                && (missing_names.contains(&spec.name) || spec.is_met_by(&settings));
            if is_ours {
                self.created_by_others.borrow_mut().remove(&spec.name);
            } else {
                self.created_by_others.borrow_mut().insert(spec.name.clone());
            }
            spec.check(existing[&spec.name].partitions, &settings)?;
            Ok(topics::record_limit(self.settings.config(), &settings))
        });
        limits.collect()
    }

    fn create(&self, specs: &[&TopicSpec]) -> Result<()> {
        let Some(first) = specs.first() else { return Ok(()) };
        if !self.settings.config().kafka.create_topics {
            let error = Kind::Fatal.error(format!(
                "the topic {} does not exist, and create_topics is false; create it with `{}` (`strandline check` lists all that are missing)",
                first.name,
                first.recipe()
            ));
            return Err(error.of_topic(&first.name));
        }
        let refusal = self.attempt(specs, false)?.refusals.into_iter().next();
        refusal.map_or(Ok(()), |(topic, code)| {
            Err(self.failure(&format!("create the topic {topic}"), code).of_topic(&topic))
        })
    }

    /// Creates the topics, with the nearest settings where a policy refuses ours. Or it only has that validated.
    pub(super) fn attempt(&self, specs: &[&TopicSpec], is_dry_run: bool) -> Result<Creation> {
        let options = || self.options().validate_only(is_dry_run);
        let mut refusals = self.refusals(specs, options())?;
        let by_policy: Vec<_> =
            refusals.extract_if(.., |(_, code)| BY_POLICY.contains(code)).map(|(topic, _)| topic).collect();
        let is_allowed = |spec: &TopicSpec| match self.refusals(&[spec], self.options().validate_only(true))?.pop() {
            Some((topic, code)) if !BY_POLICY.contains(&code) => {
                Err(self.failure(&format!("create the topic {topic}"), code))
            }
            refusal => Ok(refusal.is_none()),
        };
        let mut allowed = BTreeMap::new();
        let mut adapted = Vec::new();
        for &spec in specs.iter().filter(|spec| by_policy.contains(&spec.name)) {
            if !allowed.contains_key(&spec.settings) {
                allowed.insert(&spec.settings, policy::negotiate(spec, is_allowed)?.settings);
            }
            adapted.push(TopicSpec { settings: allowed[&spec.settings].clone(), ..spec.clone() });
        }
        if !adapted.is_empty() {
            refusals.extend(self.refusals(&Vec::from_iter(&adapted), options())?);
        }
        Ok(Creation { adapted, refusals })
    }

    fn refusals(&self, specs: &[&TopicSpec], options: AdminOptions) -> Result<Vec<(String, Code)>> {
        let replication = self.settings.config().kafka.replication_factor.unwrap_or(-1);
        let topics = specs.iter().map(|spec| {
            let topic = NewTopic::new(&spec.name, spec.partitions, TopicReplication::Fixed(replication));
            spec.settings.iter().fold(topic, |topic, (name, value)| topic.set(name, value))
        });
        let topics: Vec<_> = topics.collect();
        let records = specs.iter().map(|spec| 1 + spec.partitions as usize + spec.settings.len()).max().unwrap_or(1);
        let mut outcomes = Vec::new();
        for batch in topics.chunks((RECORDS_A_REQUEST / records).max(1)) {
            outcomes.extend(self.wait("create topics", self.client.create_topics(batch, &options))?);
        }
        Ok(outcomes.into_iter().filter_map(Result::err).filter(|(_, code)| *code != Code::TopicAlreadyExists).collect())
    }

    /// Returns when the brokers no longer have them.
    pub(super) fn remove_topics(&self, metadata: &MetadataClient, topics: &[&str]) -> Result<()> {
        for batch in topics.chunks(RECORDS_A_REQUEST) {
            let outcomes = self.wait("delete topics", self.client.delete_topics(batch, &self.options()))?;
            let mut refusals = outcomes.into_iter().filter_map(Result::err);
            if let Some((topic, code)) = refusals.find(|(_, code)| *code != Code::UnknownTopicOrPartition) {
                return Err(self.refused_deletion(&format!("the topic {topic}"), code));
            }
        }
        retry(Backoff::Fixed(Duration::from_millis(5)), |retries| match metadata.find(topics)?.into_keys().next() {
            Some(_) if retries.elapsed() < self.settings.timeout => Ok(Attempt::Again),
            Some(topic) => Err(Kind::Kafka
                .error(format!("the topic {topic} was deleted, but is still there; is the connector running?"))),
            None => Ok(Attempt::Done(())),
        })
    }

    /// A service that cannot delete groups lets an empty one expire.
    pub(super) fn remove_group(self) -> Result<()> {
        let group = &self.settings.names.identity;
        let refusal = self.wait("delete the group", async {
            match self.client.delete_groups(&[group], &self.options()).await {
                Err(KafkaError::AdminOp(code)) if UNSUPPORTED.contains(&code) => Ok(Some(code)),
                outcomes => Ok(outcomes?.into_iter().find_map(Result::err).map(|(_, code)| code)),
            }
        })?;
        match refusal {
            None | Some(Code::GroupIdNotFound) => {}
            Some(code) if UNSUPPORTED.contains(&code) => {
                tracing::warn!("the brokers cannot delete the group {group}, so it stays until it expires");
                // On this path librdkafka lets go of one of its queues twice, and aborts when the client is closed.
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
        Kind::Fatal.error(format!("Kafka refuses to delete {object}: {code}; {remedy}, and run this again"))
    }

    /// Each topic's settings. They are empty if the topic is missing, or we may not describe it.
    /// `None` if the broker has no such request.
    pub(super) fn settings_of(&self, topics: &[&str]) -> Result<Option<Vec<TopicSettings>>> {
        let resources: Vec<_> = topics.iter().map(|topic| ResourceSpecifier::Topic(topic)).collect();
        let described = self.wait("read the topics' settings", async {
            match self.client.describe_configs(&resources, &self.options()).await {
                Err(KafkaError::AdminOp(Code::UnsupportedFeature)) => Ok(None),
                described => described.map(Some),
            }
        })?;
        let settings = |resource: ConfigResourceResult| {
            let entries = resource.into_iter().flat_map(|resource| resource.entries);
            entries.filter_map(|entry| Some((entry.name, entry.value?))).collect()
        };
        Ok(described.map(|resources| resources.into_iter().map(settings).collect()))
    }

    fn options(&self) -> AdminOptions {
        let timeout = Some(self.settings.timeout.min(Duration::from_secs(3600)));
        AdminOptions::new().request_timeout(timeout).operation_timeout(timeout)
    }

    fn wait<T>(&self, doing: &str, answer: impl Future<Output = Result<T, KafkaError>>) -> Result<T> {
        self.runtime.block_on(answer).map_err(|error| {
            self.settings.choose_broker_again(self.client.inner());
            self.settings.failure(doing, &error, self.client.inner().context())
        })
    }

    pub(super) fn failure(&self, doing: &str, code: Code) -> Error {
        self.settings.failure(doing, &KafkaError::AdminOp(code), self.client.inner().context())
    }
}
