//! What really went wrong in a call to Kafka, and whether waiting can help.
//!
//! A wrong password or certificate fails a call as "broker transport failure"; the cause reaches
//! only the error callback. So each client keeps the last error that its callback was given.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rdkafka::ClientContext;
use rdkafka::consumer::ConsumerContext;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};

use super::sign_in;
use crate::error::{Error, Kind};

/// The broker was silent, or left with the request in hand.
pub(super) const UNANSWERED: [Code; 3] = [
    Code::OperationTimedOut,
    Code::TimedOutQueue,
    Code::BrokerTransportFailure,
];

/// How librdkafka words a broker's refusal of our credentials.
const REFUSALS: [&str; 3] = [
    "SASL authentication error",
    "Unsupported SASL mechanism",
    "OAUTHBEARER authentication failed",
];

/// The last error that a client reported outside any call.
#[derive(Clone, Default)]
pub(super) struct ClientErrors(Arc<Mutex<Option<(Code, String)>>>);

impl ClientErrors {
    fn last(&self) -> MutexGuard<'_, Option<(Code, String)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn clear(&self) {
        *self.last() = None;
    }

    /// The code of a refusal that makes waiting pointless. A broker that goes away during a
    /// handshake gives the same codes, so the words decide.
    pub(super) fn refusal(&self) -> Option<Code> {
        let (code, reason) = self.last().clone()?;
        let is_refused = match code {
            Code::Authentication if reason.contains("Broker transport failure") => false,
            Code::Authentication => REFUSALS.iter().any(|words| reason.contains(words)),
            Code::SSL => reason.contains("certificate"),
            _ => false,
        };
        is_refused.then_some(code)
    }

    pub(super) fn explain(&self, brokers: &str, doing: &str, error: &KafkaError) -> Error {
        let (kind, remedy) = match self.refusal() {
            // A token that has expired is refused in the same words.
            Some(_) if sign_in::may_have_lapsed() => UNREACHABLE,
            Some(_) => (
                Kind::Fatal,
                "check the credentials and certificates in kafka.properties",
            ),
            None => classify(code_of(error)),
        };
        let detail = match (sign_in::last_failure(), &*self.last()) {
            (Some(no_token), _) => format!(" ({no_token})"),
            (None, Some((_, reason))) => format!(" ({reason})"),
            (None, None) => String::new(),
        };
        kind.error(format!(
            "Kafka at {brokers}: cannot {doing}: {error}{detail}; {remedy}"
        ))
    }
}

impl ClientContext for ClientErrors {
    fn error(&self, error: KafkaError, reason: &str) {
        match error.rdkafka_error_code() {
            // These only sum up what an earlier error has explained, or are no trouble at all.
            None | Some(Code::AllBrokersDown | Code::PartitionEOF) => {}
            Some(code) => *self.last() = Some((code, reason.to_owned())),
        }
    }
}

impl ConsumerContext for ClientErrors {}

pub(super) fn code_of(error: &KafkaError) -> Code {
    match error {
        KafkaError::Transaction(error) => error.code(),
        KafkaError::AdminOp(code) => *code,
        other => other.rdkafka_error_code().unwrap_or(Code::Unknown),
    }
}

/// Whether a request for offsets may have failed for a leader that has left, or a new partition.
pub(super) fn suggests_stale_metadata(code: Code) -> bool {
    UNANSWERED.contains(&code) || code == Code::UnknownPartition
}

const UNREACHABLE: (Kind, &str) = (
    Kind::Kafka,
    "check kafka.brokers, and that the cluster is up",
);

/// The kind of failure, and its remedy.
fn classify(code: Code) -> (Kind, &'static str) {
    match code {
        Code::Fenced | Code::ProducerFenced | Code::InvalidProducerEpoch => (
            Kind::Fenced,
            "this instance was fenced: another with the same name has taken over, \
             or a transaction outlasted transaction.timeout.ms",
        ),
        Code::TopicAuthorizationFailed
        | Code::GroupAuthorizationFailed
        | Code::ClusterAuthorizationFailed
        | Code::TransactionalIdAuthorizationFailed => {
            (Kind::Fatal, "grant the ACLs that `strandline check` lists")
        }
        // Brokers that are restarting do not count.
        Code::InvalidReplicationFactor => (
            Kind::Kafka,
            "if all brokers are up, lower kafka.replication_factor to their number",
        ),
        Code::UnsupportedCompressionType | Code::UnsupportedForMessageFormat => (
            Kind::Fatal,
            "set compression.type in kafka.properties to one that the service takes, such as gzip",
        ),
        Code::InvalidConfig
        | Code::InvalidTopic
        | Code::PolicyViolation
        | Code::InvalidTransactionTimeout
        | Code::MessageSizeTooLarge
        | Code::MessageBatchTooLarge
        | Code::InvalidRecord
        | Code::UnsupportedVersion => (
            Kind::Fatal,
            "check [kafka] against the cluster's and the topic's limits",
        ),
        _ => UNREACHABLE,
    }
}
