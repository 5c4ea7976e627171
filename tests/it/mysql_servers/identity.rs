//! The checkpoint is of another server than the one that answers. `tests/soak` has the same with real replicas.

use serde_json::{Value, json};

use crate::monitoring::monitored::Monitored;
use crate::rig::Rig;

const PARCELS: &str =
    "CREATE TABLE parcel (id int PRIMARY KEY); INSERT INTO parcel VALUES (1), (2), (3)";

fn rewrite_head(rig: &Rig, change: impl FnOnce(&mut Value)) {
    let state = rig.topic("state");
    let records = rig.kafka.read(|topic| topic == state);
    let head = records
        .iter()
        .rfind(|record| record.key.as_deref() == Some(b"1 head"))
        .unwrap();
    let mut head: Value = serde_json::from_slice(head.value.as_ref().unwrap()).unwrap();
    change(&mut head);
    rig.kafka
        .produce(&state, b"1 head", Some(head.to_string().as_bytes()));
}

/// Makes the checkpoint say that another server was last read, and changes what it says of that one.
fn pretend(rig: &Rig, change: impl FnOnce(&mut Value)) {
    rewrite_head(rig, |head| {
        head["watch"]["cluster"] = json!("elsewhere");
        change(&mut head["watch"]);
    });
}

#[test]
fn another_server_without_a_position_waits_until_it_is_trusted_and_every_command_says_so() {
    for rig in [Rig::mysql(PARCELS), Rig::postgres(PARCELS)] {
        let rig = rig.loaded();
        pretend(&rig, |server| {
            _ = server.as_object_mut().unwrap().remove("history")
        });
        rig.execute("DELETE FROM parcel WHERE id = 3");
        let names_the_remedy = |text: &str| {
            text.contains("another server") && text.contains("strandline trust source")
        };
        assert!(names_the_remedy(
            &rig.report(&["check"], 1)["problems"].to_string()
        ));

        let mut connector = Monitored::start(&rig, rig.launch(&["run"]));
        connector.process.wait_for_log("another server");
        let (code, page) = connector.get("/readyz");
        assert!(code == 503 && names_the_remedy(&page), "{page}");
        connector.process.wait_until("status says so", |_| {
            names_the_remedy(&rig.command(&["status"]).stdout)
        });
        let diff = rig.report(&["diff"], 3);
        assert!(
            diff["events"] == 1 && names_the_remedy(&diff["held"].to_string()),
            "{diff}"
        );
        assert_eq!(rig.events().len(), 3);

        rig.command(&["trust", "source"]).succeeds();
        connector.process.wait_for_fresh_cycle();
        connector.process.stop();
        assert_eq!(rig.verify().len(), 4);
        pretend(&rig, |server| {
            _ = server.as_object_mut().unwrap().remove("history")
        });
        rig.run_fails(1, &["another server"]);
    }
}

#[test]
fn the_same_files_under_another_name_go_on_unless_they_lack_a_commit() {
    let rig = Rig::mysql(PARCELS).loaded();
    pretend(&rig, |server| {
        server["history"]["host"] = json!("container-1:3306:1")
    });
    rig.execute("DELETE FROM parcel WHERE id = 3");
    rig.publishes(&["d parcel 3"]);

    pretend(&rig, |server| {
        server["history"]["commits"]["7/9"] = json!([[1, 5]])
    });
    rig.execute("DELETE FROM parcel WHERE id = 2");
    rig.run_fails(1, &["is behind", "strandline trust source"]);
}

#[test]
fn a_cycle_that_was_interrupted_remembers_how_far_its_server_had_come() {
    let rig = Rig::mysql(PARCELS).with("kafka.max_transaction_events = 1");
    rig.crash_at("after-commit");
    rewrite_head(&rig, |head| {
        head["interrupted_on"]["history"]["commits"]["7/9"] = json!([[1, 5]])
    });
    rig.run_fails(1, &["is behind"]);
}
