//! Finds the changes to order row by row, and matches their values as the database does.
//!
//! Most cycles need neither: where no surviving row gives up a constrained value, the order of the
//! tables is enough.

use std::collections::{BTreeMap, BTreeSet};

use petgraph::unionfind::UnionFind;
use xxhash_rust::xxh3::{Xxh3Default, xxh3_128};

use super::index::HashIndex;
use super::order::groups;
use super::reference::{Constrained, Constraints, Equality, Fields, Reference};
use super::{Change, Delta};
use crate::error::Result;
use crate::event::key;

/// The database is asked about this many bytes of values at a time.
const QUESTION_BYTES: usize = 256 << 10;

/// A field whose values only the database can tell apart.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct InexactField {
    pub(crate) table: usize,
    pub(crate) field: usize,
    pub(crate) equality: Equality,
}

/// Gives each of a field's values a number, the same for values that are equal.
pub(crate) type Classify<'a> = &'a mut dyn FnMut(InexactField, &[Vec<u8>]) -> Result<Vec<u64>>;

pub(crate) struct Matching {
    /// Sets of tables whose changes depend on each other row by row. No table is in two.
    pub(super) sets: Vec<BTreeSet<usize>>,
    /// The inexact references by which a delete may have cascaded, where that must be known.
    cascading: Vec<Reference>,
    /// The number that the database gave each value of an inexact field in those sets and references.
    classes: HashIndex,
}

/// One of [`Matching::sets`], with all that its order depends on.
#[derive(Clone, Copy)]
pub(super) struct TableSet<'a> {
    pub(super) tables: &'a BTreeSet<usize>,
    pub(super) delta: &'a Delta,
    pub(super) constraints: Constraints<'a>,
    pub(super) matching: &'a Matching,
}

impl InexactField {
    /// `None` if the field's bytes are all that counts.
    fn of(fields: &Fields, field: usize, equality: Equality) -> Option<Self> {
        let table = fields.table;
        (equality != Equality::Bytes).then_some(Self {
            table,
            field,
            equality,
        })
    }
}

impl TableSet<'_> {
    /// An empty index with room for one entry for each of the set's changes.
    pub(super) fn index_of_changes(&self) -> HashIndex {
        self.delta.new_index(self.delta.total(self.tables))
    }
}

impl Matching {
    /// `acting` are the references whose cascades will be looked for.
    pub(crate) fn new(
        delta: &Delta,
        constraints: Constraints,
        acting: &[Reference],
        classify: Classify,
    ) -> Result<Self> {
        let sets = row_by_row_sets(delta, constraints)?;
        let cascading = acting
            .iter()
            .filter(|it| !it.is_exact() && it.may_cascade(delta));
        let cascading = Vec::from_iter(cascading.cloned());
        let mut unsure = Vec::new();
        for set in &sets {
            // A field that is classified for a cascade would no longer match the other end's bytes.
            if !cascading.is_empty() || !goes_by_bytes(set, delta, constraints)? {
                unsure.push(set.clone());
            }
        }
        let classified = Self::classified(delta, unsure, cascading, constraints, classify)?;
        Ok(Self { sets, ..classified })
    }

    pub(super) fn of_sets(
        delta: &Delta,
        sets: Vec<BTreeSet<usize>>,
        constraints: Constraints,
        classify: Classify,
    ) -> Result<Self> {
        Self::classified(delta, sets, Vec::new(), constraints, classify)
    }

    fn classified(
        delta: &Delta,
        sets: Vec<BTreeSet<usize>>,
        cascading: Vec<Reference>,
        constraints: Constraints,
        classify: Classify,
    ) -> Result<Self> {
        let inexact = inexact_fields(&sets, &cascading, constraints);
        let images = |field: &InexactField| 2 * delta.counts(field.table).total();
        let classes = delta.new_index(inexact.keys().map(images).sum());
        let mut matching = Self {
            sets,
            cascading: cascading.clone(),
            classes,
        };
        for (field, fields) in inexact {
            matching.classify_all(delta, field, fields, classify)?;
        }
        Ok(matching)
    }

    fn classify_all(
        &mut self,
        delta: &Delta,
        field: InexactField,
        fields: &Fields,
        classify: Classify,
    ) -> Result<()> {
        let mut ask = |values: Vec<Vec<u8>>| {
            let classes = classify(field, &values)?;
            values.iter().zip(classes).try_for_each(|(value, class)| {
                // The index stores each number plus one.
                self.classes.insert(class_key(field, value), class >> 1)
            })
        };
        let mut values = Vec::new();
        let mut bytes = 0;
        delta.each(field.table, |change| {
            let [old, new] = [change.before, change.after]
                .map(|image| fields.layout.values(image?).nth(field.field).flatten());
            for value in old.filter(|_| old != new).into_iter().chain(new) {
                bytes += value.len();
                values.push(value.to_vec());
            }
            if bytes >= QUESTION_BYTES {
                bytes = 0;
                ask(std::mem::take(&mut values))?;
            }
            Ok(())
        })?;
        if values.is_empty() {
            Ok(())
        } else {
            ask(values)
        }
    }

    /// The reference as the database that was read has it. The other side's may compare otherwise.
    pub(super) fn as_read<'a>(&'a self, reference: &'a Reference) -> &'a Reference {
        let mut cascading = self.cascading.iter();
        cascading
            .find(|it| it.has_fields_of(reference))
            .unwrap_or(reference)
    }

