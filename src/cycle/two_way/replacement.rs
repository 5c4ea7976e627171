//! A column that has been renamed, or else dropped for a new one, where the catalog does not say
//! which. Pure.
//!
//! Invariant: it is merged as renamed only if the sides have done alike. Where one has kept the
//! values and the other has lost them all, the table is held.

use crate::checkpoint::Checkpoint;
use crate::checkpoint::sync::SyncState;
use crate::config::{Side, ident};
use crate::cycle::read::{accidents, evidence};
use crate::delta::Delta;
use crate::error::Result;
use crate::event::original::Cell;
use crate::plan::default_value::DefaultValue;
use crate::plan::{Plan, Table};

/// The loss of one value is an edit.
const LEAST_CLEARED: u64 = 2;

pub(super) struct Doubtful {
    pub(super) field: usize,
    /// What each side's rows have got, if the column is new there.
    defaults: [DefaultValue; 2],
}

/// What one side has done with a column's values, apart from NULL and the default.
#[derive(Default)]
struct Values {
    kept: u64,
    cleared: u64,
}

impl Doubtful {
    pub(super) fn columns(table: &Table, state: &SyncState) -> Vec<Self> {
        let renames = state.renames.get(&table.label).into_iter();
        let names = renames.flat_map(|it| &it.doubtful);
        let fields = names.filter_map(|name| table.output.value.layout.position(name));
        let column = |field| Self {
            field,
            defaults: Side::BOTH.map(|side| table.default_on(side, field)),
        };
        let compared = fields.filter(|field| !table.row.ignored.contains(field));
        compared.map(column).collect()
    }

    /// Where both sides' `cells` have changed: a side whose migration alone may have done that.
    pub(super) fn yielding_side(&self, agreed: Cell, cells: [Cell; 2]) -> Option<Side> {
        let has_default = |side: &Side| self.defaults[*side as usize].is_in(cells[*side as usize]);
        let have_changed = cells.iter().all(|cell| *cell != agreed);
        Side::BOTH
            .into_iter()
            .find(has_default)
            .filter(|_| have_changed)
    }

    fn values(&self, table: &Table, index: usize, side: Side, delta: &Delta) -> Result<Values> {
        let layout = &table.output.value.layout;
        let default = &self.defaults[side as usize];
        let mut values = Values::default();
        delta.each(index, |change| {
            let cells = [change.before, change.after].map(|it| layout.cells(it?).nth(self.field));
            if let [Some(before), Some(after)] = cells
                && !before.is_null()
                && !default.is_in(before)
            {
                values.kept += u64::from(after == before);
                values.cleared += u64::from(default.is_in(after));
            }
            Ok(())
        })?;
        Ok(values)
    }
}

/// Takes the source's changes and the peer's. A rename makes a change of every row.
pub(super) fn check(deltas: [&Delta; 2], plan: &Plan, checkpoint: &Checkpoint) -> Result<()> {
    let Some(state) = &checkpoint.head.sync else {
        return Ok(());
    };
    for (index, table) in plan.tables.iter().enumerate() {
        let published = checkpoint.table(table).map(|state| state.value.hash);
        if published == Some(table.output.value.hash) || !evidence::is_judged(table, checkpoint) {
            continue;
        }
        for column in Doubtful::columns(table, state) {
            let values = |side: Side| column.values(table, index, side, deltas[side as usize]);
            let values = [values(Side::Source)?, values(Side::Peer)?];
            for side in Side::BOTH {
                let (own, other) = (&values[side as usize], &values[side.other() as usize]);
                if own.kept == 0 && own.cleared >= LEAST_CLEARED && other.kept > 0 {
                    let name = ident(&table.output.value.layout.fields[column.field].column);
                    let cause = format!(
                        "has lost the values of column {name}, as if that had been added and not \
                         renamed (rows: {})",
                        own.cleared
                    );
                    let error = accidents::report(side, &[(&table.label, &cause)]);
                    return Err(error.caused_by([&table.label]));
                }
            }
        }
    }
    Ok(())
}
