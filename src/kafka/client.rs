//! Makes our Kafka clients, each with the same settings and the same way to sign in.
//!
//! Invariant: the user's properties override our defaults, and never a setting that we depend on.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use rdkafka::admin::AdminClient;
use rdkafka::client::Client;
use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::producer::{BaseProducer, FutureProducer, Producer, ProducerContext};
use rdkafka::{ClientConfig, ClientContext};

use super::failure::ClientErrors;
use super::sign_in::{Issuer, Lease, oidc};
use super::topics::Names;
use crate::config::Config;
use crate::error::{Error, Kind, Result};

/// How long a call waits before it looks at the stop signal and at its deadline.
pub(super) const TICK: Duration = Duration::from_millis(100);
/// For a look-up that only saves time.
pub(super) const LOOK_UP: Duration = Duration::from_secs(1);

const COMMON_DEFAULTS: &Properties = &[
    ("socket.keepalive.enable", "true"),
    ("retry.backoff.ms", "10"),
    // Half of this is also the least time between two of a client's first connections.
    ("reconnect.backoff.ms", "20"),
    ("reconnect.backoff.max.ms", "2000"),
    ("enable.metrics.push", "false"),
];
const TOKEN_DEFAULTS: &Properties = &[
    ("security.protocol", "SASL_SSL"),
    ("sasl.mechanism", "OAUTHBEARER"),
];

type Properties<'a> = [(&'a str, &'a str)];

#[derive(Clone)]
pub(crate) struct KafkaSettings {
    config: Arc<Config>,
    pub(super) names: Names,
    pub(super) transactional_id: String,
    /// How long a broker may be silent.
    pub(crate) timeout: Duration,
}

impl KafkaSettings {
    pub(crate) fn new(config: &Arc<Config>, timeout: Duration) -> Self {
        Self {
            config: config.clone(),
            names: Names::of(&config.name),
            transactional_id: Names::of(&config.name).identity,
            timeout,
        }
    }

    /// A subscriber's transactions fence only others of its name, and never the connector's.
    pub(crate) fn for_subscriber(mut self, name: &str) -> Self {
        self.transactional_id = format!("{}.{name}", self.names.identity);
        self
    }

    pub(crate) fn config(&self) -> &Config {
        &self.config
    }

    /// A client with `defaults`, then the user's properties, then the `fixed` ones.
    pub(super) fn create<T, C>(
        &self,
        defaults: &Properties,
        fixed: &Properties,
    ) -> Result<KafkaClient<T>>
    where
        C: ClientContext + From<ClientErrors>,
        T: FromClientConfigAndContext<C> + Wrapper,
    {
        let issuer = Issuer::of(&self.config.kafka)?;
        let errors = ClientErrors::default();
        let properties = self.properties(defaults, fixed, issuer.as_ref());
        let client: T = properties
            .create_with_context(errors.clone().into())
            .map_err(refused_property)?;
        let handle = client.base().native_ptr();
        // SAFETY: `KafkaClient` drops the lease before the client, and never gives the client away.
        #[allow(unsafe_code)]
        let lease = issuer.map(|issuer| unsafe { issuer.serve(handle, self.timeout) });
        Ok(KafkaClient {
            _lease: lease.transpose()?,
            client,
            settings: self.clone(),
            errors,
        })
    }

