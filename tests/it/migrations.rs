//! Routine migrations go through the connector and `apply`, with no topic deleted and no request to the registry by hand.

mod in_a_row;

use serde_json::{Value, json};

use crate::rig::Rig;

const TABLES: &str = "
    CREATE TYPE size AS ENUM ('small', 'large');
    CREATE TABLE crate (id int PRIMARY KEY, count smallint, weight real, price numeric(6, 2), code varchar(3), size size);
    CREATE TABLE jar (id int PRIMARY KEY, crate int NOT NULL REFERENCES crate);
    INSERT INTO crate SELECT n, n, 0.5, n, 'a', 'small' FROM generate_series(1, 9) n;
    INSERT INTO jar SELECT n, n FROM generate_series(1, 8) n;";
const CRATES: &str = "{name}.public.crate";

/// A source and the target that `apply` has made of it.
struct Pair {
    source: Rig,
    target: Rig,
}

impl Pair {
    fn new(sql: &str, settings: &str) -> Self {
        let pair = Self {
            source: Rig::new(sql).with(settings).loaded(),
            target: Rig::new(""),
        };
        pair.source.apply(&pair.target, &[]);
        pair
    }

    /// The cycle is refused, and goes through after the command that its message names.
    #[track_caller]
    fn follow_the_message(&self, facts: &[&str]) -> Value {
        self.source
            .follow_advice(&self.source.run_fails(1, facts).stderr);
        self.source.run_once().record
    }

    #[track_caller]
    fn ends_equal(&self, tables: &[&str]) {
        self.source.apply(&self.target, &[]);
        self.target.assert_equals(&self.source, tables);
        self.source.remove_state_dir();
        self.source.publishes(&[]);
        self.source.command(&["verify"]).succeeds();
    }

    fn fate(&self, table: &str) -> String {
        let status = self.source.report(&["status"], 0);
        let entry = status["tables"]
            .as_array()
            .unwrap()
            .iter()
            .find(|entry| entry["table"] == table);
        entry
            .and_then(|entry| entry["fate"].as_str())
            .unwrap_or_default()
            .to_owned()
    }
}

fn changed_columns(audit: &Value) -> Vec<&str> {
    let changes = audit["schema_changes"].as_array().unwrap().iter();
    changes
        .flat_map(|change| change["columns"].as_array().unwrap())
        .map(|column| column.as_str().unwrap())
        .collect()
}

#[test]
fn wider_columns_carry_on_and_are_logged_audited_and_widened_in_the_target() {
    for types in ["avro", "debezium"] {
        let pair = Pair::new(TABLES, &format!("types = '{types}'"));
        pair.source.execute(
            "ALTER TABLE crate ALTER count TYPE bigint, ALTER weight TYPE float8, ALTER price TYPE numeric(20, 2), ALTER code TYPE text;
             UPDATE crate SET count = 9e18, weight = 1e300, price = 1e17, code = 'longer' WHERE id = 1",
        );
        let audit = pair.source.publishes(&["u crate 1"]);
        for column in ["count", "weight", "price"] {
            assert!(
                changed_columns(&audit.record).contains(&column) && audit.log.contains(column),
                "{audit:?}"
            );
        }
        pair.ends_equal(&["crate", "jar"]);
    }
}

#[test]
fn an_enum_gains_a_label_also_in_a_key() {
    for types in ["avro", "debezium"] {
        let sql = format!(
            "{TABLES} CREATE TABLE rate (size size PRIMARY KEY); INSERT INTO rate VALUES ('small')"
        );
        let pair = Pair::new(&sql, &format!("types = '{types}'"));
        pair.source
            .execute("ALTER TYPE size ADD VALUE 'tiny' BEFORE 'small'");
        pair.source
            .execute("UPDATE crate SET size = 'tiny' WHERE id = 1; UPDATE rate SET size = 'tiny'");
        pair.source
            .publishes(&["u crate 1", "c rate tiny", "d rate small"]);
        assert_eq!(pair.source.live_records("{name}.public.rate").len(), 1);
        pair.ends_equal(&["crate", "rate"]);
    }
}

