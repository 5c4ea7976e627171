//! Takes any database's edge values through the connector and into a copy with the same DDL.
//!
//! The database is the oracle: it says which rows have changed, and whether the copy equals the source. The copy is made
//! from the records alone, so it is only exact if every two values that the database tells apart gave different records.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::rig::{Audit, Rig};

/// The most columns that every database's tracker takes in a key, less the one for `id`.
pub const COLUMNS_A_KEY: usize = 15;
/// Later than any mark, in seconds, so that `timestamp` nominates the row.
const TOUCHED: &str = "changed = 4000000000, synced = 'N'";

/// One type, and the values to try in it.
#[derive(Clone)]
pub struct Sample {
    pub sql_type: String,
    /// In SQL, and at least two. Each is changed into the next, so those that are published alike belong side by side.
    /// The first fills the column where a key needs a value, and should be short.
    pub values: Vec<String>,
    /// The Avro type or logical type that the manual promises under `types = "avro"`.
    pub form: &'static str,
    /// The database, and the connector under these settings, take it in a key.
    pub is_keyable: bool,
}

pub struct Trial<'a> {
    /// Two databases that have the samples' types, and no table. The source's settings choose the format.
    pub source: &'a Rig,
    pub copy: &'a Rig,
    pub samples: &'a [Sample],
    /// `snapshot`, `timestamp`, `tracker` or `flag`.
    pub method: &'a str,
    pub columns_a_table: usize,
    pub columns_a_key: usize,
    /// SQL for a column, as text that differs for any two values that the database tells apart.
    pub exactly: fn(column: &str, sample: &Sample) -> String,
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Values,
    Keys,
    /// Under `key = "all"`.
    WholeRows,
}

/// It has a column for each sample, and a row for each value, so that no other value's change can hide a lost one.
struct Table<'a> {
    name: String,
    role: Role,
    samples: Vec<&'a Sample>,
}

/// By `id`.
type Rows = BTreeMap<usize, Vec<Option<String>>>;

