//! Races with the log, and all that can go wrong with it, on a server of the test's own.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use super::{GRANT, Running, logged};
use crate::rig::mysql::{OwnServer, is_mariadb};
use crate::rig::{Rig, wait_until};

const TABLES: &str = "CREATE TABLE parcel (id int PRIMARY KEY, v int, note json);
                      CREATE TABLE label (id int PRIMARY KEY, code int NOT NULL, v int)";

/// One test, since a server takes seconds to start.
#[test]
fn the_log_loses_and_repeats_nothing_whatever_befalls_it() {
    let _server = OwnServer::start();
    let rig = logged(TABLES, "public.*");
    says_what_it_lacks(&rig);
    let mut running = Running::start(&rig);
    visible_before_it_is_decoded(&mut running, 1);
    decoded_before_it_is_visible(&mut running, 2);
    if !is_mariadb() {
        rig.execute(
            "SET GLOBAL gtid_mode = ON_PERMISSIVE; SET GLOBAL gtid_mode = OFF_PERMISSIVE;
             SET GLOBAL gtid_mode = OFF",
        );
        running.settle();
        visible_before_it_is_decoded(&mut running, 3);
        decoded_before_it_is_visible(&mut running, 4);
    }
    prepared_long_before_it_commits(&mut running);
    gaps_are_swept(&mut running);
    lost_under_writes(&mut running);
    running.process.stop();
    rig.verify();
}

fn says_what_it_lacks(rig: &Rig) {
    let says = |remedy: &str| {
        let warnings = rig.report(&["check"], 0)["warnings"].to_string();
        assert!(warnings.contains(remedy), "{warnings}");
    };
    rig.execute("SET GLOBAL binlog_format = MIXED");
    says("set binlog_format = ROW");
    rig.execute("SET GLOBAL binlog_format = ROW; REVOKE REPLICATION SLAVE ON *.* FROM {name}");
    says("GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.*");
    rig.execute(GRANT);
    let cost = &rig.report(&["check"], 0)["tables"][0]["cost"];
    assert_eq!(cost["reads"], "changed_rows");
}

fn visible_before_it_is_decoded(running: &mut Running, id: u32) {
    let rig = running.rig;
    running.process.pause_at("before-decoding");
    running.process.pause_at("before-snapshot");
    running.process.wait_at("before-snapshot");
    rig.execute(&format!("INSERT INTO parcel (id) VALUES ({id})"));
    running
        .process
        .advance("before-snapshot", "behind-snapshot");
    running.process.pause_at("cycle-end");
    running.process.resume("behind-snapshot");
    running.process.resume("before-decoding");
    running.process.wait_at("cycle-end");
    assert_eq!(rig.history().last(), Some(&format!("c parcel {id}")));
    running.process.resume("cycle-end");
    running.has_found(&["parcel 1/0/0 keys"]);
}

/// The commit is in the log, and waits for a replica that never answers.
fn decoded_before_it_is_visible(running: &mut Running, id: u32) {
    let rig = running.rig;
    let setting = if is_mariadb() {
        "rpl_semi_sync_master"
    } else {
        let install = "INSTALL PLUGIN rpl_semi_sync_source SONAME 'semisync_source.so'";
        let _ = rig.connect().try_rows(install);
        "rpl_semi_sync_source"
    };
    rig.execute(&format!(
        "SET GLOBAL {setting}_wait_point = AFTER_SYNC; SET GLOBAL {setting}_timeout = 60000;
         SET GLOBAL {setting}_enabled = ON"
    ));
    let mut writer = rig.connect();
    let insert = format!("INSERT INTO parcel (id) VALUES ({id})");
    let commit = thread::spawn(move || writer.execute(&insert));
    rig.wait_for(
        "SELECT count(*) FROM information_schema.PROCESSLIST WHERE STATE LIKE '%semi-sync ACK%'",
    );
    running.has_found(&[]);
    rig.execute(&format!("SET GLOBAL {setting}_enabled = OFF"));
    commit.join().unwrap();
    running.has_found(&["parcel 1/0/0 keys"]);
}

fn prepared_long_before_it_commits(running: &mut Running) {
    let mut writer = running.rig.connect();
    writer.execute(
        "XA START 'a', 'B', 7; INSERT INTO parcel (id) VALUES (10); DELETE FROM parcel WHERE id = 1;
         XA END 'a', 'B', 7; XA PREPARE 'a', 'B', 7",
    );
    running.has_found(&[]);
    writer.execute("XA COMMIT 'a', 'B', 7");
    running.has_found(&["parcel 1/0/1 keys"]);
}

