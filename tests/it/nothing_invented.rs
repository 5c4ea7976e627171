//! A read that fails, or only looks complete, never becomes deletes.

use crate::fixtures::PARCEL;
use crate::rig::Rig;

const VIEW: &str = "CREATE VIEW shown AS TABLE parcel;";
const TRUNCATE: &str = "CREATE TEMP TABLE kept AS TABLE parcel; TRUNCATE parcel; INSERT INTO parcel TABLE kept";
const REWRITE: &str = "ALTER TABLE parcel ADD filler float8 DEFAULT random(); ALTER TABLE parcel DROP filler";

/// Parcels 1 and 2 in partition `low` and 3 in `high`; parcel 4 waits in `spare`.
const PARTITIONED: &str = "
    CREATE TABLE parcel (id int PRIMARY KEY, note text) PARTITION BY LIST (id);
    CREATE TABLE low PARTITION OF parcel FOR VALUES IN (1, 2);
    CREATE TABLE high PARTITION OF parcel FOR VALUES IN (3);
    CREATE TABLE spare (LIKE parcel);
    INSERT INTO parcel VALUES (1), (2), (3);
    INSERT INTO spare VALUES (4);";
const ATTACH: &str = "ALTER TABLE parcel ATTACH PARTITION spare FOR VALUES IN (4)";
const DETACH: &str = "ALTER TABLE parcel DETACH PARTITION high";

/// Commits `change` between a cycle's snapshot and its read of `relation`, together with an update
/// of parcel 2. The cycle must show the state before that commit, or the state after it.
#[track_caller]
fn race(schema: &str, relation: &str, change: &str, effects: &[(char, i32)]) {
    let rig = Rig::new(schema).with_tables(&format!("{{ name = '{relation}', key = ['id'] }}")).loaded();
    rig.execute("UPDATE parcel SET note = 'before the snapshot' WHERE id = 1");
    let racing = rig.run_once_until("after-snapshot");
    rig.execute(&format!("UPDATE parcel SET note = 'after the snapshot' WHERE id = 2; {change}"));
    let mut changes = rig.changes_of(&racing.finish_from("after-snapshot").audit());

    let mut after: Vec<_> =
        ([('u', 1), ('u', 2)].iter().chain(effects)).map(|(op, id)| format!("{op} {relation} {id}")).collect();
    after.sort_unstable();
    changes.sort_unstable();
    let shows_before = changes.iter().all(|change| *change == format!("u {relation} 1"));
    assert!(shows_before || changes == after, "no snapshot looked like {changes:?}");

    rig.run_once();
    assert_eq!(rig.verify().len(), 3 + after.len());
}

#[test]
fn truncate_after_the_snapshot() {
    race(PARCEL, "parcel", TRUNCATE, &[]);
}

#[test]
fn truncate_under_a_view() {
    race(&format!("{PARCEL} {VIEW}"), "shown", TRUNCATE, &[]);
}

#[test]
fn truncate_of_one_partition() {
    race(PARTITIONED, "parcel", "TRUNCATE high; INSERT INTO high VALUES (3)", &[]);
}

#[test]
fn rewrite_after_the_snapshot() {
    race(PARCEL, "parcel", REWRITE, &[]);
}

#[test]
fn rewrite_under_a_view() {
    race(&format!("{PARCEL} {VIEW}"), "shown", REWRITE, &[]);
}

const COPY_AND_SWAP: &str = "
    CREATE TABLE fresh (LIKE parcel INCLUDING ALL); INSERT INTO fresh TABLE parcel;
    ALTER TABLE parcel RENAME TO retired; ALTER TABLE fresh RENAME TO parcel;";

#[test]
fn rename_swap_after_the_snapshot() {
    race(PARCEL, "parcel", COPY_AND_SWAP, &[]);
}

#[test]
fn rename_swap_under_a_view() {
    let change = format!("{COPY_AND_SWAP} CREATE OR REPLACE VIEW shown AS TABLE parcel");
    race(&format!("{PARCEL} {VIEW}"), "shown", &change, &[]);
}

