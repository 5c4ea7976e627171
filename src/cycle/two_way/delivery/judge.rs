//! Decides what one change is to write, given the receiver's row. Pure.
//!
//! Invariant: a delivery and `diff` decide here, so one shows what the other does.

use std::collections::{BTreeMap, BTreeSet};

use super::dispute::Dispute;
use super::restamps::{Restamps, Stamp};
use crate::checkpoint::sync::SyncState;
use crate::config::{ConflictRule, Direction, Side};
use crate::cycle::order::totals::{totals_from, totals_of};
use crate::cycle::two_way::change::RowChange;
use crate::cycle::two_way::conflict::{Conflict, Contested};
use crate::cycle::two_way::fill::Fills;
use crate::delta::merge::{Merged, Rule, Versions};
use crate::delta::reference::Reference;
use crate::plan::{Plan, Table};
use crate::target::Refusal;
use crate::target::queue::Answer;

pub(crate) struct Judge<'a> {
    /// The receiver's.
    pub(super) plan: &'a Plan,
    pub(super) giver: Side,
    conflict: Option<ConflictRule>,
    /// The tables that are overwritten whatever the rule.
    overwritten: BTreeSet<usize>,
    /// The source's and the peer's.
    restamps: Option<[&'a Restamps; 2]>,
    /// Those of this delivery.
    pub(super) new_restamps: Restamps,
    /// The tables that have totals above them, each with whether it was exchanged before.
    counted: BTreeMap<usize, bool>,
    /// By a table's position in the plan.
    fills: Vec<Fills<'a>>,
    /// The receiver's tables whose next read must compare every row.
    pub(super) to_read_again: BTreeSet<usize>,
}

/// What is to become of one change.
pub(crate) struct Decision {
    pub(crate) write: Merged,
    pub(crate) conflict: Option<Conflict>,
    /// The receiver's row, if the write gives it another key that is published alike.
    pub(super) replaces: Option<Vec<u8>>,
    /// When users last edited the row, if the receiver's edit may yet meet a later one.
    pub(super) edited: Option<Stamp>,
    pub(super) dispute: Option<Dispute>,
}

impl Decision {
    /// The receiver keeps a row that the giver has deleted.
    pub(crate) fn lets_stay(&self, change: &RowChange) -> bool {
        change.is_delete() && self.write == Merged::Nothing && self.conflict.is_some()
    }
}

impl<'a> Judge<'a> {
    /// Without a `conflict` rule, the receiver's rows are overwritten.
    pub(crate) fn new(
        plan: &'a Plan,
        giver: Side,
        conflict: Option<ConflictRule>,
        state: &SyncState,
    ) -> Self {
        Self {
            plan,
            giver,
            conflict,
            overwritten: BTreeSet::new(),
            restamps: None,
            new_restamps: Restamps::default(),
            counted: BTreeMap::new(),
            fills: plan.tables.iter().map(|it| Fills::new(it, state)).collect(),
            to_read_again: BTreeSet::new(),
        }
    }

    pub(super) fn overwriting(self, overwritten: BTreeSet<usize>) -> Self {
        Self {
            overwritten,
            ..self
        }
    }

