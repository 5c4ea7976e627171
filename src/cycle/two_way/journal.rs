//! What one side was given, as that side keeps it until Kafka has it too.
//!
//! Invariant: the journal commits with the rows that it describes. So after a crash, what we wrote
//! is never taken for a user's edit. Its records are a format, of the ledger's version.

use std::collections::BTreeSet;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::change::RowChange;
use super::conflict::Conflict;
use crate::checkpoint::sync::RefusalId;
use crate::delta::spool::Spool;
use crate::error::{Error, Kind, Result};
use crate::event::avro::{put_bytes, put_long, take_bytes, take_long};
use crate::target::Partner;

const CHUNK_BYTES: usize = 256 << 10;
const ROW: u8 = b'r';
const NOTE: u8 = b'n';

pub(super) enum JournalRecord<'a> {
    /// The giver's row, which the sides now agree on. `None` for a delete.
    Row {
        table: usize,
        key: &'a [u8],
        image: Option<&'a [u8]>,
    },
    Note(Note),
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Note {
    /// The columns of the table with this number. The note comes before the table's first row.
    Table {
        number: usize,
        label: String,
        schema: String,
    },
    Conflict(Conflict),
    /// All that the side refuses.
    Refused(BTreeSet<RefusalId>),
}

pub(crate) struct Journal {
    records: Spool,
}

impl Journal {
    pub(super) fn new(spill: &Path) -> Self {
        Self {
            records: Spool::new(spill),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.records.end() == 0
    }

    pub(super) fn push_row(&mut self, change: &RowChange) -> Result<()> {
        let mut head = vec![ROW];
        put_long(&mut head, change.table as i64);
        put_bytes(&mut head, &change.key);
        let image = change.after.as_deref().unwrap_or_default();
        self.records.push(&[&head, image])
    }

    pub(super) fn push_note(&mut self, note: &Note) -> Result<()> {
        let json = serde_json::to_vec(note).expect("a note is plain data");
        self.records.push(&[&[NOTE], &json])
    }

    pub(super) fn each(&self, mut visit: impl FnMut(JournalRecord) -> Result<()>) -> Result<()> {
        self.records.each(0..self.records.end(), |_, record| {
            visit(parse(record).ok_or_else(damaged)?)
        })
    }

    pub(super) fn store(&self, side: &mut dyn Partner) -> Result<()> {
        let mut chunk = Vec::new();
        let mut place = 0;
        self.records.each(0..self.records.end(), |_, record| {
            put_bytes(&mut chunk, record);
            if chunk.len() >= CHUNK_BYTES {
                side.append_to_journal(place, &std::mem::take(&mut chunk))?;
                place += 1;
            }
            Ok(())
        })?;
        side.append_to_journal(place, &chunk)
    }

    pub(super) fn fetch(side: &mut dyn Partner, spill: &Path) -> Result<Self> {
        let mut journal = Self::new(spill);
        side.read_journal(&mut |chunk| journal.add_chunk(chunk))?;
        if journal.is_empty() {
            Err(damaged())
        } else {
            Ok(journal)
        }
    }

    fn add_chunk(&mut self, mut chunk: &[u8]) -> Result<()> {
        while !chunk.is_empty() {
            self.records
                .push(&[take_bytes(&mut chunk).ok_or_else(damaged)?])?;
        }
        Ok(())
    }
}

fn parse(record: &[u8]) -> Option<JournalRecord<'_>> {
    match record.split_first()? {
        (&ROW, mut rest) => {
            let table = take_long(&mut rest)?.try_into().ok()?;
            let key = take_bytes(&mut rest)?;
            // A row has at least one field, so no image is empty.
            let image = Some(rest).filter(|image| !image.is_empty());
            Some(JournalRecord::Row { table, key, image })
        }
        (&NOTE, note) => serde_json::from_slice(note).ok().map(JournalRecord::Note),
        _ => None,
    }
}

pub(super) fn damaged() -> Error {
    Kind::Held.error(
        "the journal of the last delivery is damaged; run `strandline trust source`, \
         or `strandline trust peer`",
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checkpoint::sync::SyncState;
    use crate::cycle::two_way::ledger::Ledger;

    #[test]
    fn version_1_of_the_ledger_the_journal_and_the_checkpoints_part_is_still_read() {
        let kept: serde_json::Value =
            serde_json::from_str(include_str!("../../../tests/released/two-way-1.json")).unwrap();
        let ledger = Ledger::deserialize(&kept["ledger"]).unwrap();
        assert_eq!(
            ledger,
            Ledger {
                token: "b".into(),
                serial: 7,
                journal_from: Some(5),
                ..Ledger::default()
            }
        );
        let [_, peer] = SyncState::deserialize(&kept["sync"]).unwrap().sides;
        assert_eq!(
            (peer.serial, peer.settled, peer.conflicts_sent, peer.refused),
            (7, 6, 1, [RefusalId(9)].into())
        );

        let mut journal = Journal::new(&std::env::temp_dir());
        journal
            .add_chunk(&hex::decode(kept["journal"].as_str().unwrap()).unwrap())
            .unwrap();
        let mut records = Vec::new();
        let show = |entry: JournalRecord| match entry {
            JournalRecord::Row { table, key, image } => format!("{table} {key:?} {image:?}"),
            JournalRecord::Note(Note::Table { number, label, .. }) => format!("{number} {label}"),
            JournalRecord::Note(Note::Conflict(conflict)) => conflict.kind,
            JournalRecord::Note(Note::Refused(hashes)) => format!("{hashes:?}"),
        };
        let keep = |entry: JournalRecord| {
            records.push(show(entry));
            Ok(())
        };
        journal.each(keep).unwrap();
        assert_eq!(
            records,
            [
                "1 public.visit",
                "1 [3] Some([6])",
                "1 [4] None",
                "update",
                "{RefusalId(9)}"
            ]
        );
    }
}
