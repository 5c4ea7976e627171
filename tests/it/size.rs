//! Many partitions. `tests/soak` has the same with thousands.

use crate::rig::Rig;

#[test]
fn many_partitions_are_read_without_a_silence() {
    let source = Rig::new(
        "CREATE TABLE item (id int PRIMARY KEY); INSERT INTO item SELECT generate_series(1, 1000)",
    );
    let (source, target) = (source.with("kafka.partitions = 300").loaded(), Rig::new(""));
    source.remove_state_dir();
    assert_eq!(
        source
            .command(&["run", "--once", "--json", "--timeout", "5s"])
            .audit()
            .events(),
        0
    );
    source.command(&["verify", "--timeout", "5s"]).succeeds();
    assert_eq!(source.apply(&target, &["--timeout", "5s"]), [1, 1000]);
}

#[test]
fn check_passes_for_more_partitions_than_one_request_may_create() {
    let tables: String = (0..12)
        .map(|n| format!("CREATE TABLE t{n} (id int PRIMARY KEY);"))
        .collect();
    Rig::new(&tables)
        .with("kafka.partitions = 1000")
        .command(&["check"])
        .succeeds();
}

/// From 100 tables on, a running connector reuses their description.
#[test]
fn a_change_to_one_of_many_tables_is_seen_by_the_next_cycle() {
    let tables: String = (0..100)
        .map(|n| format!("CREATE TABLE t{n} (id int PRIMARY KEY);"))
        .collect();
    let rig = Rig::new(&tables)
        .with("interval = '10ms'\nstream = [{ topic = '{name}.all', tables = ['*'] }]");
    let mut process = rig.start();
    let mut cycle = |statement: &str| {
        rig.execute(statement);
        process.wait_for_fresh_cycle();
        rig.verify().len()
    };
    assert_eq!(
        [1, 2, 3].map(|id| cycle(&format!("INSERT INTO t7 VALUES ({id})"))),
        [1, 2, 3]
    );
    assert_eq!(cycle("ALTER TABLE t7 ADD size int DEFAULT 5"), 6);
    assert_eq!(cycle("TRUNCATE t7"), 9);
}
