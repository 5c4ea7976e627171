//! Rows of the target and rows of a topic, in one form. It only reads.

use std::rc::Rc;

use serde_json::{Map, Value};
use xxhash_rust::xxh3::xxh3_128;

use super::batches::each_stored;
use super::refusal::verdict;
use super::table::Table;
use super::values::{NULL, Values};
use super::{TargetType, Writer};
use crate::error::Result;
use crate::target::{Row, RowDigest, TableMapping};

pub(crate) fn of_table(
    target: &mut impl Writer,
    mapping: &TableMapping,
    visit: &mut dyn FnMut(RowDigest) -> Result<()>,
) -> Result<()> {
    let Some(table) = comparable_table(target, mapping)? else { return Ok(()) };
    let mut each = |values, _| visit(digest(&table, vec![NULL; mapping.row.fields.len()], &values));
    verdict(each_stored(target, &table, &table.is_live(), &mut each))?
        .map_err(|refusal| refusal.into_error(&table.name))
}

pub(crate) fn of_rows(target: &mut impl Writer, mapping: &TableMapping, rows: &[Row]) -> Result<Vec<RowDigest>> {
    let table = comparable_table(target, mapping)?;
    let of_row = |row: &Row| {
        // A field without a column reads as NULL in the target.
        let fields = mapping.row.cells(row.image).map(|cell| cell.hash()).collect();
        let Some(table) = &table else {
            return Ok(RowDigest { identity: xxh3_128(row.key), fields, key: mapping.show_key(row.key) });
        };
        let values = Values::of_event(table, mapping, row.image).map_err(|refusal| refusal.into_error(&table.name))?;
        Ok(digest(table, fields, &values))
    };
    rows.iter().map(of_row).collect()
}

/// `None` if the target has no table with the key's columns.
fn comparable_table<W: Writer>(target: &mut W, mapping: &TableMapping) -> Result<Option<Rc<Table<W::Type>>>> {
    let has_key = |table: &Rc<Table<W::Type>>| match table.is_keyless {
        true => !table.columns.is_empty(),
        false => table.identifying().len() == mapping.key.fields.len(),
    };
    Ok(target.existing_table(mapping)?.filter(has_key))
}

/// `fields` has the hashes of those that the table has no column for.
fn digest<T: TargetType>(table: &Table<T>, mut fields: Vec<u64>, values: &Values) -> RowDigest {
    let mut key = Map::new();
    for ((column, hash), text) in table.columns.iter().zip(&values.hashes).zip(&values.texts) {
        fields[column.field] = *hash;
        let number = || text.as_ref()?.parse::<i64>().ok().filter(|_| column.sql_type.is_number());
        key.extend(
            column.identifies.then(|| (column.name.clone(), number().map_or_else(|| text.clone().into(), Value::from))),
        );
    }
    RowDigest { identity: values.identity, fields, key: Value::Object(key).to_string() }
}
