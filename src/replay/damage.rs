//! How a topic can differ from the checkpoint that describes it, and what repairs that.
//!
//! Invariant: this is the only place that decides whether a topic is damaged. Recovery, `check`,
//! `diff`, `verify` and `apply` all ask here, so none accepts a topic that another refuses. They
//! differ only in what they do next.

use super::UNKNOWN_KEYS;
use super::removed_tables::RemovedTables;
use crate::checkpoint::{Checkpoint, TableState, TopicState};
use crate::error::{Error, Kind, Result};
use crate::kafka::log::{NO_TOPIC_ID, TopicInfo, Topics};
use crate::mirror::TopicPosition;
use crate::observe::lag::Lags;
use crate::plan::Table;

#[derive(Debug, PartialEq)]
pub(crate) enum DamageCause {
    Deleted,
    Recreated,
    Repartitioned {
        from: usize,
        to: usize,
    },
    /// A partition ends before the last record that the connector wrote to it.
    Truncated,
    /// The topic holds events that no checkpoint describes.
    NoCheckpoint,
    /// A table's rows do not have the checkpoint's count and checksum.
    Altered {
        table: String,
        expected_rows: u64,
        actual_rows: u64,
    },
    /// Keys that are no table's.
    UnknownKeys {
        keys: u64,
    },
    /// Keys of tables that have left the topic.
    RemovedTables {
        labels: Vec<String>,
    },
}

impl DamageCause {
    /// What a topic's id and offsets tell. `actual` must be no older than `recorded`.
    pub(crate) fn in_offsets(recorded: &TopicState, actual: Option<&TopicInfo>) -> Option<Self> {
        let Some(actual) = actual else {
            return Some(Self::Deleted);
        };
        if recorded.id != actual.id && recorded.id != NO_TOPIC_ID {
            Some(Self::Recreated)
        } else if recorded.ends.len() != actual.ends.len() {
            Some(Self::Repartitioned {
                from: recorded.ends.len(),
                to: actual.ends.len(),
            })
        } else {
            (!actual.reaches(&recorded.ends)).then_some(Self::Truncated)
        }
    }

    /// What a replay tells of one table.
    pub(crate) fn in_rows(
        label: &str,
        recorded: Option<&TableState>,
        replayed: &TopicPosition,
    ) -> Option<Self> {
        let expected = recorded.map(|state| state.digest).unwrap_or_default();
        let actual = replayed.digest(label);
        (expected != actual).then(|| Self::Altered {
            table: label.to_owned(),
            expected_rows: expected.rows,
            actual_rows: actual.rows,
        })
    }

    pub(crate) fn describe(&self, topic: &str) -> String {
        match self {
            Self::Deleted => format!("the topic {topic} has been deleted"),
            Self::Recreated => format!("the topic {topic} was deleted and created anew"),
            Self::Repartitioned { .. } => {
                format!("the topic {topic} has another number of partitions")
            }
            Self::Truncated => format!("the topic {topic} has lost its last records"),
            Self::NoCheckpoint => {
                format!(
                    "the topic {topic} holds events, but the state topic has no checkpoint for \
                     them"
                )
            }
            Self::Altered { table, .. } => {
                format!("the topic {topic} does not hold what was published of {table}")
            }
            Self::UnknownKeys { .. } => {
                format!("the topic {topic} holds keys that this connector did not write")
            }
            Self::RemovedTables { labels } => format!(
                "the topic {topic} holds keys of {}, which it no longer carries, \
                 so no delete would ever remove them",
                labels.join(", ")
            ),
        }
    }
}

/// Wherever a function takes `tables`, they are all that one topic carries.
pub(crate) struct Damage<'a> {
    pub(crate) topic: &'a str,
    pub(crate) cause: DamageCause,
    /// Publishing these tables again repairs the damage.
    pub(crate) tables: Vec<&'a Table>,
}

