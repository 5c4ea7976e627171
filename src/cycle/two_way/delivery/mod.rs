//! Writes one side's changes to the other, each merged with the row that is there.
//!
//! Invariant: a row is written only while we hold its lock, and from the version that we read under it. A change is either
//! accepted and in the journal, or waits, and with it all that depend on it. No delete sets off a foreign key's action.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::Path;

use xxhash_rust::xxh3::xxh3_64;

use super::conflict::{Conflict, Contested};
use super::journal::{Entry, Journal, Note};
use super::parcel::{Blocked, Parcel};
use crate::config::{ConflictRule, Direction, Side};
use crate::delta::merge::{Clash, ClashKind, Rule, Versions, Write};
use crate::error::{Kind, Result};
use crate::event::envelope::Op;
use crate::event::key;
use crate::plan::{Plan, Table};
use crate::target::{Batch, Partner, Refusal, RefusalKind, Row, TableMapping};

const ROWS_A_BATCH: usize = 1000;
const BYTES_A_BATCH: usize = 4 << 20;
/// They are kept in memory, and the checkpoint lists those that were refused.
const MOST_WAITING: usize = 10_000;

pub(crate) struct Delivery<'a> {
    receiver: &'a mut dyn Partner,
    /// The receiver's.
    plan: &'a Plan,
    giver: Side,
    /// `None` to overwrite whatever is there.
    conflict: Option<ConflictRule>,
    mappings: Vec<TableMapping>,
    batch: Vec<Parcel>,
    batch_bytes: usize,
    blocked: Blocked<'a>,
    waiting: Vec<(Parcel, Wait)>,
    named_tables: BTreeSet<usize>,
    outcome: Delivered,
}

pub(super) struct Delivered {
    pub(super) journal: Journal,
    /// By table and key.
    pub(super) waiting: HashSet<(usize, Vec<u8>)>,
    /// The tables in which the receiver keeps a row that it has not written since it was last read.
    pub(super) kept: BTreeSet<usize>,
}

enum Wait {
    Locked,
    ForAnother,
    Refused(Refusal),
}

/// What is to become of one parcel.
pub(crate) struct Decision {
    pub(crate) write: Write,
    pub(crate) conflict: Option<Conflict>,
    /// The receiver's row, if the write gives it another key that is published alike.
    replaces: Option<Vec<u8>>,
}

impl<'a> Delivery<'a> {
    pub(crate) fn new(
        receiver: &'a mut dyn Partner,
        plan: &'a Plan,
        giver: Side,
        conflict: Option<ConflictRule>,
        spill: &Path,
    ) -> Self {
        Self {
            receiver,
            plan,
            giver,
            conflict,
            mappings: plan.tables.iter().zip(0..).map(|(table, number)| mapping(table, number)).collect(),
            batch: Vec::new(),
            batch_bytes: 0,
            blocked: Blocked::new(&plan.references),
            waiting: Vec::new(),
            named_tables: BTreeSet::new(),
            outcome: Delivered { journal: Journal::new(spill), waiting: HashSet::new(), kept: BTreeSet::new() },
        }
    }

    /// In an order that is valid for the giver.
    pub(super) fn push(&mut self, parcel: Parcel) -> Result<()> {
        let is_alike = |last: &Parcel| last.table == parcel.table && last.after.is_some() == parcel.after.is_some();
        if self.batch.len() == ROWS_A_BATCH
            || self.batch_bytes > BYTES_A_BATCH
            || !self.batch.last().is_none_or(is_alike)
        {
            self.flush()?;
        }
        self.batch_bytes += parcel.image().len();
        self.batch.push(parcel);
        Ok(())
    }