fn gaps_are_swept(running: &mut Running) {
    running.finds(
        "SET binlog_row_image = MINIMAL; UPDATE parcel SET v = 1, note = '[1, 2]' WHERE id = 2;
         UPDATE parcel SET id = 11 WHERE id = 10; SET binlog_row_image = FULL;
         FLUSH BINARY LOGS; CREATE DATABASE other; INSERT INTO label VALUES (1, 1, 0)",
        &["label 1/0/0 keys", "parcel 1/1/1 keys"],
    );
    running.finds(
        "SET binlog_format = STATEMENT; UPDATE label SET v = 1; SET binlog_format = ROW",
        &["label 0/1/0 sweep"],
    );
    running.finds(
        "TRUNCATE label; INSERT INTO label VALUES (2, 2, 0); UPDATE parcel SET v = 2 WHERE id = 2",
        &["label 1/0/1 sweep", "parcel 0/1/0 keys"],
    );
    // The key moves to another place, and the log has no word of that.
    running.finds(
        "SET sql_log_bin = 0; ALTER TABLE label MODIFY code int NOT NULL FIRST; SET sql_log_bin = 1;
         INSERT INTO label (id, code) VALUES (3, 30)",
        &["label 1/0/0 sweep"],
    );
    running.finds("DELETE FROM label WHERE id = 3", &["label 0/0/1 keys"]);
    running.finds(
        "CREATE TABLE other.scan (body longblob); INSERT INTO other.scan VALUES (REPEAT('x', 34e6));
         UPDATE label SET v = 5",
        &["label 0/1/0 sweep"],
    );
    running.process.wait_for_log("more than 32 MB");
    running.settle();
    if is_mariadb() {
        running.finds(
            "SET GLOBAL log_bin_compress = ON;
             UPDATE parcel SET note = JSON_ARRAY(REPEAT('a', 999)) WHERE id = 2;
             SET GLOBAL log_bin_compress = OFF",
            &["parcel 0/1/0 sweep"],
        );
    } else {
        running.finds(
            "SET binlog_transaction_compression = ON, binlog_row_value_options = PARTIAL_JSON;
             UPDATE parcel SET note = JSON_SET(note, '$[0]', 5) WHERE id = 2;
             SET binlog_transaction_compression = OFF, binlog_row_value_options = ''",
            &["parcel 0/1/0 keys"],
        );
    }
}

fn kill_stream(rig: &Rig) {
    let streams = "SELECT ID FROM information_schema.PROCESSLIST WHERE COMMAND = 'Binlog Dump'";
    for id in rig.column(streams) {
        // One that we have closed may end by itself.
        let _ = rig.connect().try_rows(&format!("KILL {id}"));
    }
    wait_until("no stream is left", || rig.column(streams).is_empty());
}

fn lost_under_writes(running: &mut Running) {
    let rig = running.rig;
    let mut writer = rig.connect();
    let is_done = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            for id in (100..2000).take_while(|_| !is_done.load(Relaxed)) {
                writer.execute(&format!(
                    "INSERT INTO parcel (id) VALUES ({id});
                     DELETE FROM parcel WHERE id = {id} - 20 AND id % 3 = 0; DO SLEEP(0.005)"
                ));
            }
        });
        running.between_cycles(|| kill_stream(rig));
        running.settle();
        running.between_cycles(|| {
            kill_stream(rig);
            rig.execute("FLUSH BINARY LOGS; PURGE BINARY LOGS BEFORE NOW() + INTERVAL 1 DAY");
        });
        running.settle();
        is_done.store(true, Relaxed);
    });
    running.settle();
    running.finds("UPDATE label SET v = 7", &["label 0/1/0 keys"]);
    running.process.wait_for_log("lost our place");

    // The server's own commits are gone from its history too, as after a restore.
    let reset = if is_mariadb() {
        "RESET MASTER"
    } else {
        "RESET BINARY LOGS AND GTIDS"
    };
    running.between_cycles(|| {
        if is_mariadb() {
            kill_stream(rig);
        }
        rig.execute(&format!("{reset}; UPDATE label SET v = 8"));
    });
    running.has_found(&["label 0/1/0 sweep"]);
    running.settle();
    running.finds("UPDATE label SET v = 9", &["label 0/1/0 keys"]);
}
