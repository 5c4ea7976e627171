//! Reads a row that was published under an earlier schema as a row of today's.
//!
//! This is Avro's schema resolution (a new field is null, a dropped one is ignored, numbers widen)
//! with one difference: a value never crosses into a field of another unit, or between hashed and
//! plain.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::avro;
use super::layout::{Field, Layout, Wire};
use super::original::Cell;

#[derive(Debug)]
enum FieldOrigin {
    Added,
    Kept(usize),
    FloatToDouble(usize),
    /// A document's nested rows, whose own columns have changed.
    Nested(usize, Box<Projection>),
    /// The old value has no meaning in the new type.
    Retyped(usize),
}

#[derive(Debug)]
pub(crate) struct Projection {
    from: Layout,
    to: Layout,
    /// For each of today's fields, where its value comes from.
    origins: Vec<FieldOrigin>,
    identical: bool,
    /// A value has moved to another name, which no reader of the old row knows.
    has_rename: bool,
}

/// A published image in today's layout.
pub(crate) struct Projected<'a> {
    pub(crate) row: &'a [u8],
    /// A value has another name, or could not be carried over and reads as NULL. So the row counts
    /// as changed.
    pub(crate) lossy: bool,
}

impl Projection {
    pub(crate) fn new(from: &Layout, to: &Layout) -> Self {
        let origins: Vec<_> = to.fields.iter().map(|field| origin(from, field)).collect();
        let is_unmoved = |index: usize| {
            matches!(origins[index], FieldOrigin::Kept(from) if from == index)
                && from.fields[index].nullable == to.fields[index].nullable
        };
        let identical = from.fields.len() == origins.len() && (0..origins.len()).all(is_unmoved);
        Self {
            identical,
            has_rename: false,
            from: from.clone(),
            to: to.clone(),
            origins,
        }
    }

    /// Where columns have gone and as many `renamable` ones of their types stand in their place,
    /// those take their values. Every row then counts as changed. The `known` ones are followed first.
    pub(crate) fn across_renames(
        from: &Layout,
        to: &Layout,
        renamable: &[usize],
        known: &Renames,
    ) -> Self {
        let mut renamed = from.clone();
        for (new, old) in &known.former_names {
            if let (Some(place), None, None) =
                (from.position(old), from.position(new), to.position(old))
            {
                renamed.fields[place].column.clone_from(new);
            }
        }
        let so_far = renamed.clone();
        let (gone, added) = (runs_missing_in(to, &so_far), runs_missing_in(&so_far, to));
        for (predecessor, gone) in gone {
            let Some(added) = added.get(&predecessor).filter(|it| it.len() == gone.len()) else {
                continue;
            };
            let is_rename = |(&old, new): (&usize, &usize)| {
                renamable.contains(new) && has_same_type(&from.fields[old], &to.fields[*new])
            };
            if gone.iter().zip(added).all(is_rename) {
                for (&old, &new) in gone.iter().zip(added) {
                    renamed.fields[old].column = to.fields[new].column.clone();
                }
            }
        }
        Self {
            has_rename: renamed != *from,
            ..Self::new(&renamed, to)
        }
    }

    /// `None` if the image is malformed, or lacks a value that today's layout requires.
    pub(crate) fn apply<'a>(
        &self,
        image: &'a [u8],
        buffer: &'a mut Vec<u8>,
    ) -> Option<Projected<'a>> {
        if self.identical {
            return Some(Projected {
                row: image,
                lossy: self.has_rename,
            });
        }
        let old: Vec<_> = self.from.cells(image).collect();
        if old.len() < self.from.fields.len() {
            return None;
        }
        let mut rewritten = BTreeMap::new();
        let mut lossy = self.has_rename;
        for origin in &self.origins {
            match *origin {
                FieldOrigin::FloatToDouble(index) => {
                    if let Some(&float) = old[index].value.and_then(<[u8]>::first_chunk) {
                        let double = f64::from(f32::from_le_bytes(float));
                        rewritten.insert(index, double.to_le_bytes().to_vec());
                    }
                }
                FieldOrigin::Nested(index, ref inner) => {
                    if let Some(rows) = old[index].value {
                        let is_list = self.from.fields[index].is_list();
                        let rows = inner.apply_within(rows, is_list, &mut lossy);
                        lossy |= rows.is_none();
                        rewritten.extend(rows.map(|rows| (index, rows)));
                    }
                }
                FieldOrigin::Retyped(index) => lossy |= !old[index].is_null(),
                FieldOrigin::Added | FieldOrigin::Kept(_) => {}
            }
        }
        let cells = self.origins.iter().map(|origin| match *origin {
            FieldOrigin::Added | FieldOrigin::Retyped(_) => Cell::default(),
            FieldOrigin::Kept(index) => old[index],
            FieldOrigin::FloatToDouble(index) | FieldOrigin::Nested(index, _) => Cell {
                value: rewritten.get(&index).map(Vec::as_slice),
                ..old[index]
            },
        });
        self.to.write_image(buffer, cells)?;
        Some(Projected { row: buffer, lossy })
    }

    /// One nested row, or a list of them. `None` if a row lacks a value that it now requires.
    fn apply_within(&self, mut rows: &[u8], is_list: bool, lossy: &mut bool) -> Option<Vec<u8>> {
        let [mut out, mut buffer] = [Vec::new(), Vec::new()];
        let mut count = 1;
        if is_list {
            count = avro::take_long(&mut rows)?;
            avro::put_long(&mut out, count);
        }
        for _ in 0..count {
            let projected = self.apply(self.from.take(&mut rows)?, &mut buffer)?;
            *lossy |= projected.lossy;
            out.extend_from_slice(projected.row);
        }
        // What is left ends the list.
        out.extend_from_slice(rows);
        Some(out)
    }
}

