//! One change and one step, and their form in a temporary file.
//!
//! Invariant: a change reads back just as it was written. No other process reads these bytes, so
//! they are no format.

use super::spool::Spool;
use crate::error::{Error, Result};
use crate::event::avro;
use crate::event::envelope::Op;

/// One row's difference between the mirror and the database. Both images are in today's layout.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Change<'a> {
    /// The table's position in the plan.
    pub(crate) table: usize,
    pub(crate) op: Op,
    pub(crate) key: &'a [u8],
    /// The checksum of the mirror's entry that this change replaces.
    pub(crate) replaces: Option<u64>,
    /// `None` for a new key, and for one whose record somebody else wrote.
    pub(crate) before: Option<&'a [u8]>,
    pub(crate) after: Option<&'a [u8]>,
}

impl<'a> Change<'a> {
    pub(super) fn write(&self, spool: &mut Spool) -> Result<()> {
        self.with_parts(|parts| spool.push(parts))
    }

    #[inline]
    fn with_parts<T>(&self, take: impl FnOnce(&[&[u8]]) -> T) -> T {
        let before = self.before.unwrap_or_default();
        let after = self.after.unwrap_or_default();
        let mut head = [0; 20];
        head[0] = self.op as u8;
        head[1] = self.replaces.is_some().into();
        head[2..4].copy_from_slice(&(self.key.len() as u16).to_le_bytes());
        head[4..8].copy_from_slice(&(self.table as u32).to_le_bytes());
        head[8..12].copy_from_slice(&(before.len() as u32).to_le_bytes());
        head[12..].copy_from_slice(&self.replaces.unwrap_or_default().to_le_bytes());
        take(&[&head, self.key, before, after])
    }

    pub(super) fn read(record: &'a [u8]) -> Result<Self> {
        let parse = || {
            let (head, rest) = record.split_first_chunk::<20>()?;
            let key_bytes = u16::from_le_bytes(*head[2..].first_chunk()?);
            let before_bytes = u32::from_le_bytes(*head[8..].first_chunk()?);
            let (key, rest) = rest.split_at_checked(key_bytes.into())?;
            let (before, after) = rest.split_at_checked(before_bytes as usize)?;
            Some(Self {
                table: u32::from_le_bytes(*head[4..].first_chunk()?) as usize,
                op: Op::from_byte(head[0])?,
                key,
                replaces: (head[1] == 1).then_some(u64::from_le_bytes(*head.last_chunk()?)),
                // A row has at least one field, so no image is empty.
                before: Some(before).filter(|image| !image.is_empty()),
                after: Some(after).filter(|image| !image.is_empty()),
            })
        };
        parse().ok_or_else(Error::changed_file)
    }
}

/// What a subscriber applies in one statement.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Step<'a> {
    Single(Change<'a>),
    /// The create takes over a unique value of the deleted row.
    KeyChange {
        delete: Change<'a>,
        create: Change<'a>,
    },
}

impl<'a> Step<'a> {
    /// In the order of their events.
    pub(crate) fn changes(self) -> impl Iterator<Item = Change<'a>> {
        let changes = match self {
            Self::Single(change) => [Some(change), None],
            Self::KeyChange { delete, create } => [Some(delete), Some(create)],
        };
        changes.into_iter().flatten()
    }

    /// The row before the step and after it.
    pub(super) fn net(self) -> Change<'a> {
        match self {
            Self::Single(change) => change,
            Self::KeyChange { delete, create } => Change {
                before: delete.before,
                ..create
            },
        }
    }

    pub(super) fn to_bytes(self) -> Vec<u8> {
        let mut bytes = Vec::new();
        for change in self.changes() {
            change.with_parts(|parts| avro::put_bytes(&mut bytes, &parts.concat()));
        }
        bytes
    }

    pub(super) fn read(mut bytes: &'a [u8]) -> Option<Self> {
        let first = Change::read(avro::take_bytes(&mut bytes)?).ok()?;
        Some(match avro::take_bytes(&mut bytes) {
            None => Self::Single(first),
            Some(second) => Self::KeyChange {
                delete: first,
                create: Change::read(second).ok()?,
            },
        })
    }
}