impl Trial<'_> {
    /// Loads the values, changes each into the next, and deletes every other row.
    pub fn run(&self) {
        let tables = self.tables();
        for table in &tables {
            self.source.execute(&table.definition());
            self.copy.execute(&table.definition());
            self.source.execute(&table.inserts(0));
        }
        self.source
            .configure(&format!("source.url = '{}'", self.source.owner_url()));
        self.configure(&tables, "never");
        if self.method == "tracker" {
            self.source.tracker("install");
        }
        self.source.run_once();
        self.assert_copy_is_exact(&tables);

        let loaded = Vec::from_iter(tables.iter().map(|table| self.rows(self.source, table)));
        tables
            .iter()
            .for_each(|table| self.source.execute(&table.updates()));
        let audit = self.source.run_once();
        for (table, loaded) in tables.iter().zip(&loaded) {
            self.assert_each_change_is_an_event(table, loaded, &audit);
        }
        // Only a sweep finds that the old keys have gone.
        self.configure(&tables, "0s");
        if ["timestamp", "flag"].contains(&self.method) {
            self.source.run_once();
        }
        self.assert_copy_is_exact(&tables);

        self.source.remove_state_dir();
        for Table { name, .. } in &tables {
            self.source.execute(&format!(
                "DELETE FROM {name} WHERE id % 2 = 0; UPDATE {name} SET {TOUCHED}"
            ));
        }
        let audit = self.source.run_once();
        for (table, loaded) in tables.iter().zip(&loaded) {
            let deleted = loaded.len().div_ceil(2) as i64;
            assert_eq!(
                audit.changes(&table.name),
                [0, 0, deleted],
                "{} after a rebuild of the mirror",
                table.name
            );
        }
        self.assert_copy_is_exact(&tables);
        self.source
            .command(&["verify", "--target", &self.copy.owner_url()])
            .succeeds();
    }

    /// With the copy as the source's peer, each value goes in each direction, alone and in a key.
    pub fn run_two_way(&self) {
        let (source, peer) = (self.source, self.copy);
        let mut tables = self.tables();
        tables.retain(|table| table.role != Role::WholeRows);
        for table in &tables {
            source.execute(&table.definition());
            peer.execute(&table.definition());
        }
        source.configure(&format!(
            "source.url = '{}'\npeer = {{ url = '{}', conflict = 'source' }}",
            source.owner_url(),
            peer.owner_url()
        ));
        let exchange = |editor: &Rig, edit: &dyn Fn(&Table) -> String| {
            let rows = |rig| Vec::from_iter(tables.iter().map(|table| self.rows(rig, table)));
            tables.iter().for_each(|table| editor.execute(&edit(table)));
            let edited = rows(editor);
            source.run_once();
            self.assert_same_rows(&tables);
            assert!(rows(editor) == edited, "an edit has come back changed");
        };
        exchange(source, &|table| table.inserts(0));
        exchange(peer, &|table| match table.role {
            Role::Keys => table.inserts(table.cases().count()),
            _ => table.updates(),
        });
        for (editor, remainder) in [(source, 0), (peer, 1)] {
            exchange(editor, &|Table { name, .. }| {
                format!(
                    "DELETE FROM {name} WHERE id % 5 = {remainder}; UPDATE {name} SET {TOUCHED}"
                )
            });
        }
        assert_eq!(source.run_once().events(), 0, "the sides do not rest");
    }

    /// Copies the values to another kind of database. Each is refused with its column's name, or
    /// stays apart from NULL and from every other value, unless it `has_plain_stand_in`.
    pub fn run_across(&self, other: &Rig, has_plain_stand_in: fn(value: &str, copy: &str) -> bool) {
        let mut tables = self.tables();
        tables.retain(|table| table.role == Role::Values);
        for table in &tables {
            self.source.execute(&table.definition());
            self.source.execute(&table.inserts(0));
        }
        self.configure(&tables, "never");
        self.source.run_once();
        let mut options = vec!["--on-refused", "park"];
        if self.source.is_mysql() {
            options.extend(["--schema", "{name}db=public"]);
        }
        self.source
            .try_apply(other, &options)
            .fails(1, &["parked row"]);
        let list = self
            .source
            .command(&["parked", "--json", "--target", &other.owner_url()]);
        let list = list.succeeds().json_lines();
        let parked = list[0]["parked"].as_array().unwrap();

        let mut faults = Vec::new();
        for table in &tables {
            let (name, originals) = (&table.name, self.rows(self.source, table));
            let mut seen = BTreeMap::new();
            for (id, column, value, _) in table.cases() {
                let place: usize = column[1..].parse().unwrap();
                let (sample, original) = (table.samples[place], &originals[&id][place]);
                let mut fault =
                    |what| faults.push(format!("{}: {value:.80} {what}", sample.sql_type));
                let is_this_row = |row: &&Value| {
                    row["table"].as_str().unwrap().ends_with(name) && row["key"]["id"] == id
                };
                if let Some(row) = parked.iter().find(is_this_row) {
                    if !row["cause"].as_str().unwrap().contains(&column) {
                        fault(format!("is refused without its column: {}", row["cause"]));
                    }
                    continue;
                }
                // MySQL shows a float with six digits.
                let shown = if other.is_mysql() {
                    format!("CONCAT(HEX(CONCAT({column})), ' ', {column} + 0e0)")
                } else {
                    column
                };
                let copy = other.rows(&format!("SELECT {shown} FROM {name} WHERE id = {id}"));
                let copy = copy[0][0].clone();
                if has_plain_stand_in(value, copy.as_deref().unwrap_or_default()) {
                    continue;
                }
                if copy.is_none() != original.is_none() {
                    fault("has become NULL".to_owned());
                } else if let Some((first, alike)) = seen.insert((place, copy), (original, value))
                    && first != original
                {
                    fault(format!("is stored as {alike:.80} is"));
                }
            }
        }
        assert!(faults.is_empty(), "{}", faults.join("\n"));
    }

    /// Call after [`Self::run`], in Avro envelopes under `types = "avro"`.
    pub fn assert_promised_forms(&self) {
        for table in self
            .tables()
            .iter()
            .filter(|table| table.role == Role::Values)
        {
            let fields = self
                .source
                .row_fields(&format!("{{name}}.public.{}", table.name));
            for (sample, field) in table.samples.iter().zip(&fields[1..]) {
                let avro = &field["type"][1];
                let form = [&avro["logicalType"], &avro["type"], avro]
                    .into_iter()
                    .find_map(Value::as_str);
                assert_eq!(form, Some(sample.form), "{}", sample.sql_type);
            }
        }
    }

    fn tables(&self) -> Vec<Table<'_>> {
        let all = Vec::from_iter(self.samples);
        let keyable = Vec::from_iter(self.samples.iter().filter(|sample| sample.is_keyable));
        let mut tables = Vec::new();
        for (prefix, role, samples, columns) in [
            ("plain", Role::Values, &all, self.columns_a_table),
            ("keyed", Role::Keys, &keyable, self.columns_a_key),
            ("keyless", Role::WholeRows, &all, self.columns_a_table),
        ] {
            for (number, samples) in samples.chunks(columns).enumerate() {
                tables.push(Table {
                    name: format!("{prefix}{number}"),
                    role,
                    samples: samples.to_vec(),
                });
            }
        }
        tables
    }

    fn configure(&self, tables: &[Table], sweep: &str) {
        let entry = |table: &Table| {
            let settings = match self.method {
                _ if table.role == Role::WholeRows => {
                    "key = 'all', exclude = ['changed', 'synced']".to_owned()
                }
                "snapshot" => "exclude = ['changed', 'synced']".to_owned(),
                method => {
                    let own = match method {
                        "timestamp" => {
                            "modified = 'changed', modified_unit = 's', exclude = ['changed', 'synced']"
                        }
                        "flag" => {
                            "flag = { column = 'synced', pending = 'N', done = 'Y' }, exclude = ['changed']"
                        }
                        _ => "exclude = ['changed', 'synced']",
                    };
                    format!("method = '{method}', sweep = '{sweep}', {own}")
                }
            };
            format!("{{ name = '{}', {settings} }}", table.name)
        };
        self.source
            .set_tables(&Vec::from_iter(tables.iter().map(entry)).join(", "));
    }

    fn rows(&self, rig: &Rig, table: &Table) -> Rows {
        let columns = table
            .columns()
            .map(|(column, sample)| (self.exactly)(&column, sample));
        let rows = rig.rows(&format!(
            "SELECT id, {} FROM {}",
            Vec::from_iter(columns).join(", "),
            table.name
        ));
        let count = rows.len();
        let rows = Rows::from_iter(
            rows.into_iter()
                .map(|mut row| (row.remove(0).unwrap().parse().unwrap(), row)),
        );
        assert_eq!(rows.len(), count, "{} has a row twice", table.name);
        rows
    }

    fn assert_each_change_is_an_event(&self, table: &Table, before: &Rows, audit: &Audit) {
        let changed = self
            .rows(self.source, table)
            .iter()
            .filter(|(id, row)| before[id] != **row)
            .count();
        assert!(changed > 0, "nothing has changed in {}", table.name);
        // A row with a new key is a create.
        let [creates, updates, _] = audit.changes(&table.name);
        assert_eq!(
            creates + updates,
            changed as i64,
            "events in {}",
            table.name
        );
    }

    #[track_caller]
    fn assert_copy_is_exact(&self, tables: &[Table]) {
        self.source.apply(self.copy, &[]);
        self.assert_same_rows(tables);
    }

    #[track_caller]
    fn assert_same_rows(&self, tables: &[Table]) {
        let mut faults = Vec::new();
        for table in tables {
            let [source, copy] = [self.source, self.copy].map(|rig| self.rows(rig, table));
            assert!(
                source.keys().eq(copy.keys()),
                "the copy of {} has other rows",
                table.name
            );
            for (ours, theirs) in source.values().zip(copy.values()) {
                for ((ours, theirs), sample) in ours.iter().zip(theirs).zip(&table.samples) {
                    if ours != theirs {
                        faults.push(format!(
                            "{}, {}: {ours:?} became {theirs:?}",
                            table.name, sample.sql_type
                        ));
                    }
                }
            }
        }
        assert!(faults.is_empty(), "{}", faults.join("\n"));
    }
}