    /// Names a row's value under one constraint, alike for equal values. `None` if a field is NULL.
    pub(super) fn token(&self, end: Constrained, image: Option<&[u8]>) -> Result<Option<u128>> {
        let Some(image) = image else { return Ok(None) };
        let layout = &end.fields.layout;
        let mut name = Vec::with_capacity(key::USUAL_BYTES);
        name.extend(end.number.to_le_bytes());
        for (&field, &equality) in end.fields.positions.iter().zip(end.equality) {
            let Some(value) = layout.values(image).nth(field).flatten() else {
                return Ok(None);
            };
            // A peer may go by the bytes where the source, whose constraints order its rows, does not.
            if let Some(inexact) = InexactField::of(end.fields, field, equality)
                && let Some(class) = self.classes.get(class_key(inexact, value))?
            {
                name.extend(class.to_le_bytes());
            } else {
                key::push(&mut name, &layout.fields[field].wire, value);
            }
        }
        Ok(Some(xxh3_128(&name)))
    }

    /// The token of the old value, if the change replaces that value's bytes.
    pub(super) fn lost_token(&self, end: Constrained, change: &Change) -> Result<Option<u128>> {
        self.token(end, end.fields.lost(change).and(change.before))
    }
}

fn class_key(field: InexactField, value: &[u8]) -> u128 {
    let mut hasher = Xxh3Default::new();
    std::hash::Hash::hash(&(field, value), &mut hasher);
    hasher.digest128()
}

/// Whether the set's changes depend on each other just as their bytes say, as in most loads. The
/// database then need not be asked.
fn goes_by_bytes(set: &BTreeSet<usize>, delta: &Delta, constraints: Constraints) -> Result<bool> {
    let is_within = |fields: &Fields| set.contains(&fields.table);
    for unique in constraints.unique {
        if is_within(&unique.fields) && !unique.is_exact() && unique.fields.is_lost(delta)? {
            return Ok(false);
        }
    }
    for reference in constraints.references {
        let Reference { detail, header, .. } = reference;
        if is_within(detail)
            && is_within(header)
            && !reference.is_exact()
            && (header.is_lost(delta)? || !reference.is_spelt_alike(delta)?)
        {
            return Ok(false);
        }
    }
    Ok(true)
}

fn inexact_fields<'a>(
    sets: &[BTreeSet<usize>],
    cascading: &'a [Reference],
    constraints: Constraints<'a>,
) -> BTreeMap<InexactField, &'a Fields> {
    let tables: BTreeSet<_> = sets.iter().flatten().collect();
    let is_in_a_set = |end: &Constrained| tables.contains(&end.fields.table);
    let mut ends = Vec::from_iter(constraints.unique_fields().filter(is_in_a_set));
    for (_, detail, header) in constraints.reference_ends() {
        if is_in_a_set(&detail) && is_in_a_set(&header) {
            ends.extend([detail, header]);
        }
    }
    ends.extend(cascading.iter().flat_map(|it| it.ends(0)));
    let mut inexact = BTreeMap::new();
    for end in ends {
        for (&field, &equality) in end.fields.positions.iter().zip(end.equality) {
            if let Some(field) = InexactField::of(end.fields, field, equality) {
                inexact.insert(field, end.fields);
            }
        }
    }
    inexact
}

/// Where one change may have to wait for a later table's, so may the changes of every related
/// table. Elsewhere, only the tables that refer to themselves or to each other need their rows
/// looked at, and only if a value that they refer to comes or goes.
fn row_by_row_sets(delta: &Delta, constraints: Constraints) -> Result<Vec<BTreeSet<usize>>> {
    if delta.is_empty() {
        return Ok(Vec::new());
    }
    let has_changes = |table: usize| delta.counts(table).total() > 0;
    let mut related = UnionFind::new(delta.tables.len());
    let mut waiting = Vec::new();
    for reference in constraints.references {
        let detail = reference.detail.table;
        let header = reference.header.table;
        if has_changes(detail) && has_changes(header) {
            related.union(detail, header);
            if delta.counts(header).deletes > 0 && reference.detail.is_lost_by_update(delta)? {
                waiting.push(header);
            }
        }
    }
    for unique in constraints.unique {
        let counts = delta.counts(unique.fields.table);
        if (counts.deletes > 0 && counts.creates > 0) || unique.fields.is_lost_by_update(delta)? {
            waiting.push(unique.fields.table);
        }
    }

    let empty_family = |table| (related.find(table), BTreeSet::new());
    let mut families = BTreeMap::from_iter(waiting.into_iter().map(empty_family));
    let mut by_detail = vec![Vec::new(); delta.tables.len()];
    for reference in constraints.references {
        by_detail[reference.detail.table].push(&reference.header);
    }
    let mut sets = Vec::new();
    for group in groups(delta.tables.len(), constraints.references) {
        let mut rest = BTreeSet::new();
        for table in group.into_iter().filter(|&table| has_changes(table)) {
            let family = families.get_mut(&related.find(table));
            family.unwrap_or(&mut rest).insert(table);
        }
        for header in rest.iter().flat_map(|&detail| &by_detail[detail]) {
            if rest.contains(&header.table) && header.is_gained_or_lost(delta)? {
                sets.push(rest.clone());
                break;
            }
        }
    }
    sets.extend(families.into_values());
    Ok(sets)
}
