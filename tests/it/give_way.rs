//! An application that waits for our lock gets it at once, and the read goes on later.
//!
//! The connector is kept at a failpoint with its locks. So a statement that gets through has been given way to.

mod without_snapshots;

use crate::rig::{Case, Process, Rig, matrix, mysql};

const TABLES: &str = "
    CREATE TABLE invoice (id int PRIMARY KEY, note text);
    CREATE TABLE visit (id int PRIMARY KEY, note text);
    INSERT INTO invoice VALUES (1, 'a'), (2, 'b');
    INSERT INTO visit VALUES (1, 'c');";

/// Fails unless it gets the table's exclusive lock. It changes nothing that is published.
#[track_caller]
fn alter(rig: &Rig, table: &str) {
    rig.execute(&match rig.is_postgres() {
        true => format!("SET lock_timeout = '20s'; ALTER TABLE {table} ALTER note SET DEFAULT 'x'"),
        false => format!("SET lock_wait_timeout = 20; ALTER TABLE {table} COMMENT 'x'"),
    });
}

fn reading(rig: &Rig, arguments: &[&str]) -> Process {
    let mut process = rig.launch(arguments).pause_at("mid-read").spawn();
    process.wait_at("mid-read");
    process
}

matrix!(every_command_that_reads_gives_way_and_then_finishes: postgres, mysql);
fn every_command_that_reads_gives_way_and_then_finishes(case: Case) {
    let rig = case.rig(TABLES).with("table = [{ name = 'invoice' }]");
    let load = reading(&rig, &["run", "--once"]);
    alter(&rig, "invoice");
    load.finish_from("mid-read")
        .succeeds()
        .says(&["waited for a lock on", "invoice", "gave way"]);
    assert_eq!(rig.verify().len(), 2);

    rig.execute("UPDATE invoice SET note = 'new' WHERE id = 1");
    for command in ["diff", "verify"] {
        let process = reading(&rig, &[command]);
        alter(&rig, "invoice");
        process.finish_from("mid-read").fails(3, &[]);
    }
}

matrix!(both_sides_of_a_two_way_connector_give_way: postgres, mysql);
fn both_sides_of_a_two_way_connector_give_way(case: Case) {
    let [source, peer] = [case.rig(TABLES), case.rig(TABLES)];
    source.configure(&format!(
        "source.url = '{}'\ntable = [{{ name = 'invoice' }}]",
        source.owner_url()
    ));
    source.configure(&format!(
        "peer = {{ url = '{}', conflict = 'source' }}",
        peer.owner_url()
    ));
    source.run_once();
    for (side, id) in [(&source, 3), (&peer, 4)] {
        side.execute(&format!("INSERT INTO invoice VALUES ({id}, 'new')"));
        let mut process = source.run_once_until("after-table");
        if id == 4 {
            process.advance("after-table", "after-read");
            process.advance("after-read", "after-table");
        }
        alter(side, "invoice");
        process.finish_from("after-table").succeeds();
    }
    source.execute("INSERT INTO invoice VALUES (5, 'new')");
    let delivering = source.run_once_until("before-delivery");
    alter(&peer, "invoice");
    delivering.finish_from("before-delivery").succeeds();
    assert_eq!(
        [&source, &peer].map(|side| side.value("SELECT count(*) FROM invoice")),
        ["5", "5"]
    );

    source.execute("UPDATE invoice SET note = 'ours' WHERE id = 1");
    let mut frozen = source
        .launch(&["run", "--once", "--timeout", "3s"])
        .pause_at("before-delivery")
        .spawn();
    frozen.wait_at("before-delivery");
    frozen.signal(libc::SIGSTOP);
    let patience = if peer.is_postgres() {
        "lock_timeout = '20s'"
    } else {
        "innodb_lock_wait_timeout = 20"
    };
    peer.execute(&format!(
        "SET {patience}; UPDATE invoice SET note = 'theirs' WHERE id = 1"
    ));
}

matrix!(a_table_that_is_never_read_to_its_end_lags_and_the_others_go_on: postgres, mysql);
fn a_table_that_is_never_read_to_its_end_lags_and_the_others_go_on(case: Case) {
    let rig = case.rig(TABLES);
    let mut process = rig.run_once_until("after-snapshot");
    for _ in 0..5 {
        process.advance("after-snapshot", "mid-read");
        alter(&rig, "invoice");
        process.advance("mid-read", "after-snapshot");
    }
    process.finish_from("after-snapshot").fails(
        1,
        &[
            "invoice is held",
            "waited for a lock",
            "no read gets to its end",
        ],
    );
    assert_eq!(rig.history(), ["r visit 1"]);
    rig.run_once();
    assert_eq!(rig.verify().len(), 3);
}

#[test]
fn a_count_of_several_tables_blames_the_one_whose_index_is_waited_for() {
    // `ready` takes the index's lock, as an earlier statement of the count would.
    let rig = Rig::postgres(TABLES).loaded();
    rig.configure("source.ready = 'SELECT count(*) > 0 FROM visit'");
    rig.execute("UPDATE invoice SET note = 'new' WHERE id = 1");
    let mut process = rig.run_once_until("after-snapshot");
    for _ in 0..5 {
        process.advance("after-snapshot", "before-count");
        rig.execute("SET lock_timeout = '20s'; REINDEX INDEX visit_pkey");
        process.advance("before-count", "after-snapshot");
    }
    process
        .finish_from("after-snapshot")
        .fails(1, &["visit is held", "waited for a lock"]);
    assert_eq!(rig.history().last().unwrap(), "u invoice 1");
}

