//! The references and unique columns that the connector has recorded, and the tokens that they give
//! each row. Pure.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::ties::{Bond, Parcel, Token};
use crate::apply::choice::Choice;
use crate::apply::mutation::Mutation;
use crate::apply::published::current_tables;
use crate::checkpoint::Checkpoint;
use crate::checkpoint::links::StoredReference;
use crate::config::TableName;
use crate::delta::order::headers_first;
use crate::error::{Kind, Result};
use crate::event::avro::SchemaId;
use crate::event::envelope::Op;
use crate::event::key;
use crate::event::layout::{Field, Layout};
use crate::event::wire::JsonType;
use crate::target::TableMapping;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Role {
    Detail,
    Header,
    Unique,
}

/// One table's side of a constraint. Its columns are names at first, and then places in a row.
#[derive(Debug, Clone)]
struct End<Column> {
    role: Role,
    /// The same at both ends of a reference.
    constraint: u64,
    /// Empty for a mapping that lacks one of them.
    columns: Vec<Column>,
    is_inexact: bool,
    /// The header is the detail's own table, or refers back to it.
    is_inner: bool,
}

/// What an image tells of the value in an end's columns.
#[derive(Clone, Copy, PartialEq)]
enum Value {
    /// There is no row, or a column is NULL.
    None,
    Known(u64),
    Unknown,
}

#[derive(Clone)]
pub(super) struct Links {
    by_table: BTreeMap<TableName, Vec<End<String>>>,
    /// The number of each table's group. Headers come first, and tables in a ring share one.
    groups: BTreeMap<TableName, usize>,
    by_mapping: HashMap<(SchemaId, SchemaId), Rc<[End<usize>]>>,
}

impl Links {
    pub(super) fn new(checkpoint: &Checkpoint, choice: &Choice) -> Result<Self> {
        if !checkpoint.head.has_links {
            return Err(Kind::Held.error(
                "the connector has not recorded the tables' references and unique columns, by \
                 which an HTTP target's rows are ordered; let `strandline run` of this release \
                 end one cycle",
            ));
        }
        let current = current_tables(checkpoint).into_iter();
        let named = current.filter_map(|(label, (_, state))| Some((label.parse().ok()?, state)));
        let mut states: Vec<(TableName, _)> = named.collect();
        states.retain(|(table, _)| choice.takes(table));
        let places = HashMap::<_, _>::from_iter(states.iter().map(|it| it.0.to_string()).zip(0..));
        let mut references = Vec::new();
        for (detail, (_, state)) in states.iter().enumerate() {
            let stored = state.links.references.clone();
            let placed = |it: StoredReference| Some((detail, *places.get(&it.header)?, it));
            references.extend(stored.into_iter().filter_map(placed));
        }
        let pairs = references
            .iter()
            .map(|(detail, header, _)| (*detail, *header));
        let mut groups = BTreeMap::new();
        for (number, group) in headers_first(states.len(), pairs).into_iter().enumerate() {
            groups.extend(group.into_iter().map(|it| (states[it].0.clone(), number)));
        }

        let mut by_table = BTreeMap::<_, Vec<_>>::new();
        let mut add =
            |table: &TableName, role, constraint, columns: &[String], is_inexact, is_inner| {
                let renamed = |column: &String| choice.column(table, column).to_owned();
                by_table.entry(table.clone()).or_default().push(End {
                    role,
                    constraint,
                    columns: columns.iter().map(renamed).collect(),
                    is_inexact,
                    is_inner,
                });
            };
        let mut constraint = 0;
        for (detail, header, StoredReference { from, to, .. }) in &references {
            let [detail, header] = [detail, header].map(|place| &states[*place].0);
            let is_inner = groups[detail] == groups[header];
            constraint += 1;
            add(
                detail,
                Role::Detail,
                constraint,
                &from.columns,
                from.inexact,
                is_inner,
            );
            add(header, Role::Header, constraint, to, from.inexact, is_inner);
        }
        for (table, state) in &states {
            for unique in &state.links.unique {
                constraint += 1;
                add(
                    table,
                    Role::Unique,
                    constraint,
                    &unique.columns,
                    unique.inexact,
                    false,
                );
            }
        }
        Ok(Self {
            by_table,
            groups,
            by_mapping: HashMap::new(),
        })
    }

