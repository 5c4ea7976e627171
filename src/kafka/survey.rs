//! Asks the cluster what it has and what it would allow.
//!
//! Invariant: nothing here changes the cluster, joins the group or takes the transactional id.

use std::collections::BTreeMap;
use std::time::Duration;

use rdkafka::error::RDKafkaErrorCode as Code;

use super::admin::{Admin, Creation, CreationMode};
use super::client::{KafkaSettings, TICK};
use super::describe::{Inquiry, TopicOrGroup};
use super::metadata::{End, MetadataClient};
use super::topics::{TopicSettings, TopicSpec};
use crate::error::{Error, Result, some_of};
use crate::retry::{Attempt, Backoff, retry};

const FIRST_TIMEOUT: Duration = Duration::from_secs(1);
/// A new cluster elects its coordinator when it is first asked, and a restarted broker has to load
/// its groups.
const NO_COORDINATOR_YET: [Code; 4] = [
    Code::NotCoordinator,
    Code::CoordinatorNotAvailable,
    Code::CoordinatorLoadInProgress,
    Code::OperationTimedOut,
];

pub(crate) enum Presence {
    Missing,
    /// No ACL lets us see whether the topic exists.
    Hidden,
    Present {
        partitions: usize,
        /// Empty if we may not read them. `None` if the broker tells nobody.
        settings: Option<TopicSettings>,
        /// The operations that the connector needs and its ACLs deny, as `kafka-acls` names them.
        denied: Vec<&'static str>,
    },
}

pub(crate) struct Group {
    /// The replicas of `run`. One that has ended counts until its session expires.
    pub(crate) members: usize,
    pub(crate) readable: bool,
}

impl Presence {
    fn of(topic: &TopicOrGroup, settings: Option<TopicSettings>) -> Self {
        let mut denied = Vec::new();
        if topic.denies_read() {
            denied.push("Read");
        }
        if topic.denies_write() {
            denied.push("Write");
        }
        if settings.as_ref().is_some_and(TopicSettings::is_empty) {
            denied.push("DescribeConfigs");
        }
        Self::Present {
            partitions: topic.size,
            settings,
            denied,
        }
    }
}

pub(crate) struct KafkaSurvey {
    metadata: MetadataClient,
    admin: Admin,
    group: String,
}

impl KafkaSurvey {
    pub(crate) fn new(settings: &KafkaSettings) -> Result<Self> {
        Ok(Self {
            metadata: MetadataClient::new(settings, End::Stable)?,
            admin: Admin::new(settings)?,
            group: settings.names.identity.clone(),
        })
    }

    /// By name. No topic may be named twice.
    pub(crate) fn topics(&self, names: &[&str]) -> Result<BTreeMap<String, Presence>> {
        let metadata = &self.metadata;
        let answers = metadata.describe(Inquiry::TopicsWithAccess, names, metadata.timeout)?;
        let answers = answers.map_err(|code| metadata.failure("look topics up", code))?;
        let present = answers.iter().filter(|(_, answer)| answer.is_ok());
        let present: Vec<_> = present.map(|(topic, _)| topic.as_str()).collect();
        let mut settings = self.admin.settings_of(&present)?.into_iter().flatten();
        let mut topics = BTreeMap::new();
        for (topic, answer) in answers {
            let presence = match answer {
                Ok(described) => Presence::of(&described, settings.next()),
                Err(Code::UnknownTopicOrPartition) => Presence::Missing,
                Err(Code::TopicAuthorizationFailed) => Presence::Hidden,
                Err(code) => {
                    return Err(metadata.failure(&format!("look up the topic {topic}"), code));
                }
            };
            topics.insert(topic, presence);
        }
        Ok(topics)
    }

    /// All topics that we may see, in order.
    pub(crate) fn topic_names(&self) -> Result<Vec<String>> {
        self.metadata.topic_names()
    }

    /// One error for each cause for which the cluster would not create these topics, and the topics
    /// that the cluster would give other settings.
    pub(crate) fn validate_creation(
        &self,
        specs: &[&TopicSpec],
    ) -> Result<(Vec<Error>, Vec<TopicSpec>)> {
        let Creation { adapted, refusals } =
            self.admin.try_creating(specs, CreationMode::Validate)?;
        let mut causes = BTreeMap::new();
        for (topic, code) in refusals {
            let (_, topics) = causes.entry(code as i32).or_insert((code, Vec::new()));
            topics.push(topic);
        }
        let mut errors = Vec::new();
        for (code, topics) in causes.into_values() {
            let doing = format!("create {}", some_of(&topics));
            errors.push(self.admin.failure(&doing, code));
        }
        Ok((errors, adapted))
    }

    /// The connector's consumer group; `None` if no ACL lets us see it.
    pub(crate) fn group(&self) -> Result<Option<Group>> {
        let metadata = &self.metadata;
        retry(Backoff::Fixed(TICK), |retries| {
            // librdkafka stops asking for a coordinator after three refusals, and then only waits.
            let elapsed = retries.elapsed();
            let time_left = metadata.timeout.saturating_sub(elapsed);
            let timeout = elapsed.max(FIRST_TIMEOUT).min(time_left).max(TICK);
            let answers = metadata.describe(Inquiry::GroupsWithAccess, &[&self.group], timeout)?;
            let answer = answers.and_then(|mut all| all.pop().ok_or(Code::GroupIdNotFound)?.1);
            let has_time = retries.elapsed() < metadata.timeout;
            let (members, readable) = match answer {
                Ok(group) => (group.size, !group.denies_read()),
                Err(Code::GroupIdNotFound) => (0, true),
                Err(Code::GroupAuthorizationFailed) => return Ok(Attempt::Done(None)),
                Err(code) if NO_COORDINATOR_YET.contains(&code) && has_time => {
                    return Ok(Attempt::Again);
                }
                Err(code) => return Err(metadata.failure("look up the consumer group", code)),
            };
            Ok(Attempt::Done(Some(Group { members, readable })))
        })
    }
}