matrix!(the_server_ends_a_frozen_connector_and_not_a_busy_one: postgres, mysql);
fn the_server_ends_a_frozen_connector_and_not_a_busy_one(case: Case) {
    let rig = case.rig(TABLES).with("table = [{ name = 'invoice' }]");
    let arguments = ["run", "--once", "--timeout", "3s", "--log-level", "debug"];
    let mut busy = rig.launch(&arguments).pause_at("after-table").spawn();
    busy.wait_at("after-table");
    rig.execute(if rig.is_postgres() {
        "SELECT pg_sleep(4)"
    } else {
        "DO sleep(4)"
    });
    busy.advance("after-table", "after-read");
    assert!(!busy.log().contains("connection"), "{}", busy.log());
    busy.finish_from("after-read").succeeds();

    // More than the sockets hold, so that the server is still sending.
    rig.execute("INSERT INTO invoice VALUES (3, repeat('x', 50000))");
    for step in 0..10 {
        rig.execute(&format!(
            "INSERT INTO invoice SELECT id + {}, note FROM invoice WHERE id > 2",
            1 << step
        ));
    }
    let frozen = ["mid-read", "after-table"].map(|point| {
        let mut process = rig
            .launch(&["diff", "--timeout", "3s"])
            .pause_at(point)
            .spawn();
        process.wait_at(point);
        process.signal(libc::SIGSTOP);
        process
    });
    alter(&rig, "invoice");
    drop(frozen);
}

#[test]
fn a_further_connection_gives_way_by_itself() {
    let rig = Rig::postgres(
        "CREATE TABLE invoice AS SELECT n AS id, repeat('.', 500) AS note FROM generate_series(1, 3000) n;
         ALTER TABLE invoice ADD PRIMARY KEY (id)",
    );
    rig.configure("source.connections = 2");
    let process = rig.run_once_until("after-range");
    alter(&rig, "invoice");
    process.finish_from("after-range").succeeds();
    assert_eq!(rig.verify().len(), 3000);
}

#[test]
fn in_mysql_it_gives_way_for_a_table_that_it_has_yet_to_read_and_under_a_view() {
    let rig = Rig::mysql(&format!(
        "{TABLES} CREATE VIEW seen AS SELECT id, note FROM visit"
    ));
    rig.configure("table = [{ name = 'invoice' }, { name = 'seen', key = ['id'] }]");
    let process = reading(&rig, &["run", "--once"]);
    alter(&rig, "visit");
    process
        .finish_from("mid-read")
        .succeeds()
        .says(&["waited for a lock on", ".seen"]);

    let mut check = rig.launch(&["check"]).pause_at("after-locks").spawn();
    check.wait_at("after-locks");
    alter(&rig, "invoice");
    let report = check.finish_from("after-locks").succeeds();
    assert!(report.stdout.contains(".seen"), "{}", report.stdout);
}

#[test]
fn in_mysql_a_slow_view_is_no_waiting_application() {
    let rig = Rig::mysql(&format!(
        "{TABLES} CREATE VIEW slow AS SELECT 1 AS id, max(sleep(0.5)) AS slept FROM visit"
    ));
    rig.configure("table = [{ name = 'slow', key = ['id'] }]");
    let audit = rig.run_once();
    assert_eq!(audit.events(), 1);
    assert!(!audit.log.contains("application"), "{}", audit.log);
}

/// MySQL has no such limit for one user, so there a change of the server's default would have to stand in.
#[test]
fn in_mysql_the_limits_of_the_dba_stay() {
    let rig =
        Rig::mysql("CREATE TABLE invoice (id int PRIMARY KEY); INSERT INTO invoice VALUES (0)");
    (0..13).for_each(|step| {
        rig.execute(&format!(
            "INSERT INTO invoice SELECT id + {} FROM invoice",
            1 << step
        ))
    });
    let (limit, expected) = match mysql::is_mariadb() {
        true => {
            rig.execute("ALTER USER {name} WITH MAX_STATEMENT_TIME 20");
            ("@@max_statement_time", "20".to_owned())
        }
        false => (
            "@@max_execution_time",
            rig.value("SELECT @@global.max_execution_time"),
        ),
    };
    let query =
        format!("SELECT concat_ws(' ', round({limit}), @@wait_timeout, @@net_write_timeout) AS id");
    rig.configure(&format!(
        "table = [{{ name = 'invoice' }}, {{ name = 'limits', key = ['id'], query = \"{query}\" }}]"
    ));
    assert_eq!(rig.run_once().changes("invoice"), [8192, 0, 0]);
    let limits = rig.records(&rig.topic("public.limits"));
    assert_eq!(limits[0].key["id"], format!("{expected} 30 30"));

    rig.execute("DELETE FROM invoice WHERE id IN (4095, 4096, 8191)");
    assert_eq!(rig.run_once().changes("invoice"), [0, 0, 3]);
}

/// Only MariaDB can refuse to wait at all, which tells this from the second that the connector waits.
#[test]
fn in_mysql_waiting_for_one_table_keeps_no_other_locked() {
    let rig = Rig::mysql(TABLES);
    let mut backup = rig.connect();
    backup.execute("LOCK TABLES visit WRITE");
    let process = rig.launch_once().spawn();
    rig.wait_for(
        "SELECT count(*) > 0 FROM information_schema.PROCESSLIST WHERE USER = '{name}' AND STATE LIKE 'Waiting%'",
    );
    let seconds = if mysql::is_mariadb() { 0 } else { 1 };
    rig.execute(&format!(
        "SET lock_wait_timeout = {seconds}; ALTER TABLE invoice COMMENT 'x'"
    ));
    backup.execute("UNLOCK TABLES");
    assert_eq!(process.finish().audit().events(), 3);
}
