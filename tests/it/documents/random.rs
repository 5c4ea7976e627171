//! Random schemas, documents, writes and kills. The database's own joins say what each document is.

use std::collections::BTreeMap;

use fastrand::Rng;
use serde_json::{Value, json};

use crate::rig::{Database, Rig, Session, seeds};

const ROUNDS: usize = 8;
/// Keys are few, so that writes meet.
const KEYS: u32 = 9;

#[derive(Clone, Copy, PartialEq)]
enum Key {
    Integer,
    /// References to it are spelt in either letter case.
    Text,
    Decimal,
    Pair,
    /// Whole rows. Nothing refers to such a table.
    None,
}

impl Key {
    fn types(self, database: Database) -> Vec<&'static str> {
        match self {
            Self::Integer => vec!["int"],
            Self::Text if database == Database::Postgres => vec!["citext"],
            Self::Text => vec!["varchar(9)"],
            Self::Decimal => vec!["decimal(7, 2)"],
            Self::Pair => vec!["bigint", "date"],
            Self::None => vec![],
        }
    }

    fn value(self, random: &mut Rng, letters: &[char]) -> Vec<String> {
        let number = random.u32(..KEYS);
        match self {
            Self::Integer => vec![(number * 100).to_string()],
            Self::Text => vec![format!(
                "'{}{number}'",
                letters[random.usize(..letters.len())]
            )],
            Self::Decimal => vec![format!("{}.50", i64::from(number) * 90 - 300)],
            Self::Pair => vec![
                (number / 3).to_string(),
                format!("'2020-01-0{}'", 1 + number % 3),
            ],
            Self::None => vec![],
        }
    }
}

/// Each has the columns `mark`, which no other row has, and `n`.
struct Table {
    key: Key,
    /// The table that each of its references points at.
    headers: Vec<usize>,
    filter: &'static str,
}

struct Member {
    table: usize,
    /// The detail's reference, and whether the member is that detail.
    join: (usize, bool),
    nested: Vec<Member>,
}

struct World {
    database: Database,
    tables: Vec<Table>,
    random: Rng,
    marks: u32,
}

impl World {
    fn new(database: Database, seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let mut tables: Vec<Table> = Vec::new();
        let count = random.usize(2..6);
        for index in 0..count {
            let keys = [Key::Integer, Key::Text, Key::Decimal, Key::Pair, Key::None];
            let key = keys[random.usize(..if index + 1 == count { 5 } else { 4 })];
            let mut headers = Vec::from_iter((index > 0).then(|| random.usize(..index)));
            if random.bool() {
                headers.push(random.usize(..index + usize::from(key != Key::None)));
            }
            let filter = if random.u8(..4) == 0 { "n <> 0" } else { "" };
            tables.push(Table {
                key,
                headers,
                filter,
            });
        }
        Self {
            database,
            tables,
            random,
            marks: 0,
        }
    }

    fn columns(&self, prefix: &str, header: usize) -> Vec<String> {
        let count = self.tables[header].key.types(self.database).len();
        Vec::from_iter((0..count).map(|place| format!("{prefix}{place}")))
    }

    fn reference(&self, table: usize, place: usize) -> Vec<String> {
        self.columns(&format!("r{place}_"), self.tables[table].headers[place])
    }

    fn create(&mut self, table: usize) -> String {
        let typed = |columns: Vec<String>, header: usize| {
            let types = self.tables[header].key.types(self.database);
            Vec::from_iter(
                columns
                    .iter()
                    .zip(types)
                    .map(|(name, it)| format!("{name} {it}")),
            )
        };
        let key = self.columns("k", table);
        let mut parts = typed(key.clone(), table);
        parts.extend(["mark int".to_owned(), "n int".to_owned()]);
        if !key.is_empty() {
            parts.push(format!("PRIMARY KEY ({})", key.join(", ")));
        }
        let actions = [
            "",
            "ON DELETE CASCADE ON UPDATE CASCADE",
            "ON DELETE SET NULL",
        ];
        let mut random = self.random.clone();
        for (place, &header) in self.tables[table].headers.iter().enumerate() {
            let (from, to) = (self.reference(table, place), self.columns("k", header));
            parts.extend(typed(from.clone(), header));
            let action = actions[random.usize(..3)];
            let (from, to) = (from.join(", "), to.join(", "));
            parts.push(format!(
                "FOREIGN KEY ({from}) REFERENCES t{header} ({to}) {action}"
            ));
        }
        self.random = random;
        format!("CREATE TABLE t{table} ({});", parts.join(", "))
    }