    /// `recorded` has the hashes of the refusals that have had their record.
    pub(super) fn finish(mut self, recorded: &BTreeSet<u64>) -> Result<Delivered> {
        self.flush()?;
        self.try_together()?;
        let mut refused = BTreeSet::new();
        for (parcel, wait) in std::mem::take(&mut self.waiting) {
            let table = &self.plan.tables[parcel.table];
            let hash =
                xxh3_64(&[table.label.as_bytes(), &parcel.key, parcel.after.as_deref().unwrap_or_default()].concat());
            match wait {
                _ if recorded.contains(&hash) => _ = refused.insert(hash),
                Wait::Refused(Refusal { cause, .. }) => {
                    refused.insert(hash);
                    let held = self.held(std::slice::from_ref(&parcel), false)?.ok().and_then(|mut held| held.pop()?);
                    let conflict = self.contested(&parcel, held.as_deref()).refused(&cause);
                    self.outcome.journal.push(Entry::Note(Note::Conflict(conflict)))?;
                }
                Wait::Locked | Wait::ForAnother => {}
            }
            self.outcome.waiting.insert((parcel.table, parcel.key));
        }
        if refused != *recorded {
            self.outcome.journal.push(Entry::Note(Note::Refused(refused)))?;
        }
        Ok(self.outcome)
    }

    fn flush(&mut self) -> Result<()> {
        self.batch_bytes = 0;
        let batch = std::mem::take(&mut self.batch);
        self.write_or_halve(batch)
    }

    fn write_or_halve(&mut self, parcels: Vec<Parcel>) -> Result<()> {
        let mut free = Vec::new();
        for parcel in parcels {
            if self.blocked.holds_up(&parcel) { self.put_off(parcel, Wait::ForAnother)? } else { free.push(parcel) }
        }
        let Err(wait) = self.attempt(&free, true)? else { return Ok(()) };
        if free.len() > 1 {
            let second = free.split_off(free.len() / 2);
            self.write_or_halve(free)?;
            return self.write_or_halve(second);
        }
        let Some(parcel) = free.pop() else { return Ok(()) };
        match wait {
            Wait::Refused(Refusal { kind: RefusalKind::Reference, .. }) if self.may_stay(&parcel) => self.keep(&parcel),
            wait => self.put_off(parcel, wait),
        }
    }

    fn put_off(&mut self, parcel: Parcel, wait: Wait) -> Result<()> {
        self.blocked.add(&parcel);
        self.waiting.push((parcel, wait));
        if self.waiting.len() <= MOST_WAITING {
            return Ok(());
        }
        let first = self.waiting.iter().find_map(|(parcel, wait)| {
            let Wait::Refused(refusal) = wait else { return None };
            Some(format!("{}: {}", self.plan.tables[parcel.table].label, refusal.cause))
        });
        let (side, cause) = (self.giver.other(), first.unwrap_or("rows are locked".to_owned()));
        Err(Kind::Held.error(format!(
            "more than {MOST_WAITING} rows wait for the {side}, so none is written; correct this first: {cause}"
        )))
    }

    /// Rows that swap unique values, or refer to each other, go in only with each other.
    fn try_together(&mut self) -> Result<()> {
        let mut left_out = Blocked::new(&self.plan.references);
        let may_go = |(parcel, wait): &(Parcel, Wait)| {
            let may_go = !left_out.holds_up(parcel)
                && match wait {
                    Wait::Locked => false,
                    Wait::ForAnother => true,
                    Wait::Refused(Refusal { kind, .. }) => {
                        *kind == RefusalKind::Collision || (*kind == RefusalKind::Reference && parcel.is_entangled)
                    }
                };
            if !may_go {
                left_out.add(parcel);
            }
            may_go
        };
        let chosen: Vec<bool> = self.waiting.iter().map(may_go).collect();
        let together = self.waiting.iter().zip(&chosen).filter(|(_, is_chosen)| **is_chosen);
        let together: Vec<_> = together.map(|((parcel, _), _)| parcel.clone()).collect();
        if together.len() > 1 && self.attempt(&together, false)?.is_ok() {
            let mut chosen = chosen.into_iter();
            self.waiting.retain(|_| chosen.next() != Some(true));
        }
        Ok(())
    }

    /// A deleted header stays with the details that the receiver has given it, if those will be read.
    fn may_stay(&self, parcel: &Parcel) -> bool {
        let references = self.plan.references.iter().filter(|reference| reference.header.table == parcel.table);
        let mut tables = references.map(|reference| reference.detail.table).chain([parcel.table]);
        let is_two_way = |table: usize| self.plan.tables[table].settings().sync.direction == Direction::Both;
        parcel.after.is_none() && !parcel.is_entangled && self.conflict.is_some() && tables.all(is_two_way)
    }

