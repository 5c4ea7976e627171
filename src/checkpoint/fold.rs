//! Folds the state topic's records into a checkpoint, and tells ours from other programs'. Pure.
//!
//! Invariant: a foreign record is reported, and changes nothing while the record that it replaces
//! can still be read. Our transactions begin with a head whose sequence rises, and go on at
//! consecutive offsets. So a tombstone elsewhere is foreign, as is a value that does not parse. One
//! that looks like ours is left to the checksums.

use std::collections::BTreeSet;

use super::item::FORMAT;
use super::{Checkpoint, Head, Item};
use crate::error::{Kind, Result};

const KEYS_SHOWN: usize = 5;
const KEY_BYTES_SHOWN: usize = 100;

/// The keys whose last record is not ours.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Foreign(BTreeSet<Vec<u8>>);

impl Foreign {
    /// Our items among them. They must be written again before compaction takes our last record.
    pub(crate) fn items(&self) -> impl Iterator<Item = Item> {
        self.0.iter().filter_map(|key| item(key))
    }

    pub(crate) fn warning(&self, topic: &str) -> Option<String> {
        if self.0.is_empty() {
            return None;
        }
        let shown: Vec<_> = self.0.iter().take(KEYS_SHOWN).map(|it| show(it)).collect();
        let mut keys = shown.join(", ");
        if self.0.len() > KEYS_SHOWN {
            keys += &format!(" and {} more", self.0.len() - KEYS_SHOWN);
        }
        Some(format!(
            "the state topic {topic} holds foreign records, under {keys}, which are passed over; \
             stop the program that writes them, and write a tombstone for each key that is its \
             own"
        ))
    }
}

pub(crate) struct Fold {
    checkpoint: Checkpoint,
    /// The fold began at the topic's start, so an item that it has not met does not exist.
    is_whole: bool,
    /// The offset at which our transaction would go on.
    next_offset: Option<i64>,
    /// No head of ours has a lower sequence.
    least_sequence: u64,
}

impl Fold {
    pub(crate) fn new(is_whole: bool) -> Self {
        Self {
            checkpoint: Checkpoint::default(),
            is_whole,
            next_offset: None,
            least_sequence: 0,
        }
    }

    pub(crate) fn push(&mut self, key: &[u8], value: Option<&[u8]>, offset: i64) {
        let is_in_transaction = self.next_offset == Some(offset);
        self.next_offset = is_in_transaction.then_some(offset + 1);
        let is_foreign = match (item(key), value) {
            (None, _) => value.is_some(),
            (Some(Item::Head), _) => !self.take_head(value, offset),
            (Some(item), Some(value)) => self.checkpoint.set(item, value).is_err(),
            (Some(item), None) if is_in_transaction || matches!(item, Item::Request(_)) => {
                self.checkpoint.remove(&item);
                false
            }
            // Compaction leaves our tombstones without their head, but with nothing to remove.
            (Some(item), None) => !self.is_whole || self.checkpoint.value(&item).is_some(),
        };
        let Foreign(keys) = &mut self.checkpoint.foreign;
        if is_foreign {
            keys.insert(key.to_vec());
        } else {
            keys.remove(key);
        }
    }

    /// Returns whether the record is ours.
    fn take_head(&mut self, value: Option<&[u8]>, offset: i64) -> bool {
        let Some(value) = value else {
            // The first release began to count anew after a tombstone.
            self.least_sequence = 0;
            return false;
        };
        let head = serde_json::from_slice::<Head>(value)
            .ok()
            .filter(|head| head.sequence >= self.least_sequence);
        let Some(head) = head else { return false };
        self.least_sequence = head.sequence;
        self.next_offset = Some(offset + 1);
        self.checkpoint.head = head;
        true
    }

    pub(crate) fn finish(mut self, topic: &str) -> Result<Checkpoint> {
        let Foreign(keys) = &self.checkpoint.foreign;
        if let Some(key) = keys.iter().find(|key| is_of_later_format(key)) {
            return Err(Kind::Fatal.error(format!(
                "the state topic {topic} holds a record, {}, that is not of format {FORMAT}: a \
                 later release wrote it; run that release, or delete the topic and run \
                 `strandline resync` for every table",
                show(key)
            )));
        }
        // Without the head, events would be numbered anew. Without the topics' records, recovery
        // asks for a resync.
        if self.is_whole && self.checkpoint.head.sequence == 0 {
            self.checkpoint.topics.clear();
        }
        Ok(self.checkpoint)
    }
}

fn item(key: &[u8]) -> Option<Item> {
    Item::parse(str::from_utf8(key).ok()?)
}

fn is_of_later_format(key: &[u8]) -> bool {
    let text = str::from_utf8(key).unwrap_or_default();
    let (format, rest) = text.split_once(' ').unwrap_or_default();
    format.parse::<u32>().ok() > FORMAT.parse().ok()
        && Item::parse(&format!("{FORMAT} {rest}")).is_some()
}

fn show(key: &[u8]) -> String {
    let shown = &key[..key.len().min(KEY_BYTES_SHOWN)];
    format!("\"{}\"", shown.escape_ascii())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checkpoint::TableState;

    const TABLE: &[u8] = b"1 table shop.a public.a";

    fn head(sequence: u64) -> Vec<u8> {
        serde_json::to_vec(&Head {
            sequence,
            ..Head::default()
        })
        .unwrap()
    }

    fn table() -> Vec<u8> {
        serde_json::to_vec(&TableState::default()).unwrap()
    }

    fn with_a_table() -> Fold {
        let mut fold = Fold::new(true);
        fold.push(b"1 head", Some(&head(1)), 0);
        fold.push(TABLE, Some(&table()), 1);
        fold
    }

    #[test]
    fn only_a_tombstone_in_our_transaction_removes_an_item() {
        for (offset, is_ours) in [(4, true), (5, false)] {
            let mut fold = with_a_table();
            fold.push(b"1 head", Some(&head(2)), 3);
            fold.push(TABLE, None, offset);
            let checkpoint = fold.finish("state").unwrap();
            assert_eq!(checkpoint.topics["shop.a"].tables.is_empty(), is_ours);
            assert_eq!(checkpoint.foreign.warning("state").is_none(), is_ours);
        }
    }

    #[test]
    fn a_checkpoint_whose_head_compaction_has_taken_describes_no_topic() {
        let mut fold = Fold::new(true);
        fold.push(TABLE, Some(&table()), 1);
        fold.push(b"1 head", Some(b"garbage"), 3);
        assert!(fold.finish("state").unwrap().topics.is_empty());
    }
}