    fn member(&mut self, table: usize, join: (usize, bool), depth: u32) -> Member {
        let mut joins = Vec::new();
        for (detail, it) in self.tables.iter().enumerate() {
            for (place, &header) in it.headers.iter().enumerate() {
                joins.extend((header == table).then_some((detail, (place, true))));
                joins.extend((detail == table).then_some((header, (place, false))));
            }
        }
        self.random.shuffle(&mut joins);
        joins.truncate(match depth {
            0 => 3,
            1 | 2 => self.random.usize(..3),
            _ => 0,
        });
        let nested = joins
            .into_iter()
            .map(|(table, join)| self.member(table, join, depth + 1));
        Member {
            table,
            join,
            nested: nested.collect(),
        }
    }

    fn entries(&mut self, around: &Member, path: &str) -> Vec<String> {
        let mut entries = Vec::new();
        for (place, member) in around.nested.iter().enumerate() {
            let (table, (reference, is_many)) = (member.table, member.join);
            let via = self.reference(if is_many { table } else { around.table }, reference);
            let columns = ["", ", columns = ['mark', 'n']"][self.random.usize(..2)];
            entries.push(format!(
                "{{ table = '{path}t{table}', as = 'm{place}', via = {via:?}, many = {is_many}{columns} }}"
            ));
            entries.extend(self.entries(member, &format!("{path}m{place}.")));
        }
        entries
    }

    fn entry(&mut self, table: usize) -> String {
        let Table { key, filter, .. } = self.tables[table];
        let mut entry = format!("name = 't{table}', publish = {}", self.random.u8(..3) > 0);
        if key == Key::None {
            entry += ", key = 'all'";
        } else if self.random.u8(..3) == 0 {
            entry += ", method = 'tracker'";
        }
        if !filter.is_empty() {
            entry += &format!(", where = '{filter}'");
        }
        format!("{{ {entry} }}")
    }

    /// One statement, which the database may refuse.
    fn write(&mut self, insert_share: u32) -> String {
        let index = self.random.usize(..self.tables.len());
        let table = &self.tables[index];
        let mut random = self.random.fork();
        let key = self
            .columns("k", index)
            .into_iter()
            .zip(table.key.value(&mut random, &['k']));
        let mut groups = vec![Vec::from_iter(key)];
        groups.push(vec![("n".to_owned(), random.u32(..4).to_string())]);
        for (place, &header) in table.headers.iter().enumerate() {
            let mut values = self.tables[header].key.value(&mut random, &['k', 'K']);
            if random.u8(..6) == 0 {
                values[0] = "NULL".to_owned();
            }
            groups.push(
                self.reference(index, place)
                    .into_iter()
                    .zip(values)
                    .collect(),
            );
        }
        groups.retain(|group| !group.is_empty());
        self.marks += 1;
        let some_rows = format!("mark % 7 = {}", random.u32(..7));
        if random.u32(..10) < insert_share {
            let (columns, values): (Vec<_>, Vec<_>) = groups.concat().into_iter().unzip();
            let (columns, values) = (columns.join(", "), values.join(", "));
            format!(
                "INSERT INTO t{index} (mark, {columns}) VALUES ({}, {values})",
                self.marks
            )
        } else if random.u8(..4) == 0 {
            format!("DELETE FROM t{index} WHERE {some_rows}")
        } else {
            let group = groups[random.usize(..groups.len())].iter();
            let set = Vec::from_iter(group.map(|(column, value)| format!("{column} = {value}")));
            format!("UPDATE t{index} SET {} WHERE {some_rows}", set.join(", "))
        }
    }

    fn writes(&mut self, session: &mut Session, count: usize, insert_share: u32) {
        for _ in 0..count {
            if let Err(failure) = session.try_rows(&self.write(insert_share)) {
                assert!(failure.state.starts_with("23"), "{}", failure.message);
            }
        }
    }

    /// By their marks, the records that the member's rows have.
    fn expected(&self, session: &mut Session, member: &Member) -> BTreeMap<i64, Value> {
        let number = |value: &Option<String>| value.as_ref().unwrap().parse::<i64>().unwrap();
        let Table { filter, .. } = self.tables[member.table];
        let filter = if filter.is_empty() { "true" } else { filter };
        let mut records = BTreeMap::new();
        for row in session.rows(&format!(
            "SELECT mark, n FROM t{} WHERE {filter}",
            member.table
        )) {
            records.insert(
                number(&row[0]),
                json!({"mark": number(&row[0]), "n": number(&row[1])}),
            );
        }
        for (place, inner) in member.nested.iter().enumerate() {
            let (field, (reference, is_many)) = (format!("m{place}"), inner.join);
            let mut ends = [("i", inner.table), ("o", member.table)];
            ends.rotate_left(usize::from(!is_many));
            let [(from, detail), (to, header)] = ends;
            let pairs = self
                .reference(detail, reference)
                .into_iter()
                .zip(self.columns("k", header));
            let on = Vec::from_iter(
                pairs.map(|(ours, theirs)| format!("{from}.{ours} = {to}.{theirs}")),
            );
            let order: String = self
                .columns("i.k", inner.table)
                .iter()
                .map(|it| format!("{it}, "))
                .collect();
            let joined = session.rows(&format!(
                "SELECT o.mark, i.mark FROM t{} o JOIN t{} i ON {} ORDER BY {order}i.mark",
                member.table,
                inner.table,
                on.join(" AND ")
            ));
            let within = self.expected(session, inner);
            for (mark, record) in &mut records {
                let rows = joined.iter().filter(|row| number(&row[0]) == *mark);
                let mut rows = rows.filter_map(|row| within.get(&number(&row[1])).cloned());
                record[&field] = if is_many {
                    rows.collect()
                } else {
                    rows.next().into()
                };
            }
        }
        records
    }

