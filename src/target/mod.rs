//! What `apply` and `verify --target` ask of the database that they write or read, in terms that
//! fit any database.
//!
//! Invariant: a write that a [`Target`] accepts is proven. It took effect, each value is stored as
//! it came, and no foreign key's action has changed a row for good. A write that it refuses has
//! left nothing behind.

mod mapping;
pub(crate) mod partner;
pub(crate) mod queue;

use std::collections::BTreeSet;

use serde_json::Value;

use crate::config::TableName;
use crate::error::{Error, Kind, Result};
use crate::event::envelope::Op;
use crate::source::Stamp;
pub(crate) use mapping::{TableMapping, show_key};
pub(crate) use partner::Partner;

#[derive(Debug, Clone, Default)]
pub(crate) struct Settings {
    pub(crate) connector: String,
    /// Keep every version of a row, not only the last.
    pub(crate) history: bool,
    /// Write as replication does, with the target's triggers and foreign keys off.
    pub(crate) as_replica: bool,
}

/// Follows a connector's name in the position of its change tables. No name has a space, so that
/// is no other subscriber's position.
pub(crate) const CHANGES_SUFFIX: &str = " changes";

impl Settings {
    pub(crate) fn for_changes(connector: &str) -> Self {
        Self {
            connector: format!("{connector}{CHANGES_SUFFIX}"),
            ..Self::default()
        }
    }
}

/// One event's row: its published key in Avro, and images. Only the images say exactly which row it
/// is.
#[derive(Debug, Clone, Copy)]
pub(crate) struct EventRow<'a> {
    pub(crate) key: &'a [u8],
    /// The new row; of a delete, the old one.
    pub(crate) image: &'a [u8],
    /// In a key change, the row as it was under its old key.
    pub(crate) replaces: Option<&'a [u8]>,
}

/// Rows of one table, with distinct keys, that are written alike.
#[derive(Clone)]
pub(crate) struct Batch<'a> {
    pub(crate) mapping: &'a TableMapping,
    /// [`Op::Update`] also adds the rows that are missing, and [`Op::Read`] also skips those that
    /// are equal. [`Op::Create`] only adds, and is refused if the key is there.
    pub(crate) op: Op,
    /// When a history's versions begin and end.
    pub(crate) at: Stamp,
    pub(crate) rows: Vec<EventRow<'a>>,
}

/// Every row that a table should have.
pub(crate) trait Contents {
    fn mapping(&self) -> &TableMapping;
    /// Names the table and its topic in a message.
    fn about(&self) -> String;
    /// Visits the rows, a few thousand at a time.
    fn each_chunk(&self, visit: &mut dyn FnMut(&[EventRow]) -> Result<()>) -> Result<()>;
}

/// A row in a form in which the target's and the topic's can be compared.
#[derive(Debug)]
pub(crate) struct RowDigest {
    /// Equal for rows with the same key. Without a key, it is of the whole row.
    pub(crate) identity: u128,
    /// A hash of each field's value.
    pub(crate) fields: Vec<u64>,
    /// The key as JSON.
    pub(crate) key: String,
}

/// How far a target has come, as it is stored there.
#[derive(Debug, Clone, serde::Deserialize)]
pub(crate) struct StoredPosition {
    pub(crate) format: i32,
    pub(crate) position: Value,
}

/// Where a mapping's rows go.
pub(crate) struct Placement {
    /// As the database names it.
    pub(crate) table: TableName,
    /// For each field, the place of its column among all of the table's, from 0.
    pub(crate) columns: Vec<usize>,
}

/// One connector's rows in the table of batches, which `apply --changes` writes as any other table.
pub(crate) trait BatchLog {
    /// The newest batch's number, and its last sequence number.
    fn last(&self) -> Result<Option<(i64, String)>>;
    /// Another connector that has batches in this change table.
    fn other_writer(&self, change_table: &TableName) -> Result<Option<String>>;
    fn lists(&self, change_table: &TableName) -> Result<bool>;
    /// Removes old batches with their rows in the change tables, but never the newest.
    fn remove_written_before(&self, limit: Stamp) -> Result<()>;
}

pub(crate) trait Target {
    /// Opens a transaction that no other subscriber's overlaps. `published` names all of the
    /// connector's tables.
    fn begin(&mut self, published: &BTreeSet<TableName>) -> Result<Option<StoredPosition>>;
    /// Commits, and stores the position in the same transaction, if one is given.
    fn commit(&mut self, position: Option<&StoredPosition>) -> Result<Verdict>;
    /// Creates the table, or adds the columns that it lacks. If the mapping is the table's latest,
    /// the columns that `apply` created also take the mapping's types. Every write does all that
    /// too. Says whether [`Self::drop_surplus`] has anything to drop.
    fn provide(&mut self, mapping: &TableMapping, is_latest: bool) -> Result<bool>;
    /// Drops the columns that `apply` created and that the table's latest mapping lacks.
    fn drop_surplus(&mut self, mapping: &TableMapping) -> Result<()>;
    fn is_empty(&mut self, mapping: &TableMapping) -> Result<bool>;
    /// Adds rows by the fastest way. `false` if that way does not serve; [`Self::write`] then takes
    /// them or says why not. `are_new` if the table is known not to have their keys.
    fn bulk_insert(&mut self, batch: &Batch, are_new: bool) -> Result<bool>;
    /// Writes the batches in their order. References are checked after the last, so they may depend
    /// on each other.
    fn write(&mut self, batches: &[Batch]) -> Result<Verdict>;
    /// For the rest of the transaction, a write is refused for what would otherwise fail the commit.
    fn check_each_write(&mut self) -> Result<()> {
        Ok(())
    }
    /// Gives the tables these rows. With `prunes`, it also removes all others.
    fn load(&mut self, tables: &[&dyn Contents], prunes: bool, at: Stamp) -> Result<LoadVerdict>;
    /// Moves the sequences that fill the table's columns past their values, and never back.
    fn move_sequences(&mut self, mapping: &TableMapping) -> Result<()>;

