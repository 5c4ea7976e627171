//! Gives tables their whole contents. Rows come in no useful order, so foreign keys are checked only at the commit.

use super::Writer;
use super::batches::{Change, carry_out, each_stored, plan};
use super::refusal::{Outcome, Setback, verdict};
use super::statements::Step;
use super::values::Values;
use crate::error::Result;
use crate::event::envelope::Op;
use crate::source::Stamp;
use crate::target::{Batch, Contents, RefusalKind, Row};

/// The target is scanned again after this many have been removed.
const STALE_ROWS_A_SCAN: usize = 50_000;

pub(crate) fn load(target: &mut impl Writer, tables: &[&dyn Contents], prunes: bool, at: Stamp) -> Result<()> {
    // First, since a change to a table may end a transaction that has written.
    let names = tables.iter().map(|contents| Ok(target.table(contents.mapping())?.name.clone()));
    let names = names.collect::<Result<Vec<_>>>()?;
    target.load_unchecked(&names, |target| {
        tables.iter().try_for_each(|contents| {
            verdict(load_table(target, *contents, prunes, at))?.map_err(|refusal| refusal.into_error(contents.about()))
        })
    })
}

fn load_table<W: Writer>(target: &mut W, contents: &dyn Contents, prunes: bool, at: Stamp) -> Outcome {
    if prunes {
        prune(target, contents, at)?;
    }
    let write = |target: &mut W, lifts: bool| {
        each_chunk(contents, |rows| {
            let mut change =
                plan(target, &Batch { mapping: contents.mapping(), op: Op::Read, at, rows: rows.to_vec() }, false)?;
            carry_out(target, &if lifts { change.lift() } else { change })
        })
    };
    match write(target, false) {
        Err(Setback::Refused(refusal)) if refusal.kind == RefusalKind::Collision => {
            write(target, true)?;
            write(target, false)
        }
        outcome => outcome,
    }
}

/// Ends the rows that the topic lacks.
fn prune(target: &mut impl Writer, contents: &dyn Contents, at: Stamp) -> Outcome {
    let table = target.table(contents.mapping())?;
    let mut published = Vec::new();
    each_chunk(contents, |rows| {
        for row in rows {
            published.push(Values::of_event(&table, contents.mapping(), row.image)?.identity as u64);
        }
        Ok(())
    })?;
    published.sort_unstable();
    loop {
        // Each published row answers for one stored copy.
        let mut is_matched = vec![false; published.len()];
        let mut stale = Vec::new();
        each_stored(target, &table, &table.is_live(), &mut |values, _| {
            let identity = values.identity as u64;
            let copies =
                published.partition_point(|it| *it < identity)..published.partition_point(|it| *it <= identity);
            let unmatched = copies.start + is_matched[copies.clone()].partition_point(|is_matched| *is_matched);
            if copies.contains(&unmatched) {
                is_matched[unmatched] = true;
            } else if stale.len() < STALE_ROWS_A_SCAN {
                stale.push(Step::End(values));
            }
            Ok(())
        })?;
        let is_last = stale.len() < STALE_ROWS_A_SCAN;
        carry_out(target, &Change::ending(table.clone(), stale, at))?;
        if is_last {
            return Ok(());
        }
    }
}

fn each_chunk(contents: &dyn Contents, mut visit: impl FnMut(&[Row]) -> Outcome) -> Outcome {
    let mut refused = None;
    let visited = contents.each_chunk(&mut |rows| {
        verdict(visit(rows))?.map_err(|refusal| refused.insert(refusal).clone().into_error(contents.about()))
    });
    refused.map_or(visited.map_err(Setback::Failed), |refusal| Err(refusal.into()))
}
