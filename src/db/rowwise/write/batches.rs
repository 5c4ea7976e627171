//! Writes batches: finds their rows, takes the steps that differ, and reads the rows back.
//!
//! Invariant: no foreign key's action ever fires. Where one would, and where rows refer to each other, the statements run
//! with the server's checks off, and the rows that they touched are checked afterwards.

use std::collections::HashMap;
use std::rc::Rc;

use super::refusal::{Outcome, Setback, verdict};
use super::statements::{self, STATEMENT_BYTES, Step};
use super::table::{ALWAYS, Filling, Table};
use super::values::{Values, misfit};
use super::{TargetType, Writer};
use crate::db::rowwise::{SqlType, list};
use crate::error::Result;
use crate::event::envelope::Op;
use crate::source::Stamp;
use crate::target::{Batch, Refusal, RefusalKind, TableMapping};

/// A row takes several times its size as text, and is held twice while it is read back.
const ROWS_A_PART: usize = 5000;

/// What a table has under one key.
struct Stored {
    values: Values,
    /// Those that are not marked as deleted.
    copies: i64,
}

/// One batch's work.
pub(crate) struct Change<T> {
    pub(crate) table: Rc<Table<T>>,
    pub(crate) steps: Vec<Step>,
    pub(crate) at: Stamp,
    /// How many live rows each key of the steps must have afterwards.
    copies: HashMap<u128, i64>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Checks {
    ByTheServer,
    AfterTheLast,
    /// The details' own events are still to come.
    AtCommit,
}

impl<T: TargetType> Change<T> {
    /// For rows that are stale. Of a table without a key, other copies may stay.
    pub(crate) fn ending(table: Rc<Table<T>>, steps: Vec<Step>, at: Stamp) -> Self {
        let gone = steps.iter().filter_map(Step::old).filter(|_| !table.is_keyless).map(|old| (old.identity, 0));
        Self { copies: gone.collect(), ..Self::new(table, steps, at) }
    }

    fn new(table: Rc<Table<T>>, steps: Vec<Step>, at: Stamp) -> Self {
        Self { table, steps, at, copies: HashMap::new() }
    }