    /// Differs if the order of a load would.
    pub(super) fn fingerprint(&self) -> u64 {
        xxh3_64(format!("{:?}{:?}", self.by_table, self.groups).as_bytes())
    }

    pub(super) fn group(&self, table: &TableName) -> usize {
        self.groups.get(table).copied().unwrap_or_default()
    }

    /// How many references from within its own group point at the table.
    pub(super) fn inner_references(&self, table: &TableName) -> usize {
        let ends = self.by_table.get(table).into_iter().flatten();
        ends.filter(|end| end.role == Role::Header && end.is_inner)
            .count()
    }

    /// An older mapping may have a constraint's columns under other names.
    fn ends(&mut self, mapping: &TableMapping) -> Rc<[End<usize>]> {
        let place = |end: &End<String>| {
            let places = end.columns.iter().map(|it| mapping.row.position(it));
            End {
                role: end.role,
                constraint: end.constraint,
                columns: places.collect::<Option<_>>().unwrap_or_default(),
                is_inexact: end.is_inexact,
                is_inner: end.is_inner,
            }
        };
        let ends = self.by_mapping.entry(mapping.ids).or_insert_with(|| {
            let named = self.by_table.get(&mapping.source).into_iter().flatten();
            named.map(place).collect()
        });
        ends.clone()
    }

    /// The tokens that a row of a load gives to the details in its group, and those that it awaits.
    pub(super) fn inner_tokens(&mut self, mapping: &TableMapping, image: &[u8]) -> [Vec<Token>; 2] {
        let ends = self.ends(mapping);
        [Role::Header, Role::Detail].map(|role| {
            let inner = ends.iter().filter(|end| end.is_inner && end.role == role);
            let values = inner.filter_map(|end| end.hash(&mapping.row, image));
            values.map(|it| Token::new(Bond::Header, it)).collect()
        })
    }

    pub(super) fn wrap(&mut self, mutation: Mutation) -> Parcel {
        let [mut gives, mut awaits] = [Vec::new(), Vec::new()];
        for end in self.ends(&mutation.mapping).iter() {
            let (new, lost) = end.change(&mutation);
            let unsure = if end.is_inner {
                Bond::Guess
            } else {
                Bond::Release
            };
            let named = |bond, name: &str| {
                Token::new(bond, xxh3_64_with_seed(name.as_bytes(), end.constraint))
            };
            for lost in lost {
                match (end.role, lost) {
                    (_, Value::None) => {}
                    (Role::Detail, Value::Known(it)) => {
                        gives.extend([Token::new(Bond::Release, it), named(unsure, "any")]);
                    }
                    (Role::Detail, Value::Unknown) => {
                        gives.extend([named(unsure, "unknown"), named(unsure, "any")]);
                    }
                    (Role::Header, Value::Known(it)) => {
                        awaits.extend([Token::new(Bond::Release, it), named(unsure, "unknown")]);
                    }
                    (Role::Header, Value::Unknown) => awaits.push(named(unsure, "any")),
                    (Role::Unique, Value::Known(it)) => gives.push(Token::new(Bond::Unique, it)),
                    (Role::Unique, Value::Unknown) => gives.push(named(Bond::Guess, "unknown")),
                }
            }
            let [any, unknown] = ["any", "unknown"].map(|name| named(Bond::Table, name));
            match (end.role, new) {
                (_, Value::None) => {}
                (Role::Detail, Value::Known(it)) => {
                    awaits.extend([Token::new(Bond::Header, it), unknown])
                }
                (Role::Detail, Value::Unknown) => awaits.push(any),
                (Role::Header, Value::Known(it)) => {
                    gives.extend([Token::new(Bond::Header, it), any])
                }
                (Role::Header, Value::Unknown) => gives.extend([unknown, any]),
                (Role::Unique, Value::Known(it)) => {
                    awaits.extend([Token::new(Bond::Unique, it), named(Bond::Guess, "unknown")]);
                }
                (Role::Unique, Value::Unknown) => awaits.push(named(Bond::Guess, "unknown")),
            }
        }
        Parcel {
            mutation,
            gives,
            awaits,
        }
    }
}

