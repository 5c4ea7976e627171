//! The URL moves among a primary, its replica and copies of them.

use super::server::Server;
use crate::rig::{Rig, mysql};

const SHOP: &str = "
    CREATE DATABASE shop; CREATE USER reader IDENTIFIED BY 'reader'; GRANT SELECT ON shop.* TO reader;
    CREATE TABLE shop.orders (id int PRIMARY KEY, changed timestamp NOT NULL DEFAULT CURRENT_TIMESTAMP, KEY (changed));
    INSERT INTO shop.orders (id) VALUES (1)";
const BY_STAMP: &str =
    "{ name = 'orders', method = 'timestamp', modified = 'changed', sweep = 'never' }";

fn with_ids() -> &'static [&'static str] {
    if mysql::is_mariadb() {
        &["--log-bin=bin"]
    } else {
        &["--gtid-mode=ON", "--enforce-gtid-consistency=ON"]
    }
}

/// The rig's own database stays empty.
fn reading(server: &Server, entry: &str) -> Rig {
    let rig = Rig::mysql("").with_tables(entry);
    server.serve(&rig);
    assert_eq!(changes(&rig), [1, 0, 0]);
    rig
}

/// One cycle's creates, updates and deletes.
#[track_caller]
fn changes(rig: &Rig) -> [i64; 3] {
    rig.run_once().changes("shop.orders")
}

/// The replica is not read-only, which is the default.
fn pair(options: &[&str]) -> (Server, Server) {
    let (primary, replica) = (Server::new(1, options), Server::new(2, options));
    primary.execute(SHOP);
    replica.replicate(&primary);
    wait_for_order(&replica, 1);
    (primary, replica)
}

fn wait_for_order(server: &Server, id: u32) {
    server.wait_for(&format!("SELECT count(*) FROM shop.orders WHERE id = {id}"));
}

/// The order is published from the replica, though its stamp is long past when it arrives there.
fn assert_misses_no_late_order(rig: &Rig, primary: &Server, replica: &Server) {
    replica.execute("STOP REPLICA SQL_THREAD");
    primary.execute("INSERT INTO shop.orders VALUES (50, now() - INTERVAL 2 HOUR)");
    assert_eq!(changes(rig), [0, 0, 0]);
    replica.execute("START REPLICA");
    wait_for_order(replica, 50);
    assert_eq!(changes(rig)[0] + changes(rig)[0], 1);
}

#[test]
fn a_replica_that_lags_is_waited_for_and_a_failover_that_lost_commits_can_be_trusted() {
    let (primary, replica) = pair(with_ids());
    let rig = reading(&primary, BY_STAMP);
    replica.execute("STOP REPLICA SQL_THREAD");
    primary.execute("INSERT INTO shop.orders (id) VALUES (2)");
    assert_eq!(changes(&rig), [1, 0, 0]);

    replica.serve(&rig);
    assert!(
        rig.command(&["check"])
            .fails(1, &[])
            .stdout
            .contains("is behind")
    );
    rig.run_fails(1, &["is behind"]);
    let mut connector = rig.start();
    connector.wait_for_log("is behind");
    replica.execute("START REPLICA");
    connector.wait_for_log("running again");
    connector.stop();
    assert_misses_no_late_order(&rig, &primary, &replica);

    replica.execute("STOP REPLICA");
    primary.serve(&rig);
    primary.execute("INSERT INTO shop.orders (id) VALUES (3)");
    assert_eq!(changes(&rig), [1, 0, 0]);
    replica.execute(
        "INSERT INTO shop.orders (id) VALUES (4); INSERT INTO shop.orders (id) VALUES (5)",
    );
    replica.serve(&rig);
    rig.run_fails(1, &["is behind", "strandline trust source"]);
    rig.command(&["trust", "source"]).succeeds();
    assert_eq!(changes(&rig), [2, 0, 1]);
    assert_eq!(
        rig.run_once().table("shop.orders")["swept"],
        false,
        "it is a primary now"
    );
}

#[test]
fn a_replica_of_a_primary_on_default_settings_loses_no_stamp() {
    let (primary, replica) = pair(if mysql::is_mariadb() { with_ids() } else { &[] });
    assert_misses_no_late_order(&reading(&replica, BY_STAMP), &primary, &replica);
}

#[test]
fn without_ids_a_server_may_come_back_under_another_name_and_its_older_copy_may_not() {
    let mut server = Server::new(1, &[]);
    server.execute(SHOP);
    let rig = reading(&server, "{ name = 'orders' }");
    server.stop();
    let mut copy = server.copy();
    server.start();
    server.serve(&rig);
    // Enough to take the log beyond all that the copy writes as it starts.
    server.execute("CREATE TABLE shop.filler AS SELECT repeat('.', 4000000) AS dots");
    server.execute("INSERT INTO shop.orders (id) VALUES (2)");
    assert_eq!(changes(&rig), [1, 0, 0]);

    copy.start();
    copy.serve(&rig);
    rig.run_fails(1, &["strandline trust source"]);
}

#[test]
fn a_write_that_stays_out_of_the_binary_log_is_read_in_the_next_cycle() {
    let server = Server::new(1, with_ids());
    server.execute(SHOP);
    let rig = reading(&server, "{ name = 'orders' }");
    let mut connector = rig.start();
    // From its third cycle on, a connector takes an idle server for unchanged.
    (0..5).for_each(|_| connector.wait_for_fresh_cycle());
    server.execute("SET sql_log_bin = 0; INSERT INTO shop.orders (id) VALUES (2)");
    connector.wait_for_fresh_cycle();
    connector.stop();
    assert_eq!(rig.records("{name}.shop.orders").len(), 2);
}
