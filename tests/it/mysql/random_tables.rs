//! Random tables under random writes and methods, copied by `apply` into the source's own DDL.
//!
//! Invariant: after each cycle the target equals the source, byte for byte, with its foreign keys on.
//! `STRANDLINE_SCHEMAS=0..500 cargo test --test it random_tables` runs it for longer.

use std::ops::Range;

use fastrand::Rng;

use crate::rig::Rig;

const SCHEMAS_A_RIG: usize = 6;
const ROUNDS: usize = 3;
const ACTIONS: [&str; 3] = ["RESTRICT", "CASCADE", "SET NULL"];

/// A type with few values, so that writes collide. Some values are equal in the server's eyes only.
struct Type(&'static str, [&'static str; 6]);

const TYPES: [Type; 8] = [
    Type("int", ["0", "1", "2", "3", "-4", "5"]),
    Type(
        "bigint unsigned",
        ["0", "1", "2", "255", "256", "18446744073709551615"],
    ),
    Type("decimal(30,2)", ["0", "1.5", "-1.5", "2", "1e20", "0.01"]),
    Type(
        "varchar(9) COLLATE utf8mb4_general_ci",
        ["'a'", "'A'", "'à'", "'b'", "'b '", r"'c\'\\'"],
    ),
    Type(
        "varchar(9) CHARACTER SET latin1 COLLATE latin1_bin",
        ["''", "'é'", "'E'", "'e'", "'e '", "'€'"],
    ),
    Type(
        "varbinary(9)",
        ["''", "x'00'", "x'0000'", "x'ff'", "'a'", "'A'"],
    ),
    Type(
        "datetime(3)",
        [
            "'2024-01-01'",
            "'2024-01-01 00:00:00.001'",
            "'1000-01-01'",
            "'9999-12-31'",
            "'2024-01-10'",
            "'1969-12-31'",
        ],
    ),
    Type(
        "enum('1','0','x','y','z','')",
        ["'1'", "'0'", "'x'", "'y'", "'z'", "''"],
    ),
];

struct Table {
    name: String,
    /// The types of `c0`, `c1` and so on. The first ones are the key.
    columns: Vec<&'static Type>,
    key_length: usize,
    constraints: Vec<String>,
}

impl Table {
    fn has_action(&self) -> bool {
        self.constraints.iter().any(|constraint| {
            ACTIONS[1..]
                .iter()
                .any(|action| constraint.contains(action))
        })
    }
}

fn names(places: Range<usize>) -> String {
    Vec::from_iter(places.map(|place| format!("c{place}"))).join(", ")
}

fn schema(seed: u64, rng: &mut Rng) -> Vec<Table> {
    let table = |number| {
        let key_length = rng.usize(1..3);
        let columns = (0..key_length + rng.usize(1..3))
            .map(|_| rng.choice(&TYPES).unwrap())
            .collect();
        let constraints = Vec::from_iter(rng.bool().then(|| format!("ADD UNIQUE (c{key_length})")));
        Table {
            name: format!("s{seed}_{number}"),
            columns,
            key_length,
            constraints,
        }
    };
    let mut tables: Vec<_> = (0..4).map(table).collect();
    for _ in 0..rng.usize(2..6) {
        let (detail, header) = (rng.usize(..tables.len()), rng.usize(..tables.len()));
        let Table {
            name,
            columns,
            key_length,
            constraints,
        } = &tables[header];
        let has_unique = constraints
            .first()
            .is_some_and(|first| first.contains("UNIQUE"));
        let to = if has_unique && rng.bool() {
            *key_length..key_length + 1
        } else {
            0..*key_length
        };
        let (header, types) = (
            format!("{name} ({})", names(to.clone())),
            columns[to].to_vec(),
        );
        let Table {
            columns,
            constraints,
            ..
        } = &mut tables[detail];
        let from = names(columns.len()..columns.len() + types.len());
        columns.extend(types);
        let [on_delete, on_update] = [(); 2].map(|()| rng.choice(ACTIONS).unwrap());
        constraints
            .push(format!("ADD FOREIGN KEY ({from}) REFERENCES {header} ON DELETE {on_delete} ON UPDATE {on_update}"));
    }
    tables
}

