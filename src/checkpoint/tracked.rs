//! The leader's checkpoint, which knows where it differs from the state topic. Pure.
//!
//! Invariant: every change is saved by the next transaction, unless it was made through
//! [`TrackedCheckpoint::edit_without_saving`]. Changes are found by comparing, so none can be
//! forgotten.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Deref, DerefMut};

use super::{Checkpoint, Item, TopicState};

pub(crate) struct TrackedCheckpoint {
    current: Checkpoint,
    saved: Checkpoint,
    /// Items that are to be written although they have not changed.
    forced: BTreeSet<Item>,
}

impl TrackedCheckpoint {
    pub(crate) fn new(saved: Checkpoint) -> Self {
        Self {
            current: saved.clone(),
            forced: saved.foreign.items().collect(),
            saved,
        }
    }

    /// For what the state topic has already, and for what costs only some reading if it is lost.
    /// Such a change causes no transaction, and is written when its item next is.
    pub(crate) fn edit_without_saving(&mut self, edit: impl Fn(&mut Checkpoint)) {
        edit(&mut self.current);
        edit(&mut self.saved);
    }

    pub(crate) fn force(&mut self, items: impl IntoIterator<Item = Item>) {
        self.forced.extend(items);
    }

    pub(crate) fn unsaved(&self) -> BTreeSet<Item> {
        let Self {
            current,
            saved,
            forced,
        } = self;
        let mut items = forced.clone();
        if current.head != saved.head {
            items.insert(Item::Head);
        }
        let absent = TopicState::default();
        for topic in differing(&current.topics, &saved.topics) {
            let [now, then] =
                [current, saved].map(|checkpoint| checkpoint.topics.get(&topic).unwrap_or(&absent));
            let labels = differing(&now.tables, &then.tables);
            items.extend(labels.map(|label| Item::Table(topic.clone(), label)));
            let item = Item::Topic(topic);
            if current.value(&item) != saved.value(&item) {
                items.insert(item);
            }
        }
        items.extend(differing(&current.outboxes, &saved.outboxes).map(Item::Outbox));
        items.extend(differing(&current.lagging, &saved.lagging).map(Item::Lag));
        items.extend(differing(&current.requests, &saved.requests).map(Item::Request));
        items.extend(differing(&current.schemas, &saved.schemas).map(Item::Schema));
        items
    }

    /// Call once the unsaved items have been committed.
    pub(crate) fn mark_saved(&mut self) {
        self.saved = self.current.clone();
        self.forced.clear();
    }
}

/// The keys that only one map has, or under which the two have different values.
fn differing<'a, K: Ord + Clone, V: PartialEq>(
    now: &'a BTreeMap<K, V>,
    then: &'a BTreeMap<K, V>,
) -> impl Iterator<Item = K> {
    let changed = now
        .iter()
        .filter(|(key, value)| then.get(key) != Some(value))
        .map(|(key, _)| key);
    changed
        .chain(then.keys().filter(|key| !now.contains_key(key)))
        .cloned()
}

impl Deref for TrackedCheckpoint {
    type Target = Checkpoint;

    fn deref(&self) -> &Checkpoint {
        &self.current
    }
}

impl DerefMut for TrackedCheckpoint {
    fn deref_mut(&mut self) -> &mut Checkpoint {
        &mut self.current
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checkpoint::Request;
    use crate::config::Side;
    use crate::observe::lag::LagReason;

    fn edit_at_random(checkpoint: &mut Checkpoint, random: &mut fastrand::Rng) {
        let name = random.char('a'..='c').to_string();
        let label = random.char('a'..='c').to_string();
        let number = random.u8(..3);
        match random.u8(..12) {
            0 => checkpoint.head.lsn = number.into(),
            1 => checkpoint.topics.entry(name).or_default().ends = vec![number.into()],
            2 | 3 => {
                let topic = checkpoint.topics.entry(name).or_default();
                topic.tables.entry(label).or_default().digest.rows = number.into();
            }
            4 => checkpoint.remove(&Item::Table(name, label)),
            5 => checkpoint.outboxes.entry(name).or_default().read_at = number.into(),
            6 => checkpoint
                .lagging
                .extend([LagReason::Held.for_table(&name, number)]),
            7 => checkpoint.remove(&Item::Lag(name)),
            8 => {
                _ = checkpoint
                    .requests
                    .insert(name, vec![Request::Trust(Side::Peer); number.into()])
            }
            9 => checkpoint.remove(&Item::Request(name)),
            10 => _ = checkpoint.schemas.insert(number.into(), name.into()),
            _ => checkpoint.remove(&Item::Outbox(name)),
        }
    }

    #[test]
    fn the_unsaved_items_bring_the_stored_checkpoint_up_to_date() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut stored = Checkpoint::default();
        let mut tracked = TrackedCheckpoint::new(stored.clone());
        for _ in 0..500 {
            for _ in 0..random.u8(..4) {
                edit_at_random(&mut tracked, &mut random);
            }
            for item in tracked.unsaved() {
                let value = tracked.value(&item);
                assert_ne!(stored.value(&item), value, "{item:?} has not changed");
                match value {
                    Some(value) => stored.set(item, &value).unwrap(),
                    None => stored.remove(&item),
                }
            }
            tracked.mark_saved();
            assert_eq!(stored, *tracked);
        }
    }

    #[test]
    fn an_edit_without_saving_causes_no_write() {
        let mut tracked = TrackedCheckpoint::new(Checkpoint::default());
        tracked.edit_without_saving(|checkpoint| checkpoint.head.server.clock = 7);
        assert_eq!((tracked.head.server.clock, tracked.unsaved().len()), (7, 0));
    }
}