#[test]
fn a_key_that_widens_or_gains_a_column_moves_on_its_topic_after_tombstones() {
    let migrations = [
        "ALTER TABLE crate ALTER id TYPE bigint; UPDATE crate SET id = 5e12 WHERE id = 9",
        "ALTER TABLE crate ADD UNIQUE (id), ADD site int DEFAULT 1, DROP CONSTRAINT crate_pkey CASCADE, ADD PRIMARY KEY (site, id);
         ALTER TABLE jar ADD FOREIGN KEY (crate) REFERENCES crate (id); UPDATE crate SET id = 10 WHERE id = 9",
    ];
    for migration in migrations {
        let pair = Pair::new(TABLES, "");
        pair.target
            .execute("ALTER TABLE jar ADD mine text DEFAULT 'new'; UPDATE jar SET mine = 'kept'");
        let old = pair.source.records(CRATES);
        pair.source.execute(migration);
        assert!(
            changed_columns(&pair.follow_the_message(&["public.crate", "tombstone"]))
                .contains(&"id")
        );

        let records = pair.source.records(CRATES);
        let (tombstones, rows) = records[old.len()..].split_at(old.len());
        assert!(old.iter().all(|old| {
            tombstones
                .iter()
                .any(|it| it.raw_key == old.raw_key && it.value.is_null())
        }));
        assert!(rows.len() == 9 && rows.iter().all(|row| row.value["op"] == "r"));
        pair.source
            .cycle("UPDATE crate SET count = 77 WHERE id = 1");
        pair.ends_equal(&["crate"]);
        assert_eq!(pair.target.column("SELECT mine FROM jar"), ["kept"; 8]);
    }
}

#[test]
fn a_change_of_key_survives_a_crash_after_each_commit() {
    let pair = Pair::new(TABLES, "kafka.max_transaction_events = 4");
    pair.source
        .execute("ALTER TABLE crate ALTER id TYPE bigint");
    pair.source
        .follow_advice(&pair.source.run_fails(1, &[]).stderr);
    for _ in 0..3 {
        pair.source.crash_at("after-commit");
        pair.source.remove_state_dir();
    }
    pair.source.run_once();
    assert_eq!(pair.source.live_records(CRATES).len(), 9);
    pair.ends_equal(&["crate", "jar"]);
}

#[test]
fn a_topic_or_a_stream_that_gains_partitions_is_carried_over() {
    let stream = "stream = [{ topic = '{name}.all', tables = ['crate', 'jar'], partitions = 2 }]";
    for (settings, topic, rows) in [("", CRATES, 9), (stream, "{name}.all", 17)] {
        let pair = Pair::new(TABLES, settings);
        pair.source
            .kafka
            .set_partitions(&pair.source.expand(topic), 5);
        pair.source.execute("UPDATE crate SET count = 77");
        if settings == stream {
            pair.source.run_fails(1, &["set partitions = 5"]);
            pair.source.configure(&stream.replace('2', "5"));
        }
        pair.follow_the_message(&["partitions"]);
        let live = pair.source.live_records(topic);
        assert!(
            live.len() == rows && live.iter().any(|record| record.partition > 1),
            "{live:#?}"
        );
        pair.source.cycle("DELETE FROM jar WHERE id < 5");
        pair.ends_equal(&["crate", "jar"]);
    }
}

#[test]
fn one_command_does_what_avro_cannot_bridge_and_leaves_the_subjects_rule_in_place() {
    let pair = Pair::new(TABLES, "");
    let migrations = [
        "ALTER TABLE crate ALTER price TYPE numeric(8, 4) USING price / 16",
        "ALTER TABLE crate ALTER code TYPE int USING id",
        "ALTER TABLE crate ALTER code TYPE boolean USING id > 4",
    ];
    for migration in migrations {
        pair.source.execute(migration);
        assert_eq!(
            pair.follow_the_message(&["--accept-schema", "Readers then get every row again"])["events"],
            9
        );
        pair.source.apply(&pair.target, &[]);
    }
    let rows = "(SELECT id, price, code::text FROM crate)";
    pair.ends_equal(&[rows]);
}

