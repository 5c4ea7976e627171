//! What all our Kafka clients share: settings, and errors that say what really went wrong.
//!
//! A wrong password or certificate fails a call as "broker transport failure"; the cause reaches only the
//! error callback. So each client keeps the last thing it was told there.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use rdkafka::admin::AdminClient;
use rdkafka::bindings::rd_kafka_t;
use rdkafka::client::Client;
use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::producer::{BaseProducer, FutureProducer, Producer, ProducerContext};
use rdkafka::{ClientConfig, ClientContext};

use super::sign_in::{self, Issuer, Lease, oidc};
use super::topics::Names;
use crate::config::Config;
use crate::error::{Error, Kind, Result};

#[derive(Clone)]
pub(crate) struct Settings {
    config: Arc<Config>,
    pub(super) names: Names,
    /// How long a broker may be silent.
    pub(super) timeout: Duration,
}

impl Settings {
    pub(crate) fn new(config: &Arc<Config>, timeout: Duration) -> Self {
        Self { config: config.clone(), names: Names::of(&config.name), timeout }
    }

    pub(crate) fn config(&self) -> &Config {
        &self.config
    }

    /// A client with `defaults`, then the user's properties, then the settings that we depend on.
    pub(super) fn create<T, C>(
        &self,
        defaults: &[(&str, &str)],
        fixed: &[(&str, &str)],
        context: C,
    ) -> Result<SignedIn<T>>
    where
        C: ClientContext,
        T: FromClientConfigAndContext<C> + Native,
    {
        let issuer = Issuer::of(&self.config.kafka)?;
        let client: T =
            self.create_unsigned(&[&self.sasl_defaults(issuer.is_some()), defaults].concat(), fixed, context)?;
        // SAFETY: `SignedIn` drops the lease before the client, and never gives the client away.
        #[allow(unsafe_code)]
        let lease = issuer.map(|issuer| unsafe { issuer.serve(client.native(), self.timeout) }).transpose()?;
        Ok(SignedIn { _lease: lease, client })
    }

    /// What a token implies, unless the user has set it under either of its names.
    fn sasl_defaults(&self, has_token: bool) -> Vec<(&'static str, &'static str)> {
        let is_set = |name: &str| self.config.kafka.properties.keys().any(|written| written.starts_with(name));
        let defaults = [("security.protocol", "SASL_SSL"), ("sasl.mechanism", "OAUTHBEARER")];
        defaults.into_iter().filter(|(name, _)| has_token && !is_set(name)).collect()
    }

    fn create_unsigned<T, C>(&self, defaults: &[(&str, &str)], fixed: &[(&str, &str)], context: C) -> Result<T>
    where
        C: ClientContext,
        T: FromClientConfigAndContext<C>,
    {
        let common = [
            ("client.id", self.names.identity.as_str()),
            ("socket.keepalive.enable", "true"),
            ("retry.backoff.ms", "10"),
            // Half of this is also the least time between two of a client's first connections.
            ("reconnect.backoff.ms", "20"),
            ("reconnect.backoff.max.ms", "2000"),
            ("enable.metrics.push", "false"),
        ];
        // A connection is dropped only when a request on it times out. Transactions have a limit of their own.
        let silence = self.timeout.as_millis().clamp(1000, 300_000).to_string();
        let is_transactional = fixed.iter().any(|(name, _)| *name == "transactional.id");
        let deadline = (!is_transactional).then_some(("socket.timeout.ms", silence.as_str()));
        let properties = self.config.kafka.properties.iter().map(|(name, value)| (name.as_str(), value.expose()));
        let properties = properties.filter(|(name, _)| !oidc::PROPERTIES.contains(name));
        let required =
            [("bootstrap.servers", self.config.kafka.brokers.as_str()), ("allow.auto.create.topics", "false")];
        let all = common
            .into_iter()
            .chain(deadline)
            .chain(defaults.iter().copied())
            .chain(properties)
            .chain(required)
            .chain(fixed.iter().copied());
        let mut client_config: ClientConfig = all.map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
        // Log lines overtake errors in the client's queue, and a failing handshake writes them faster than we poll.
        client_config.set_log_level(RDKafkaLogLevel::Emerg);
        client_config.create_with_context(context).map_err(|error| {
            // The other variant quotes the value, which may be a secret.
            let cause = match error {
                KafkaError::ClientConfig(_, _, name, _) => format!("{name} has a value that librdkafka refuses"),
                other => other.to_string(),
            };
            Kind::Config.error(format!("kafka.properties: {cause}"))
        })
    }

    /// A client sends its administrative requests to one broker, and waits for that even when it has left.
    /// Only an answer about metadata, which any broker gives, names another.
    pub(super) fn choose_broker_again<C: ClientContext>(&self, client: &Client<C>) {
        let _ = client.fetch_metadata(Some(&self.names.state), Duration::from_secs(1));
    }

