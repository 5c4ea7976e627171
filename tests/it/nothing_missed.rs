//! Folding a table's events gives the table, whatever the method.

use crate::fixtures::{Method, find};
use crate::rig::{Case, matrix, series, shop};

matrix!(a_shop_is_loaded_and_followed_with_select_alone: postgres, mysql, sqlserver, json, flat);
fn a_shop_is_loaded_and_followed_with_select_alone(case: Case) {
    let rig = case.shop();
    assert_eq!(rig.run_once().events(), shop::ROWS);
    assert!(rig.verify().iter().all(|event| event.op == 'r'));

    rig.execute(
        "INSERT INTO customer (id, name, referred_by) VALUES (11, 'new', 1);
         INSERT INTO orders (id, customer_id, status) VALUES (21, 11, 'new');
         UPDATE order_line SET order_id = 21 WHERE id = 1;
         DELETE FROM orders WHERE id = 3",
    );
    rig.publishes(&[
        "c customer 11",
        "c orders 21",
        "u order_line 1",
        "d orders 3",
        "d invoice 3",
        "d order_line 2",
        "d order_line 22",
        "d order_line 42",
    ]);
    rig.settles();
}

matrix!(events_are_net_changes: flat_json, mysql, sqlserver);
fn events_are_net_changes(case: Case) {
    let rig = case.parcels();
    rig.execute("UPDATE parcel SET note = note");
    rig.execute("UPDATE parcel SET note = 'for a moment' WHERE id = 1");
    rig.execute("UPDATE parcel SET note = 'parcel 1' WHERE id = 1");
    rig.execute("INSERT INTO parcel (id) VALUES (4)");
    rig.execute("DELETE FROM parcel WHERE id = 4");
    rig.publishes(&[]);

    rig.execute(
        "UPDATE parcel SET note = NULL WHERE id = 1; UPDATE parcel SET note = '' WHERE id = 2",
    );
    rig.publishes(&["u parcel 1", "u parcel 2"]);
    rig.verify();
}

matrix!(a_table_that_starts_empty_or_is_emptied: postgres, mysql, sqlserver);
fn a_table_that_starts_empty_or_is_emptied(case: Case) {
    let rig = case.parcels_and("DELETE FROM parcel");
    rig.publishes(&[]);
    rig.execute("INSERT INTO parcel (id) VALUES (1), (2)");
    rig.publishes(&["c parcel 1", "c parcel 2"]);
    rig.execute("TRUNCATE TABLE parcel");
    rig.publishes(&["d parcel 1", "d parcel 2"]);
    rig.execute("INSERT INTO parcel (id) VALUES (2)");
    rig.publishes(&["c parcel 2"]);
    rig.verify();
}

matrix!(a_row_updated_during_the_read_arrives_in_the_next_cycle: postgres, mysql, sqlserver);
fn a_row_updated_during_the_read_arrives_in_the_next_cycle(case: Case) {
    let rig = case.parcels_and(&format!(
        "INSERT INTO parcel (id) SELECT n FROM {}",
        series(4, 1000)
    ));
    let reading = rig.run_once_until("mid-read");
    rig.execute("UPDATE parcel SET note = 'moved' WHERE id = 1");
    assert_eq!(reading.finish_from("mid-read").audit().events(), 1000);

    rig.publishes(&["u parcel 1"]);
    assert_eq!(
        find(&rig.verify(), "r parcel 1").after()["note"],
        "parcel 1"
    );
}

matrix!(a_new_key_is_a_delete_and_a_create: postgres(*), mysql(snapshot, tracker), sqlserver(*));
fn a_new_key_is_a_delete_and_a_create(case: Case, method: Method) {
    // These two cannot see deletes; the others must need no sweep.
    let is_blind = matches!(method, Method::Timestamp | Method::Flag);
    let rig = case.parcels_under(method, if is_blind { "0s" } else { "never" });
    rig.execute("DELETE FROM parcel WHERE id = 2; UPDATE parcel SET id = 900 WHERE id = 3");
    rig.publishes(&["d parcel 2", "d parcel 3", "c parcel 900"]);
    rig.settles();
}

matrix!(a_row_that_goes_a_b_a_gives_three_events: postgres(*), mysql(timestamp, flag), sqlserver(*));
fn a_row_that_goes_a_b_a_gives_three_events(case: Case, method: Method) {
    let rig = case.parcels_under(method, "never");
    for note in ["A", "B", "A"] {
        rig.execute(&format!("UPDATE parcel SET note = '{note}' WHERE id = 1"));
        // A fixed stamp makes the first and the third image equal in every byte.
        rig.execute("UPDATE parcel SET changed = '2037-01-01' WHERE id = 1");
        rig.publishes(&["u parcel 1"]);
    }
    let events = rig.verify();
    assert_eq!(events[3].after(), events[5].after());
}

matrix!(a_transaction_that_commits_after_a_later_one_arrives_once: postgres(*), mysql(*), sqlserver(*));
fn a_transaction_that_commits_after_a_later_one_arrives_once(case: Case, method: Method) {
    let rig = case.parcels_under(method, "never");
    let slow = rig.begin("INSERT INTO parcel (id) VALUES (4)");
    rig.begin("INSERT INTO parcel (id) VALUES (5)").rollback();
    rig.execute("INSERT INTO parcel (id) VALUES (6)");
    rig.publishes(&["c parcel 6"]);
    slow.commit();
    rig.publishes(&["c parcel 4"]);
    rig.settles();
}

matrix!(the_method_can_change_between_runs: json, mysql, sqlserver);
fn the_method_can_change_between_runs(case: Case) {
    use Method::{Flag, Snapshot, Timestamp, Tracker};
    let rig = case.parcels_under(Snapshot, "never");
    // Only PostgreSQL lets a session write past the tracker's triggers.
    let past_triggers = if rig.is_postgres() {
        "SET LOCAL session_replication_role = replica;"
    } else {
        ""
    };
    for (method, id) in [Timestamp, Tracker, Flag, Tracker, Timestamp, Flag, Snapshot]
        .into_iter()
        .zip(4..)
    {
        // No stamp or flag points at this row, so only a full comparison finds it.
        rig.execute(&format!(
            "{past_triggers} INSERT INTO parcel VALUES ({id}, 'between methods', '2020-01-01', '1')"
        ));
        rig.capture(&[("parcel", method)], "never");
        rig.publishes(&[&format!("c parcel {id}")]);
    }
    rig.settles();
}