impl Table<'_> {
    fn columns(&self) -> impl Iterator<Item = (String, &Sample)> {
        self.samples
            .iter()
            .enumerate()
            .map(|(place, sample)| (format!("c{place}"), *sample))
    }

    /// For each row: its `id`, the column that it tries, the value there, and the next one.
    fn cases(&self) -> impl Iterator<Item = (usize, String, &str, &str)> {
        let cases = self.columns().flat_map(|(column, Sample { values, .. })| {
            values
                .iter()
                .zip(values.iter().cycle().skip(1))
                .map(move |(value, next)| (column.clone(), value, next))
        });
        cases
            .enumerate()
            .map(|(id, (column, value, next))| (id, column, value.as_str(), next.as_str()))
    }

    fn definition(&self) -> String {
        let nullability = if self.role == Role::Keys {
            "NOT NULL"
        } else {
            "NULL"
        };
        let columns = self
            .columns()
            .map(|(column, sample)| format!("{column} {} {nullability}, ", sample.sql_type));
        let key = match self.role {
            Role::Values => ", PRIMARY KEY (id)".to_owned(),
            Role::Keys => format!(", PRIMARY KEY (id, {})", self.column_list()),
            Role::WholeRows => String::new(),
        };
        let columns = String::from_iter(columns);
        format!(
            "CREATE TABLE {} (id int NOT NULL, {columns}changed bigint NULL, synced char(1) NULL{key})",
            self.name
        )
    }

    fn column_list(&self) -> String {
        Vec::from_iter(self.columns().map(|(column, _)| column)).join(", ")
    }

    fn inserts(&self, first_id: usize) -> String {
        let insert = |(id, tried, value, _): (usize, String, &str, &str)| {
            let (columns, values) = if self.role == Role::Keys {
                let values = self.columns().map(|(column, it)| {
                    if column == tried {
                        value
                    } else {
                        &it.values[0]
                    }
                });
                (self.column_list(), Vec::from_iter(values).join(", "))
            } else {
                (tried, value.to_owned())
            };
            format!(
                "INSERT INTO {} (id, {columns}) VALUES ({}, {values});",
                self.name,
                first_id + id
            )
        };
        self.cases().map(insert).collect()
    }

    fn updates(&self) -> String {
        let update = |(id, column, _, next)| {
            format!(
                "UPDATE {} SET {column} = {next}, {TOUCHED} WHERE id = {id};",
                self.name
            )
        };
        self.cases().map(update).collect()
    }
}
