//! Writes merged changes to the receiving side, and notes in the journal those that it accepts.
//!
//! Invariant: a row is changed only while we hold its lock, and from the version that we read under
//! it. No delete sets off a foreign key's action in a synced table.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::corrections::Corrections;
use super::judge::Decision;
use super::merge::{Locking, Merger};
use super::restamps::Restamps;
use crate::cycle::two_way::change::RowChange;
use crate::cycle::two_way::conflict::Conflict;
use crate::cycle::two_way::journal::{Journal, Note};
use crate::delta::Delta;
use crate::delta::cascade::RowId;
use crate::delta::merge::headers::ChangedHeaders;
use crate::delta::merge::{Clash, ClashKind, Merged};
use crate::error::Result;
use crate::event::envelope::Op;
use crate::event::key;
use crate::target::partner::Ending;
use crate::target::queue::{Answer, Writer};
use crate::target::{Batch, EventRow, Refusal, RefusalKind, Verdict};

pub(super) struct Receiver<'a> {
    merger: Merger<'a>,
    journal: Journal,
    /// The rows that stay though the giver has deleted them.
    stayed: Vec<RowId>,
    /// The tables whose schema the journal has.
    named_tables: BTreeSet<usize>,
    changed_headers: ChangedHeaders<'a>,
}

#[derive(Clone, Copy, PartialEq)]
enum Cascades {
    Refuse,
    /// The details may be among the changes, so only the write itself can tell.
    LeaveToTheWrite,
}

impl Writer<RowChange> for Receiver<'_> {
    fn write(&mut self, changes: &[&RowChange]) -> Result<Answer> {
        self.deliver(changes, Cascades::Refuse)
    }

    fn write_together(&mut self, changes: &[&RowChange]) -> Result<Answer> {
        self.deliver(changes, Cascades::LeaveToTheWrite)
    }

    fn handle_refusal(&mut self, change: &RowChange, refusal: Refusal) -> Result<Answer> {
        if refusal.kind != RefusalKind::Reference || !self.merger.judge.may_stay(change) {
            return Ok(Answer::Refused(refusal));
        }
        let clash = Clash {
            kind: ClashKind::Delete,
            fields: Vec::new(),
            winner: self.merger.judge.giver.other(),
        };
        let contested = self
            .merger
            .judge
            .contested(change, change.before.as_deref());
        let conflict = contested.decided(clash);
        let judge = &self.merger.judge;
        let kept = Decision {
            write: Merged::Nothing,
            conflict: None,
            replaces: None,
            edited: None,
            dispute: judge.dispute(change.table, contested.versions, &Merged::Nothing),
        };
        match self.settle(&[change], &[kept], Cascades::Refuse)? {
            Answer::Done => {}
            answer => return Ok(answer),
        }
        self.merger.judge.to_read_again.insert(change.table);
        self.stayed.push(RowId::of(change.table, &change.key));
        self.accept(change, Some(conflict))?;
        Ok(Answer::Done)
    }
}

impl<'a> Receiver<'a> {
    pub(super) fn new(merger: Merger<'a>, delta: &'a Delta, spill: &Path) -> Self {
        Self {
            merger,
            journal: Journal::new(spill),
            stayed: Vec::new(),
            named_tables: BTreeSet::new(),
            changed_headers: ChangedHeaders::new(delta),
        }
    }

    pub(super) fn take_restamps(&mut self) -> Restamps {
        std::mem::take(&mut self.merger.judge.new_restamps)
    }

    /// The journal, the rows that stay, and the tables that the receiver is to read again.
    pub(super) fn finish(self) -> (Journal, Vec<RowId>, BTreeSet<usize>) {
        (self.journal, self.stayed, self.merger.judge.to_read_again)
    }

    pub(super) fn note_refusal(&mut self, change: &RowChange, cause: &str) -> Result<()> {
        let held = self.merger.held(&[change], Locking::None)?;
        let held = held.unwrap_or_default().pop().flatten();
        let contested = self.merger.judge.contested(change, held.as_deref());
        let conflict = contested.refused(cause);
        self.journal.push_note(&Note::Conflict(conflict))
    }

    fn deliver(&mut self, changes: &[&RowChange], cascades: Cascades) -> Result<Answer> {
        let decisions = match self.merger.decide_for_writing(changes)? {
            Ok(decisions) => decisions,
            Err(answer) => return Ok(answer),
        };
        match self.settle(changes, &decisions, cascades)? {
            Answer::Done => {}
            answer => return Ok(answer),
        }
        self.note_restamps(changes, &decisions)?;
        for (change, decision) in changes.iter().zip(decisions) {
            if decision.lets_stay(change) {
                self.stayed.push(RowId::of(change.table, &change.key));
            }
            self.accept(change, decision.conflict)?;
        }
        Ok(Answer::Done)
    }

