//! What a two-way table's plan says of a migration that has reached only one side. Pure.
//!
//! Invariant: a column that was exchanged is never left to one side. The other may be about to
//! rename or drop it too, and what the sides last agreed on would then be lost or out of date.

use super::Table;
use super::default_value::DefaultValue;
use crate::config::{Side, ident};
use crate::error::{Kind, Result};
use crate::event::layout::Layout;

impl Table {
    /// The columns that only one side has, by the source's names, each with that side.
    pub(crate) fn lone_columns(&self) -> impl Iterator<Item = (&str, Side)> {
        self.terms.iter().flat_map(|terms| terms.lone_columns())
    }

    /// What one side gave the field's column in the rows that it had then.
    pub(crate) fn default_on(&self, side: Side, field: usize) -> DefaultValue {
        let field = &self.output.value.layout.fields[field];
        let terms = self.terms.as_ref();
        DefaultValue::of(
            terms.and_then(|it| it.default_on(side, &field.column)),
            field,
        )
    }

    /// Holds the table if a column of its `published` layout is now on one side alone.
    pub(crate) fn check_exchanged_columns(&self, published: &Layout) -> Result<()> {
        let mut lone = self.lone_columns();
        let Some((column, side)) = lone.find(|(it, _)| published.position(it).is_some()) else {
            return Ok(());
        };
        let cause = format!(
            "column {} was exchanged, and the {} no longer has it; nothing is exchanged until it \
             is dropped or renamed on the {side} too. To go on without it, list the other columns \
             in `columns`, or if it is to have two names, give them in `peer_columns`",
            ident(column),
            side.other()
        );
        let error = Kind::Held.error(cause).about(&self.label);
        Err(error.caused_by([&self.label]))
    }
}
