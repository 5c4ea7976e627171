//! Asks the cluster what it has and what it would allow.
//!
//! Invariant: nothing here changes the cluster, joins the group or takes the transactional id.

use std::collections::BTreeMap;
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};

use super::admin::{Admin, Creation};
use super::client::{ClientErrors, Settings, SignedIn};
use super::describe::{Access, Answer, Request};
use super::topics::{TopicSettings, TopicSpec};
use crate::error::{Error, Result, some_of};
use crate::retry::{Attempt, Backoff, retry};
use crate::stop;

const TICK: Duration = Duration::from_millis(100);
const FIRST_TIMEOUT: Duration = Duration::from_secs(1);
/// A new cluster elects its coordinator when it is first asked, and a restarted broker has to load its groups.
const NO_COORDINATOR_YET: [Code; 4] =
    [Code::NotCoordinator, Code::CoordinatorNotAvailable, Code::CoordinatorLoadInProgress, Code::OperationTimedOut];

pub(crate) enum Presence {
    Missing,
    /// No ACL lets us see whether it exists.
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

pub(crate) struct Survey {
    settings: Settings,
    client: SignedIn<BaseConsumer<ClientErrors>>,
    admin: Admin,
}

impl Survey {
    pub(crate) fn new(settings: &Settings) -> Result<Self> {
        let client = settings.create(&[], &[], ClientErrors::default())?;
        Ok(Self { settings: settings.clone(), client, admin: Admin::new(settings)? })
    }

    /// By name. None may be named twice.
    pub(crate) fn topics(&self, names: &[&str]) -> Result<BTreeMap<String, Presence>> {
        let answer = self
            .wait(&Request::topic_access(self.client.client(), names, self.settings.timeout))?
            .map_err(|code| self.failure("look topics up", code))?;
        let present: Vec<_> =
            answer.iter().filter(|(_, found)| found.is_ok()).map(|(topic, _)| topic.as_str()).collect();
        let mut settings =
            if present.is_empty() { None } else { self.admin.settings_of(&present)? }.into_iter().flatten();
        let presence = answer.into_iter().map(|(topic, found)| match found {
            Ok(access) => {
                let settings = settings.next();
                let needs = [
                    ("Read", access.denies_read()),
                    ("Write", access.denies_write()),
                    ("DescribeConfigs", settings.as_ref().is_some_and(TopicSettings::is_empty)),
                ];
                let denied = needs.into_iter().filter(|(_, denied)| *denied).map(|(operation, _)| operation).collect();
                Ok((topic, Presence::Present { partitions: access.size, settings, denied }))
            }
            Err(Code::UnknownTopicOrPartition) => Ok((topic, Presence::Missing)),
            Err(Code::TopicAuthorizationFailed) => Ok((topic, Presence::Hidden)),
            Err(code) => Err(self.failure(&format!("look up the topic {topic}"), code)),
        });
        presence.collect()
    }

    /// All that we may see, in order.
    pub(crate) fn topic_names(&self) -> Result<Vec<String>> {
        let metadata = self.client.fetch_metadata(None, self.settings.timeout);
        while self.client.poll(Duration::ZERO).is_some() {}
        let metadata =
            metadata.map_err(|error| self.settings.failure("list the topics", &error, self.client.context()))?;
        let mut names: Vec<_> = metadata.topics().iter().map(|topic| topic.name().to_owned()).collect();
        names.sort_unstable();
        Ok(names)
    }

    /// Why the cluster would not create these topics: one error for each cause. And the topics that it would give other settings.
    pub(crate) fn validate_creation(&self, specs: &[&TopicSpec]) -> Result<(Vec<Error>, Vec<TopicSpec>)> {
        if specs.is_empty() {
            return Ok(Default::default());
        }
        let Creation { adapted, refusals } = self.admin.attempt(specs, true)?;
        let mut causes = BTreeMap::new();
        for (topic, code) in refusals {
            causes.entry(code as i32).or_insert((code, Vec::new())).1.push(topic);
        }
        let errors = causes
            .into_values()
            .map(|(code, topics)| self.admin.failure(&format!("create {}", some_of(&topics)), code));
        Ok((errors.collect(), adapted))
    }

    /// The connector's consumer group; `None` if no ACL lets us see it.
    pub(crate) fn group(&self) -> Result<Option<Group>> {
        let name = &self.settings.names.identity;
        retry(Backoff::Fixed(TICK), |retries| {
            // librdkafka stops asking for a coordinator after three refusals, and only waits from then on.
            let time_left = self.settings.timeout.saturating_sub(retries.elapsed());
            let timeout = retries.elapsed().max(FIRST_TIMEOUT).min(time_left).max(TICK);
            let answer = self.wait(&Request::group_access(self.client.client(), name, timeout))?;
            let found =
                |answer: Answer<_>| answer.into_iter().next().map_or(Err(Code::GroupIdNotFound), |(_, found)| found);
            let group = match answer.and_then(found) {
                Ok(access) => Some(Group { members: access.size, readable: !access.denies_read() }),
                Err(Code::GroupIdNotFound) => Some(Group { members: 0, readable: true }),
                Err(Code::GroupAuthorizationFailed) => None,
                Err(code) if NO_COORDINATOR_YET.contains(&code) && retries.elapsed() < self.settings.timeout => {
                    return Ok(Attempt::Again);
                }
                Err(code) => return Err(self.failure("look up the consumer group", code)),
            };
            Ok(Attempt::Done(group))
        })
    }

    /// The request's own outcome, unless we are refused or stopped before it has one.
    fn wait(&self, request: &Request<Access>) -> Result<Result<Answer<Access>, Code>> {
        loop {
            let answer = request.poll(TICK);
            // Only this serves the error callback, where a refused password is told.
            while self.client.poll(Duration::ZERO).is_some() {}
            match answer {
                Some(answer) => return Ok(answer),
                None if self.client.context().is_refused() => {
                    return Err(self.failure("connect", Code::BrokerTransportFailure));
                }
                None => stop::check()?,
            }
        }
    }

    fn failure(&self, doing: &str, code: Code) -> Error {
        self.settings.failure(doing, &KafkaError::MetadataFetch(code), self.client.context())
    }
}