    /// Writes the rows together with the corrections of their totals, or nothing.
    fn settle(
        &mut self,
        changes: &[&RowChange],
        decisions: &[Decision],
        cascades: Cascades,
    ) -> Result<Answer> {
        let mut corrections = Corrections::default();
        for (&change, decision) in changes.iter().zip(decisions) {
            let (merger, changed) = (&mut self.merger, &mut self.changed_headers);
            if let Some(dispute) = &decision.dispute
                && let Err(answer) = corrections.add(merger, changed, (change, dispute))?
            {
                return Ok(answer);
            }
        }
        if corrections.is_empty() {
            return self
                .carry_out(changes, decisions, cascades)
                .map(Answer::from);
        }

        self.merger.partner.begin_nested()?;
        let written = match self.carry_out(changes, decisions, cascades)? {
            Ok(()) => corrections.write(&mut self.merger)?,
            Err(refusal) => Err(refusal),
        };
        let corrected = match written {
            Ok(corrected) => corrected,
            Err(refusal) => {
                self.merger.partner.end_nested(Ending::Undo)?;
                return Ok(Answer::Refused(refusal));
            }
        };
        self.merger.partner.end_nested(Ending::Keep)?;
        for (old, new) in corrected {
            self.name_table(old.table)?;
            let judge = &mut self.merger.judge;
            // No trigger need have stamped the row.
            judge.to_read_again.insert(old.table);
            if let Some(new) = new {
                judge.note_restamp(old.table, &old.key, [&old.image, &new]);
            }
        }
        Ok(Answer::Done)
    }

    fn note_restamps(&mut self, changes: &[&RowChange], decisions: &[Decision]) -> Result<()> {
        let pairs = changes.iter().zip(decisions);
        let edited = pairs.filter_map(|(change, decision)| Some((*change, decision.edited?)));
        let (changes, edited): (Vec<_>, Vec<_>) = edited.unzip();
        let stamps = self.merger.stamps(&changes)?;
        for ((change, users), ours) in changes.iter().zip(edited).zip(stamps) {
            let table = &self.merger.judge.plan.tables[change.table];
            let restamps = &mut self.merger.judge.new_restamps;
            restamps.note(table, &change.key, ours.unwrap_or(users), users);
        }
        Ok(())
    }

    fn carry_out(
        &mut self,
        changes: &[&RowChange],
        decisions: &[Decision],
        cascades: Cascades,
    ) -> Result<Verdict> {
        let partner = &mut self.merger.partner;
        let synced = &self.merger.judge.plan.tables;
        let mut keys = vec![Vec::new(); changes.len()];
        let mut batches = BTreeMap::new();
        for ((change, decision), key) in changes.iter().zip(decisions).zip(&mut keys) {
            // Deletes free unique values, so they go first.
            let (rank, op, image) = match &decision.write {
                Merged::Nothing => continue,
                Merged::Delete => (0, Op::Delete, change.image()),
                Merged::Update(image) => (1, Op::Update, &image[..]),
                Merged::Create(image) => (2, Op::Create, &image[..]),
            };
            let mapping = &self.merger.mappings[change.table];
            key::to_avro(key, &mapping.key, &change.key);
            let batch = batches.entry((rank, change.table)).or_insert(Batch {
                mapping,
                op,
                at: 0,
                rows: Vec::new(),
            });
            batch.rows.push(EventRow {
                key,
                image,
                replaces: decision.replaces.as_deref(),
            });
        }
        let batches = Vec::from_iter(batches.into_values());
        let must_check = |batch: &Batch| batch.op == Op::Delete && cascades == Cascades::Refuse;
        for batch in &batches {
            if must_check(batch) && partner.would_cascade(synced, batch)? {
                let refusal = Refusal::because("it has details there");
                return Ok(Err(refusal.of_kind(RefusalKind::Reference)));
            }
        }
        if batches.is_empty() {
            Ok(Ok(()))
        } else {
            partner.write_changes(synced, &batches)
        }
    }

    fn name_table(&mut self, number: usize) -> Result<()> {
        if self.named_tables.insert(number) {
            let table = &self.merger.judge.plan.tables[number];
            let schema = table.output.value.text.clone();
            self.journal.push_note(&Note::Table {
                number,
                label: table.label.clone(),
                schema,
            })?;
        }
        Ok(())
    }

    fn accept(&mut self, change: &RowChange, conflict: Option<Conflict>) -> Result<()> {
        self.name_table(change.table)?;
        self.journal.push_row(change)?;
        match conflict {
            Some(conflict) => self.journal.push_note(&Note::Conflict(conflict)),
            None => Ok(()),
        }
    }
}
