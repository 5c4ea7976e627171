//! Lets a later event for a row replace the one that waits. Pure.
//!
//! Invariant: the mutations that are left take the sink from where it stands to where all of them,
//! in their order, would have taken it.

use std::collections::HashMap;

use super::mutation::Mutation;
use crate::event::envelope::Op;
use crate::target::queue::{Reason, Waiting};

/// What two mutations of one row come to.
enum Sum {
    One(Mutation),
    Nothing,
}

/// A mutation that has replaced another takes its place, and counts as untried.
pub(super) fn supersede(
    waiting: impl IntoIterator<Item = Waiting<Mutation>>,
) -> Vec<Waiting<Mutation>> {
    supersede_by(waiting, sum)
}

/// For a sink that may have taken a waiting mutation just before a crash, so no two cancel out.
pub(super) fn supersede_unsure(
    waiting: impl IntoIterator<Item = Waiting<Mutation>>,
) -> Vec<Waiting<Mutation>> {
    supersede_by(waiting, |earlier, later| {
        Some(Sum::One(last_of(earlier, later)))
    })
}

/// The later mutation, as a change from what the sink has most likely.
fn last_of(earlier: &Mutation, later: &Mutation) -> Mutation {
    let mut last = later.clone();
    last.is_new = earlier.is_new;
    if earlier.is_new && later.op != Op::Delete {
        return last.into_new();
    }
    if later.op == Op::Create {
        last.op = Op::Update;
    }
    if let Some(earlier) = earlier.under(&later.mapping) {
        let deleted = (earlier.op == Op::Delete).then(|| earlier.row().image.into());
        last.before = earlier.before.or(deleted).or(last.before);
    }
    last
}

fn supersede_by(
    waiting: impl IntoIterator<Item = Waiting<Mutation>>,
    sum: fn(&Mutation, &Mutation) -> Option<Sum>,
) -> Vec<Waiting<Mutation>> {
    let mut kept = Vec::<Option<Waiting<Mutation>>>::new();
    // By key, the last place that writes it.
    let mut last = HashMap::<u64, usize>::new();
    for later in waiting {
        let mutation = &later.item;
        let found_by = mutation.replaces().unwrap_or(mutation);
        // A key change cannot move ahead of what writes its new key.
        let may_move = |place: &usize| last.get(&mutation.identity).is_none_or(|it| it <= place);
        let replaced = last
            .get(&found_by.identity)
            .copied()
            .filter(may_move)
            .and_then(|place| {
                let earlier = &kept[place].as_ref()?.item;
                Some((
                    place,
                    sum(earlier, mutation).filter(|_| earlier.has_key_of(found_by))?,
                ))
            });
        let place = replaced.as_ref().map_or(kept.len(), |(place, _)| *place);
        last.extend(mutation.keys().map(|key| (key, place)));
        match replaced {
            Some((_, Sum::One(item))) => {
                kept[place] = Some(Waiting {
                    item,
                    reason: Reason::Blocked,
                })
            }
            Some((_, Sum::Nothing)) => kept[place] = None,
            None => kept.push(Some(later)),
        }
    }
    kept.into_iter().flatten().collect()
}

/// `later` finds its row under the key that `earlier` writes. `None` if both must be written.
fn sum(earlier: &Mutation, later: &Mutation) -> Option<Sum> {
    let is_delete = later.op == Op::Delete;
    if let Some(old) = earlier.replaces() {
        // The sink still has the row under its old key.
        let mut old = old.under(&later.mapping)?;
        old.at = later.at;
        return Some(Sum::One(if is_delete {
            old
        } else {
            later.clone().replacing(old)
        }));
    }
    if earlier.is_new {
        // The sink has never had the row, and may be unable even to look for it.
        return Some(if is_delete {
            Sum::Nothing
        } else {
            Sum::One(later.clone().into_new())
        });
    }
    if earlier.mapping.is_keyless() {
        // Each event adds or removes one copy, but a read only makes sure of one.
        return match (earlier.op, later.op) {
            (Op::Delete, Op::Create) => Some(Sum::Nothing),
            (Op::Read, Op::Read | Op::Delete) => Some(Sum::One(later.clone())),
            _ => None,
        };
    }
    let mut later = later.clone();
    later.is_new = false;
    if later.op == Op::Create {
        later.op = Op::Update;
    }
    Some(Sum::One(later))
}