/// The columns that have, or may have, other names than in the last published schema. The
/// checkpoint stores this, so its fields are a format.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Renames {
    /// By today's names.
    pub(crate) former_names: BTreeMap<String, String>,
    /// Those that may as well have been added in place of a column that was dropped.
    pub(crate) doubtful: BTreeSet<String>,
}

impl Renames {
    /// Adds each new column that stands where one of its type has gone, unless it is known to be added.
    pub(crate) fn find(
        &mut self,
        [from, to]: [&Layout; 2],
        renamable: &[usize],
        is_added: impl Fn(&str) -> bool,
    ) {
        let mut new_runs = runs_missing_in(from, to);
        for (predecessor, mut gone) in runs_missing_in(to, from) {
            let mut new = new_runs.remove(&predecessor).unwrap_or_default();
            new.retain(|it| !is_added(&to.fields[*it].column));
            let is_rename = |(&old, new): (&usize, &usize)| {
                renamable.contains(new) && has_same_type(&from.fields[old], &to.fields[*new])
            };
            let is_sure = gone.len() == new.len() && gone.iter().zip(&new).all(is_rename);
            if gone.len() > new.len() {
                gone.reverse();
                new.reverse();
            }
            for field in new.into_iter().map(|it| &to.fields[it]) {
                let is_alike = |old: &usize| has_same_type(&from.fields[*old], field);
                let Some(place) = gone.iter().position(is_alike) else {
                    continue;
                };
                let former = from.fields[gone.remove(place)].column.clone();
                self.former_names.insert(field.column.clone(), former);
                if !is_sure {
                    self.doubtful.insert(field.column.clone());
                }
            }
        }
    }
}

fn has_same_type(old: &Field, new: &Field) -> bool {
    old.sql_type == new.sql_type && old.avro == new.avro
}

/// The positions of the fields of `layout` that `other` lacks, by the shared column before them.
fn runs_missing_in<'a>(
    other: &Layout,
    layout: &'a Layout,
) -> BTreeMap<Option<&'a str>, Vec<usize>> {
    let mut runs = BTreeMap::<_, Vec<_>>::new();
    let mut predecessor = None;
    for (position, field) in layout.fields.iter().enumerate() {
        match other.position(&field.column) {
            Some(_) => predecessor = Some(field.column.as_str()),
            None => runs.entry(predecessor).or_default().push(position),
        }
    }
    runs
}

fn origin(from: &Layout, to: &Field) -> FieldOrigin {
    let Some(index) = from.position(&to.column) else {
        return FieldOrigin::Added;
    };
    let old = &from.fields[index];
    if let Some((old_row, row)) = old.nested().zip(to.nested())
        && old.is_list() == to.is_list()
    {
        return match Projection::new(&old_row, &row) {
            inner if inner.identical => FieldOrigin::Kept(index),
            inner => FieldOrigin::Nested(index, inner.into()),
        };
    }
    match (&old.wire, &to.wire) {
        _ if old.hashed != to.hashed || old.unit() != to.unit() || !fits(old, to) => {
            FieldOrigin::Retyped(index)
        }
        (Wire::Float, Wire::Double) => FieldOrigin::FloatToDouble(index),
        (old, new) if same_bytes(old, new) => FieldOrigin::Kept(index),
        _ => FieldOrigin::Retyped(index),
    }
}

/// Readers parse a `uuid` and count a decimal's digits, so not every old value is valid in those.
fn fits(old: &Field, new: &Field) -> bool {
    let is_uuid = |field: &Field| field.avro["logicalType"] == "uuid";
    (is_uuid(old) || !is_uuid(new))
        && old.avro["precision"].as_u64() <= new.avro["precision"].as_u64()
}

fn same_bytes(old: &Wire, new: &Wire) -> bool {
    match (old, new) {
        (Wire::Int, Wire::Long) => true,
        (Wire::Array(old), Wire::Array(new)) | (Wire::Optional(old), Wire::Optional(new)) => {
            same_bytes(old, new)
        }
        _ => old == new,
    }
}

/// The first of [`retyped_columns`].
pub(crate) fn retyped_column(from: &Layout, to: &Layout) -> Option<String> {
    retyped_columns(from, to).into_iter().next()
}

