//! The model's tables: columns, unique constraints and references, and the values that rows hold in
//! them.

use std::fmt;

use fastrand::Rng;

const MOST_COLUMNS: usize = 12;
const NUMBERS: u8 = 10;
/// Every table begins with the column `value`, which nothing refers to.
pub(super) const VALUE: usize = 0;

/// An integer, or in a text column that letter of the alphabet.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Value {
    pub(super) number: u8,
    pub(super) is_upper: bool,
}

impl Value {
    pub(super) fn plain(number: u8) -> Self {
        Self {
            number,
            is_upper: false,
        }
    }

    pub(super) fn letter(self) -> u8 {
        self.number + if self.is_upper { b'A' } else { b'a' }
    }
}

/// A row's values, by column.
pub(super) type Cells = [Option<Value>; MOST_COLUMNS];

/// Some columns' values, alike where the database holds them equal. `None` if one is NULL.
pub(super) fn folded(cells: &Cells, columns: &[usize]) -> Option<u64> {
    columns.iter().try_fold(0, |all, &column| {
        Some(all << 8 | u64::from(cells[column]?.number))
    })
}

/// The same, alike only where the bytes are.
pub(super) fn exact(cells: &Cells, columns: &[usize]) -> Option<u64> {
    columns.iter().try_fold(0, |all, &column| {
        Some(all << 8 | u64::from(cells[column]?.letter()))
    })
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Type {
    Integer,
    Citext,
    /// Text under a collation that ignores case.
    Collated,
}

impl Type {
    fn random(random: &mut Rng) -> Self {
        match random.usize(..5) {
            0..3 => Self::Integer,
            3 => Self::Citext,
            _ => Self::Collated,
        }
    }

    pub(super) fn some_value(self, random: &mut Rng) -> Value {
        self.respell(Value::plain(random.u8(..NUMBERS)), random)
    }

    pub(super) fn respell(self, value: Value, random: &mut Rng) -> Value {
        Value {
            is_upper: self != Self::Integer && random.bool(),
            ..value
        }
    }
}

#[derive(Debug)]
pub(super) struct Column {
    pub(super) name: String,
    pub(super) of_type: Type,
    pub(super) not_null: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Action {
    Nothing,
    Cascade,
    SetNull,
}

#[derive(Debug)]
pub(super) struct Reference {
    pub(super) detail: usize,
    pub(super) from: Vec<usize>,
    pub(super) header: usize,
    pub(super) to: Vec<usize>,
    pub(super) on_delete: Action,
    pub(super) on_update: Action,
}

#[derive(Debug, Default)]
pub(super) struct Definition {
    pub(super) method: &'static str,
    pub(super) columns: Vec<Column>,
    /// The primary key comes first.
    pub(super) uniques: Vec<Vec<usize>>,
    /// It has a `where`, which leaves out the rows whose `value` is 0.
    pub(super) is_filtered: bool,
    /// In the stream of several partitions, the columns that hold the key of its header, `t0`.
    pub(super) route: Option<Vec<usize>>,
}

impl Definition {
    pub(super) fn key(&self) -> &[usize] {
        &self.uniques[0]
    }

    /// The columns of its events' keys.
    pub(super) fn published_key(&self) -> Vec<usize> {
        let route = self.route.iter().flatten();
        let added = route.filter(|column| !self.key().contains(column));
        self.key().iter().chain(added).copied().collect()
    }

    pub(super) fn publishes(&self, cells: &Cells) -> bool {
        !self.is_filtered || cells[VALUE] != Some(Value::plain(0))
    }

    /// Its method leaves some changes to a sweep.
    pub(super) fn is_late(&self) -> bool {
        ["timestamp", "flag"].contains(&self.method)
    }

    pub(super) fn names(&self, columns: &[usize]) -> Vec<String> {
        let name = |&column: &usize| self.columns[column].name.clone();
        columns.iter().map(name).collect()
    }

    pub(super) fn unique_names(&self) -> Vec<Vec<String>> {
        self.uniques.iter().map(|it| self.names(it)).collect()
    }

    pub(super) fn show(&self, cells: &Cells) -> String {
        let mut values = Vec::new();
        for (Column { name, of_type, .. }, cell) in self.columns.iter().zip(cells) {
            values.push(match (cell, of_type) {
                (None, _) => format!("{name}=NULL"),
                (Some(value), Type::Integer) => format!("{name}={}", value.number),
                (Some(value), _) => format!("{name}={}", char::from(value.letter())),
            });
        }
        format!("({})", values.join(" "))
    }

    fn add_column(&mut self, prefix: &str, of_type: Type, not_null: bool) -> usize {
        self.columns.push(Column {
            name: format!("{prefix}{}", self.columns.len()),
            of_type,
            not_null,
        });
        self.columns.len() - 1
    }
}

#[derive(Debug, Default)]
pub(super) struct Schema {
    pub(super) tables: Vec<Definition>,
    pub(super) references: Vec<Reference>,
}

impl Schema {
    pub(super) fn random(random: &mut Rng) -> Self {
        let mut schema = Self::default();
        let count = random.usize(1..5);
        (0..count).for_each(|_| schema.add_table(random));
        for detail in 0..count {
            for _ in 0..random.usize(..3) {
                let header = random.usize(..count);
                let uniques = &schema.tables[header].uniques;
                let to = random.choice(uniques).unwrap().clone();
                let not_null = header < detail && random.u8(..3) == 0;
                schema.add_reference(detail, header, to, not_null, random);
            }
        }
        if random.bool() {
            schema.route();
        }
        schema
    }

    /// Promise 4 leaves out a reference whose header has a `where`.
    pub(super) fn covers(&self, reference: &Reference) -> bool {
        !self.tables[reference.header].is_filtered
    }

    fn add_table(&mut self, random: &mut Rng) {
        let index = self.tables.len();
        self.tables.push(Definition {
            method: ["snapshot", "timestamp", "tracker", "flag"][random.usize(..4)],
            columns: vec![Column {
                name: "value".into(),
                of_type: Type::Integer,
                not_null: true,
            }],
            is_filtered: random.u8(..6) == 0,
            ..Definition::default()
        });
        let mut key = Vec::new();
        if let Some(header) = random.choice(0..index)
            && let &[column] = self.tables[header].key()
            && random.u8(..3) == 0
        {
            key = self.add_reference(index, header, vec![column], true, random);
        }
        let table = &mut self.tables[index];
        let own = usize::from(key.is_empty())
            + usize::from(random.u8(..4) < if key.is_empty() { 1 } else { 3 });
        key.extend((0..own).map(|_| table.add_column("k", Type::random(random), true)));
        table.uniques.push(key);
        for _ in 0..random.usize(..3) {
            let width = 1 + usize::from(random.u8(..4) == 0);
            let columns = (0..width)
                .map(|_| table.add_column("u", Type::random(random), random.bool()))
                .collect();
            table.uniques.push(columns);
        }
    }

    /// Returns the detail's new columns.
    fn add_reference(
        &mut self,
        detail: usize,
        header: usize,
        to: Vec<usize>,
        not_null: bool,
        random: &mut Rng,
    ) -> Vec<usize> {
        let mut from = Vec::new();
        for &column in &to {
            let of_type = self.tables[header].columns[column].of_type;
            from.push(self.tables[detail].add_column("r", of_type, not_null));
        }
        let [on_delete, on_update] = [(); 2]
            .map(|()| [Action::Nothing, Action::Cascade, Action::SetNull][random.usize(..3)]);
        self.references.push(Reference {
            detail,
            from: from.clone(),
            header,
            to,
            on_delete,
            on_update,
        });
        from
    }

    /// Puts `t0` in a stream of several partitions, with each table that has just one way to follow
    /// it there.
    fn route(&mut self) {
        let key = self.tables[0].key().to_vec();
        let columns = &self.tables[0].columns;
        if key.iter().any(|&it| columns[it].of_type != Type::Integer) {
            return;
        }
        for (index, table) in self.tables.iter_mut().enumerate() {
            let mut ways = self.references.iter().filter(|way| {
                (way.detail, way.header) == (index, 0)
                    && way.to == key
                    && table.columns[way.from[0]].not_null
            });
            if let (Some(way), None) = (ways.next(), ways.next()) {
                table.route = Some(way.from.clone());
            }
        }
        self.tables[0].route = Some(key);
    }
}

impl fmt::Display for Schema {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        for (index, table) in self.tables.iter().enumerate() {
            let Definition { method, route, .. } = table;
            let uniques = table.unique_names();
            let is_filtered = table.is_filtered;
            writeln!(
                out,
                "t{index} by {method}: unique {uniques:?}, where {is_filtered}, route {route:?}"
            )?;
        }
        for reference in &self.references {
            let from = self.tables[reference.detail].names(&reference.from);
            let to = self.tables[reference.header].names(&reference.to);
            writeln!(out, "{from:?} refers to {to:?}: {reference:?}")?;
        }
        Ok(())
    }
}