    /// A published record, with only the columns that [`Self::expected`] has.
    fn reduced(&self, member: &Member, record: &Value) -> Value {
        let mut reduced = json!({"mark": record["mark"], "n": record["n"]});
        for (place, inner) in member.nested.iter().enumerate() {
            let field = format!("m{place}");
            reduced[&field] = match &record[&field] {
                Value::Array(rows) => {
                    let mut rows = Vec::from_iter(rows.iter().map(|row| self.reduced(inner, row)));
                    if self.tables[inner.table].key == Key::None {
                        rows.sort_by_key(|row| row["mark"].as_i64());
                    }
                    rows.into()
                }
                Value::Null => Value::Null,
                row => self.reduced(inner, row),
            };
        }
        reduced
    }
}

/// Returns how many documents were published without a read of all.
fn run(database: Database, seed: u64) -> i64 {
    let mut world = World::new(database, seed);
    let tables = 0..world.tables.len();
    let schema: String = tables.clone().map(|table| world.create(table)).collect();
    let extension = if database == Database::Postgres {
        "CREATE EXTENSION citext;"
    } else {
        ""
    };
    let root = world.random.usize(..tables.end - 1);
    let document = world.member(root, (0, false), 0);
    let entries = Vec::from_iter(tables.map(|table| world.entry(table))).join(", ");
    let rig = Rig::of(database, &format!("{extension}{schema}"))
        .with_tables(&entries)
        .with_document(
            &format!("t{root}"),
            &world.entries(&document, "").join(", "),
        )
        .with(["", "format = 'json'", "shape = 'flat'"][world.random.usize(..3)])
        .with("kafka.max_transaction_events = 7");
    // It fails where only unused private tables have the method.
    rig.command(&["tracker", "install", "--url", &rig.owner_url()]);

    let mut session = rig.connect();
    world.writes(&mut session, 30 * world.tables.len(), 10);
    let (mut held, mut seen, mut nominated) = (BTreeMap::new(), 0, 0);
    for round in 0..ROUNDS {
        let context = format!("seed {seed}, round {round}");
        world.writes(&mut session, 12, 4);
        let is_killed = world.random.u8(..4) == 0;
        if is_killed {
            let point = ["before-commit", "after-commit", "after-read"][world.random.usize(..3)];
            rig.launch_once().kill_at(point).spawn().finish();
            world.writes(&mut session, 4, 4);
        }
        if round > 0 && world.random.u8(..6) == 0 {
            rig.remove_state_dir();
        }
        let audit = rig.run_once();
        let label = format!("document.t{root}");
        if audit.table(&label)["swept"] == false {
            nominated += audit.changes(&label).iter().sum::<i64>();
        }

        let events = rig.document_events();
        let mut keys = Vec::new();
        for event in &events[seen..] {
            let key = event.record.key.to_string();
            let before = held
                .insert(key.clone(), event.after().clone())
                .unwrap_or_default();
            assert_eq!(before, *event.before(), "{context}");
            assert_ne!(before, *event.after(), "{context}");
            assert!(
                is_killed || !keys.contains(&key),
                "{context}: {key} came twice"
            );
            keys.push(key);
        }
        seen = events.len();
        let documents = held.values().filter(|it| !it.is_null());
        let mut documents = Vec::from_iter(documents.map(|it| world.reduced(&document, it)));
        documents.sort_by_key(|it| it["mark"].as_i64());
        let expected = Vec::from_iter(world.expected(&mut session, &document).into_values());
        assert_eq!(documents, expected, "{context}");
    }
    nominated
}

fn documents_equal_the_databases_joins(database: Database) {
    let nominated: i64 = seeds("STRANDLINE_DOCUMENTS", 3)
        .map(|seed| run(database, seed))
        .sum();
    assert!(nominated > 0, "every document was found by a sweep");
}

#[test]
fn on_postgres() {
    documents_equal_the_databases_joins(Database::Postgres);
}

#[test]
fn on_mysql() {
    documents_equal_the_databases_joins(Database::MySql);
}