#[test]
fn the_log_and_status_tell_of_a_table_that_is_renamed_dropped_or_replaced() {
    let pair = Pair::new(TABLES, "");
    let steps = [
        (
            "ALTER TABLE jar RENAME TO pot",
            "public.jar",
            "renamed to public.pot",
        ),
        (
            "CREATE TABLE new (LIKE pot INCLUDING ALL); INSERT INTO new VALUES (1, 2); DROP TABLE pot; ALTER TABLE new RENAME TO pot",
            "public.pot",
            "replaced",
        ),
        ("DROP TABLE pot", "public.pot", "dropped"),
    ];
    for (migration, table, fact) in steps {
        pair.source.execute(migration);
        let audit = pair.source.run_once();
        assert!(
            audit.log.contains(fact) && audit.record["schema_changes"].to_string().contains(fact),
            "{audit:?}"
        );
        assert!(pair.fate(table).contains(fact), "{}", pair.fate(table));
    }
    for (table, keys) in [("public.jar", 8), ("public.pot", 1)] {
        let topic = pair.source.topic(table);
        assert_eq!(pair.source.live_records(&topic).len(), keys);
        assert!(pair.fate(table).contains(&format!("keeps its {keys} keys")));
        pair.source.follow_advice(&pair.fate(table));
        pair.source.run_once();
        assert_eq!(
            (pair.source.live_records(&topic).len(), pair.fate(table)),
            (0, String::new())
        );
    }
    pair.ends_equal(&["crate"]);
}

const READINGS: &str = "
    CREATE TABLE reading (id int PRIMARY KEY) PARTITION BY RANGE (id);
    CREATE TABLE old PARTITION OF reading FOR VALUES FROM (0) TO (3);
    CREATE TABLE recent PARTITION OF reading FOR VALUES FROM (3) TO (1000);
    INSERT INTO reading SELECT generate_series(1, 900)";

#[test]
fn a_new_partition_costs_no_full_read_of_the_others() {
    let rig = Rig::new(READINGS);
    rig.execute("CREATE SCHEMA staging; CREATE TABLE staging.filled (id int PRIMARY KEY); INSERT INTO staging.filled VALUES (2000)");
    rig.wait_for_older_transactions();
    rig.run_once();
    let steps = [
        (
            "CREATE TABLE next PARTITION OF reading FOR VALUES FROM (1000) TO (2000); INSERT INTO reading VALUES (1000)",
            "c reading 1000",
        ),
        (
            "ALTER TABLE reading ATTACH PARTITION staging.filled FOR VALUES FROM (2000) TO (3000)",
            "c reading 2000",
        ),
    ];
    for (migration, change) in steps {
        rig.execute(migration);
        let audit = rig.publishes(&[change]);
        assert!(
            audit.table("reading")["rows_read"].as_i64() <= Some(2),
            "{audit:?}"
        );
    }
    rig.settles();
}

#[test]
fn a_dropped_partition_gives_deletes_unless_they_are_skipped() {
    let rig = Rig::new(READINGS).loaded();
    rig.execute("DROP TABLE old");
    rig.publishes(&["d reading 1", "d reading 2"]);

    let pair = Pair::new(READINGS, "table = [{ name = 'reading', deletes = 'skip' }]");
    pair.source
        .execute("DROP TABLE old; DELETE FROM reading WHERE id = 3");
    pair.source.publishes(&[]);
    pair.source.command(&["resync", "reading"]).succeeds();
    pair.source.remove_state_dir();
    pair.source.run_once();
    pair.source.command(&["verify"]).succeeds();
    pair.source.apply(&pair.target, &["--reload"]);
    assert_eq!(
        json!([
            pair.source.live_records("{name}.public.reading").len(),
            pair.target.dump("reading").len()
        ]),
        json!([900, 900])
    );
}
