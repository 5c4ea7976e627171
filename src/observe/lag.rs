//! A table whose published rows are older than the cycle. The checkpoint stores a [`Lag`], so its
//! fields are a format.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::now;

/// By the tables' labels.
pub(crate) type Lags = BTreeMap<String, Lag>;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Lag {
    pub(crate) table: String,
    pub(crate) reason: LagReason,
    pub(crate) cause: String,
    pub(crate) since_ms: i64,
    /// The name of the side on which the table has had an accident, if it is held for that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) accident_on: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum LagReason {
    /// The table cannot be planned, read or registered.
    Held,
    /// An operator has paused the table.
    Paused,
    /// All or some of the table's changes must come after the changes of another table that lags.
    Waiting,
    /// The table's load or resync goes on in slices.
    Loading,
    /// One side of a two-way connector has not taken some of the table's rows. The others go on.
    Stuck,
}

impl LagReason {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Held => "held",
            Self::Paused => "paused",
            Self::Waiting => "waiting",
            Self::Loading => "loading",
            Self::Stuck => "stuck",
        }
    }

    /// An entry of [`Lags`] that begins now.
    pub(crate) fn for_table(self, table: &str, cause: impl fmt::Display) -> (String, Lag) {
        let lag = Lag {
            table: table.to_owned(),
            reason: self,
            cause: cause.to_string(),
            since_ms: now() / 1000,
            accident_on: None,
        };
        (table.to_owned(), lag)
    }
}

impl Lag {
    pub(crate) fn has_same_cause(&self, other: &Self) -> bool {
        self.reason == other.reason && self.cause == other.cause
    }
}

impl fmt::Display for Lag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let since = jiff::Timestamp::from_second(self.since_ms / 1000).unwrap_or_default();
        let cause = self
            .cause
            .strip_prefix(&format!("{}: ", self.table))
            .unwrap_or(&self.cause);
        write!(
            f,
            "{} is {} since {since}: {cause}",
            self.table,
            self.reason.name()
        )
    }
}
