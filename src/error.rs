//! The one error type. Its message has object, cause and remedy; its kind decides what follows.

use std::fmt::Display;
use std::sync::OnceLock;

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// Names for a message, which must stay readable if there are thousands.
pub(crate) fn some_of(names: &[impl AsRef<str>]) -> String {
    const SHOWN: usize = 20;
    let shown: Vec<_> = names.iter().take(SHOWN).map(AsRef::as_ref).collect();
    let shown = shown.join(", ");
    if names.len() > SHOWN {
        format!("{shown} and {} more", names.len() - SHOWN)
    } else {
        shown
    }
}

#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub(crate) struct Error {
    pub(crate) kind: Kind,
    pub(crate) message: String,
    /// The labels of the tables that cause the error. A cycle without those tables would succeed.
    pub(crate) tables: Vec<String>,
    /// The topic that causes the error, set by code that does not know the topic's tables.
    pub(crate) topic: Option<String>,
    /// The name of the side on which those tables have had an accident.
    pub(crate) accident_on: Option<String>,
}

/// Where a process keeps its files. It has one such place, so the code that writes files need not
/// be told which.
#[derive(Debug, Clone, Copy)]
pub(crate) enum FileLocation {
    StateDirectory,
    /// For a command that has no use for `state_dir`.
    TemporaryDirectory,
}

static FILE_LOCATION: OnceLock<FileLocation> = OnceLock::new();

impl FileLocation {
    /// Call before the command begins. Without it, the place is the state directory.
    pub(crate) fn choose(self) {
        FILE_LOCATION.get_or_init(|| self);
    }

    fn failure(self, cause: impl Display) -> Error {
        match self {
            Self::StateDirectory => Kind::Storage.error(format!(
                "cannot use the state directory: {cause}; \
                 give state_dir a writable place with free space"
            )),
            Self::TemporaryDirectory => Kind::Fatal.error(format!(
                "cannot use {}: {cause}; \
                 set TMPDIR to a writable place with room for a copy of the tables",
                std::env::temp_dir().display()
            )),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    /// The configuration is wrong, by itself or for this database.
    Config,
    /// Only an operator can put this right.
    Fatal,
    /// The database did not answer.
    Database,
    /// Kafka did not answer, or left a transaction in doubt.
    Kafka,
    /// The schema registry did not answer.
    Registry,
    /// An HTTP target did not answer, or asked us to come back later.
    Target,
    /// The read met another session's lock, or did not show one snapshot.
    Conflict,
    /// The read was ended, because the application waited for one of its locks.
    GaveWay,
    /// The cycle must wait for something outside the connector to change.
    Held,
    /// One side's table is damaged. A two-way connector holds it alone, whatever `on_table_error` says.
    Accident,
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
            | Self::Target
            | Self::Conflict
            | Self::GaveWay
            | Self::Held
            | Self::Accident
            | Self::Fenced
            | Self::Storage
            | Self::Damaged => true,
            Self::Config | Self::Fatal | Self::Stopped | Self::Differences => false,
        }
    }

    /// Whether the application was in the way of a read, or the read in its way.
    pub(crate) fn is_contention(self) -> bool {
        matches!(self, Self::Conflict | Self::GaveWay)
    }

    /// The label in `/metrics` and `/status`, which alerts are built on.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Config => "config",
            Self::Fatal => "fatal",
            Self::Database => "database",
            Self::Kafka => "kafka",
            Self::Registry => "registry",
            Self::Target => "target",
            Self::Conflict | Self::GaveWay => "conflict",
            Self::Held | Self::Accident => "held",
            Self::Fenced => "fenced",
            Self::Storage => "storage",
            Self::Damaged => "damaged",
            Self::Stopped => "stopped",
            Self::Differences => "differences",
        }
    }

    pub(crate) fn error(self, message: impl Display) -> Error {
        Error {
            kind: self,
            message: message.to_string(),
            tables: Vec::new(),
            topic: None,
            accident_on: None,
        }
    }
}

impl Error {
    /// For bytes that we wrote ourselves, and cannot read back.
    pub(crate) fn changed_file() -> Self {
        Self::storage("a temporary file changed while in use")
    }

    /// Says what was being worked on.
    pub(crate) fn about(mut self, object: impl Display) -> Self {
        self.message.insert_str(0, &format!("{object}: "));
        self
    }

    pub(crate) fn caused_by(mut self, tables: impl IntoIterator<Item: Display>) -> Self {
        self.tables = tables.into_iter().map(|table| table.to_string()).collect();
        self
    }

    pub(crate) fn of_topic(mut self, topic: &str) -> Self {
        self.topic = Some(topic.to_owned());
        self
    }

    pub(crate) fn storage(cause: impl Display) -> Self {
        let location = FILE_LOCATION.get().unwrap_or(&FileLocation::StateDirectory);
        location.failure(cause)
    }
}

/// The innermost cause, which is the one that says what happened ("connection refused").
pub(crate) fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |error| error.source());
    chain.last().unwrap_or(error).to_string()
}

/// A duration as the configuration writes it, such as `1m 30s`.
pub(crate) fn show_duration(duration: std::time::Duration) -> String {
    let duration = jiff::SignedDuration::try_from(duration);
    format!("{:#}", duration.unwrap_or(jiff::SignedDuration::MAX))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::Kind::*;
    use super::*;

    #[test]
    fn labels_and_durations_keep_their_spelling() {
        let kinds = [
            Config, Fatal, Database, Kafka, Registry, Conflict, Held, Fenced, Storage, Damaged,
            Stopped,
        ];
        let labels =
            "config fatal database kafka registry conflict held fenced storage damaged stopped";
        assert_eq!(kinds.map(Kind::name).join(" "), labels);
        let shown = [500, 90_000].map(|millis| show_duration(Duration::from_millis(millis)));
        assert_eq!(shown, ["500ms", "1m 30s"]);
    }

    #[test]
    fn a_failure_in_the_temporary_directory_keeps_its_object_and_cause() {
        let error = FileLocation::TemporaryDirectory.failure("disk full");
        let error = error.about("public.\"a;b\"");
        let start = format!(
            "public.\"a;b\": cannot use {}: disk full; set TMPDIR",
            std::env::temp_dir().display()
        );
        assert_eq!(error.kind, Fatal);
        assert!(error.message.starts_with(&start), "{error}");
        assert_eq!(Error::storage("disk full").kind, Storage);
    }
}