#[test]
fn rename_swap_with_a_table_that_the_snapshot_knows_as_empty() {
    let (create, swap) = COPY_AND_SWAP.split_once(';').unwrap();
    race(&format!("{PARCEL} {create}"), "parcel", swap, &[]);
}

#[test]
fn refresh_after_the_snapshot() {
    let schema = format!("{PARCEL} CREATE MATERIALIZED VIEW stored AS TABLE parcel;");
    race(&schema, "stored", "REFRESH MATERIALIZED VIEW stored", &[]);
}

#[test]
fn refresh_under_a_view() {
    let schema = format!("{PARCEL} CREATE MATERIALIZED VIEW stored AS TABLE parcel; CREATE VIEW shown AS TABLE stored");
    race(&schema, "shown", "REFRESH MATERIALIZED VIEW stored", &[]);
}

#[test]
fn attach_after_the_snapshot() {
    race(PARTITIONED, "parcel", ATTACH, &[('c', 4)]);
}

#[test]
fn attach_under_a_view() {
    race(&format!("{PARTITIONED} {VIEW}"), "shown", ATTACH, &[('c', 4)]);
}

#[test]
fn detach_after_the_snapshot() {
    race(PARTITIONED, "parcel", DETACH, &[('d', 3)]);
}

#[test]
fn detach_under_a_view() {
    race(&format!("{PARTITIONED} {VIEW}"), "shown", DETACH, &[('d', 3)]);
}

#[test]
fn a_partition_replaced_under_a_view() {
    let change =
        "DROP TABLE high; CREATE TABLE high PARTITION OF parcel FOR VALUES IN (3); INSERT INTO high VALUES (3)";
    race(&format!("{PARTITIONED} {VIEW}"), "shown", change, &[]);
}

/// Parcels 1 and 2 are the parent's own, and 3 is a grandchild's; parcel 4 waits in `spare`.
const INHERITED: &str = "
    CREATE TABLE parcel (id int PRIMARY KEY, note text);
    CREATE TABLE child () INHERITS (parcel);
    CREATE TABLE grandchild () INHERITS (child);
    CREATE TABLE spare (LIKE parcel);
    INSERT INTO parcel VALUES (1), (2);
    INSERT INTO grandchild VALUES (3);
    INSERT INTO spare VALUES (4);";

#[test]
fn a_child_dropped_after_the_snapshot_with_its_rows_moved_up() {
    race(INHERITED, "parcel", "INSERT INTO parcel TABLE child; DROP TABLE child CASCADE", &[]);
}

#[test]
fn a_grandchild_dropped_under_a_view() {
    race(&format!("{INHERITED} {VIEW}"), "shown", "INSERT INTO parcel TABLE grandchild; DROP TABLE grandchild", &[]);
}

#[test]
fn no_inherit_after_the_snapshot() {
    race(INHERITED, "parcel", "ALTER TABLE grandchild NO INHERIT child", &[('d', 3)]);
}

#[test]
fn inherit_under_a_view() {
    race(&format!("{INHERITED} {VIEW}"), "shown", "ALTER TABLE spare INHERIT child", &[('c', 4)]);
}

#[test]
fn a_change_of_inheritance_that_was_rolled_back_holds_up_no_read() {
    let rig = Rig::new(INHERITED).with_tables("{ name = 'parcel' }");
    let racing = rig.run_once_until("after-snapshot");
    rig.begin("DROP TABLE grandchild; ALTER TABLE spare INHERIT child").rollback();
    let audit = racing.finish_from("after-snapshot").audit();
    assert_eq!(audit.events(), 3);
    assert!(!audit.log.contains("discarded"), "{}", audit.log);
}

#[test]
fn a_connection_lost_in_the_middle_of_a_read_publishes_nothing() {
    // Far more bytes than the sockets hold, so the server is still sending when it is ended.
    let rig = Rig::new(&format!(
        "{PARCEL} INSERT INTO parcel SELECT n, repeat('x', 20000) FROM generate_series(4, 1000) n; {VIEW}"
    ));
    let rig = rig.with_tables("{ name = 'shown', key = ['id'] }").loaded();
    rig.execute("UPDATE parcel SET note = 'new' WHERE id = 1");

    let mut connector = rig.launch(&["run"]).pause_at("mid-read").spawn();
    connector.wait_at("mid-read");
    let ended = rig.column("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = '{name}'");
    assert!(!ended.is_empty());
    connector.advance("mid-read", "before-snapshot");
    assert_eq!(rig.records("{name}.transaction").len(), 2, "only the load has a BEGIN and an END");

    connector.advance("before-snapshot", "cycle-end");
    connector.stop();
    assert_eq!(rig.history()[1000..], ["u shown 1"]);
}

