//! What the totals above a row must gain once both sides have changed that row. Pure.
//!
//! Let `T` be what a version of the row adds to a total. The sides' triggers have moved the total by
//! `T(given) - T(base)` and `T(held) - T(base)`, and both movements are added. It should have moved
//! by `T(merged) - T(base)`.
//!
//! Invariant: the total then lacks `T(base) - T(given) - T(held) + T(merged)`. Equal versions cancel,
//! so a change that met no other leaves no dispute.

use crate::delta::merge::{Merged, Rule, Versions};
use crate::event::layout::Layout;
use crate::plan::Table;

/// `None` where there is no such row.
pub(super) type Version = Option<Vec<u8>>;

pub(super) struct Dispute {
    pub(super) held: Version,
    /// Distinct versions, each with the factor of its worth. The base is first, so that triggers
    /// see the changes in the direction in which users made them.
    pub(super) terms: Vec<(Version, i32)>,
    /// Both sides have made the same change, as a load, a purge or a migration does, for which no
    /// trigger need have run.
    pub(super) is_alike_on_both: bool,
}

impl Dispute {
    pub(super) fn of(
        table: &Table,
        rule: &Rule,
        versions: Versions,
        write: &Merged,
    ) -> Option<Self> {
        let Versions { base, given, held } = versions;
        let merged = match write {
            Merged::Nothing => held,
            Merged::Delete => None,
            Merged::Create(image) | Merged::Update(image) => Some(&image[..]),
        };
        let are_alike = |first: Option<&[u8]>, second: Option<&[u8]>| match (first, second) {
            (Some(first), Some(second)) => first == second || !rule.differ(first, second),
            _ => first == second,
        };
        if are_alike(base, held) && are_alike(given, merged) {
            return None;
        }
        let completed = base.and_then(|base| complete(table, rule.layout, base, held.or(given)?));
        let base = completed.as_deref().or(base);
        // Totals that add up to a total above them do so in any order.
        let is_additive = |field| rule.additive.contains(&field);
        let only_adds = |version: Option<&[u8]>| {
            let fields = base.zip(version).map(|(old, new)| rule.edited(old, new));
            fields.is_some_and(|fields| fields.into_iter().all(is_additive))
        };
        if only_adds(given) && only_adds(held) {
            return None;
        }

        let mut terms = Vec::<(Version, i32)>::new();
        for (version, factor) in [(base, 1), (given, -1), (held, -1), (merged, 1)] {
            let mut known = terms.iter_mut();
            match known.find(|(other, _)| are_alike(other.as_deref(), version)) {
                Some((_, sum)) => *sum += factor,
                None => terms.push((version.map(<[u8]>::to_vec), factor)),
            }
        }
        terms.retain(|(_, factor)| *factor != 0);
        (!terms.is_empty()).then(|| Self {
            held: held.map(<[u8]>::to_vec),
            terms,
            is_alike_on_both: are_alike(given, held),
        })
    }
}

/// Gives a base the values of the `NOT NULL` columns that are younger than it.
fn complete(table: &Table, layout: &Layout, base: &[u8], today: &[u8]) -> Option<Vec<u8>> {
    let attributes = &table.source.relation.as_ref()?.attributes;
    let is_required = |name: &str| attributes.iter().any(|it| it.name == name && it.not_null);
    let cells = layout.cells(base).zip(layout.cells(today));
    let cells = cells.zip(&table.row.columns).map(|((old, new), column)| {
        let is_lacking = old.is_null() && is_required(&column.name);
        if is_lacking { new } else { old }
    });
    let mut image = Vec::new();
    layout.write_image(&mut image, cells)?;
    Some(image)
}
