//! Promise 4, checked from the changes of one read alone.
//!
//! A change needs another first where:
//! - it takes a unique value that the other gives up;
//! - it begins to refer to a value that the other takes;
//! - it gives up a value that the other ceases to refer to, unless that one follows it to its new
//!   value.
//!
//! Only changes that need each other, a ring, may come in another order. A key change counts as one
//! change.

use super::schema::{Action, Cells, Reference, Schema, exact, folded};

#[derive(Debug, Clone)]
pub(super) struct Change {
    pub(super) table: usize,
    pub(super) before: Option<Cells>,
    pub(super) after: Option<Cells>,
    /// It came as an `r` event, for a subscriber who may have nothing yet.
    pub(super) is_repeated: bool,
}

impl Change {
    fn old(&self, columns: &[usize]) -> Option<u64> {
        folded(self.before.as_ref()?, columns)
    }

    fn new_value(&self, columns: &[usize]) -> Option<u64> {
        folded(self.after.as_ref()?, columns)
    }

    fn gives_up(&self, columns: &[usize]) -> Option<u64> {
        self.old(columns)
            .filter(|&value| self.new_value(columns) != Some(value))
    }

    fn respells(&self, columns: &[usize]) -> Option<u64> {
        let [before, after] = [self.before?, self.after?].map(|cells| exact(&cells, columns));
        self.old(columns)
            .filter(|&value| self.new_value(columns) == Some(value) && before != after)
    }

    fn takes(&self, columns: &[usize]) -> Option<u64> {
        self.new_value(columns)
            .filter(|&value| self.old(columns) != Some(value))
    }
}

fn are_same(ours: Option<u64>, theirs: Option<u64>) -> bool {
    ours.is_some() && ours == theirs
}

/// The unique constraints whose value goes from a deleted row to a created one.
pub(super) fn handed_over<'a>(
    schema: &'a Schema,
    delete: &Change,
    create: &Change,
) -> Vec<&'a Vec<usize>> {
    if delete.table != create.table || delete.after.is_some() || create.before.is_some() {
        return Vec::new();
    }
    let uniques = schema.tables[delete.table].uniques.iter();
    uniques
        .filter(|unique| are_same(delete.old(unique), create.new_value(unique)))
        .collect()
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Cause {
    Unique,
    Reference,
    /// The details follow their header, which the source's action does for them.
    Followed,
    /// The same without an action, or with one that would move the detail from the key that its
    /// event names. The header is to come first.
    FollowedInRing,
    /// The detail keeps a value that passes from one header to another, for which no order is
    /// valid.
    Kept,
    /// A reference that the promise does not cover.
    Uncovered,
    /// The header is repeated by a resync, for a subscriber who may not have it.
    Repeated,
    /// The header keeps its value in other bytes, and the detail lets go of it, or would be
    /// reached by its action. That counts for more than a repetition.
    Respelt,
    /// They are a delete and a create that are, or could have been, one change.
    Pair,
}

#[derive(Debug, Clone, Copy)]
struct Need {
    later: usize,
    earlier: usize,
    cause: Cause,
}

/// What an order went through.
#[derive(Debug, Default)]
pub(super) struct Seen {
    pub(super) needs: usize,
    pub(super) followed: usize,
    pub(super) rings: usize,
}

pub(super) struct Order<'a> {
    schema: &'a Schema,
    /// The published ones in their order, then those that an interruption has kept back.
    changes: &'a [Change],
    published: usize,
    needs: Vec<Need>,
}

impl<'a> Order<'a> {
    pub(super) fn new(schema: &'a Schema, changes: &'a [Change], published: usize) -> Self {
        let mut order = Self {
            schema,
            changes,
            published,
            needs: Vec::new(),
        };
        for later in 0..changes.len() {
            for earlier in (0..changes.len()).filter(|&earlier| earlier != later) {
                for cause in order.causes(&changes[later], &changes[earlier]) {
                    order.needs.push(Need {
                        later,
                        earlier,
                        cause,
                    });
                }
            }
        }
        order
    }

    pub(super) fn check(&self, seen: &mut Seen) -> Result<(), String> {
        let is_whole = self.published == self.changes.len();
        for need in self.needs.iter().filter(|need| need.later < self.published) {
            let Need {
                later,
                earlier,
                cause,
            } = *need;
            let is_certain = earlier < self.published || self.was_to_come(earlier);
            let is_promised = matches!(cause, Cause::Unique | Cause::Reference | Cause::Repeated);
            seen.needs += usize::from(is_promised);
            seen.followed += usize::from(cause == Cause::Followed);
            if is_promised && is_certain && earlier > later {
                seen.rings += 1;
                if !self.needed_by(earlier, |other| self.binds(other, need))[later] {
                    return Err(format!(
                        "change {later} needs change {earlier} first ({cause:?}), and they form \
                         no ring"
                    ));
                }
            }
            if cause == Cause::Pair && is_whole && self.changes[later].before.is_none() {
                self.check_unpaired(earlier, later)?;
            }
        }
        Ok(())
    }

