//! What operators ask of the connector, through its state topic. Pure.
//!
//! Invariant: the checkpoint that fulfils a request deletes it, so it is fulfilled once, through
//! any crash. A pause is never fulfilled. It has one key for each table, so that the last word
//! about a table counts.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{Checkpoint, Item, TopicState};
use crate::config::{Side, TableName};
use crate::observe::lag::LagReason;
use crate::plan::{Plan, Table};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Request {
    Resync(TableName),
    AllowDeletes(TableName),
    /// Publish under the value schema with this hash, although it does not fit the last one.
    AcceptSchema {
        table: TableName,
        hash: u64,
    },
    /// Publish again the rows whose sort keys have these hashes.
    Repeat {
        table: TableName,
        rows: Vec<u64>,
    },
    /// Remove the table's keys from the topics that it has left.
    Retire(TableName),
    Pause(TableName),
    /// Take this side as it is, though it may be behind. A two-way connector makes the other side
    /// equal to it.
    Trust(Side),
    /// Make the other side's table equal to this side's.
    TrustTable {
        side: Side,
        table: TableName,
        /// It is left over from a trust in the whole side, so nobody has seen what it deletes.
        #[serde(default)]
        is_inherited: bool,
    },
}

/// A record for the state topic.
pub(crate) struct RequestRecord {
    pub(crate) key: String,
    pub(crate) value: Vec<u8>,
}

impl RequestRecord {
    /// Under a key of its own.
    pub(crate) fn new(requests: &[Request]) -> Self {
        Self::with_id(uuid::Uuid::new_v4().to_string(), requests)
    }

    pub(crate) fn pause(table: &TableName) -> Self {
        Self::with_id(format!("pause {table}"), &[Request::Pause(table.clone())])
    }

    /// An empty list, since a leader that reads only the new records would learn nothing from a
    /// tombstone.
    pub(crate) fn resume(table: &TableName) -> Self {
        Self::with_id(format!("pause {table}"), &[])
    }

    pub(crate) fn trust(side: Side) -> Self {
        Self::with_id("trust".to_owned(), &[Request::Trust(side)])
    }

    pub(crate) fn trust_table(side: Side, table: &TableName) -> Self {
        let request = Request::TrustTable {
            side,
            table: table.clone(),
            is_inherited: false,
        };
        Self::with_id(Request::trust_id(table), &[request])
    }

    fn with_id(id: String, requests: &[Request]) -> Self {
        Self {
            key: Item::Request(id).key(),
            value: serde_json::to_vec(requests).expect("a request is plain data"),
        }
    }
}

impl Request {
    /// There is one for each table, so that the last word about a table counts.
    pub(crate) fn trust_id(table: &TableName) -> String {
        format!("trust {table}")
    }

    pub(crate) fn table(&self) -> Option<&TableName> {
        match self {
            Self::Resync(table)
            | Self::AllowDeletes(table)
            | Self::Retire(table)
            | Self::Pause(table) => Some(table),
            Self::AcceptSchema { table, .. }
            | Self::Repeat { table, .. }
            | Self::TrustTable { table, .. } => Some(table),
            Self::Trust(_) => None,
        }
    }
}

impl Checkpoint {
    pub(crate) fn pending(&self) -> impl Iterator<Item = &Request> {
        self.requests.values().flatten()
    }

    fn pending_for(&self, table: &Table) -> impl Iterator<Item = &Request> {
        let is_its = |name: &TableName| name.to_string() == table.label;
        self.pending()
            .filter(move |it| it.table().is_some_and(is_its))
    }

    pub(crate) fn wants_resync(&self, table: &Table) -> bool {
        self.pending_for(table)
            .any(|request| matches!(request, Request::Resync(_)))
    }

    pub(crate) fn allows_deletes(&self, table: &Table) -> bool {
        self.pending_for(table)
            .any(|request| matches!(request, Request::AllowDeletes(_)))
    }

    pub(crate) fn accepts_schema(&self, table: &Table) -> bool {
        let wanted = table.output.value.hash;
        self.pending_for(table)
            .any(|request| matches!(request, Request::AcceptSchema { hash, .. } if *hash == wanted))
    }