    fn properties(
        &self,
        defaults: &Properties,
        fixed: &Properties,
        issuer: Option<&Issuer>,
    ) -> ClientConfig {
        let users = &self.config.kafka.properties;
        let mut all = ClientConfig::new();
        all.set("client.id", &self.names.identity);
        // A connection is dropped only when a request on it times out. Transactions have a limit of
        // their own.
        if !fixed.iter().any(|(name, _)| *name == "transactional.id") {
            let silence = self.timeout.as_millis().clamp(1000, 300_000);
            all.set("socket.timeout.ms", silence.to_string());
        }
        for &(name, value) in TOKEN_DEFAULTS {
            // `sasl.mechanisms` is another name for the mechanism.
            if issuer.is_some() && !users.keys().any(|written| written.starts_with(name)) {
                all.set(name, value);
            }
        }
        for &(name, value) in COMMON_DEFAULTS.iter().chain(defaults) {
            all.set(name, value);
        }
        for (name, value) in users {
            if !oidc::PROPERTIES.contains(&name.as_str()) {
                all.set(name, value.expose());
            }
        }
        all.set("bootstrap.servers", &self.config.kafka.brokers);
        all.set("allow.auto.create.topics", "false");
        for &(name, value) in fixed {
            all.set(name, value);
        }
        // Log lines overtake errors in the client's queue, and a failing handshake writes them
        // faster than we poll.
        all.set_log_level(RDKafkaLogLevel::Emerg);
        all
    }
}

fn refused_property(error: KafkaError) -> Error {
    let cause = match error {
        // This error's own text quotes the value, which may be a secret.
        KafkaError::ClientConfig(_, _, name, _) => {
            format!("{name} has a value that librdkafka refuses")
        }
        other => other.to_string(),
    };
    Kind::Config.error(format!("kafka.properties: {cause}"))
}

/// One of `rdkafka`'s clients. It is given tokens for as long as it lives, if the configuration
/// asks for those.
pub(super) struct KafkaClient<T: Wrapper> {
    /// First, so that it is dropped first.
    _lease: Option<Lease>,
    client: T,
    pub(super) settings: KafkaSettings,
    pub(super) errors: ClientErrors,
}

pub(super) type KafkaConsumer = KafkaClient<BaseConsumer<ClientErrors>>;

impl<T: Wrapper> KafkaClient<T> {
    pub(super) fn failure(&self, doing: &str, error: &KafkaError) -> Error {
        let brokers = &self.settings.config.kafka.brokers;
        self.errors.explain(brokers, doing, error)
    }

    /// Asks any broker about the topic, and returns its number of partitions. Left to itself, a
    /// client goes on for five minutes with the partitions that it first saw, and with a leader
    /// that has left.
    pub(super) fn look_up(&self, topic: &str) -> Option<usize> {
        let metadata = self.base().fetch_metadata(Some(topic), LOOK_UP).ok()?;
        Some(metadata.topics().first()?.partitions().len())
    }

    /// Looks each topic up once, until a look-up fails.
    pub(super) fn look_up_all<'a>(&self, topics: impl Iterator<Item = &'a str>) {
        for topic in BTreeSet::from_iter(topics) {
            if self.look_up(topic).is_none() {
                break;
            }
        }
    }

    /// A client sends its administrative requests to one broker, and waits for that broker even
    /// when it has left. Any look-up names another.
    pub(super) fn choose_broker_again(&self) {
        self.look_up(&self.settings.names.state);
    }
}

impl<T: Wrapper> Drop for KafkaClient<T> {
    fn drop(&mut self) {
        self.client.close();
    }
}

impl<T: Wrapper> std::ops::Deref for KafkaClient<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.client
    }
}

/// Each kind of client in `rdkafka` wraps one base, and has its own way to it.
pub(super) trait Wrapper {
    fn base(&self) -> &Client<impl ClientContext>;
    fn close(&self) {}
}

impl Wrapper for AdminClient<ClientErrors> {
    fn base(&self) -> &Client<impl ClientContext> {
        self.inner()
    }
}

impl Wrapper for BaseConsumer<ClientErrors> {
    fn base(&self) -> &Client<impl ClientContext> {
        self.client()
    }

    /// The wrapper's own drop does the same, but in steps of 100 ms.
    fn close(&self) {
        if self.close_queue().is_ok() {
            while !self.closed() {
                self.poll(Duration::from_millis(1));
            }
        }
    }
}

impl Wrapper for FutureProducer<ClientErrors> {
    fn base(&self) -> &Client<impl ClientContext> {
        self.client()
    }
}

impl<C: ProducerContext> Wrapper for BaseProducer<C> {
    fn base(&self) -> &Client<impl ClientContext> {
        self.client()
    }
}
