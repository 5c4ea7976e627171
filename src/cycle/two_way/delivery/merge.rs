//! Reads the receiver's rows, and decides what each change is to write there. It writes nothing.

use std::collections::{BTreeSet, HashMap};

use super::restamps::{Restamps, Stamp};
use crate::checkpoint::sync::SyncState;
use crate::config::{ConflictRule, Direction, Side};
use crate::cycle::two_way::change::RowChange;
use crate::cycle::two_way::conflict::{Conflict, Contested};
use crate::cycle::two_way::fill::Fills;
use crate::delta::cascade::{Acts, Fate};
use crate::delta::merge::{Merged, Rule, Versions};
use crate::delta::reference::Reference;
use crate::error::Result;
use crate::plan::{Plan, Table};
use crate::target::queue::Answer;
use crate::target::{Partner, Refusal, TableMapping};

pub(crate) struct Merger<'a> {
    pub(super) partner: &'a mut dyn Partner,
    pub(super) plan: &'a Plan,
    /// By a table's position in the plan.
    pub(super) mappings: Vec<TableMapping>,
    pub(super) giver: Side,
    conflict: Option<ConflictRule>,
    /// The tables that are overwritten whatever the rule.
    overwritten: BTreeSet<usize>,
    /// The deletes that an earlier round could not carry out whole.
    acts: Option<&'a Acts<'a>>,
    /// The source's and the peer's.
    restamps: Option<[&'a Restamps; 2]>,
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
}

/// Something for each change, or the answer with which all of them must wait.
type ForEach<T> = Result<Vec<T>, Answer>;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Locking {
    None,
    UntilCommit,
}

impl<'a> Merger<'a> {
    /// Partner and plan are the receiver's. Without a `conflict` rule, its rows are overwritten.
    pub(crate) fn new(
        partner: &'a mut dyn Partner,
        plan: &'a Plan,
        giver: Side,
        conflict: Option<ConflictRule>,
    ) -> Self {
        let mappings = plan.tables.iter().zip(0..).map(mapping).collect();
        Self {
            partner,
            plan,
            mappings,
            giver,
            conflict,
            overwritten: BTreeSet::new(),
            acts: None,
            restamps: None,
            fills: Vec::new(),
            to_read_again: BTreeSet::new(),
        }
    }

    pub(super) fn overwriting(self, overwritten: BTreeSet<usize>) -> Self {
        Self {
            overwritten,
            ..self
        }
    }

    fn common_rule(&self, table: usize) -> Option<ConflictRule> {
        self.conflict.filter(|_| !self.overwritten.contains(&table))
    }