#[test]
fn lost_access_is_an_error_and_not_an_empty_table() {
    let rig = Rig::parcels();
    rig.execute("REVOKE SELECT ON parcel FROM {name}");
    rig.run_gives_up(&["public.parcel", "GRANT SELECT"]);
    rig.execute("GRANT SELECT ON parcel TO {name}; ALTER TABLE parcel ENABLE ROW LEVEL SECURITY");
    rig.run_gives_up(&["public.parcel", "row-level security"]);
    rig.execute("ALTER ROLE {name} BYPASSRLS");
    assert_eq!(rig.settles().len(), 3);
}

#[test]
fn a_named_table_that_is_dropped_gives_an_error_and_no_deletes() {
    let rig = Rig::new(PARCEL).with_tables("{ name = 'parcel' }").loaded();
    rig.execute("ALTER TABLE parcel RENAME TO aside");
    rig.run_fails(2, &["public.parcel"]);
    rig.execute("ALTER TABLE aside RENAME TO parcel");
    assert_eq!(rig.settles().len(), 3);
}

#[test]
fn one_failed_read_holds_back_every_table() {
    let rig = Rig::new(&format!("{PARCEL} CREATE VIEW ratio AS SELECT id, 10 / (id - 4) AS value FROM parcel"));
    let rig = rig.with_tables("{ name = 'parcel' }, { name = 'ratio', key = ['id'] }").loaded();
    rig.execute("INSERT INTO parcel (id) VALUES (4), (5)");
    rig.run_gives_up(&["public.ratio", "division by zero"]);
    assert_eq!(rig.events().len(), 6);

    rig.execute("DELETE FROM parcel WHERE id = 4");
    rig.publishes(&["c parcel 5", "c ratio 5"]);
    rig.verify();
}

#[test]
fn max_deletes_holds_the_whole_cycle_until_the_rows_return() {
    let rig = Rig::parcels().with_tables("{ name = 'parcel', max_deletes = '50%' }");
    rig.execute("CREATE TEMP TABLE kept AS TABLE parcel; TRUNCATE parcel; INSERT INTO parcel (id) VALUES (4)");
    let mut connector = rig.start();
    connector.wait_for_log("allow-deletes");
    assert_eq!(rig.events().len(), 3);

    rig.execute("INSERT INTO parcel SELECT * FROM kept WHERE id > 1");
    connector.wait_for_fresh_cycle();
    connector.stop().says(&["public.parcel", "max_deletes"]);
    assert_eq!(rig.history()[3..], ["d parcel 1", "c parcel 4"]);
    rig.verify();
}

#[test]
fn allow_deletes_passes_the_guard_once() {
    let rig = Rig::new(&format!("{PARCEL} INSERT INTO parcel (id) VALUES (4), (5), (6)"));
    let rig = rig.with_tables("{ name = 'parcel', max_deletes = 1 }").loaded();
    rig.execute("DELETE FROM parcel WHERE id = 1");
    rig.publishes(&["d parcel 1"]);

    rig.execute("DELETE FROM parcel WHERE id IN (2, 3)");
    rig.run_gives_up(&["public.parcel", "max_deletes", "allow-deletes"]);
    rig.command(&["allow-deletes", "parcel"]).succeeds();
    rig.publishes(&["d parcel 2", "d parcel 3"]);

    rig.execute("DELETE FROM parcel WHERE id IN (4, 5)");
    rig.remove_state_dir();
    let mut connector = rig.start();
    connector.wait_for_log("allow-deletes");
    rig.command(&["allow-deletes", "public.parcel"]).succeeds();
    connector.wait_until("the deletes pass", |_| rig.events().len() == 11);
    connector.stop();
    rig.verify();
}
