//! The one error type. Its message is complete (object, cause, remedy); its kind decides what happens next.

use std::fmt::Display;

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub(crate) struct Error {
    pub(crate) kind: Kind,
    pub(crate) message: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    /// The configuration is wrong, by itself or for this database.
    Config,
    /// Only an operator can put this right.
    Fatal,
    /// PostgreSQL did not answer.
    Database,
    /// Kafka did not answer, or left a transaction in doubt.
    Kafka,
    /// The schema registry did not answer.
    Registry,
    /// The read gave way to the application, or did not show one moment.
    Conflict,
    /// The cycle must wait for something outside the connector to change.
    Held,
    /// Another instance may have taken the transactional id.
    Fenced,
    /// The state directory cannot be written.
    Storage,
    /// The state directory's contents cannot be trusted.
    Damaged,
    /// A signal asked us to stop.
    Stopped,
    /// `diff` or `verify` has printed differences.
    Differences,
}

impl Kind {
    /// Whether the same cycle can succeed later with nobody restarting the connector.
    pub(crate) fn is_transient(self) -> bool {
        match self {
            Self::Database
            | Self::Kafka
            | Self::Registry
            | Self::Conflict
            | Self::Held
            | Self::Fenced
            | Self::Storage
            | Self::Damaged => true,
            Self::Config | Self::Fatal | Self::Stopped | Self::Differences => false,
        }
    }

    /// The label in `/metrics` and `/status`, which alerts are built on.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Config => "config",
            Self::Fatal => "fatal",
            Self::Database => "database",
            Self::Kafka => "kafka",
            Self::Registry => "registry",
            Self::Conflict => "conflict",
            Self::Held => "held",
            Self::Fenced => "fenced",
            Self::Storage => "storage",
            Self::Damaged => "damaged",
            Self::Stopped => "stopped",
            Self::Differences => "differences",
        }
    }

    pub(crate) fn error(self, message: impl Display) -> Error {
        Error { kind: self, message: message.to_string() }
    }
}

impl Error {
    /// Says what was being worked on.
    pub(crate) fn about(self, object: impl Display) -> Self {
        self.kind.error(format!("{object}: {}", self.message))
    }

    pub(crate) fn storage(cause: impl Display) -> Self {
        Kind::Storage
            .error(format!("cannot use the state directory: {cause}; give state_dir a writable place with free space"))
    }
}

impl From<crate::config::ConfigError> for Error {
    fn from(error: crate::config::ConfigError) -> Self {
        Kind::Config.error(error)
    }
}

/// The innermost cause, which is the one that says what happened ("connection refused").
pub(crate) fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |error| error.source());
    chain.last().unwrap_or(error).to_string()
}

/// A duration as the configuration writes it, such as `1m 30s`.
pub(crate) fn spelled(duration: std::time::Duration) -> String {
    format!("{:#}", jiff::SignedDuration::try_from(duration).unwrap_or(jiff::SignedDuration::MAX))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::Kind::*;
    use super::*;

    #[test]
    fn labels_and_durations_keep_their_spelling() {
        let kinds = [Config, Fatal, Database, Kafka, Registry, Conflict, Held, Fenced, Storage, Damaged, Stopped];
        let labels = "config fatal database kafka registry conflict held fenced storage damaged stopped";
        assert_eq!(kinds.map(Kind::name).join(" "), labels);
        assert_eq!([500, 90_000].map(|millis| spelled(Duration::from_millis(millis))), ["500ms", "1m 30s"]);
    }
}