    pub(super) fn heeding(self, restamps: [&'a Restamps; 2]) -> Self {
        let restamps = Some(restamps);
        Self { restamps, ..self }
    }

    /// Both sides have had a turn with the `exchanged` tables before.
    pub(super) fn minding_totals(self, exchanged: &BTreeSet<usize>) -> Self {
        let references = self.plan.references.iter();
        let counted = references
            .filter(|it| !totals_from(self.plan, [it.header.table].into()).is_empty())
            .map(|it| (it.detail.table, exchanged.contains(&it.detail.table)))
            .collect();
        Self { counted, ..self }
    }

    /// `spared` is `Some` for a part of a delete that has lost, and has the fields that it cleared.
    pub(super) fn decide(
        &mut self,
        change: &RowChange,
        spared: Option<Vec<usize>>,
        held: Option<Vec<u8>>,
    ) -> Result<Decision, Answer> {
        let is_edit_of_deleted_row =
            change.before.is_some() && !change.is_delete() && held.is_none();
        if is_edit_of_deleted_row && self.has_details(change.table) {
            // The receiver's turn shows what else it has deleted, and brings all of that back.
            self.to_read_again.insert(change.table);
            return Err(Answer::Later);
        }
        let contested = self.contested(change, held.as_deref());
        let mut rule = self.rule(change.table);
        let stamps = self.users_stamps(&rule, &contested);
        match stamps {
            Some([source, peer]) if peer > source => rule.conflict = Some(ConflictRule::Peer),
            Some(_) => rule.conflict = Some(ConflictRule::Source),
            None => {}
        }
        let fills = rule.conflict.map(|_| &self.fills[change.table]);
        let stand_in = fills.and_then(|it| it.stand_in(contested.versions, self.giver));
        let mut versions = contested.versions;
        if let Some(stand_in) = &stand_in {
            versions.base = Some(&stand_in.base);
        }
        // The receiver then keeps a row, or a NULL, that is older than its last read.
        let is_read_again = spared.is_some() || stand_in.is_some();
        let merged = match spared {
            Some(cleared) => rule.merge_without_delete(versions, &cleared),
            None => rule.merge(versions),
        };
        let too_large = || Refusal::because("the sum of its changes is out of range");
        let (write, clash) = merged.ok_or_else(|| Answer::Refused(too_large()))?;
        let keeps_an_edit = match (&write, &change.after) {
            (Merged::Update(merged), Some(given)) => rule.differ(merged, given),
            _ => false,
        };
        let edited = stamps
            .filter(|_| keeps_an_edit)
            .map(|[source, peer]| source.max(peer));
        let dispute = self.dispute(change.table, versions, &write);
        let clash = clash.or(stand_in.and_then(|it| it.clash));
        let conflict = clash.map(|clash| contested.decided(clash));
        if is_read_again {
            self.to_read_again.insert(change.table);
        }
        let replaces = held.filter(
            |held| matches!(&write, Merged::Update(image) if rule.layout.is_rekeyed(held, image)),
        );
        Ok(Decision {
            write,
            conflict,
            replaces,
            edited,
            dispute,
        })
    }

    pub(super) fn dispute(
        &self,
        table: usize,
        versions: Versions,
        write: &Merged,
    ) -> Option<Dispute> {
        let was_exchanged = *self.counted.get(&table)?;
        // The rows that both sides have at a table's first exchange are in both totals already.
        if versions.base.is_none() && (!was_exchanged || versions.held.is_none()) {
            return None;
        }
        let rule = self.rule(table);
        rule.conflict?;
        Dispute::of(&self.plan.tables[table], &rule, versions, write)
    }

    /// Notes that a write of ours has taken the receiver's row from one image to the other.
    pub(super) fn note_restamp(&mut self, index: usize, key: &[u8], images: [&[u8]; 2]) {
        let (table, rule) = (&self.plan.tables[index], self.rule(index));
        if rule.conflict == Some(ConflictRule::Latest)
            && let [Some(old), Some(ours)] = images.map(|image| rule.stamp_of(image))
        {
            let users = self.users_stamp(self.giver.other(), table, key, old);
            self.new_restamps.note(table, key, ours, users);
        }
    }

    fn users_stamp(&self, side: Side, table: &Table, key: &[u8], stamp: Stamp) -> Stamp {
        let new = (side != self.giver).then_some(&self.new_restamps);
        let lists = new
            .into_iter()
            .chain(self.restamps.map(|it| it[side as usize]));
        lists.fold(stamp, |stamp, list| list.of_users(table, key, stamp))
    }

    fn common_rule(&self, table: usize) -> Option<ConflictRule> {
        self.conflict.filter(|_| !self.overwritten.contains(&table))
    }

    /// When users last edited the source's row and the peer's, if that decides between them.
    fn users_stamps(&self, rule: &Rule, contested: &Contested) -> Option<[Stamp; 2]> {
        let Contested {
            table,
            key,
            versions,
            ..
        } = contested;
        if self.restamps.is_none() || rule.conflict != Some(ConflictRule::Latest) {
            return None;
        }
        let [source, peer] = Side::BOTH.map(|side| {
            let image = if side == self.giver {
                versions.given
            } else {
                versions.held
            };
            Some(self.users_stamp(side, table, key, rule.stamp_of(image?)?))
        });
        Some([source?, peer?])
    }

    fn has_details(&self, table: usize) -> bool {
        let has_lagging_details = self.plan.guards.iter().any(|it| it.header.table == table);
        let is_header = two_way_references(self.plan).any(|it| it.header.table == table);
        self.rule(table).conflict.is_some() && (is_header || has_lagging_details)
    }

    /// A deleted header stays with the details that the receiver gave it, if those will be read.
    pub(super) fn may_stay(&self, change: &RowChange) -> bool {
        let references = self.plan.references.iter();
        let to_header = references.filter(|it| it.header.table == change.table);
        let mut tables = to_header.map(|it| it.detail.table).chain([change.table]);
        change.is_delete()
            && !change.is_entangled
            && self.common_rule(change.table).is_some()
            && tables.all(|table| is_two_way(&self.plan.tables[table]))
    }

    pub(super) fn contested<'c>(
        &'c self,
        change: &'c RowChange,
        held: Option<&'c [u8]>,
    ) -> Contested<'c> {
        // Where all is overwritten, every row that differs is a loss.
        let base = if self.common_rule(change.table).is_some() {
            change.before.as_deref()
        } else {
            None
        };
        let versions = Versions {
            base,
            given: change.after.as_deref(),
            held,
        };
        Contested {
            table: &self.plan.tables[change.table],
            key: &change.key,
            giver: self.giver,
            versions,
        }
    }

    pub(super) fn rule(&self, index: usize) -> Rule<'a> {
        let table = &self.plan.tables[index];
        let layout = &table.output.value.layout;
        let settings = table.settings();
        let conflict = self.common_rule(index).filter(|_| is_two_way(table));
        Rule {
            layout,
            ignored: &table.row.ignored,
            modified: settings.modified().and_then(|it| table.field(it)),
            additive: totals_of(self.plan, index).map_or(Vec::new(), |it| it.fields),
            giver: self.giver,
            conflict: conflict.map(|common| settings.sync.conflict.unwrap_or(common)),
        }
    }
}

pub(crate) fn is_two_way(table: &Table) -> bool {
    table.settings().sync.direction == Direction::Both
}

/// The references between tables that both sides may write.
pub(crate) fn two_way_references(plan: &Plan) -> impl Iterator<Item = &Reference> {
    let references = plan.references.iter();
    references.filter(|it| {
        [&it.header, &it.detail]
            .iter()
            .all(|end| is_two_way(&plan.tables[end.table]))
    })
}