    pub(super) fn failure(&self, doing: &str, error: &KafkaError, errors: &ClientErrors) -> Error {
        let code = match error {
            KafkaError::Transaction(error) => Some(error.code()),
            KafkaError::AdminOp(code) => Some(*code),
            other => other.rdkafka_error_code(),
        };
        let last_error = errors.last();
        let no_token = sign_in::last_failure();
        let refusal = last_error.as_ref().map(|(code, _)| *code).filter(|_| errors.is_refused());
        let (kind, remedy) = match refusal.or(code) {
            Some(Code::Fenced | Code::ProducerFenced | Code::InvalidProducerEpoch) => (
                Kind::Fenced,
                "this instance was fenced: another with the same name has taken over, or a transaction outlasted transaction.timeout.ms",
            ),
            // A handshake that is cut short has the same codes, and so has a token that has expired.
            Some(Code::Authentication | Code::SaslAuthenticationFailed | Code::SSL)
                if errors.is_refused() && !sign_in::may_have_lapsed() =>
            {
                (Kind::Fatal, "check the credentials and certificates in kafka.properties")
            }
            Some(
                Code::TopicAuthorizationFailed
                | Code::GroupAuthorizationFailed
                | Code::ClusterAuthorizationFailed
                | Code::TransactionalIdAuthorizationFailed,
            ) => (Kind::Fatal, "grant the ACLs that `strandline check` lists"),
            // Brokers that are restarting do not count.
            Some(Code::InvalidReplicationFactor) => {
                (Kind::Kafka, "if all brokers are up, lower kafka.replication_factor to their number")
            }
            Some(Code::UnsupportedCompressionType | Code::UnsupportedForMessageFormat) => {
                (Kind::Fatal, "set compression.type in kafka.properties to one that the service takes, such as gzip")
            }
            Some(
                Code::InvalidConfig
                | Code::InvalidTopic
                | Code::PolicyViolation
                | Code::InvalidTransactionTimeout
                | Code::MessageSizeTooLarge
                | Code::MessageBatchTooLarge
                | Code::InvalidRecord
                | Code::UnsupportedVersion,
            ) => (Kind::Fatal, "check [kafka] against the cluster's and the topic's limits"),
            _ => (Kind::Kafka, "check kafka.brokers, and that the cluster is up"),
        };
        let detail = no_token.map(|failure| failure.message).or(last_error.map(|(_, reason)| reason));
        let detail = detail.map(|detail| format!(" ({detail})")).unwrap_or_default();
        kind.error(format!("Kafka at {}: cannot {doing}: {error}{detail}; {remedy}", self.config.kafka.brokers))
    }
}

/// A client that is given tokens for as long as it lives, if the configuration asks for those.
pub(super) struct SignedIn<T> {
    /// First, so that it is dropped first.
    _lease: Option<Lease>,
    client: T,
}

impl<T> std::ops::Deref for SignedIn<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.client
    }
}

/// librdkafka's own handle of a client.
pub(super) trait Native {
    fn native(&self) -> *mut rd_kafka_t;
}

impl Native for AdminClient<ClientErrors> {
    fn native(&self) -> *mut rd_kafka_t {
        self.inner().native_ptr()
    }
}

impl Native for BaseConsumer<ClientErrors> {
    fn native(&self) -> *mut rd_kafka_t {
        self.client().native_ptr()
    }
}

impl Native for FutureProducer<ClientErrors> {
    fn native(&self) -> *mut rd_kafka_t {
        self.client().native_ptr()
    }
}

impl<C: ProducerContext> Native for BaseProducer<C> {
    fn native(&self) -> *mut rd_kafka_t {
        self.client().native_ptr()
    }
}

/// The last error that a client reported outside any call.
#[derive(Clone, Default)]
pub(crate) struct ClientErrors(Arc<Mutex<Option<(Code, String)>>>);

impl ClientErrors {
    fn last(&self) -> Option<(Code, String)> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Whether waiting longer is pointless. A broker that goes away during a handshake also gives these codes.
    pub(super) fn is_refused(&self) -> bool {
        self.last().is_some_and(|(code, reason)| match code {
            Code::Authentication if reason.contains("Broker transport failure") => false,
            Code::Authentication => {
                ["SASL authentication error", "Unsupported SASL mechanism", "OAUTHBEARER authentication failed"]
                    .iter()
                    .any(|words| reason.contains(words))
            }
            Code::SSL => reason.contains("certificate"),
            _ => false,
        })
    }

    pub(super) fn clear(&self) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = None;
    }
}

impl ClientContext for ClientErrors {
    fn error(&self, error: KafkaError, reason: &str) {
        // These two only sum up what an earlier error has explained, or are no trouble at all.
        if let Some(code) =
            error.rdkafka_error_code().filter(|code| ![Code::AllBrokersDown, Code::PartitionEOF].contains(code))
        {
            *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Some((code, reason.to_owned()));
        }
    }
}

impl rdkafka::consumer::ConsumerContext for ClientErrors {}