/// Each column whose change a reader of the new schema would get wrong, and how it changed.
pub(crate) fn retyped_columns(from: &Layout, to: &Layout) -> Vec<String> {
    let [from, to] = [from, to].map(Layout::with_nested_columns);
    let describe = |field: &Field| field.unit().unwrap_or_else(|| describe_type(&field.wire));
    let retyped = |new: &Field| {
        let old = &from.fields[from.position(&new.column)?];
        let is_number = matches!(old.wire, Wire::Int | Wire::Long | Wire::Float);
        let is_widened =
            same_bytes(&old.wire, &new.wire) || (is_number && new.wire == Wire::Double);
        if is_widened && old.unit() == new.unit() {
            return None;
        }
        let [before, after] = [old, new].map(describe);
        let column = &new.column;
        Some(format!("column {column} changed from {before} to {after}"))
    };
    to.fields.iter().filter_map(retyped).collect()
}

/// Each column that was added, dropped or changed, with what happened to it.
pub(crate) fn changed_columns(from: &Layout, to: &Layout) -> Vec<(String, String)> {
    let [from, to] = [from, to].map(Layout::with_nested_columns);
    let type_of = |field: &Field| field.sql_type.as_deref().unwrap_or("a hash").to_owned();
    let mut changes = Vec::new();
    for new in &to.fields {
        let change = match from.position(&new.column).map(|place| &from.fields[place]) {
            None => format!("was added, as {}", type_of(new)),
            Some(old) if old.sql_type != new.sql_type => {
                format!("changed from {} to {}", type_of(old), type_of(new))
            }
            Some(old) if old.avro != new.avro => format!("is now published as {}", new.avro),
            Some(old) if old.nullable != new.nullable => "has joined or left the key".to_owned(),
            Some(_) => continue,
        };
        changes.push((new.column.clone(), change));
    }
    for old in &from.fields {
        if to.position(&old.column).is_none() {
            changes.push((old.column.clone(), "is no longer published".to_owned()));
        }
    }
    changes
}

fn describe_type(wire: &Wire) -> String {
    match wire {
        Wire::Optional(inner) => format!("optional({})", describe_type(inner)),
        Wire::Array(item) => format!("array({})", describe_type(item)),
        Wire::Record(fields) => {
            let fields: Vec<_> = fields.iter().map(describe_type).collect();
            format!("record([{}])", fields.join(", "))
        }
        // The others are named as in Avro.
        scalar => format!("{scalar:?}").to_lowercase(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::event::avro::{NULL, PRESENT};

    fn layout(fields: &[(&str, serde_json::Value)]) -> Layout {
        let field = |(name, avro): &(_, _)| json!({"name": name, "type": ["null", avro]});
        let fields: Vec<_> = fields.iter().map(field).collect();
        Layout::of_key(&json!({"fields": fields}).to_string()).unwrap()
    }

    fn project(from: &Layout, to: &Layout, row: &[u8]) -> (Vec<u8>, bool) {
        let mut buffer = Vec::new();
        let projected = Projection::new(from, to).apply(row, &mut buffer).unwrap();
        (projected.row.to_vec(), projected.lossy)
    }

    #[test]
    fn a_change_of_type_is_spelled_out() {
        let array = json!({"type": "array", "items": ["null", "string"]});
        let to = layout(&[("tags", array)]);
        let change = retyped_column(&layout(&[("tags", json!("int"))]), &to);
        let expected = "column tags changed from int to array(optional(string))";
        assert_eq!(change.unwrap(), expected);
    }

    #[test]
    fn added_columns_are_null_dropped_ones_vanish_and_integers_widen() {
        let from = layout(&[("gone", json!("string")), ("count", json!("int"))]);
        let to = layout(&[("count", json!("long")), ("new", json!("string"))]);
        let projected = project(&from, &to, &[PRESENT, 2, b'x', PRESENT, 14]);
        assert_eq!(projected, (vec![PRESENT, 14, NULL], false));
        assert_eq!(retyped_column(&from, &to), None);
    }

    #[test]
    fn a_value_never_crosses_into_another_scale() {
        let decimal = |scale| {
            json!({"type": "bytes", "logicalType": "decimal",
                   "precision": 9, "scale": scale})
        };
        let from = layout(&[("price", decimal(2))]);
        let to = layout(&[("price", decimal(3))]);
        assert_eq!(project(&from, &to, &[PRESENT, 2, 100]), (vec![NULL], true));
        assert_eq!(project(&from, &to, &[NULL]), (vec![NULL], false));
        assert!(retyped_column(&from, &to).unwrap().contains("price"));
    }

    #[test]
    fn a_plain_value_never_becomes_the_before_image_of_a_hashed_column() {
        let from = layout(&[("email", json!("string"))]);
        let mut to = from.clone();
        to.fields[0].hashed = true;
        assert_eq!(project(&from, &to, &[PRESENT, 2, b'x']), (vec![NULL], true));
    }
}
