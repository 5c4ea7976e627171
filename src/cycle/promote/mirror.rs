//! Promotes the delta into the mirror.
//!
//! The mirror's write is built on a thread of its own while Kafka is being written. It cannot
//! commit without its positions in the topics, and those come only from Kafka's commit.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::mpsc::{self, Sender};
use std::thread::{Scope, ScopedJoinHandle};

use crate::cycle::leader::Leader;
use crate::cycle::read::outcome::CycleRead;
use crate::cycle::transaction::Published;
use crate::delta::diff::MirrorRows as _;
use crate::delta::digest::{Digest, MirrorEntry};
use crate::error::{Error, Result};
use crate::mirror::{RowPrefix, TopicPosition};
use crate::plan::Plan;
use crate::replay::UNKNOWN_KEYS;

/// A write to the mirror that waits for Kafka's commit. Dropped, it leaves the mirror as it was.
pub(crate) struct Promotion<'scope> {
    positions: Sender<BTreeMap<String, TopicPosition>>,
    writer: ScopedJoinHandle<'scope, Result<()>>,
    /// The topics whose unknown keys this cycle removes.
    cleaned: BTreeSet<String>,
    /// The writer gives up as soon as this is dropped.
    _wanted: Arc<()>,
}

impl<'scope> Promotion<'scope> {
    /// The tables that have changes must be bound to their schemas.
    pub(crate) fn prepare(
        scope: &'scope Scope<'scope, '_>,
        leader: &Leader,
        plan: &'scope Plan,
        read: &'scope CycleRead,
    ) -> Self {
        let cleaned = leader.checkpoint.topics_to_clean(plan);
        // A table by its index and schema, or `None` for a topic's unknown keys.
        let unknown_keys = |topic: &String| (RowPrefix::of(topic, UNKNOWN_KEYS), None);
        let mut prefixes: BTreeMap<_, _> = cleaned.iter().map(unknown_keys).collect();
        for (index, table) in plan.tables.iter().enumerate() {
            if read.has_changes(index) {
                let state = leader.checkpoint.table(table).expect("the table is bound");
                let prefix = RowPrefix::of(&table.output.topic, &table.label);
                prefixes.insert(prefix, Some((index, state.value.id)));
            }
        }
        let mirror = leader.mirror.clone();
        let (positions, committed) = mpsc::channel();
        let wanted = Arc::new(());
        let still_wanted = Arc::downgrade(&wanted);
        let abandoned = || Error::storage("the cycle was not published");
        let writer = scope.spawn(move || {
            mirror.write(read.delta.bytes() + read.streamed.bytes(), |write| {
                for (prefix, table) in prefixes {
                    let mut put = |key: &[u8], entry: Option<MirrorEntry>| {
                        if still_wanted.strong_count() == 0 {
                            return Err(abandoned());
                        }
                        write.put(prefix, key, entry)
                    };
                    let Some((index, schema)) = table else {
                        let mut unknown = mirror.rows(prefix, Digest::default()).scan();
                        unknown.try_for_each(|row| put(&row?.0, None))?;
                        continue;
                    };

                    let delta = read.delta_of(index);
                    delta.each(index, |change| {
                        put(
                            change.key,
                            change.after.map(|image| MirrorEntry { schema, image }),
                        )
                    })?;
                }
                committed.recv().map_err(|_| abandoned())
            })
        });
        Self {
            positions,
            writer,
            cleaned,
            _wanted: wanted,
        }
    }

    pub(crate) fn commit(self, leader: &Leader, plan: &Plan, published: &Published) -> Result<()> {
        let mut positions = BTreeMap::new();
        for ((topic, partition), end) in published.written() {
            if !positions.contains_key(topic) {
                positions.insert(topic.clone(), leader.mirror.position(topic)?);
            }
            // The commit's marker follows our last record.
            positions.entry(topic.clone()).or_default().next[*partition as usize] = end + 1;
        }
        for table in &plan.tables {
            let position = positions.get_mut(&table.output.topic);
            if let Some((position, state)) = position.zip(leader.checkpoint.table(table)) {
                position.set_digest(&table.label, state.digest);
            }
        }
        for (topic, position) in &mut positions {
            if self.cleaned.contains(topic) {
                position.digests.remove(UNKNOWN_KEYS);
            }
        }
        // A writer that has gone has failed, and says why below.
        let _ = self.positions.send(positions);
        let written = self.writer.join();
        written.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}
