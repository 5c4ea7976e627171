//! The server is no longer the one that was read: rows have changed, and no transaction shows it.

use crate::fixtures::{OUTBOX, OUTBOX_ENTRY};
use crate::rig::{Audit, Rig};
use crate::servers::Postgres;
use crate::support::{CHANGE_EACH_TABLE, EACH_TABLE_CHANGED, loaded_shop};

#[track_caller]
fn assert_read_in_full(audit: &Audit, because: &str) {
    assert!(
        audit.log.contains(because),
        "no {because:?} in:\n{}",
        audit.log
    );
    for (table, rows) in [
        ("customer", 10),
        ("orders", 20),
        ("order_line", 60),
        ("invoice", 10),
    ] {
        assert_eq!(audit.table(table)["rows_read"], rows, "{table}");
    }
}

#[test]
fn a_dump_in_a_new_cluster_waits_to_be_trusted_and_then_gives_only_the_differences() {
    let mut postgres = Postgres::new();
    let rig = loaded_shop(postgres.servers());
    let copy = postgres.dump_and_restore();
    rig.execute(CHANGE_EACH_TABLE);
    rig.publishes(&EACH_TABLE_CHANGED);

    postgres.replace_by(copy);
    rig.execute("UPDATE customer SET name = 'moved' WHERE id = 2");
    rig.run_fails(1, &["another server", "strandline trust source"]);
    rig.command(&["trust", "source"]).succeeds();
    let audit = rig.publishes(&[&EACH_TABLE_CHANGED[..], &["u customer 2"]].concat());
    assert_read_in_full(&audit, "another cluster");

    rig.execute(CHANGE_EACH_TABLE);
    let audit = rig.publishes(&EACH_TABLE_CHANGED);
    assert!(
        !audit.log.contains("another cluster"),
        "said twice: {}",
        audit.log
    );
    rig.settles();
}

#[test]
fn an_older_base_backup_gives_only_the_differences() {
    restore_a_backup(|_, _| (), "the transaction counter went back");
}

#[test]
fn an_older_base_backup_is_noticed_though_its_counter_has_caught_up() {
    restore_a_backup(Postgres::count_up_to, "been restored");
}

/// `meanwhile` is given the restored server, and the counter of the lost one.
fn restore_a_backup(meanwhile: fn(&Postgres, u64), warning: &str) {
    let mut postgres = Postgres::new();
    let rig = loaded_shop(postgres.servers());
    let backup = postgres.backup();
    postgres.count_up_to(postgres.next_transaction() + 100);
    rig.execute(CHANGE_EACH_TABLE);
    rig.execute("DELETE FROM order_line WHERE id = 2; INSERT INTO order_line VALUES (900, 1)");
    rig.publishes(
        &[
            &EACH_TABLE_CHANGED[..],
            &["d order_line 2", "c order_line 900"],
        ]
        .concat(),
    );

    let counter = postgres.next_transaction();
    postgres.replace_by(backup);
    rig.execute("UPDATE customer SET name = 'restored' WHERE id = 2");
    meanwhile(&postgres, counter);
    let undone = ["c order_line 2", "d order_line 900", "u customer 2"];
    assert_read_in_full(
        &rig.publishes(&[&EACH_TABLE_CHANGED[..], &undone].concat()),
        warning,
    );
    rig.settles();
}

#[test]
fn a_crash_brings_back_no_outbox_row_that_the_checkpoint_has_forgotten() {
    let mut postgres = Postgres::new();
    // Its commits would take the log to disk.
    postgres.configure("autovacuum = off");
    postgres.restart();
    let rig = Rig::on(postgres.servers(), OUTBOX).with_tables(OUTBOX_ENTRY);
    rig.execute("INSERT INTO outbox (payload) VALUES ('1')");
    postgres.crash_after(|| {
        rig.run_once();
        rig.run_once();
    });
    rig.run_once();
    assert_eq!(rig.records("outbox.event.{name}").len(), 1);
}

#[test]
fn a_published_commit_that_a_crash_undoes_is_taken_back() {
    let mut postgres = Postgres::new();
    // Its commits would take the log to disk.
    postgres.configure("autovacuum = off");
    postgres.restart();
    let rig = loaded_shop(postgres.servers());
    let started = rig.value("SELECT pg_postmaster_start_time()");

    let mut counter = 0;
    postgres.crash_after(|| {
        rig.execute(&format!(
            "SET synchronous_commit = off; {CHANGE_EACH_TABLE}"
        ));
        rig.publishes(&EACH_TABLE_CHANGED);
        counter = postgres.next_transaction();
    });
    assert_eq!(
        rig.value("SELECT name FROM customer WHERE id = 1"),
        "customer 1",
        "the commit is lost"
    );
    // Neither the server's start nor its counter gives the crash away.
    assert_eq!(rig.value("SELECT pg_postmaster_start_time()"), started);
    postgres.count_up_to(counter + 10);

    assert_read_in_full(&rig.publishes(&EACH_TABLE_CHANGED), "restarted");
    rig.settles();
}
