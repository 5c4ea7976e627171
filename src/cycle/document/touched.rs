//! Finds the roots of the documents that the members' changes may have changed.
//!
//! Invariant: no changed document is left out. A row that has changed leads upwards by its old link
//! and by its new one. From there the snapshot's rows are followed, since one that has itself moved
//! is among the changes too. Where that cannot be done, the answer is all documents.

use super::classes::{At, Join};
use super::links::{Links, Side};
use crate::cycle::diff::Baseline;
use crate::delta::{Change, Delta};
use crate::error::{Error, Result};
use crate::event::key;
use crate::event::original::may_have_originals;
use crate::event::row::Fault;
use crate::plan::Table;
use crate::plan::document::{Likeness, Member};
use crate::source::{BadRow, Row, Snapshot};

/// The roots' keys. `None` if every document must be read.
pub(in crate::cycle) fn touched_roots(
    snapshot: &mut dyn Snapshot,
    baseline: Baseline,
    root: &Member,
    delta: &Delta,
) -> Result<Option<Links>> {
    let (reader, end) = (&root.reader, &root.link);
    let mut climb = Climb {
        snapshot,
        baseline,
        delta,
    };
    let keys = climb.touched(root, Side { reader, end })?;
    Ok(keys.are_known().then_some(keys))
}

struct Climb<'r, 'a> {
    snapshot: &'r mut dyn Snapshot,
    baseline: Baseline<'a>,
    delta: &'r Delta,
}

impl Climb<'_, '_> {
    /// The links of the member's rows that have changed, or within which a row has. They will be
    /// looked for at `sought`.
    fn touched(&mut self, member: &Member, sought: Side) -> Result<Links> {
        let mut links = Links::new(self.baseline, sought.most_links(self.baseline));
        self.add_own_changes(member, &mut links)?;
        for nested in &member.nested {
            if !links.are_known() {
                break;
            }
            let around = &member.reader;
            let join = Join { around, nested };
            let sides @ [_, outer] = [At::Inner, At::Outer].map(|at| join.side(at));
            let mut within = self.touched(&nested.member, outer)?;
            if !within.are_known() {
                links.give_up();
            } else if nested.likeness == Likeness::Bytes
                && nested.outer.fields == member.link.fields
            {
                within.each_portion(|same| same.iter().try_for_each(|link| links.push(link)))?;
            } else {
                within.read(self.snapshot, sides, |_, row| {
                    add_row(member, row, &mut links)
                })?;
            }
        }
        Ok(links)
    }

    fn add_own_changes(&self, member: &Member, links: &mut Links) -> Result<()> {
        let plan = self.baseline.plan;
        let Some(index) = plan.position(&member.reader.name) else {
            links.give_up();
            return Ok(());
        };
        let table = &plan.tables[index];
        let layout = &table.output.value.layout;
        // The events may lack a column of the link, or have it hashed or rounded.
        let published = |&field: &usize| {
            let ours = &member.reader.row.columns[field];
            let mut columns = table.row.columns.iter();
            columns.position(|it| it.is_like(ours) && !it.is_hashed())
        };
        let link = Option::<Vec<_>>::from_iter(member.link.fields.iter().map(published));
        let read = member.reader.row.columns.iter();
        let watched = Vec::from_iter(read.filter_map(|column| table.field(&column.name)));
        self.delta.each(index, |change| {
            if !links.are_known() || !changes_any(table, &watched, change) {
                return Ok(());
            }
            let lacks_old_row = change.replaces.is_some() && change.before.is_none();
            let Some(link) = link.as_ref().filter(|_| !lacks_old_row) else {
                links.give_up();
                return Ok(());
            };
            let mut images = [change.before, change.after].into_iter().flatten();
            images.try_for_each(|image| links.push_of(layout, link, image))
        })
    }
}

fn changes_any(table: &Table, fields: &[usize], change: Change) -> bool {
    let Some((before, after)) = change.before.zip(change.after) else {
        return true;
    };
    let layout = &table.output.value.layout;
    let mut pairs = layout.cells(before).zip(layout.cells(after)).enumerate();
    pairs.any(|(field, (old, new))| old != new && fields.contains(&field))
}

fn add_row(member: &Member, row: Row, links: &mut Links) -> Result<()> {
    match row.image {
        Ok(image) if !may_have_originals(image) => {
            links.push(key::prefix(&member.link.layout, row.key).ok_or_else(Error::changed_file)?)
        }
        Ok(image) => links.push_of(
            &member.reader.output.value.layout,
            &member.link.fields,
            image,
        ),
        Err(BadRow {
            fault: Fault::NullKey { .. },
            ..
        }) => Ok(()),
        Err(_) => {
            links.give_up();
            Ok(())
        }
    }
}