    pub(super) fn heeding(self, acts: Option<&'a Acts<'a>>, restamps: [&'a Restamps; 2]) -> Self {
        let restamps = Some(restamps);
        Self {
            acts,
            restamps,
            ..self
        }
    }

    pub(crate) fn filling(self, state: &SyncState) -> Self {
        let tables = self.plan.tables.iter();
        let fills = tables.map(|table| Fills::new(table, state)).collect();
        Self { fills, ..self }
    }

    /// For `diff`. It gives `None` for a change that would wait.
    pub(crate) fn preview(&mut self, changes: &[RowChange]) -> Result<Vec<Option<Decision>>> {
        if let Ok(decisions) = self.decide(&Vec::from_iter(changes), Locking::None)? {
            return Ok(decisions.into_iter().map(Some).collect());
        }
        let mut decisions = Vec::new();
        for change in changes {
            let alone = self.decide(&[change], Locking::None)?;
            decisions.push(alone.unwrap_or_default().pop());
        }
        Ok(decisions)
    }

    /// Locks the rows unless all are new or equal, so that a first cycle does not lock them all.
    pub(super) fn decide_for_writing(
        &mut self,
        changes: &[&RowChange],
    ) -> Result<ForEach<Decision>> {
        let is_create = |change: &&RowChange| change.before.is_none() && !change.is_delete();
        let is_update = |decision: &Decision| matches!(decision.write, Merged::Update(_));
        if changes.iter().all(is_create) {
            let decisions = self.decide(changes, Locking::None)?;
            if !decisions.iter().flatten().any(is_update) {
                return Ok(decisions);
            }
        }
        self.decide(changes, Locking::UntilCommit)
    }

    fn decide(&mut self, changes: &[&RowChange], locking: Locking) -> Result<ForEach<Decision>> {
        let mut spared = Vec::new();
        for change in changes {
            match self.spared_fields(change)? {
                Ok(fields) => spared.push(fields),
                Err(answer) => return Ok(Err(answer)),
            }
        }
        let held = match self.held(changes, locking)? {
            Ok(held) => held,
            Err(answer) => return Ok(Err(answer)),
        };
        let mut decisions = Vec::new();
        for ((change, spared), held) in changes.iter().zip(spared).zip(held) {
            match self.merge(change, spared, held) {
                Ok(decision) if self.joins_two_rows(change, &decision)? => {
                    return Ok(Err(Answer::Refused(shared_number())));
                }
                Ok(decision) => decisions.push(decision),
                Err(answer) => return Ok(Err(answer)),
            }
        }
        Ok(Ok(decisions))
    }

    /// Two new rows that differ and have one generated number are two rows.
    fn joins_two_rows(&mut self, change: &RowChange, decision: &Decision) -> Result<bool> {
        let table = &self.plan.tables[change.table];
        let are_both_new =
            change.before.is_none() && !change.is_delete() && decision.conflict.is_some();
        Ok(are_both_new
            && self.rule(change.table).conflict.is_some()
            && self.partner.has_generated_key(table)?)
    }

    /// `Some` if the change is part of a delete that has lost, with the fields that it cleared.
    fn spared_fields(&self, change: &RowChange) -> Result<Result<Option<Vec<usize>>, Answer>> {
        let Some(acts) = self.acts else {
            return Ok(Ok(None));
        };
        let change = &change.as_change();
        Ok(match acts.fate(change)? {
            None => Ok(None),
            Some(Fate::Waits) => Err(Answer::Later),
            Some(Fate::Stays) => Ok(Some(acts.cleared_fields(change)?)),
        })
    }

    fn merge(
        &mut self,
        change: &RowChange,
        spared: Option<Vec<usize>>,
        held: Option<Vec<u8>>,
    ) -> Result<Decision, Answer> {
        if spared.is_some() {
            self.to_read_again.insert(change.table);
        }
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
        if let Some([source, peer]) = stamps {
            let winner = if peer > source {
                ConflictRule::Peer
            } else {
                ConflictRule::Source
            };
            rule.conflict = Some(winner);
        }
        let fills = self.fills.get(change.table);
        let fills = fills.filter(|_| rule.conflict.is_some());
        let stand_in = fills.and_then(|it| it.stand_in(contested.versions, self.giver));
        let mut versions = contested.versions;
        if let Some(stand_in) = &stand_in {
            versions.base = Some(&stand_in.base);
        }
        let merged = match spared {
            Some(cleared) => rule.merge_without_delete(versions, &cleared),
            None => rule.merge(versions),
        };
        let (write, clash) =
            merged.ok_or_else(|| refuse("the sum of its changes is out of range"))?;
        let keeps_an_edit = match (&write, &change.after) {
            (Merged::Update(merged), Some(given)) => rule.differ(merged, given),
            _ => false,
        };
        let edited = stamps
            .filter(|_| keeps_an_edit)
            .map(|[source, peer]| source.max(peer));
        let is_filling = stand_in.is_some();
        let clash = clash.or(stand_in.and_then(|it| it.clash));
        let conflict = clash.map(|clash| contested.decided(clash));
        if is_filling {
            // The receiver may keep a NULL that is older than its last read.
            self.to_read_again.insert(change.table);
        }
        let layout = &self.mappings[change.table].row;
        let replaces = held.filter(
            |held| matches!(&write, Merged::Update(image) if layout.is_rekeyed(held, image)),
        );
        Ok(Decision {
            write,
            conflict,
            replaces,
            edited,
        })
    }

    /// When users last edited the source's row and the peer's, if that decides between them.
    fn users_stamps(&self, rule: &Rule, contested: &Contested) -> Option<[Stamp; 2]> {
        let Contested {
            table,
            key,
            versions,
            ..
        } = contested;
        let restamps = self
            .restamps
            .filter(|_| rule.conflict == Some(ConflictRule::Latest))?;
        let [source, peer] = Side::BOTH.map(|side| {
            let image = if side == self.giver {
                versions.given
            } else {
                versions.held
            };
            Some(restamps[side as usize].of_users(table, key, rule.stamp_of(image?)?))
        });
        Some([source?, peer?])
    }

    /// The stamps that these changes have left in the receiver's rows.
    pub(super) fn stamps(&mut self, changes: &[&RowChange]) -> Result<Vec<Option<Stamp>>> {
        let held = self.held(changes, Locking::None)?.unwrap_or_default();
        let stamp = |(change, held): (&&RowChange, Option<Vec<u8>>)| {
            self.rule(change.table).stamp_of(&held?)
        };
        Ok(changes.iter().zip(held).map(stamp).collect())
    }

    /// The receiver's row for each change, where it has one.
    pub(super) fn held(
        &mut self,
        changes: &[&RowChange],
        locking: Locking,
    ) -> Result<ForEach<Option<Vec<u8>>>> {
        let mut rows = HashMap::new();
        for changes in changes.chunk_by(|first, second| first.table == second.table) {
            let index = changes[0].table;
            let mapping = &self.mappings[index];
            let table = &self.plan.tables[index];
            let images = changes.iter().flat_map(|it| it.keyed_images(&mapping.row));
            let images = Vec::from_iter(images);
            let mut note = |row: crate::source::Row| {
                let image = row.image.map(<[u8]>::to_vec).ok();
                rows.insert((index, row.key.to_vec()), image);
                Ok(())
            };
            let locks = locking == Locking::UntilCommit;
            if !self
                .partner
                .current(table, mapping, &images, locks, &mut note)?
            {
                return Ok(Err(Answer::Later));
            }
        }
        let held = |change: &&RowChange| match rows.remove(&(change.table, change.key.clone())) {
            Some(None) => Err(refuse("its own row has a value that cannot be published")),
            row => Ok(row.flatten()),
        };
        Ok(changes.iter().map(held).collect())
    }

    fn has_details(&self, table: usize) -> bool {
        self.common_rule(table).is_some()
            && two_way_references(self.plan).any(|it| it.header.table == table)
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

    fn rule(&self, index: usize) -> Rule<'a> {
        let table = &self.plan.tables[index];
        let layout = &table.output.value.layout;
        let settings = table.settings();
        let additive = settings.sync.additive.iter();
        let conflict = self.common_rule(index).filter(|_| is_two_way(table));
        Rule {
            layout,
            ignored: &table.row.ignored,
            modified: settings.modified().and_then(|it| table.field(it)),
            additive: additive.filter_map(|it| table.field(it)).collect(),
            giver: self.giver,
            conflict: conflict.map(|common| settings.sync.conflict.unwrap_or(common)),
        }
    }
}

fn is_two_way(table: &Table) -> bool {
    table.settings().sync.direction == Direction::Both
}

/// The references between tables that both sides may write.
pub(super) fn two_way_references(plan: &Plan) -> impl Iterator<Item = &Reference> {
    let references = plan.references.iter();
    references.filter(|it| {
        [&it.header, &it.detail]
            .iter()
            .all(|end| is_two_way(&plan.tables[end.table]))
    })
}

fn shared_number() -> Refusal {
    Refusal::because("it has another new row with the same generated key").with_remedy(
        "give one of the two another key, or make them equal if they are one row, and see \
         `strandline check`",
    )
}

fn refuse(cause: &str) -> Answer {
    Answer::Refused(Refusal::because(cause))
}

fn mapping((table, number): (&Table, u32)) -> TableMapping {
    TableMapping {
        ids: (number, number),
        source: table.name.clone(),
        table: table.name.clone(),
        soft_delete: None,
        restamped: table.row.ignored.clone(),
        is_read_back: true,
        key: table.own_layout(&table.output.key),
        row: table.own_layout(&table.output.value),
        key_schema: table.output.key.text.clone(),
    }
}
