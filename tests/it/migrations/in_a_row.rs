//! Twenty migrations under writes, with `run` and `apply` both up. The operator only runs what `status` names.

use crate::fixtures::advised_command;
use crate::rig::shop::{self, Writers};
use crate::rig::{Process, Rig};

const MORE: &str = "
    DROP FUNCTION touch CASCADE;
    CREATE TYPE tier AS ENUM ('basic');
    ALTER TABLE customer ADD tier tier DEFAULT 'basic', ADD visits smallint DEFAULT 0, ADD credit numeric(5, 2) DEFAULT 1;
    CREATE TABLE perk (tier tier PRIMARY KEY); INSERT INTO perk VALUES ('basic');
    CREATE TABLE memo (id int PRIMARY KEY, note text); INSERT INTO memo VALUES (1, 'a'), (2, 'b');
    CREATE TABLE scratch (id int PRIMARY KEY); INSERT INTO scratch VALUES (1);
    CREATE TABLE visit (id int PRIMARY KEY) PARTITION BY RANGE (id);
    CREATE TABLE visit_1 PARTITION OF visit FOR VALUES FROM (0) TO (10); INSERT INTO visit VALUES (1), (2);";

enum Step {
    /// Each statement is a transaction.
    Sql(&'static [&'static str]),
    Partitions(&'static str, i32),
}
use Step::{Partitions, Sql};

const MIGRATIONS: [Step; 20] = [
    Sql(&[
        "ALTER TABLE customer ALTER visits TYPE int",
        "UPDATE customer SET visits = 70000",
    ]),
    Sql(&[
        "ALTER TABLE customer ALTER visits TYPE bigint",
        "UPDATE customer SET visits = 5e12",
    ]),
    Sql(&[
        "ALTER TABLE customer ALTER credit TYPE numeric(14, 2)",
        "UPDATE customer SET credit = 1e10",
    ]),
    Sql(&[
        "ALTER TYPE tier ADD VALUE 'gold'",
        "UPDATE customer SET tier = 'gold' WHERE id % 2 = 0",
    ]),
    Sql(&[
        "ALTER TYPE tier ADD VALUE 'iron' BEFORE 'basic'",
        "INSERT INTO perk VALUES ('iron')",
    ]),
    Sql(&["ALTER TABLE order_line ALTER id TYPE bigint"]),
    Sql(&["ALTER TABLE orders ALTER id TYPE bigint"]),
    Sql(&["ALTER TABLE order_line ALTER order_id TYPE bigint"]),
    Partitions("public.orders", 3),
    Sql(&[
        "ALTER TABLE order_line ALTER amount TYPE numeric(14, 4)",
        "UPDATE order_line SET amount = amount + 0.0001",
    ]),
    Sql(&[
        "ALTER TABLE memo ADD page int DEFAULT 1, DROP CONSTRAINT memo_pkey, ADD PRIMARY KEY (id, page)",
        "INSERT INTO memo VALUES (1, 'c', 2)",
    ]),
    Sql(&["ALTER TABLE memo RENAME TO remark"]),
    Sql(&[
        "CREATE TABLE visit_2 PARTITION OF visit FOR VALUES FROM (10) TO (20)",
        "INSERT INTO visit VALUES (11)",
    ]),
    Sql(&["DROP TABLE visit_1"]),
    Sql(&["DROP TABLE scratch"]),
    Sql(&[
        "CREATE TABLE new (LIKE remark INCLUDING ALL); INSERT INTO new VALUES (1, 'new', 1); DROP TABLE remark; ALTER TABLE new RENAME TO remark",
    ]),
    Sql(&["ALTER TABLE customer ALTER id TYPE bigint, ALTER referred_by TYPE bigint"]),
    Partitions("public.customer", 2),
    Sql(&["ALTER TABLE customer ALTER credit TYPE numeric(16, 3)"]),
    Sql(&[
        "ALTER TABLE invoice ALTER id TYPE bigint",
        "INSERT INTO invoice SELECT 5e12, min(id), '2024-01-01' FROM orders",
    ]),
];

/// Runs the commands that `status` names until it has nothing left to say. Gives them.
fn look_after(rig: &Rig, connector: &mut Process, subscriber: &mut Process) -> Vec<String> {
    let mut commands = Vec::new();
    connector.wait_for_fresh_cycle();
    connector.wait_until("status is content", |_| {
        assert!(subscriber.is_running(), "apply has stopped");
        let status = rig.report(&["status"], 0);
        if !status["requests"].as_array().unwrap().is_empty() {
            return false;
        }
        let said = format!("{}{}", status["problems"], status["tables"]);
        let Some(command) = advised_command(&said) else {
            return status["problems"][0].is_null();
        };
        rig.follow_advice(&said);
        commands.push(command.join(" "));
        false
    });
    commands
}

#[test]
fn twenty_migrations_under_writes_end_with_the_target_equal() {
    let (rig, target) = (
        Rig::new(&format!("{} {MORE}", shop::SCHEMA))
            .with("on_table_error = 'hold'")
            .loaded(),
        Rig::new(""),
    );
    let (mut connector, mut subscriber) = (rig.start(), rig.launch_apply(&target, &[]).spawn());
    let writers = Writers::start(&rig, 2, shop::seed());
    let mut commands = Vec::new();
    for migration in MIGRATIONS {
        writers.wait_for_commits(10);
        match migration {
            Sql(statements) => statements.iter().for_each(|sql| migrate(&rig, sql)),
            Partitions(table, count) => {
                rig.kafka.set_partitions(&rig.topic(table), count);
                connector.wait_for_log(&format!("partitions and now has {count}"));
            }
        }
        commands.extend(look_after(&rig, &mut connector, &mut subscriber));
    }
    writers.stop();
    connector.wait_for_fresh_cycle();

    let tables = [
        "customer",
        "orders",
        "order_line",
        "invoice",
        "perk",
        "remark",
        "visit",
    ];
    subscriber.wait_until("the target is equal", |_| {
        target.value("SELECT to_regclass('remark') IS NOT NULL") == "t"
            && tables
                .iter()
                .all(|table| target.dump(table) == rig.dump(table))
    });
    subscriber.stop();
    connector.stop();
    assert_eq!(commands.len(), 11, "{commands:#?}");
    for table in tables {
        assert_eq!(
            rig.live_records(&rig.topic(&format!("public.{table}")))
                .len(),
            rig.dump(table).len(),
            "{table}"
        );
    }
    rig.remove_state_dir();
    rig.publishes(&[]);
    rig.command(&["verify"]).succeeds();
}

/// A migration can be the victim of a deadlock with the writers, and is then run again.
fn migrate(rig: &Rig, sql: &str) {
    let mut session = rig.connect();
    while let Err(error) = session.client().batch_execute(sql) {
        assert_eq!(
            error.code().map(|code| code.code()),
            Some("40P01"),
            "{sql}: {error:?}"
        );
    }
}