    fn keep(&mut self, parcel: &Parcel) -> Result<()> {
        let clash = Clash { kind: ClashKind::Delete, fields: Vec::new(), winner: self.giver.other() };
        let conflict = self.contested(parcel, parcel.before.as_deref()).decided(clash);
        self.outcome.kept.insert(parcel.table);
        self.accept(parcel, Some(conflict))
    }

    /// All or nothing. Unless they are written `apart` from their details, deletes are not checked for cascades.
    fn attempt(&mut self, parcels: &[Parcel], apart: bool) -> Result<Result<(), Wait>> {
        // A first cycle mostly finds rows equal or missing, and would otherwise lock them all.
        let mut locks = parcels.iter().any(|parcel| parcel.before.is_some() || parcel.after.is_none());
        let decisions = loop {
            match self.decide(parcels, locks)? {
                Ok(decisions) if !locks && decisions.iter().any(|it| matches!(it.write, Write::Update(_))) => {
                    locks = true
                }
                Ok(decisions) => break decisions,
                Err(wait) => return Ok(Err(wait)),
            }
        };
        if let Err(refusal) = self.write(parcels, &decisions, apart)? {
            return Ok(Err(Wait::Refused(refusal)));
        }
        parcels.iter().zip(decisions).try_for_each(|(parcel, decision)| self.accept(parcel, decision.conflict)).map(Ok)
    }

    /// For `diff`. `None` for a row that would wait.
    pub(crate) fn preview(&mut self, parcels: &[Parcel]) -> Result<Vec<Option<Decision>>> {
        match self.decide(parcels, false)? {
            Ok(decisions) => Ok(decisions.into_iter().map(Some).collect()),
            Err(_) if parcels.len() == 1 => Ok(vec![None]),
            Err(_) => parcels
                .chunks(1)
                .try_fold(Vec::new(), |mut all, one| self.preview(one).map(|it| all.extend(it)).map(|()| all)),
        }
    }

    fn decide(&mut self, parcels: &[Parcel], locks: bool) -> Result<Result<Vec<Decision>, Wait>> {
        let held = match self.held(parcels, locks)? {
            Ok(held) => held,
            Err(wait) => return Ok(Err(wait)),
        };
        let decide = |(parcel, held): (&Parcel, &Option<Vec<u8>>)| {
            let contested = self.contested(parcel, held.as_deref());
            let merged = self.rule(contested.table).merge(contested.versions);
            let (write, clash) =
                merged.ok_or_else(|| Wait::Refused(Refusal::because("the sum of its changes is out of range")))?;
            let layout = &contested.table.output.value.layout;
            let is_rekeyed = |held: &&Vec<u8>| matches!(&write, Write::Update(image) if layout.is_rekeyed(held, image));
            let replaces = held.as_ref().filter(is_rekeyed).cloned();
            Ok(Decision { write, conflict: clash.map(|clash| contested.decided(clash)), replaces })
        };
        Ok(parcels.iter().zip(&held).map(decide).collect())
    }

    /// The receiver's row for each parcel.
    fn held(&mut self, parcels: &[Parcel], locks: bool) -> Result<Result<Vec<Option<Vec<u8>>>, Wait>> {
        let mut rows = HashMap::new();
        for parcels in parcels.chunk_by(|first, second| first.table == second.table) {
            let index = parcels[0].table;
            let table = &self.plan.tables[index];
            let images =
                Vec::from_iter(parcels.iter().flat_map(|parcel| parcel.keyed_images(&table.output.value.layout)));
            let mut note = |row: crate::source::Row| {
                rows.insert((index, row.key.to_vec()), row.image.map(<[u8]>::to_vec).ok());
                Ok(())
            };
            if !self.receiver.current(table, &self.mappings[index], &images, locks, &mut note)? {
                return Ok(Err(Wait::Locked));
            }
        }
        let unfit = || Wait::Refused(Refusal::because("its own row has a value that cannot be published"));
        let held = |parcel: &Parcel| {
            rows.remove(&(parcel.table, parcel.key.clone())).map(|row| row.ok_or_else(unfit)).transpose()
        };
        Ok(parcels.iter().map(held).collect())
    }