    /// Takes out the rows that are to be updated, and leaves them to be inserted. Their unique values are then free.
    pub(crate) fn lift(&mut self) -> Self {
        let may_lift = self.table.may_lift();
        let mut lifted = Vec::new();
        for step in self.steps.iter_mut().filter(|_| may_lift) {
            if let Step::Update { old, new } = step {
                lifted.push(Step::Lift(old.clone()));
                *step = Step::Insert(new.clone());
            }
        }
        Self::new(self.table.clone(), lifted, self.at)
    }
}

pub(crate) fn is_empty(target: &mut impl Writer, mapping: &TableMapping) -> Result<bool> {
    let table = target.table(mapping)?;
    let mut is_empty = true;
    let query = format!(
        "SELECT 1 FROM (SELECT 1 AS one) o WHERE EXISTS (SELECT 1 FROM {} WHERE {})",
        table.sql,
        table.is_latest()
    );
    let selected = target.select(&query, &mut |_| {
        is_empty = false;
        Ok(())
    });
    verdict(selected)?.map(|()| is_empty).map_err(|refusal| refusal.into_error(&table.name))
}

pub(crate) fn bulk_insert(target: &mut impl Writer, batch: &Batch, are_new: bool) -> Result<bool> {
    target.table(batch.mapping)?;
    let rows_a_part = if batch.mapping.is_keyless() { usize::MAX } else { ROWS_A_PART };
    let written = target.all_or_nothing("all_parts", |target| {
        let mut parts = batch.rows.chunks(rows_a_part);
        parts.try_for_each(|rows| write(target, &[Batch { rows: rows.to_vec(), ..*batch }], are_new))
    });
    Ok(verdict(written)?.is_ok())
}

pub(crate) fn write(target: &mut impl Writer, batches: &[Batch], are_new: bool) -> Outcome {
    let mut changes = batches.iter().map(|batch| plan(target, batch, are_new)).collect::<Outcome<Vec<_>>>()?;
    let is_acted_on = target.would_act(&changes)?;
    let mut checks = if is_acted_on { Checks::AtCommit } else { Checks::ByTheServer };
    let mut may_lift =
        changes.iter().flat_map(|change| &change.steps).filter(|it| matches!(it, Step::Update { .. })).count() > 1;
    let mut first_refusal = None;
    loop {
        let attempt = target.all_or_nothing("attempt", |target| match checks {
            Checks::ByTheServer => changes.iter().try_for_each(|change| carry_out(target, change)),
            _ => target.carry_out_unchecked(&changes, checks),
        });
        let refusal = match attempt {
            Err(Setback::Refused(refusal)) => refusal,
            outcome => return outcome,
        };
        match refusal.kind {
            RefusalKind::Reference if checks == Checks::ByTheServer => {}
            RefusalKind::Collision if std::mem::take(&mut may_lift) => {
                let lifted: Vec<_> = changes.iter_mut().map(Change::lift).collect();
                changes.splice(..0, lifted);
            }
            RefusalKind::Permanent => return Err(refusal.into()),
            _ => return Err(first_refusal.unwrap_or(refusal).into()),
        }
        first_refusal.get_or_insert(refusal);
        if checks == Checks::ByTheServer {
            checks = Checks::AfterTheLast;
        }
    }
}

pub(crate) fn plan<W: Writer>(target: &mut W, batch: &Batch, are_new: bool) -> Outcome<Change<W::Type>> {
    let table = target.table(batch.mapping)?;
    let values = |image| Values::of_event(&table, batch.mapping, image);
    let rows = batch.rows.iter().map(|row| Ok((row, values(row.image)?, row.replaces.map(values).transpose()?)));
    let rows = rows.collect::<Result<Vec<_>, Refusal>>()?;
    let named = rows.iter().flat_map(|(_, new, replaced)| std::iter::once(new).chain(replaced));
    let stored = if are_new && !table.is_keyless { HashMap::new() } else { stored(target, &table, named.collect())? };
    let copies = |row: &Values| stored.get(&row.identity).map_or(0, |stored| stored.copies);
    let mut steps = Vec::new();
    for (row, new, replaced) in rows {
        let replaced = replaced.filter(|old| old.identity != new.identity && copies(old) > 0);
        let replaced = replaced.map(|old| stored[&old.identity].values.clone());
        let present = stored.get(&new.identity).filter(|_| !table.is_keyless);
        let has_copy = copies(&new) >= batch.mapping.copy(row.key);
        match (batch.op, present, replaced) {
            (Op::Delete, ..) => steps.extend(has_copy.then(|| Step::End(stored[&new.identity].values.clone()))),
            (Op::Create, Some(_), _) => {
                return Err(
                    Refusal { kind: RefusalKind::Collision, ..Refusal::because("the key is there already") }.into()
                );
            }
            (_, None, Some(old)) if !table.is_keyless => steps.extend(update(&table, old, new)),
            (op, present, replaced) => {
                steps.extend(replaced.map(Step::End));
                let is_as_it_should_be =
                    |it: &Stored| has_copy && it.values.hashes == new.hashes && (op == Op::Read || !table.history);
                match present {
                    Some(present) if is_as_it_should_be(present) => {}
                    Some(present) => steps.extend(update(&table, present.values.clone(), new)),
                    None => steps.extend((!has_copy).then_some(Step::Insert(new))),
                }
            }
        }
    }
    let mut expected = HashMap::new();
    for step in &steps {
        for (row, added) in step.old().map(|old| (old, -1)).into_iter().chain(step.written().map(|new| (new, 1))) {
            let count = expected.entry(row.identity).or_insert(copies(row));
            *count = if table.is_keyless { *count + added } else { added.max(0) };
        }
    }
    Ok(Change { copies: expected, ..Change::new(table, steps, batch.at) })
}

/// An identity column takes a new value only in a new row.
fn update<T: TargetType>(table: &Table<T>, old: Values, new: Values) -> Vec<Step> {
    let mut pairs = table.columns.iter().zip(old.hashes.iter().zip(&new.hashes));
    let is_renumbered = pairs.any(|(column, (old, new))| column.filling == Filling::Identity && old != new);
    if is_renumbered && table.may_lift() {
        vec![Step::Lift(old), Step::Insert(new)]
    } else {
        vec![Step::Update { old, new }]
    }
}

pub(crate) fn carry_out<W: Writer>(target: &mut W, change: &Change<W::Type>) -> Outcome {
    if change.steps.iter().filter_map(Step::written).any(|row| row.needs_leniency(&change.table)) {
        target.leniently(|target| take_steps(target, change))?;
    } else {
        take_steps(target, change)?;
    }
    if change.copies.is_empty() { Ok(()) } else { prove(target, change) }
}

fn take_steps<W: Writer>(target: &mut W, change: &Change<W::Type>) -> Outcome {
    let mut script = String::new();
    for statement in statements::of_steps(&change.table, &change.steps, change.at)? {
        if script.len() + statement.len() > STATEMENT_BYTES && !script.is_empty() {
            target.run(&change.table, &std::mem::take(&mut script))?;
        }
        script.extend([if script.is_empty() { "" } else { ";" }, &statement]);
    }
    if script.is_empty() { Ok(()) } else { target.run(&change.table, &script) }
}

fn prove<W: Writer>(target: &W, Change { table, steps, copies, .. }: &Change<W::Type>) -> Outcome {
    let touched = || steps.iter().flat_map(|step| step.old().into_iter().chain(step.written()));
    let stored = stored(target, table, touched().collect())?;
    for new in steps.iter().filter_map(Step::written) {
        let hashes = stored.get(&new.identity).map_or(&new.hashes, |stored| &stored.values.hashes);
        let mut pairs = table.columns.iter().zip(hashes.iter().zip(&new.hashes));
        if let Some((column, _)) = pairs.find(|(column, (stored, new))| stored != new && !column.is_restamped) {
            return Err(misfit(table, column).into());
        }
    }
    if copies.iter().any(|(identity, copies)| stored.get(identity).map_or(0, |stored| stored.copies) != *copies) {
        let columns = list(
            table.identifying().iter().map(|(name, it)| format!("{} {}", W::Type::identifier(name), it.declared())),
        );
        let cause = format!(
            "{} does not hold the row just once after the write, as when one of ({columns}) rounds or pads a value",
            table.name
        );
        return Err(Refusal::because(cause).into());
    }
    Ok(())
}

/// By identity. A table without a key is scanned.
fn stored<W: Writer>(target: &W, table: &Table<W::Type>, mut rows: Vec<&Values>) -> Outcome<HashMap<u128, Stored>> {
    rows.sort_by_key(|row| row.identity);
    rows.dedup_by_key(|row| row.identity);
    let conditions =
        if table.is_keyless { vec![ALWAYS.to_owned()] } else { statements::finding(table, rows.iter().copied())? };
    let mut stored = HashMap::new();
    for condition in conditions {
        each_stored(target, table, &condition, &mut |values, is_live| {
            if rows.binary_search_by_key(&values.identity, |row| row.identity).is_ok() {
                stored.entry(values.identity).or_insert(Stored { values, copies: 0 }).copies += i64::from(is_live);
            }
            Ok(())
        })?;
    }
    Ok(stored)
}

/// Visits the latest versions, and says of each whether it is live.
pub(crate) fn each_stored<W: Writer>(
    target: &W,
    table: &Table<W::Type>,
    condition: &str,
    visit: &mut dyn FnMut(Values, bool) -> Result<()>,
) -> Outcome {
    let columns = list(table.columns.iter().map(|column| column.sql_type.selection(&column.name, None).value));
    let query = format!(
        "SELECT {columns}, CASE WHEN {} THEN 1 END FROM {} WHERE {condition} AND {}",
        table.is_live(),
        table.sql,
        table.is_latest()
    );
    target.select(&query, &mut |row| visit(Values::of_stored(table, row), !row.last().is_none_or(W::Type::is_null)))
}