fn definitions(tables: &[Table]) -> String {
    let create = |table: &Table| {
        let columns = table
            .columns
            .iter()
            .enumerate()
            .map(|(place, Type(declared, _))| format!("c{place} {declared}, "));
        format!(
            "CREATE TABLE {} ({} PRIMARY KEY ({}));",
            table.name,
            String::from_iter(columns),
            names(0..table.key_length)
        )
    };
    let add = |unique: bool| {
        let constraints = tables
            .iter()
            .flat_map(|table| table.constraints.iter().map(move |it| (&table.name, it)));
        String::from_iter(
            constraints
                .filter(|(_, it)| it.contains("UNIQUE") == unique)
                .map(|(name, it)| format!("ALTER TABLE {name} {it};")),
        )
    };
    String::from_iter(tables.iter().map(create)) + &add(true) + &add(false)
}

fn write(table: &Table, rng: &mut Rng) -> String {
    let Table {
        name,
        columns,
        key_length,
        ..
    } = table;
    let value = |rng: &mut Rng, place: usize| {
        if place >= *key_length && rng.u8(..5) < 2 {
            "NULL"
        } else {
            rng.choice(columns[place].1).unwrap()
        }
    };
    let some = format!("c0 = {} LIMIT {}", value(rng, 0), rng.u8(1..3));
    let place = rng.usize(..columns.len());
    match rng.u8(..10) {
        0..4 => format!(
            "INSERT INTO {name} VALUES ({})",
            Vec::from_iter((0..columns.len()).map(|place| value(rng, place))).join(", ")
        ),
        4..9 => format!(
            "UPDATE {name} SET c{place} = {} WHERE {some}",
            value(rng, place)
        ),
        _ => format!("DELETE FROM {name} WHERE {some}"),
    }
}

fn check(seeds: &[u64]) {
    let mut schemas: Vec<_> = seeds
        .iter()
        .map(|&seed| (seed, Rng::with_seed(seed)))
        .map(|(seed, mut rng)| (schema(seed, &mut rng), rng))
        .collect();
    let ddl = String::from_iter(schemas.iter().map(|(tables, _)| definitions(tables)));
    let (source, target) = (Rig::mysql(&ddl), Rig::mysql(&ddl));
    // One topic, since many would take most of the time.
    source.configure("stream = [{ topic = '{name}.all', tables = ['*'] }]\nformat = 'json'");
    let sweep = |sweep: &str| {
        let tracked =
            |pattern| format!("{{ name = '{pattern}', method = 'tracker', sweep = '{sweep}' }}");
        source.set_tables(&format!(
            "{}, {}, {{ name = '*' }}",
            tracked("*_0"),
            tracked("*_1")
        ));
    };
    sweep("never");
    source.tracker("install");
    let mut session = source.connect();
    for round in 0..ROUNDS {
        for (tables, rng) in &mut schemas {
            for _ in 0..250 {
                let statement = write(rng.choice(&*tables).unwrap(), rng);
                let refusal = session.try_rows(&statement).err();
                assert!(
                    refusal
                        .as_ref()
                        .is_none_or(|it| !it.state.starts_with("42")),
                    "{statement}: {refusal:?}"
                );
            }
        }
        for schedule in ["never", "0s"] {
            sweep(schedule);
            source.run_once();
            source.apply(&target, &[]);
            // An action whose header is back by the next cycle shows only in a sweep.
            let may_wait = |table: &&Table| {
                schedule == "never" && table.name.ends_with(['0', '1']) && table.has_action()
            };
            for table in schemas
                .iter()
                .flat_map(|(tables, _)| tables)
                .filter(|table| !may_wait(table))
            {
                assert_eq!(
                    target.dump(&table.name),
                    source.dump(&table.name),
                    "round {round}, {}",
                    table.name
                );
            }
        }
    }
    let events = source.verify_history();
    assert!(
        ['c', 'u', 'd']
            .iter()
            .all(|op| events.iter().any(|event| event.op == *op))
    );
}

#[test]
fn the_target_equals_the_source() {
    Vec::from_iter(crate::rig::seeds("STRANDLINE_SCHEMAS", 12))
        .chunks(SCHEMAS_A_RIG)
        .for_each(check);
}
