//! One row of a read: what is selected for it, and the form in which the core takes it.
//!
//! Invariant: a value far larger than any event is not fetched. The server sends NULL for it, and a checksum.

use mysql_async::Value;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::codec::Codec;
use super::mapping::Mapping;
use super::types::MyType;
use crate::db::mysql::quote::{identifier, list};
use crate::event::row::{Fault, RowBuilder};
use crate::event::unfit::Unfit;
use crate::plan::Table;
use crate::plan::column::Conversion;
use crate::source::{BadRow, Read, Row};

/// UTF-32 shrinks by this much on its way to UTF-8.
const SHRINKAGE: usize = 4;
const LEAST_BUDGET: usize = 4 << 20;

struct Selected {
    field: usize,
    codec: Codec,
    /// The place of its checksum, if it can be large.
    checksum: Option<usize>,
}

pub(crate) struct RowDecoder<'a> {
    builder: RowBuilder<'a>,
    selected: Vec<Selected>,
    /// For a `SELECT`: the fields in their order, and then the checksums. More may follow.
    pub(crate) columns: String,
    has_expected: bool,
    is_message: bool,
}

impl<'a> RowDecoder<'a> {
    pub(crate) fn new(table: &'a Table, read: Read, max_event_bytes: usize) -> Self {
        let budget = SHRINKAGE.saturating_mul(max_event_bytes).max(LEAST_BUDGET);
        let fields = read.fields(table);
        let mut values = Vec::new();
        let mut checksums = Vec::new();
        let mut selected = Vec::new();
        for &field in &fields {
            let column = &table.row.columns[field];
            let my_type = MyType::of(&column.data_type);
            let name = identifier(&column.name);
            let is_screened = my_type.can_be_large() && !matches!(column.conversion, Conversion::Hashed(_));
            let checksum = is_screened.then_some(fields.len() + checksums.len());
            selected.push(Selected { field, codec: Mapping::new(&my_type, &column.conversion).codec, checksum });
            checksums.extend(is_screened.then(|| format!("IF(LENGTH({name}) > {budget}, CRC32({name}), NULL)")));
            values.push(if is_screened { format!("IF(LENGTH({name}) > {budget}, NULL, {name})") } else { name });
        }
        let is_message = matches!(read, Read::Messages(_));
        // An event that is written again with the same id and contents still differs in its place in the order.
        let order = table.entry.needs.column.iter().filter(|_| is_message).map(|column| identifier(&column.name));
        Self {
            builder: table.row_builder(),
            selected,
            columns: list(values.into_iter().chain(checksums).chain(order)),
            has_expected: matches!(read, Read::Images { expected: Some(_), .. }),
            is_message,
        }
    }

    /// No server here says who wrote a row, so a message's digest stands for its writer.
    #[inline]
    pub(crate) fn decode(&mut self, values: &[Value]) -> Row<'_> {
        let (values, is_expected) = match values.split_last() {
            Some((last, values)) if self.has_expected => (values, *last == Value::Int(1)),
            _ => (values, true),
        };
        let image = match self.build(values) {
            Ok(()) => Ok(self.builder.image.as_slice()),
            Err(fault) => Err(BadRow { fault, digest: digest(values) }),
        };
        Row {
            key: &self.builder.key,
            image,
            is_expected,
            writer: if self.is_message { digest(values) } else { 0 },
            place: 0,
        }
    }

    #[inline]
    fn build(&mut self, values: &[Value]) -> Result<(), Fault> {
        self.builder.start();
        for (place, Selected { field, codec, checksum }) in self.selected.iter().enumerate() {
            let is_left_out = || checksum.is_some_and(|place| values.get(place) != Some(&Value::NULL));
            match values.get(place) {
                Some(Value::NULL) if is_left_out() => self.builder.put(*field, |_| Err(Unfit::TooLarge))?,
                Some(Value::NULL) => self.builder.put_null(*field)?,
                Some(value) => self.builder.put(*field, |image| codec.put(image, value))?,
                None => self.builder.put(*field, |_| Err(Unfit::Malformed))?,
            }
        }
        self.builder.finish()
    }
}

/// Tells one version of a row from the next. Checkpoints hold it, so it is a format.
pub(crate) fn digest(values: &[Value]) -> u64 {
    values.iter().fold(0, |digest, value| {
        let hash = |kind: u64, bytes: &[u8]| xxh3_64_with_seed(bytes, digest.wrapping_add(kind));
        let time = |parts: [u32; 7]| hash(4, parts.map(u32::to_le_bytes).as_flattened());
        match *value {
            Value::NULL => hash(0, &[]),
            Value::Bytes(ref bytes) => hash(1, bytes),
            Value::Int(number) => hash(2, &number.to_le_bytes()),
            Value::UInt(number) => hash(2, &number.to_le_bytes()),
            Value::Float(number) => hash(3, &number.to_le_bytes()),
            Value::Double(number) => hash(3, &number.to_le_bytes()),
            Value::Date(year, month, day, hour, minute, second, micros) => {
                time([year.into(), month.into(), day.into(), hour.into(), minute.into(), second.into(), micros])
            }
            Value::Time(is_negative, days, hours, minute, second, micros) => {
                time([0, is_negative.into(), days, hours.into(), minute.into(), second.into(), micros])
            }
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_digest_is_frozen() {
        let (date, time) = (Value::Date(2024, 2, 29, 1, 2, 3, 4), Value::Time(true, 1, 2, 3, 4, 5));
        let row = [
            Value::NULL,
            "a".into(),
            Value::Int(-1),
            Value::UInt(1),
            Value::Float(0.5),
            Value::Double(0.5),
            date,
            time,
        ];
        assert_eq!(digest(&row), 11_974_082_158_075_788_152);
    }
}
