//! Swaps and changes of partitions ignore snapshots here, and must never become deletes.

use crate::rig::Rig;

const PARCELS: &str = "
    CREATE TABLE parcel (id int PRIMARY KEY, note text)
        PARTITION BY RANGE (id) (PARTITION low VALUES LESS THAN (3), PARTITION high VALUES LESS THAN MAXVALUE);
    INSERT INTO parcel (id) VALUES (1), (2), (3);
    CREATE VIEW shown AS SELECT * FROM parcel;";

/// Each leaves the rows as they were, and can be repeated. Its first statements may run at any time, and its last needs the table.
const CHANGES: [(&str, &str); 3] = [
    (
        "DROP TABLE IF EXISTS _parcel_del; CREATE TABLE _parcel_gho LIKE parcel; INSERT INTO _parcel_gho SELECT * FROM parcel",
        "RENAME TABLE parcel TO _parcel_del, _parcel_gho TO parcel",
    ),
    (
        "CREATE TABLE IF NOT EXISTS spare (id int PRIMARY KEY, note text); REPLACE INTO spare (id) VALUES (3)",
        "ALTER TABLE parcel EXCHANGE PARTITION high WITH TABLE spare",
    ),
    (
        "",
        "ALTER TABLE parcel REORGANIZE PARTITION low, high INTO
             (PARTITION low VALUES LESS THAN (2), PARTITION high VALUES LESS THAN MAXVALUE)",
    ),
];

const ENTRIES: [&str; 3] = [
    "{ name = '*' }",
    "{ name = 'shown', key = ['id'] }",
    "{ name = 'asked', key = ['id'], query = 'SELECT * FROM parcel' }",
];

#[test]
fn a_change_before_the_locks_is_seen_whole_and_one_after_them_makes_the_read_start_again() {
    for ((prepare, change), entry) in CHANGES
        .into_iter()
        .zip(ENTRIES)
        .chain([(CHANGES[0], ENTRIES[1])])
    {
        let rig = Rig::mysql(PARCELS).with_tables(entry).loaded();
        for point in ["after-locks", "before-locks"] {
            let racing = rig.run_once_until(point);
            rig.execute(prepare);
            rig.execute(change);
            assert_eq!(
                racing.finish_from(point).audit().events(),
                0,
                "{change} at {point}"
            );
        }
    }
}

#[test]
fn a_table_that_another_session_has_locked_is_held_while_the_others_go_on() {
    let rig = Rig::mysql(&format!(
        "{PARCELS} CREATE TABLE shelf (id int PRIMARY KEY)"
    ))
    .with("on_table_error = 'hold'")
    .loaded();
    let mut locker = rig.connect();
    locker.execute("LOCK TABLES parcel WRITE; DELETE FROM parcel WHERE id = 1");
    rig.execute("INSERT INTO shelf VALUES (1)");
    let mut connector = rig.start();
    connector.wait_until("the shelf is published", |_| {
        rig.history().contains(&"c shelf 1".to_owned())
    });
    locker.execute("UNLOCK TABLES");
    connector.wait_until("the parcel is published", |_| {
        rig.history().contains(&"d parcel 1".to_owned())
    });
    connector.stop().says(&["public.parcel"]);
    rig.verify();
}

#[test]
fn columns_come_and_go_and_a_killed_connection_loses_nothing() {
    let rig = Rig::mysql(PARCELS).loaded();
    let mut connector = rig.start();
    rig.execute("ALTER TABLE parcel ADD kg int DEFAULT 5, ADD hidden int DEFAULT 6 INVISIBLE");
    connector.wait_for_fresh_cycle();
    for id in rig.column("SELECT ID FROM information_schema.PROCESSLIST WHERE USER = '{name}'") {
        rig.execute(&format!("KILL {id}"));
    }
    rig.execute("ALTER TABLE parcel DROP note; INSERT INTO parcel VALUES (4, 7)");
    connector.wait_until("the new row arrives", |_| {
        rig.history().contains(&"c parcel 4".to_owned())
    });
    connector.stop();
    assert_eq!(rig.verify().pop().unwrap().after()["hidden"], 6);
}

#[test]
fn what_cannot_be_read_at_one_instant_or_at_all_is_refused_by_name() {
    let rig = Rig::mysql(&format!(
        "{PARCELS} CREATE TABLE visits (id int PRIMARY KEY) ENGINE = MyISAM"
    ));
    rig.run_fails(2, &["public.visits", "MyISAM", "ENGINE = InnoDB"]);
    let rig = rig.with_tables("{ name = 'parcel' }").loaded();
    rig.execute("REVOKE SELECT ON {name}db.* FROM {name}; GRANT INSERT ON parcel TO {name}");
    rig.run_fails(1, &["public.parcel", "GRANT SELECT"]);
    rig.execute("GRANT SELECT ON parcel TO {name}");
    rig.set_tables("{ name = 'parcel', where = 'id = 1) OR (true' }");
    rig.run_fails(2, &["public.parcel", "syntax"]);
    assert_eq!(rig.events().len(), 3);
}

#[test]
fn a_read_that_fails_after_its_first_rows_publishes_nothing() {
    let rig = Rig::mysql(&format!(
        "{PARCELS} CREATE TABLE label (parcel int, text text); INSERT INTO label VALUES (3, 'first');
         CREATE VIEW labelled AS SELECT id, (SELECT text FROM label WHERE parcel = id) AS text FROM parcel"
    ));
    let rig = rig
        .with_tables("{ name = 'labelled', key = ['id'] }")
        .loaded();
    rig.execute("INSERT INTO label VALUES (3, 'second')");
    rig.run_fails(1, &["public.labelled", "more than 1 row"]);
    assert_eq!(rig.events().len(), 3);
}

#[test]
fn a_paused_table_is_not_locked_so_its_migration_need_not_wait() {
    let rig = Rig::mysql(&format!(
        "{PARCELS} CREATE TABLE shelf (id int PRIMARY KEY); INSERT INTO shelf VALUES (1)"
    ))
    .loaded();
    rig.command(&["pause", "parcel"]).succeeds();
    let mut connector = rig.start();
    connector.wait_for_fresh_cycle();
    connector.pause_at("after-snapshot");
    connector.wait_at("after-snapshot");
    rig.execute("SET lock_wait_timeout = 5; ALTER TABLE parcel ADD kg int DEFAULT 5");
    connector.resume("after-snapshot");
    rig.command(&["resume", "parcel"]).succeeds();
    connector.wait_until("the new column arrives", |_| rig.events().len() == 7);
    connector.stop();
    rig.verify();
}
