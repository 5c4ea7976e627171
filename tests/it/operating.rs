//! An operator's day: is it well, repeat these rows, what happened to that one, and erase this person.

use std::fs;

use crate::fixtures::{PARCEL, PARCEL_TOPIC, files_in};
use crate::rig::{Rig, wait_until};

#[track_caller]
fn has_problem(rig: &Rig, options: &[&str], fact: &str) {
    let problems =
        rig.report(&[&["status", "--check"], options].concat(), 1)["problems"].to_string();
    assert!(problems.contains(fact), "{problems}");
}

#[test]
fn check_and_status_fail_while_the_connector_is_stopped_on_an_error() {
    let rig = Rig::new("CREATE TABLE part (id int PRIMARY KEY, price numeric(5, 2)); INSERT INTO part VALUES (1, 1)")
        .loaded();
    let troubles = [
        (
            "UPDATE part SET price = 'NaN'",
            "price",
            "UPDATE part SET price = 2",
        ),
        (
            "ALTER TABLE part ALTER id TYPE bigint",
            "resync",
            "ALTER TABLE part ALTER id TYPE int",
        ),
        (
            "ALTER TABLE part ALTER price TYPE numeric(5, 3)",
            "--accept-schema",
            "ALTER TABLE part ALTER price TYPE numeric(5, 2)",
        ),
    ];
    for (trouble, fact, repair) in troubles {
        rig.execute(trouble);
        rig.run_fails(1, &[fact]);
        has_problem(&rig, &[], fact);
        let report = rig.command(&["check"]).fails(1, &[]).stdout;
        assert!(report.contains(fact), "{report}");

        rig.execute(repair);
        rig.command(&["check"]).succeeds();
        rig.run_once();
        rig.report(&["status", "--check"], 0);
    }
}

#[test]
fn status_check_fails_before_the_first_cycle_when_lagging_and_when_stopped() {
    let rig = Rig::new(PARCEL);
    has_problem(&rig, &[], "not finished a cycle");
    let mut connector = rig.start();
    connector.wait_for_fresh_cycle();
    rig.report(&["status", "--check"], 0);
    has_problem(&rig, &["--max-lag", "1ms"], "old");
    connector.stop();
    wait_until("its session in the group has expired", || {
        rig.report(&["status"], 0)["replicas"] == 0
    });
    has_problem(&rig, &[], "has stopped");
}

#[test]
fn resync_where_repeats_some_rows_once_and_hides_no_change() {
    let rig = Rig::parcels();
    rig.command(&[
        "resync",
        "parcel",
        "--where",
        "id >= 2 AND note LIKE 'parcel%'",
    ])
    .succeeds();
    rig.execute("UPDATE parcel SET note = 'new' WHERE id = 1");
    rig.publishes(&["u parcel 1", "r parcel 2", "r parcel 3"]);
    rig.settles();

    for wrong in ["no_such_column = 1", "true); DELETE FROM parcel; --"] {
        assert!(
            !rig.command(&["resync", "parcel", "--where", wrong])
                .status
                .success(),
            "{wrong}"
        );
    }
    rig.publishes(&[]);
}

#[test]
fn tail_key_shows_one_rows_history() {
    let rig = Rig::parcels();
    rig.cycle("UPDATE parcel SET note = 'new'");
    rig.cycle("DELETE FROM parcel WHERE id = 2");
    for key in ["2", "id=2", r#"{"id": 2}"#] {
        let lines = rig
            .command(&["tail", "--once", "--table", "parcel", "--key", key])
            .succeeds()
            .json_lines();
        assert!(lines.iter().all(|line| line["key"]["id"] == 2), "{lines:?}");
        assert_eq!(
            lines
                .iter()
                .filter_map(|line| line["value"]["op"].as_str())
                .collect::<String>(),
            "rud"
        );
    }
}

/// The steps are those of "Erasing a person's data" in `docs/operations.md`.
#[test]
fn a_persons_data_is_erased_from_topics_state_and_targets() {
    const PERSON: &str = "ada@example.org";
    let (rig, replica, history) = (Rig::parcels(), Rig::new(""), Rig::new(""));
    let topic = rig.expand(PARCEL_TOPIC);
    let follow = || {
        [
            rig.apply(&replica, &[]),
            rig.apply(&history, &["--history"]),
        ]
    };
    let holds = |bytes: &[u8]| {
        bytes
            .windows(PERSON.len())
            .any(|window| window == PERSON.as_bytes())
    };
    let in_kafka = || {
        rig.kafka
            .read(|topic| topic.contains(&rig.name))
            .iter()
            .flat_map(|record| &record.value)
            .any(|it| holds(it))
    };
    let in_state = || {
        files_in(&rig.state_dir())
            .iter()
            .any(|file| holds(&fs::read(file).unwrap()))
    };
    let in_targets = || {
        [replica.dump("parcel"), history.dump("parcel_history")]
            .map(|rows| rows.concat().contains(PERSON))
    };
    rig.cycle(&format!("UPDATE parcel SET note = '{PERSON}' WHERE id = 2"));
    follow();
    assert_eq!(
        (in_kafka(), in_state(), in_targets()),
        (true, true, [true; 2])
    );

    rig.cycle("DELETE FROM parcel WHERE id = 2");
    follow();
    history.execute("DELETE FROM parcel_history WHERE id = 2");

    let settings = [
        ("cleanup.policy", "compact"),
        ("min.compaction.lag.ms", "0"),
        ("max.compaction.lag.ms", "1"),
    ];
    rig.kafka.set_topic_settings(&topic, &settings);
    rig.command(&["resync", "parcel", "--where", "id = 1"])
        .succeeds();
    rig.run_once();
    follow();
    wait_until("compaction has run", || !in_kafka());

    rig.remove_state_dir();
    rig.publishes(&[]);
    assert_eq!(
        (in_kafka(), in_state(), in_targets()),
        (false, false, [false; 2])
    );
    rig.command(&["verify"]).succeeds();
    rig.cycle("UPDATE parcel SET note = 'later'");
    follow();
    replica.assert_equals(&rig, &["parcel"]);
}