    fn write(&mut self, parcels: &[Parcel], decisions: &[Decision], apart: bool) -> Result<Result<(), Refusal>> {
        let keys: Vec<_> =
            parcels.iter().map(|parcel| key_datum(&self.plan.tables[parcel.table], &parcel.key)).collect();
        // Deletes free unique values, so they go first.
        let mut batches = BTreeMap::new();
        for ((parcel, decision), key) in parcels.iter().zip(decisions).zip(&keys) {
            let (place, op, image) = match &decision.write {
                Write::Nothing => continue,
                Write::Delete => (0, Op::Delete, parcel.image()),
                Write::Update(image) => (1, Op::Update, &image[..]),
                Write::Create(image) => (2, Op::Create, &image[..]),
            };
            let new = || Batch { mapping: &self.mappings[parcel.table], op, at: 0, rows: Vec::new() };
            let row = Row { key, image, replaces: decision.replaces.as_deref() };
            batches.entry((place, parcel.table)).or_insert_with(new).rows.push(row);
        }
        let batches = Vec::from_iter(batches.into_values());
        for deletes in batches.iter().filter(|batch| apart && batch.op == Op::Delete) {
            if self.receiver.would_cascade(deletes)? {
                return Ok(Err(Refusal { kind: RefusalKind::Reference, ..Refusal::because("it has details there") }));
            }
        }
        if batches.is_empty() { Ok(Ok(())) } else { self.receiver.write(&batches) }
    }

    fn accept(&mut self, parcel: &Parcel, conflict: Option<Conflict>) -> Result<()> {
        let journal = &mut self.outcome.journal;
        if self.named_tables.insert(parcel.table) {
            let Table { label, output, .. } = &self.plan.tables[parcel.table];
            journal.push(Entry::Note(Note::Table {
                number: parcel.table,
                label: label.clone(),
                schema: output.value.text.clone(),
            }))?;
        }
        journal.push(Entry::Row { table: parcel.table, key: &parcel.key, image: parcel.after.as_deref() })?;
        conflict.map_or(Ok(()), |conflict| journal.push(Entry::Note(Note::Conflict(conflict))))
    }

    fn contested<'p>(&'p self, parcel: &'p Parcel, held: Option<&'p [u8]>) -> Contested<'p> {
        // Where all is overwritten, every row that differs is a loss.
        let base = parcel.before.as_deref().filter(|_| self.conflict.is_some());
        let versions = Versions { base, given: parcel.after.as_deref(), held };
        Contested { table: &self.plan.tables[parcel.table], key: &parcel.key, giver: self.giver, versions }
    }

    fn rule<'t>(&self, table: &'t Table) -> Rule<'t> {
        let (layout, settings) = (&table.output.value.layout, table.settings());
        Rule {
            layout,
            ignored: &table.row.ignored,
            modified: settings.modified().and_then(|column| layout.position(column)),
            additive: settings.sync.additive.iter().filter_map(|column| layout.position(column)).collect(),
            giver: self.giver,
            conflict: self.conflict.filter(|_| settings.sync.direction == Direction::Both),
        }
    }
}

fn mapping(table: &Table, number: u32) -> TableMapping {
    TableMapping {
        ids: (number, number),
        source: table.name.clone(),
        table: table.name.clone(),
        soft_delete: None,
        restamped: table.row.ignored.clone(),
        is_read_back: true,
        key: (*table.output.key.layout).clone(),
        row: (*table.output.value.layout).clone(),
        key_schema: table.output.key.text.clone(),
    }
}

fn key_datum(table: &Table, sort_key: &[u8]) -> Vec<u8> {
    let mut datum = Vec::new();
    key::to_avro(&mut datum, &table.output.key.layout, sort_key);
    datum
}
