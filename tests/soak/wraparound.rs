//! Rows carry 32 bits of a transaction's id, and the counter comes round.

use crate::rig::Rig;
use crate::servers::Postgres;

const WRAP: u64 = 1 << 32;
const ROWS: i64 = 100;

fn parcels(postgres: &Postgres) -> Rig {
    Rig::on(
        postgres.servers(),
        &format!(
            "CREATE TABLE parcel (id int PRIMARY KEY, note text);
             INSERT INTO parcel SELECT n, 'parcel' FROM generate_series(1, {ROWS}) n"
        ),
    )
}

fn jump_to_just_before_the_wrap(postgres: &mut Postgres) {
    // Automatic analysis would take ids at times of its own.
    postgres.configure("autovacuum = off");
    for next in [1_500_000_000, 3_000_000_000, u32::MAX - 500] {
        postgres.jump_to_transaction(next);
    }
}

#[test]
fn every_update_across_the_wrap_arrives_once() {
    let mut postgres = Postgres::new();
    let rig = parcels(&postgres);
    let frozen: u64 = rig
        .value("SELECT xmin FROM parcel LIMIT 1")
        .parse()
        .unwrap();
    jump_to_just_before_the_wrap(&mut postgres);
    postgres.count_up_to(WRAP - 5);
    let rig = rig.loaded();

    // This one begins before the wrap and commits after it, so the cycle that finds it reads a range with the wrap inside.
    let late = rig.begin("UPDATE parcel SET note = 'late' WHERE id = 50");
    assert!(postgres.next_transaction() < WRAP);
    for id in 1..=8 {
        rig.execute(&format!("UPDATE parcel SET note = 'new' WHERE id = {id}"));
        let audit = rig.publishes(&[&format!("u parcel {id}")]);
        assert_eq!(
            audit.table("parcel")["rows_read"],
            1,
            "a transaction that is still open widens no read"
        );
    }
    assert!(postgres.next_transaction() > WRAP);
    late.commit();
    let audit = rig.publishes(&["u parcel 50"]);
    assert_eq!(
        audit.table("parcel")["rows_read"],
        9,
        "the shortcut reads just the rows written since `late` began"
    );

    // The frozen rows still show their first id. When it comes round they look new, and must neither repeat nor hide a delete.
    postgres.count_up_to(WRAP + frozen);
    rig.execute("UPDATE parcel SET note = 'twin' WHERE id = 60; DELETE FROM parcel WHERE id = 61");
    assert_eq!(
        rig.value("SELECT count(DISTINCT xmin::text) FROM parcel WHERE id IN (60, 62)"),
        "1"
    );
    rig.publishes(&["u parcel 60", "d parcel 61"]);
    rig.settles();
}

#[test]
fn a_first_load_after_the_wrap_has_the_old_frozen_rows() {
    let mut postgres = Postgres::new();
    let rig = parcels(&postgres);
    jump_to_just_before_the_wrap(&mut postgres);
    rig.execute("INSERT INTO parcel VALUES (-1, 'before the wrap')");
    postgres.count_up_to(WRAP + 10);
    rig.execute("INSERT INTO parcel VALUES (-2, 'after the wrap')");

    assert_eq!(rig.run_once().changes("parcel"), [ROWS + 2, 0, 0]);
    rig.settles();
}
