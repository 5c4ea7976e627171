//! A column that one side had alone and the other has gained, or that both may have gained.
//!
//! Invariant: what the database put into the new column is no edit, so the side that had the column
//! fills it. The sides never agreed on a value, so the default stands in for one. A column
//! that may be new or renamed is merged as renamed, except that a default never wins over an edit.

use super::replacement::Doubtful;
use crate::checkpoint::sync::SyncState;
use crate::config::Side;
use crate::cycle::Cycle;
use crate::cycle::schemas::rekey::earlier_layout;
use crate::delta::merge::{Clash, ClashKind, Versions};
use crate::error::Result;
use crate::event::layout::Layout;
use crate::event::original::Cell;
use crate::plan::Table;
use crate::plan::default_value::DefaultValue;

/// Remembers which side has a column alone, for the day that the other gains it, and which columns
/// have been renamed.
pub(super) fn note_lone_columns(state: &mut SyncState, cycle: &Cycle) -> Result<()> {
    let leader = &cycle.leader;
    for table in &cycle.plan.tables {
        // Half a rename looks like a lone column on each side.
        let fetch = &mut |id| leader.mirror.schema(id);
        if let Some(published) = earlier_layout(&leader.checkpoint, table, fetch)? {
            table.check_exchanged_columns(&published)?;
            let lone = state.lone_columns.get(&table.label);
            let was_lone = |column: &str| lone.is_some_and(|it| it.contains_key(column));
            let mut renames = state.renames.remove(&table.label).unwrap_or_default();
            let layouts = [&published, &*table.output.value.layout];
            renames.find(layouts, &table.row.renamable, was_lone);
            if !renames.former_names.is_empty() {
                state.renames.insert(table.label.clone(), renames);
            }
        }
        let mut columns = state.lone_columns.remove(&table.label).unwrap_or_default();
        columns.retain(|column, _| table.output.value.layout.position(column).is_some());
        columns.extend(table.lone_columns().map(|(it, side)| (it.to_owned(), side)));
        if !columns.is_empty() {
            state.lone_columns.insert(table.label.clone(), columns);
        }
    }
    Ok(())
}

/// The columns of one table that are being filled.
pub(super) struct Fills<'a> {
    layout: &'a Layout,
    columns: Vec<Fill>,
    doubtful: Vec<Doubtful>,
}

struct Fill {
    field: usize,
    filler: Side,
    /// On the side that has gained the column.
    default: DefaultValue,
}

/// What to merge from in place of a base that lacks the columns.
pub(super) struct StandIn {
    pub(super) base: Vec<u8>,
    /// The values that give way to the filler's, and might have been edits.
    pub(super) clash: Option<Clash>,
}

impl<'a> Fills<'a> {
    pub(super) fn new(table: &'a Table, state: &SyncState) -> Self {
        let layout = &*table.output.value.layout;
        let fill = |(column, &filler): (&String, &Side)| {
            let field = layout.position(column)?;
            let default = table.default_on(filler.other(), field);
            let is_compared = !table.row.ignored.contains(&field);
            is_compared.then_some(Fill {
                field,
                filler,
                default,
            })
        };
        let lone = state.lone_columns.get(&table.label).into_iter().flatten();
        let columns = lone.filter_map(fill).collect();
        let doubtful = Doubtful::columns(table, state);
        Self {
            layout,
            columns,
            doubtful,
        }
    }

    /// `None` if the base serves as it is.
    pub(super) fn stand_in(&self, versions: Versions, giver: Side) -> Option<StandIn> {
        let cells = |image| Vec::from_iter(self.layout.cells(image));
        let is_idle = self.columns.is_empty() && self.doubtful.is_empty();
        let agreed = cells(versions.base.filter(|_| !is_idle)?);
        let (given, held) = (versions.given.map(cells), versions.held.map(cells));
        let mut base = agreed.clone();
        let mut clash = None;
        let mut record = |field, winner| {
            let lost = Clash {
                kind: ClashKind::Update,
                fields: Vec::new(),
                winner,
            };
            clash.get_or_insert(lost).fields.push(field);
        };
        let cell_of = |side: Side, field: usize| {
            let row = if side == giver { &given } else { &held };
            row.as_ref().map(|row| row[field])
        };
        for column in &self.doubtful {
            let field = column.field;
            if let [Some(ours), Some(theirs)] = Side::BOTH.map(|side| cell_of(side, field))
                && let Some(side) = column.yielding_side(agreed[field], [ours, theirs])
            {
                base[field] = [ours, theirs][side as usize];
                if ours != theirs {
                    record(field, side.other());
                }
            }
        }
        for fill in self.columns.iter().filter(|it| agreed[it.field].is_null()) {
            let [had, gained] =
                [fill.filler, fill.filler.other()].map(|it| cell_of(it, fill.field));
            let (stand_in, may_be_edit) = fill.stand_in(had, gained);
            base[fill.field] = stand_in;
            if may_be_edit {
                record(fill.field, fill.filler);
            }
        }
        if base == agreed {
            return None;
        }
        let mut image = Vec::new();
        self.layout.write_image(&mut image, base)?;
        Some(StandIn { base: image, clash })
    }
}

impl Fill {
    /// The cell to merge from, and whether a value gives way that may be an edit. `had` is the
    /// filler's cell and `gained` the other side's, each `None` where the row is deleted.
    fn stand_in<'c>(&self, had: Option<Cell<'c>>, gained: Option<Cell<'c>>) -> (Cell<'c>, bool) {
        // A value that the deleting side never saw does not bring the row back.
        let Some(gained) = gained else {
            return (had.unwrap_or_default(), false);
        };
        if let DefaultValue::Constant(default) = &self.default {
            let mut cells = had.into_iter().chain([gained]);
            if let Some(cell) = cells.find(|it| it.value == Some(default.as_slice())) {
                return (cell, false);
            }
        }
        // The migration itself may have written any value, so the filler's goes first.
        if self.default == DefaultValue::Computed || had.is_some_and(|had| !had.is_null()) {
            let differs = had.is_some_and(|had| had != gained);
            return (gained, differs && !gained.is_null());
        }
        (Cell::default(), false)
    }
}