impl<'a> Damage<'a> {
    fn new(cause: DamageCause, tables: &[&'a Table]) -> Self {
        Self {
            topic: &tables[0].output.topic,
            cause,
            tables: tables.to_vec(),
        }
    }

    /// What can be told without a replay. The topic was described `before` and `after` the
    /// checkpoint was read, so that a running connector's events do not look newer than its
    /// checkpoint, nor its checkpoint newer than its events.
    pub(crate) fn before_replay(
        log: &mut dyn Topics,
        checkpoint: &Checkpoint,
        tables: &[&'a Table],
        before: Option<&TopicInfo>,
        after: Option<&TopicInfo>,
    ) -> Result<Option<Self>> {
        let topic = &tables[0].output.topic;
        let recorded = checkpoint.topics.get(topic);
        Ok(match before {
            Some(info) if !recorded.is_some_and(TopicState::has_events) => {
                has_records(log, topic, info)?.then(|| Self::new(DamageCause::NoCheckpoint, tables))
            }
            _ => Self::in_offsets(checkpoint, tables, after),
        })
    }

    /// A topic that has had no event has lost none, whatever was done to it.
    pub(crate) fn in_offsets(
        checkpoint: &Checkpoint,
        tables: &[&'a Table],
        actual: Option<&TopicInfo>,
    ) -> Option<Self> {
        let recorded = checkpoint.topics.get(&tables[0].output.topic);
        let recorded = recorded.filter(|recorded| recorded.has_events())?;
        DamageCause::in_offsets(recorded, actual).map(|cause| Self::new(cause, tables))
    }

    /// What a replay tells: the tables that differ, and then the unknown keys.
    pub(crate) fn after_replay(
        checkpoint: &Checkpoint,
        tables: &[&'a Table],
        replayed: &TopicPosition,
    ) -> Vec<Self> {
        let unknown_keys = replayed.digest(UNKNOWN_KEYS).rows;
        if unknown_keys > 0 && !checkpoint.topics.contains_key(&tables[0].output.topic) {
            return vec![Self::new(DamageCause::NoCheckpoint, tables)];
        }
        let mut damage = Vec::new();
        for &table in tables {
            if let Some(cause) =
                DamageCause::in_rows(&table.label, checkpoint.table(table), replayed)
            {
                damage.push(Self::new(cause, &[table]));
            }
        }
        if unknown_keys > 0 {
            // A resync of any one table removes the whole topic's unknown keys.
            let resynced = tables.iter().find(|table| checkpoint.wants_resync(table));
            let cause = DamageCause::UnknownKeys { keys: unknown_keys };
            damage.push(Self::new(cause, &[resynced.unwrap_or(&tables[0])]));
        }
        damage
    }

    /// The first damage that a replay shows and that no requested resync will repair.
    pub(super) fn unrepaired(
        checkpoint: &Checkpoint,
        tables: &[&'a Table],
        replayed: &TopicPosition,
    ) -> Option<Self> {
        let mut unrepaired = Self::after_replay(checkpoint, tables, replayed);
        unrepaired.retain(|damage| !damage.is_being_repaired(checkpoint));
        let is_altered = |damage: &Self| !matches!(damage.cause, DamageCause::UnknownKeys { .. });
        // Unknown keys are told first: they show that another program writes to the topic.
        unrepaired.into_iter().min_by_key(is_altered)
    }

    /// Keys of tables that have left the topic. A resync of any one of its tables removes them.
    pub(crate) fn by_removed_tables(
        checkpoint: &Checkpoint,
        tables: &[&'a Table],
        lagging: &Lags,
    ) -> Option<Self> {
        let labels = RemovedTables::find(checkpoint, tables, lagging)?.labels;
        Some(Self::new(
            DamageCause::RemovedTables { labels },
            &tables[..1],
        ))
    }

    /// Whether a resync that has been requested will repair the damage in the next cycle.
    pub(crate) fn is_being_repaired(&self, checkpoint: &Checkpoint) -> bool {
        self.tables
            .iter()
            .all(|table| checkpoint.wants_resync(table))
    }

    pub(crate) fn problem(&self) -> String {
        self.cause.describe(self.topic)
    }

    /// The problem, for a command that lists no keys.
    pub(crate) fn problem_with_counts(&self) -> String {
        let topic = self.topic;
        match self.cause {
            DamageCause::Repartitioned { from, to } => {
                format!("the topic {topic} had {from} partitions and now has {to}")
            }
            DamageCause::Altered {
                expected_rows,
                actual_rows,
                ..
            } => format!(
                "{}: {actual_rows} rows where the checkpoint has {expected_rows}, \
                 and another checksum",
                self.problem()
            ),
            DamageCause::UnknownKeys { keys } => {
                format!("the topic {topic} holds {keys} keys that this connector did not write")
            }
            _ => self.problem(),
        }
    }

    pub(crate) fn with_remedy(&self) -> String {
        let arguments = resync_arguments(&self.tables);
        format!("{}; run `strandline resync {arguments}`", self.problem())
    }

    /// Why the connector stops. The error names all the topic's tables: others may be damaged too.
    pub(crate) fn into_error(self, tables: &[&Table]) -> Error {
        let problem = self.problem_with_counts();
        let command = format!("`strandline resync {}`", resync_arguments(tables));
        let message = match self.cause {
            DamageCause::Repartitioned { .. } => format!(
                "{problem}, which moves keys. Nothing is lost; run {command}: readers then get \
                 a tombstone in the old partition of each key that moves, \
                 and every row again as an `r` event"
            ),
            _ => format!(
                "{problem}. Subscribers may lack rows; to publish them all again, run {command}"
            ),
        };
        Kind::Fatal
            .error(message)
            .caused_by(tables.iter().map(|table| &table.label))
    }
}

/// Whether a replay shows any damage, for a caller that knows the tables only from the checkpoint.
pub(super) fn differs(recorded: &TopicState, replayed: &TopicPosition) -> bool {
    let is_altered =
        |(label, state): (&String, _)| DamageCause::in_rows(label, Some(state), replayed).is_some();
    replayed.digest(UNKNOWN_KEYS).rows > 0 || recorded.tables.iter().any(is_altered)
}

/// Offsets alone do not tell: a first transaction that was aborted has taken some.
fn has_records(log: &mut dyn Topics, topic: &str, info: &TopicInfo) -> Result<bool> {
    let mut has_record = false;
    let read = log.read(&info.spans(topic), &mut |_, _| {
        has_record = true;
        Err(Kind::Stopped.error("one is enough"))
    });
    if has_record {
        Ok(true)
    } else {
        read.map(|()| false)
    }
}

/// The tables as `strandline resync` takes them, quoted for a shell.
pub(crate) fn resync_arguments(tables: &[&Table]) -> String {
    let arguments = tables.iter().map(|table| command_argument(&table.label));
    arguments.collect::<Vec<_>>().join(" ")
}

pub(crate) fn command_argument(label: &str) -> String {
    if label.contains('"') {
        format!("'{}'", label.replace('\'', r"'\''"))
    } else {
        label.to_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_topic_may_grow_but_not_shrink_or_change() {
        let recorded = TopicState {
            id: "a".to_owned(),
            ends: vec![4, 0],
            ..TopicState::default()
        };
        let cause =
            |id, ends| DamageCause::in_offsets(&recorded, Some(&TopicInfo::ending_at(id, ends)));
        assert_eq!(cause("a", &[4, 0]), None);
        assert_eq!(cause("a", &[5, 9]), None);
        assert_eq!(cause("a", &[3, 9]), Some(DamageCause::Truncated));
        assert_eq!(
            cause("a", &[4, 0, 0]),
            Some(DamageCause::Repartitioned { from: 2, to: 3 })
        );
        assert_eq!(cause("b", &[4, 0, 0]), Some(DamageCause::Recreated));
        assert_eq!(
            DamageCause::in_offsets(&recorded, None),
            Some(DamageCause::Deleted)
        );
    }
}
