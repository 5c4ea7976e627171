//! Reads the receiver's rows, and has each change judged against them. It writes nothing.

use std::collections::{HashMap, HashSet};

use super::judge::{Decision, Judge};
use super::restamps::Stamp;
use crate::cycle::two_way::change::RowChange;
use crate::cycle::two_way::likeness::Likeness;
use crate::delta::cascade::{Acts, Fate, RowId};
use crate::delta::merge::Merged;
use crate::error::Result;
use crate::plan::Table;
use crate::target::queue::Answer;
use crate::target::{Partner, Refusal, TableMapping};

pub(crate) struct Merger<'a> {
    /// The receiver.
    pub(super) partner: &'a mut dyn Partner,
    pub(super) judge: Judge<'a>,
    /// By a table's position in the plan.
    pub(super) mappings: Vec<TableMapping>,
    /// The deletes that are known not to go through whole.
    acts: Option<&'a Acts<'a>>,
    likeness: Option<&'a Likeness>,
    /// The rows that were last put off, so that the parts of their batch need not look again.
    put_off: HashSet<RowId>,
}

/// Something for each change, or the answer with which all of them must wait.
type ForEach<T> = Result<Vec<T>, Answer>;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Locking {
    None,
    UntilCommit,
}

impl<'a> Merger<'a> {
    pub(crate) fn new(
        partner: &'a mut dyn Partner,
        judge: Judge<'a>,
        acts: Option<&'a Acts<'a>>,
    ) -> Self {
        Self {
            partner,
            mappings: judge.plan.tables.iter().zip(0..).map(mapping).collect(),
            judge,
            acts,
            likeness: None,
            put_off: HashSet::new(),
        }
    }

    pub(super) fn knowing(self, likeness: Option<&'a Likeness>) -> Self {
        Self { likeness, ..self }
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
        let id = |change: &RowChange| RowId::of(change.table, &change.key);
        if !self.put_off.is_empty() && changes.iter().any(|it| self.put_off.contains(&id(it))) {
            return Ok(Err(Answer::Later));
        }
        let mut spared = Vec::new();
        for change in changes {
            match self.spared_fields(change)? {
                Ok(fields) => spared.push(fields),
                Err(answer) => return Ok(Err(answer)),
            }
        }
        let likeness = self.likeness.filter(|_| locking == Locking::None);
        let is_known = |change: &RowChange| likeness.is_some_and(|it| it.covers(change));
        let unknown = Vec::from_iter(changes.iter().copied().filter(|it| !is_known(it)));
        let mut looked_up = match self.held(&unknown, locking)? {
            Ok(held) => held.into_iter(),
            Err(answer) => return Ok(Err(answer)),
        };
        let mut decisions = Vec::new();
        let mut put_off = HashSet::new();
        for (change, spared) in changes.iter().zip(spared) {
            let held = match is_known(change) {
                true => change.after.clone(),
                false => looked_up.next().flatten(),
            };
            match self.judge.decide(change, spared, held) {
                Ok(decision) if self.joins_two_rows(change, &decision)? => {
                    return Ok(Err(Answer::Refused(shared_number())));
                }
                Ok(decision) => decisions.push(decision),
                Err(Answer::Later) => put_off.extend([id(change)]),
                Err(answer) => return Ok(Err(answer)),
            }
        }
        if put_off.is_empty() {
            return Ok(Ok(decisions));
        }
        self.put_off = put_off;
        Ok(Err(Answer::Later))
    }

    /// Two new rows that differ and have one generated number are two rows.
    fn joins_two_rows(&mut self, change: &RowChange, decision: &Decision) -> Result<bool> {
        let table = &self.judge.plan.tables[change.table];
        let are_both_new =
            change.before.is_none() && !change.is_delete() && decision.conflict.is_some();
        Ok(are_both_new
            && self.judge.rule(change.table).conflict.is_some()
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

    /// The stamps that these changes have left in the receiver's rows.
    pub(super) fn stamps(&mut self, changes: &[&RowChange]) -> Result<Vec<Option<Stamp>>> {
        let held = self.held(changes, Locking::None)?.unwrap_or_default();
        let stamp = |(change, held): (&&RowChange, Option<Vec<u8>>)| {
            self.judge.rule(change.table).stamp_of(&held?)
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
            let table = &self.judge.plan.tables[index];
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
        is_append_only: false,
        key: table.own_layout(&table.output.key),
        row: table.own_layout(&table.output.value),
        key_schema: table.output.key.text.clone(),
    }
}