    /// The hashes of the sort keys of the rows that are to be published again.
    pub(crate) fn rows_to_repeat(&self, table: &Table) -> impl Iterator<Item = u64> {
        self.pending_for(table).flat_map(|request| match request {
            Request::Repeat { rows, .. } => rows.iter().copied(),
            _ => [].iter().copied(),
        })
    }

    pub(crate) fn wants_retired(&self, label: &str) -> bool {
        self.pending()
            .any(|request| matches!(request, Request::Retire(table) if table.to_string() == label))
    }

    /// The topics that carry no table any more, not even one that lags.
    pub(crate) fn abandoned_topics<'a>(
        &'a self,
        plan: &'a Plan,
    ) -> impl Iterator<Item = (&'a String, &'a TopicState)> {
        self.topics.iter().filter(|(topic, state)| {
            let has_lagging = plan.lagging.keys().any(|it| state.tables.contains_key(it));
            !has_lagging && !plan.tables.iter().any(|it| it.output.topic == **topic)
        })
    }

    /// The abandoned topics that hold keys which an operator has asked to remove.
    pub(crate) fn retiring_topics(&self, plan: &Plan) -> BTreeSet<String> {
        if !self.pending().any(|it| matches!(it, Request::Retire(_))) {
            return BTreeSet::new();
        }
        let is_retiring =
            |state: &TopicState| state.tables.keys().any(|label| self.wants_retired(label));
        self.abandoned_topics(plan)
            .filter(|(_, state)| is_retiring(state))
            .map(|(topic, _)| topic.clone())
            .collect()
    }

    /// The topics whose unknown keys the next cycle removes.
    pub(crate) fn topics_to_clean(&self, plan: &Plan) -> BTreeSet<String> {
        let resynced = plan.tables.iter().filter(|table| self.wants_resync(table));
        let topics = resynced.map(|table| table.output.topic.clone());
        topics.chain(self.retiring_topics(plan)).collect()
    }

    /// The side that an operator has asked to make the topics, and any other side, equal to.
    pub(crate) fn trusted(&self) -> Option<Side> {
        self.pending().find_map(|request| match request {
            Request::Trust(side) => Some(*side),
            _ => None,
        })
    }

    /// The side that is trusted for this table alone. A trust in a whole side comes first.
    pub(crate) fn repairs_from(&self, table: &Table) -> Option<Side> {
        let side = self.pending_for(table).find_map(|request| match request {
            Request::TrustTable { side, .. } => Some(*side),
            _ => None,
        });
        side.filter(|_| self.trusted().is_none())
    }

    /// Whoever trusts a side for one table has seen what that deletes.
    pub(crate) fn has_previewed_repair(&self, table: &Table) -> bool {
        let is_previewed =
            |it: &Request| matches!(it, Request::TrustTable { is_inherited, .. } if !is_inherited);
        self.trusted().is_none() && self.pending_for(table).any(is_previewed)
    }

    /// Whether the peer's turn may come before the source's, or be followed by one that undoes.
    pub(crate) fn is_trusting(&self, plan: &Plan) -> bool {
        self.trusted().is_some() || plan.tables.iter().any(|it| self.repairs_from(it).is_some())
    }

    /// A table that is only stuck lags too, but is read and published as any other.
    pub(crate) fn keeps_back(&self, label: &str) -> bool {
        let lag = self.lagging.get(label);
        lag.is_some_and(|lag| lag.reason != LagReason::Stuck)
    }

    pub(crate) fn trusts_a_table_of(&self, trusted: Side) -> bool {
        self.pending()
            .any(|request| matches!(request, Request::TrustTable { side, .. } if *side == trusted))
    }

    /// The side that is trusted for this table, alone or with all others.
    pub(crate) fn trusted_for(&self, table: &Table) -> Option<Side> {
        self.trusted().or_else(|| self.repairs_from(table))
    }

    pub(crate) fn paused(&self) -> impl Iterator<Item = &TableName> {
        self.pending()
            .filter(|request| matches!(request, Request::Pause(_)))
            .filter_map(Request::table)
    }
}