    /// A late method may not have seen a change that looks kept back, and half of a pair may keep
    /// its value.
    fn was_to_come(&self, change: usize) -> bool {
        let mut needs = self.needs.iter();
        let may_be_paired = needs.any(|need| need.later == change && need.cause == Cause::Pair);
        !may_be_paired && !self.schema.tables[self.changes[change].table].is_late()
    }

    fn causes(&self, later: &Change, earlier: &Change) -> Vec<Cause> {
        let mut causes = Vec::new();
        let mut uniques = self.schema.tables[later.table].uniques.iter();
        if later.table == earlier.table
            && uniques.any(|it| are_same(later.takes(it), earlier.gives_up(it)))
        {
            causes.push(Cause::Unique);
        }
        if !handed_over(self.schema, later, earlier).is_empty()
            || !handed_over(self.schema, earlier, later).is_empty()
        {
            causes.push(Cause::Pair);
        }
        for reference in &self.schema.references {
            let Reference { from, to, .. } = reference;
            let is_covered = self.schema.covers(reference);
            let mut add = |cause| causes.push(if is_covered { cause } else { Cause::Uncovered });
            if (later.table, earlier.table) == (reference.detail, reference.header) {
                let value = later.new_value(from);
                if are_same(later.takes(from), earlier.takes(to)) {
                    add(Cause::Reference);
                } else if are_same(value, earlier.takes(to)) {
                    add(Cause::Kept);
                } else if earlier.is_repeated && are_same(value, earlier.new_value(to)) {
                    add(Cause::Repeated);
                }
                if are_same(value, earlier.respells(to)) && reference.on_update != Action::Nothing {
                    add(Cause::Respelt);
                }
            }
            if (later.table, earlier.table) != (reference.header, reference.detail) {
                continue;
            }
            if are_same(later.respells(to), earlier.gives_up(from)) {
                add(Cause::Respelt);
            }
            if are_same(later.gives_up(to), earlier.gives_up(from)) {
                let follows = are_same(later.new_value(to), earlier.new_value(from));
                let moves = earlier.gives_up(self.schema.tables[earlier.table].key());
                add(match (follows, reference.on_update, moves) {
                    (false, ..) => Cause::Reference,
                    (true, Action::Nothing, _) | (true, _, Some(_)) => Cause::FollowedInRing,
                    (true, ..) => Cause::Followed,
                });
            }
        }
        causes
    }

    /// Whether `other` can be part of a ring that excuses `broken`.
    fn binds(&self, other: &Need, broken: &Need) -> bool {
        match other.cause {
            Cause::Unique
            | Cause::Reference
            | Cause::Uncovered
            | Cause::FollowedInRing
            | Cause::Kept => true,
            Cause::Followed => false,
            Cause::Repeated | Cause::Respelt => broken.cause == Cause::Repeated,
            Cause::Pair => other.later >= self.published && other.earlier >= self.published,
        }
    }

    /// By change, whether `start` needs it first, directly or through others.
    fn needed_by(&self, start: usize, counts: impl Fn(&Need) -> bool) -> Vec<bool> {
        let mut is_needed = vec![false; self.changes.len()];
        let mut open = vec![start];
        while let Some(later) = open.pop() {
            for need in self.needs.iter().filter(|need| need.later == later) {
                if counts(need) && !std::mem::replace(&mut is_needed[need.earlier], true) {
                    open.push(need.earlier);
                }
            }
        }
        is_needed
    }

    /// A delete and a create that hand over a value come apart only if nothing can refer to it, to
    /// avoid a ring.
    fn check_unpaired(&self, delete: usize, create: usize) -> Result<(), String> {
        let table = self.changes[delete].table;
        let uniques = handed_over(self.schema, &self.changes[delete], &self.changes[create]);
        let is_referable =
            self.schema.references.iter().any(|it| {
                self.schema.covers(it) && it.header == table && uniques.contains(&&it.to)
            });
        let pair = [delete, create];
        let is_between_them = |it: &Need| pair.contains(&it.later) && pair.contains(&it.earlier);
        let makes_ring = pair.into_iter().any(|start| {
            let is_needed = self.needed_by(start, |need| !is_between_them(need));
            is_needed[delete] || is_needed[create]
        });
        if !makes_ring || is_referable {
            return Err(format!(
                "changes {delete} and {create} hand over a value, and are no pair"
            ));
        }
        Ok(())
    }
}
