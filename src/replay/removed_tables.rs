//! Keys that a topic still holds of tables that are no longer published to it. Pure.
//!
//! Invariant: such keys are never passed over in silence, since no delete will ever come for them,
//! and never removed without a `resync`, since a slip in the configuration must not look like
//! deletes.

use std::collections::BTreeSet;

use super::damage::{DamageCause, resync_arguments};
use crate::checkpoint::Checkpoint;
use crate::error::{Kind, Result};
use crate::observe::lag::Lags;
use crate::plan::{Plan, Table};

pub(crate) struct RemovedTables<'a> {
    pub(crate) labels: Vec<String>,
    /// The tables that the topic carries now.
    tables: &'a [&'a Table],
}

impl<'a> RemovedTables<'a> {
    /// `tables` are all that one topic carries, but for those that lag.
    pub(crate) fn find(
        checkpoint: &Checkpoint,
        tables: &'a [&'a Table],
        lagging: &Lags,
    ) -> Option<Self> {
        let present = tables.iter().map(|table| &table.label);
        let present: BTreeSet<_> = present.chain(lagging.keys()).collect();
        let known = &checkpoint.topics.get(&tables.first()?.output.topic)?.tables;
        let removed_tables = known
            .iter()
            .filter(|(label, state)| state.digest.rows > 0 && !present.contains(label));
        let labels: Vec<_> = removed_tables.map(|(label, _)| label.clone()).collect();
        (!labels.is_empty()).then_some(Self { labels, tables })
    }

    /// Whether a resync that has been requested will remove the keys in the next cycle.
    pub(crate) fn is_being_repaired(&self, checkpoint: &Checkpoint) -> bool {
        self.tables
            .iter()
            .any(|table| checkpoint.wants_resync(table))
    }

    /// A stream goes on without a table that is no longer published at all, unless a new one may be
    /// that one renamed.
    pub(crate) fn check(&self, checkpoint: &Checkpoint, plan: &Plan) -> Result<()> {
        let may_be_renamed =
            |table: &&Table| table.output.stream.is_none() || checkpoint.table(table).is_none();
        let has_moved = |table: &Table| self.labels.contains(&table.label);
        if self.tables.iter().any(may_be_renamed) || plan.tables.iter().any(has_moved) {
            let error = Kind::Fatal.error(self.with_remedy());
            let error = self.tables[0].entry.in_entry(error);
            return Err(error.caused_by(self.tables.iter().map(|table| &table.label)));
        }
        Ok(())
    }

    pub(crate) fn with_remedy(&self) -> String {
        let labels = self.labels.clone();
        let problem = DamageCause::RemovedTables { labels }.describe(&self.tables[0].output.topic);
        let arguments = resync_arguments(&self.tables[..1]);
        format!(
            "{problem}; undo the change, choose a new `topic`, \
             or remove those keys with `strandline resync {arguments}`"
        )
    }
}