    /// Makes the table ready to be written, as a write does.
    fn placement(&mut self, mapping: &TableMapping) -> Result<Placement>;
    /// The name for the table of batches.
    fn batches_table(&self) -> TableName;
    /// Creates that table by its mapping, if it is missing.
    fn batch_log(
        &mut self,
        table: &TableMapping,
        connector: &str,
    ) -> Result<Box<dyn BatchLog + '_>>;

    /// Opens a transaction that only reads, and sees one snapshot.
    fn begin_reading(&mut self, published: &BTreeSet<TableName>) -> Result<Option<StoredPosition>>;
    /// Whether a subscriber is in the middle of a cycle.
    fn is_being_written(&mut self) -> Result<bool>;
    /// Says which of the table's columns nothing fills, if there are any.
    fn unfilled_note(&mut self, mapping: &TableMapping) -> Result<Option<String>>;
    /// Visits the rows that the table has; none if it does not exist.
    fn digest_stored(
        &mut self,
        mapping: &TableMapping,
        visit: &mut dyn FnMut(RowDigest) -> Result<()>,
    ) -> Result<()>;
    /// What [`Self::digest_stored`] would give if the table held these rows exactly.
    fn digest_published(
        &mut self,
        mapping: &TableMapping,
        rows: &[EventRow],
    ) -> Result<Vec<RowDigest>>;
}

/// The outcome of a write: `Err` if the target will not take these rows.
pub(crate) type Verdict = std::result::Result<(), Refusal>;

/// `Err` if a load is not taken as a whole, though its rows might be, one by one.
pub(crate) type LoadVerdict = std::result::Result<(), Error>;

/// Why a write did not go through.
pub(crate) enum WriteError {
    /// The target will not take these rows. Its transaction can go on.
    Refused(Refusal),
    Failed(Error),
}

pub(crate) type WriteResult<T = ()> = std::result::Result<T, WriteError>;

impl WriteError {
    /// `about` says what was refused.
    pub(crate) fn into_error(self, about: impl std::fmt::Display) -> Error {
        match self {
            Self::Refused(refusal) => refusal.into_error(about),
            Self::Failed(error) => error,
        }
    }
}

/// Sets a refusal apart from a failure, so that `?` passes on only the failure.
pub(crate) fn verdict<T>(result: WriteResult<T>) -> Result<std::result::Result<T, Refusal>> {
    match result {
        Ok(value) => Ok(Ok(value)),
        Err(WriteError::Refused(refusal)) => Ok(Err(refusal)),
        Err(WriteError::Failed(error)) => Err(error),
    }
}

impl From<Refusal> for WriteError {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl From<Error> for WriteError {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Refusal {
    pub(crate) cause: String,
    /// What else to do than to correct the target.
    pub(crate) remedy: Option<String>,
    pub(crate) kind: RefusalKind,
    /// The table and column in which a trigger or a foreign key's action put a NULL that is not
    /// allowed.
    pub(crate) nulled: Option<Box<(TableName, String)>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum RefusalKind {
    /// The fault is in the row or its table, so no other write can clear it.
    Permanent,
    /// Another row holds a unique value, and may yet give it up.
    Collision,
    /// A header is missing, or a detail is in the way, for now.
    Reference,
}

impl Refusal {
    pub(crate) fn because(cause: impl Into<String>) -> Self {
        Self {
            cause: cause.into(),
            remedy: None,
            kind: RefusalKind::Permanent,
            nulled: None,
        }
    }

    pub(crate) fn of_kind(self, kind: RefusalKind) -> Self {
        Self { kind, ..self }
    }

    pub(crate) fn with_cause(self, cause: String) -> Self {
        Self { cause, ..self }
    }

    pub(crate) fn with_remedy(self, remedy: impl Into<String>) -> Self {
        let remedy = Some(remedy.into());
        Self { remedy, ..self }
    }

    /// `event` names the event that was refused.
    pub(crate) fn into_error(self, event: impl std::fmt::Display) -> Error {
        let remedy = self
            .remedy
            .map(|remedy| format!(" ({remedy})"))
            .unwrap_or_default();
        Kind::Fatal.error(format!(
            "{event}: the target refuses it: {}. The cycle is rolled back; \
             correct the target{remedy}, and run `strandline apply` again",
            self.cause
        ))
    }
}
