//! Two model databases, and an editor on each who remembers what must become of the edits.
//!
//! Each has headers in `t0` and details in `t1`, and a trigger that stamps every write.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use crate::target::StoredPosition;

pub(super) const COLUMNS: [&str; 7] =
    ["id", "header", "sources", "peers", "stock", "note", "stamp"];
pub(super) const HEADER: usize = 1;
/// By side: a column that only that side edits, between two values.
pub(super) const OWN: [usize; 2] = [2, 3];
pub(super) const STOCK: usize = 4;
/// Both sides edit it, and no value is written twice.
pub(super) const NOTE: usize = 5;
pub(super) const STAMP: usize = 6;
/// Headers below this are never deleted.
pub(super) const LASTING: i64 = 3;
/// From here on, the last bit of a header's id is the only side that touches it.
const PRIVATE: i64 = 7;
const REVIVED: &str = "a deleted row has come back";

pub(super) type Key = (usize, i64);
pub(super) type Row = [i64; COLUMNS.len()];

#[derive(Clone, Default)]
pub(super) struct Tables {
    pub(super) rows: BTreeMap<Key, Row>,
    /// The last stamp, which also serves as a transaction's id.
    pub(super) clock: i64,
    pub(super) ledger: Option<StoredPosition>,
    pub(super) journal: Vec<Vec<u8>>,
    /// By the connector's open transaction. The editor leaves them alone, instead of waiting.
    pub(super) locked: BTreeSet<Key>,
    pub(super) connectors_writes: u64,
}

impl Tables {
    pub(super) fn put(&mut self, key: Key, row: Option<Row>) {
        self.clock += 1;
        match row {
            Some(row) => self.rows.entry(key).insert_entry(row).get_mut()[STAMP] = self.clock,
            None => _ = self.rows.remove(&key),
        }
    }
}

pub(super) fn has_all_headers(rows: &BTreeMap<Key, Row>) -> bool {
    rows.iter()
        .all(|((table, _), row)| *table == 0 || rows.contains_key(&(0, row[HEADER])))
}

#[derive(Default)]
pub(crate) struct Pair {
    pub(super) sides: [Tables; 2],
    pub(super) is_editing: bool,
    /// The lasting and the private headers as they must end, but for notes and stamps.
    pub(super) expected: BTreeMap<i64, Row>,
    pub(super) last_note: i64,
    /// The notes that an editor has overwritten or deleted.
    pub(super) superseded: BTreeSet<i64>,
}

impl Pair {
    /// The sides begin with different notes in the lasting headers.
    pub(super) fn new() -> Self {
        let mut pair = Self::default();
        for id in 0..LASTING {
            pair.expected.insert(id, [id, 0, 0, 0, 0, 0, 0]);
            for side in &mut pair.sides {
                pair.last_note += 1;
                side.put((0, id), Some([id, 0, 0, 0, 0, pair.last_note, 0]));
            }
        }
        pair
    }

    pub(super) fn let_a_sweep_fall_due(&mut self) {
        self.sides
            .iter_mut()
            .for_each(|side| side.clock += 2_000_000);
    }

    pub(crate) fn act(&mut self, random: &mut Rng) {
        let side = random.usize(..2);
        let key = (random.usize(..2), random.i64(0..PRIVATE + 4));
        let is_private = key.0 == 0 && key.1 >= PRIVATE;
        if !self.is_editing || (is_private && key.1 % 2 != side as i64) {
            return;
        }
        let is_lasting = key.0 == 0 && key.1 < LASTING;
        let tables = &mut self.sides[side];
        let before = tables.rows.get(&key).copied();
        let header = match key.0 {
            0 => 0,
            _ => random.i64(0..PRIVATE),
        };
        let note = self.last_note + 1;
        let edited = |column: usize, value| {
            let mut row = before?;
            row[column] = value;
            Some(row)
        };
        let after = match (before, random.u8(..5)) {
            (None, _) => Some([key.1, header, 0, 0, 0, note, 0]),
            (Some(_), 0) if !is_lasting => None,
            (Some(_), 1) if key.0 == 1 => edited(HEADER, header),
            (Some(row), 0..3) => edited(OWN[side], 1 - row[OWN[side]]),
            (Some(row), 3) => edited(STOCK, row[STOCK] + random.i64(-5..9)),
            (Some(_), _) => edited(NOTE, note),
        };

        let mut tried = tables.clone();
        tried.put(key, after);
        let needs_locked_header =
            key.0 == 1 && after.is_some_and(|row| tables.locked.contains(&(0, row[HEADER])));
        if tables.locked.contains(&key) || needs_locked_header || !has_all_headers(&tried.rows) {
            return;
        }
        *tables = tried;
        let [old_note, new_note] = [before, after].map(|row| row.map(|row| row[NOTE]));
        if old_note != new_note {
            self.superseded.extend(old_note);
        }
        self.last_note += i64::from(new_note == Some(note));
        match (before, after) {
            (Some(before), Some(after)) if is_lasting || is_private => {
                let expected = self.expected.get_mut(&key.1).expect(REVIVED);
                assert_eq!(
                    before[OWN[side]], expected[OWN[side]],
                    "an edit of {key:?} was undone"
                );
                expected[OWN[side]] = after[OWN[side]];
                expected[STOCK] += after[STOCK] - before[STOCK];
            }
            (None, Some(after)) if is_private => {
                assert_eq!(self.expected.insert(key.1, after), None, "a row was lost");
            }
            (_, None) if is_private => _ = self.expected.remove(&key.1).expect(REVIVED),
            _ => assert!(!is_lasting, "a row was lost"),
        }
    }
}