impl End<usize> {
    /// The value that the row has after the mutation, and those that the sink may have had instead.
    fn change(&self, mutation: &Mutation) -> (Value, [Value; 2]) {
        if self.columns.is_empty() {
            let unknown_if = |is_there| {
                if is_there {
                    Value::Unknown
                } else {
                    Value::None
                }
            };
            let had_row =
                matches!(mutation.op, Op::Update | Op::Delete) || mutation.before.is_some();
            return (
                unknown_if(mutation.op != Op::Delete),
                [unknown_if(had_row), Value::None],
            );
        }
        let (layout, image) = (&mutation.mapping.row, mutation.row().image);
        let is_in_key = self.columns.iter().all(|&it| !layout.fields[it].nullable);
        // A flat delete and a tombstone have only the key's columns.
        let has_only_key = |image| {
            let mut values = layout.fields.iter().zip(layout.values(image));
            values.all(|(field, value)| !field.nullable || value.is_none())
        };
        let old = |image| match self.hash(layout, image) {
            Some(hash) => Value::Known(hash),
            None if has_only_key(image) => Value::Unknown,
            None => Value::None,
        };
        let before = mutation.before.as_deref().map(old);
        if mutation.op == Op::Delete {
            return (Value::None, [before.unwrap_or(Value::None), old(image)]);
        }
        let new = self.hash(layout, image).map_or(Value::None, Value::Known);
        let lost = match before {
            Some(value) if value == new => Value::None,
            Some(value) => value,
            None if mutation.op == Op::Update && !is_in_key => Value::Unknown,
            None => Value::None,
        };
        (new, [lost, Value::None])
    }

    /// `None` if a column is NULL: such a row refers to nothing, and collides with none.
    fn hash(&self, layout: &Layout, image: &[u8]) -> Option<u64> {
        self.columns.first()?;
        let mut bytes = Vec::new();
        for &place in &self.columns {
            let (field, value) = (&layout.fields[place], layout.values(image).nth(place)??);
            if self.is_inexact {
                key::push_terminated(&mut bytes, plain_form(field, value)?.as_bytes());
            } else {
                key::push(&mut bytes, &field.wire, value)?;
            }
        }
        Some(xxh3_64_with_seed(&bytes, self.constraint))
    }
}

/// One text for the spellings that databases commonly hold equal: in another letter case, with
/// padding, with more zeros, or as an interval in other units.
fn plain_form(field: &Field, mut value: &[u8]) -> Option<String> {
    let mut json = Vec::new();
    JsonType::of(&field.avro).put(&mut json, &mut value)?;
    let text = serde_json::from_slice::<String>(&json);
    let text = text.ok().or_else(|| String::from_utf8(json).ok())?;
    let text = text.trim_end().to_lowercase();
    if text.contains('.') && text.parse::<f64>().is_ok() {
        return Some(text.trim_end_matches('0').trim_end_matches('.').to_owned());
    }
    let length = |span: jiff::Span| {
        let days = 360 * i64::from(span.get_years()) + 30 * i64::from(span.get_months());
        let rest = span.years(0).months(0);
        let rest = rest
            .to_duration(jiff::SpanRelativeTo::days_are_24_hours())
            .ok()?;
        Some(i128::from(days) * 86_400_000_000 + rest.as_micros())
    };
    let span = text.replace("mons", "mo").replace("mon", "mo").parse();
    let micros = span.ok().and_then(length);
    Some(micros.map_or(text, |micros| format!("{micros} us")))
}
