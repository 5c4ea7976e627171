//! A read never fills the lock table, which it shares with the application.

use crate::rig::Rig;
use crate::servers::Postgres;

/// 100 partitions of 5 indexes: 606 locks, where the server has 420.
const PARTITIONED: &str = "
    CREATE TABLE small (id int PRIMARY KEY);
    CREATE TABLE parcel (id int PRIMARY KEY, a int, b int, c int, d int) PARTITION BY LIST (id);
    CREATE INDEX ON parcel (a); CREATE INDEX ON parcel (b); CREATE INDEX ON parcel (c); CREATE INDEX ON parcel (d);
    CREATE VIEW inner_view AS TABLE parcel;
    CREATE VIEW shown AS TABLE inner_view;
    INSERT INTO small VALUES (1)";

#[test]
fn a_read_that_would_crowd_the_lock_table_is_refused_until_there_is_room() {
    let mut server = Postgres::new();
    server.configure("max_locks_per_transaction = 10\nmax_connections = 20");
    server.restart();
    let rig = Rig::on(server.servers(), PARTITIONED);
    for id in 0..100 {
        rig.execute(&format!(
            "CREATE TABLE part_{id} PARTITION OF parcel FOR VALUES IN ({id})"
        ));
    }
    rig.execute("INSERT INTO parcel VALUES (1)");

    for entry in [
        "{ name = 'public.*' }",
        "{ name = 'shown', key = ['id'] }",
        "{ name = 'asked', query = 'SELECT id FROM shown', key = ['id'] }",
    ] {
        rig.set_tables(entry);
        for command in [&["check"][..], &["run", "--once"], &["verify"], &["diff"]] {
            let outcome = rig.command(command);
            let said = outcome.stdout.clone() + &outcome.stderr;
            assert!(
                said.contains("raise max_locks_per_transaction from 10"),
                "{entry}, {command:?}: {said}"
            );
            outcome.fails(2, &[]);
        }
    }
    rig.set_tables("{ name = 'public.*', except = ['parcel', 'part_*'] }");
    rig.publishes(&["r small 1"]);

    server.configure("max_locks_per_transaction = 30");
    server.restart();
    rig.set_tables("{ name = 'public.*' }");
    rig.publishes(&["r parcel 1"]);
}
