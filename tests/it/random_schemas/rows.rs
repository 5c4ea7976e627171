//! Tables' rows in PostgreSQL's text form, and statements about one row.

use std::collections::BTreeMap;

use super::schema::{Schema, Table};
use crate::rig::{Session, literal};

pub type Row = Vec<Option<String>>;

/// One schema's rows, each as `s1.t0 (7,"a ",)`, in the order of their bytes.
#[derive(Clone, Default, PartialEq)]
pub struct Dump(pub Vec<String>);

impl Dump {
    /// Gives the lines of a dump as the column `line`, in no order.
    pub fn query<'a>(tables: impl IntoIterator<Item = &'a Table>) -> String {
        let select = |Table { name, .. }: &Table| {
            format!("SELECT '{name} ' || t::text AS line FROM {name} t")
        };
        tables
            .into_iter()
            .map(select)
            .collect::<Vec<_>>()
            .join(" UNION ALL ")
    }

    /// One for each schema, in one round trip.
    pub fn read(session: &mut Session, schemas: &[&Schema]) -> Vec<Self> {
        let queries: Vec<_> = schemas
            .iter()
            .map(|schema| Self::query(&schema.tables))
            .collect();
        let mut lines: Vec<_> = session
            .rows(&queries.join(";"))
            .into_iter()
            .flatten()
            .flatten()
            .collect();
        lines.sort();
        let mut dumps = BTreeMap::<_, Self>::new();
        for line in lines {
            dumps
                .entry(line.split_once('.').unwrap().0.to_owned())
                .or_default()
                .0
                .push(line);
        }
        schemas
            .iter()
            .map(|schema| dumps.remove(&schema.name).unwrap_or_default())
            .collect()
    }

    /// No value is empty, or holds a comma or a quote.
    pub fn rows(&self, table: &Table) -> Vec<Row> {
        let fields = self.0.iter().filter_map(|line| {
            line.strip_prefix(&table.name)?
                .strip_prefix(" (")?
                .strip_suffix(')')
        });
        let value = |field: &str| (!field.is_empty()).then(|| field.trim_matches('"').to_owned());
        fields
            .map(|fields| fields.split(',').map(value).collect())
            .collect()
    }

    pub fn lines_not_in(&self, other: &Self) -> String {
        self.0
            .iter()
            .filter(|line| !other.0.contains(line))
            .cloned()
            .collect::<Vec<_>>()
            .join("; ")
    }
}

fn constant(value: &Option<String>) -> String {
    value.as_deref().map_or("NULL".to_owned(), literal)
}

pub fn constants(row: &Row) -> String {
    row.iter().map(constant).collect::<Vec<_>>().join(", ")
}

impl Table {
    pub fn insert(&self, row: &Row) -> String {
        format!("INSERT INTO {} VALUES ({})", self.name, constants(row))
    }

    pub fn delete(&self, row: &Row) -> String {
        format!("DELETE FROM {} WHERE {}", self.name, self.has_key_of(row))
    }

    /// Gives these columns of the row `old` the values that they have in `new`.
    pub fn update(&self, old: &Row, columns: &[usize], new: &Row) -> String {
        format!(
            "UPDATE {} SET {} WHERE {}",
            self.name,
            self.equations(columns, new).join(", "),
            self.has_key_of(old)
        )
    }

    pub fn has_key_of(&self, row: &Row) -> String {
        self.equations(self.key(), row).join(" AND ")
    }

    pub fn equations(&self, columns: &[usize], row: &Row) -> Vec<String> {
        columns
            .iter()
            .map(|&column| format!("{} = {}", self.columns[column].name, constant(&row[column])))
            .collect()
    }

    pub fn all_columns(&self) -> Vec<usize> {
        (0..self.columns.len()).collect()
    }
}
