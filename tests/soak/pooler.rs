//! PgBouncer in transaction mode, where each transaction may get another server connection.

use std::sync::mpsc::{self, TryRecvError};
use std::thread;

use postgres::{Client, NoTls, SimpleQueryMessage};

use crate::rig::Rig;
use crate::rig::shop::{self, Writers};
use crate::servers::PgBouncer;

const CYCLES: usize = 50;
/// Keeps a server connection for a moment, and lists what others have left on it.
const LEFTOVERS: &str = "
    SELECT name FROM pg_settings WHERE source = 'session' AND setting IS DISTINCT FROM reset_val
        AND name NOT IN ('application_name', 'client_encoding') -- PgBouncer sets these itself.
    UNION ALL SELECT statement FROM pg_prepared_statements;
    DO 'BEGIN PERFORM pg_sleep(0.02); END'";

#[test]
fn fifty_cycles_share_a_pool_of_two_and_leave_nothing_in_it() {
    let rig = Rig::mixed_shop("0s");
    let pooler = PgBouncer::before(&rig);
    let url = rig.reader_url_at(&pooler.address);
    rig.configure(&format!("source.url = '{url}'"));
    let writers = Writers::start(&rig, 1, shop::seed());

    let (done, is_done) = mpsc::channel::<()>();
    let mut neighbour = Client::connect(&url, NoTls).unwrap();
    let neighbour = thread::spawn(move || {
        while is_done.try_recv() == Err(TryRecvError::Empty) {
            for message in neighbour.simple_query(LEFTOVERS).unwrap() {
                assert!(
                    !matches!(message, SimpleQueryMessage::Row(_)),
                    "left in the pool: {message:?}"
                );
            }
        }
    });

    let mut connector = rig.start();
    for _ in 0..CYCLES {
        writers.wait_for_commits(1);
        connector.wait_for_fresh_cycle();
    }
    writers.stop();
    connector.wait_for_fresh_cycle();
    let log = connector.stop().stderr;
    drop(done);
    neighbour.join().unwrap();

    assert!(!log.contains("WARN"), "{log}");
    rig.verify();
    assert_eq!(
        rig.value("SELECT count(*) FROM invoice WHERE NOT synced"),
        "0"
    );
}

#[test]
fn further_connections_use_what_the_pool_has_and_say_so_if_that_is_one() {
    for size in [1, 2] {
        let rig = Rig::new(
            "CREATE TABLE crate (id int PRIMARY KEY, padding text DEFAULT repeat('.', 1000));
             INSERT INTO crate SELECT generate_series(1, 3000);",
        );
        let pooler = PgBouncer::with_pool_of(size, &rig);
        rig.configure(&format!(
            "source.url = '{}'\nsource.connections = 4",
            rig.reader_url_at(&pooler.address)
        ));
        let log = rig.run_once().log;
        assert_eq!(
            log.contains("source.connections = 4, but one is used"),
            size == 1,
            "{log}"
        );
        assert_eq!(rig.verify().len(), 3000);
    }
}
