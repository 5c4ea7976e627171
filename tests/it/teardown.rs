//! `teardown` removes what is the connector's alone, and nothing while it runs.

use std::fs;

use serde_json::json;

use crate::fixtures::{OUTBOX, OUTBOX_ENTRY, PARCEL};
use crate::rig::Rig;

fn topics(rig: &Rig) -> Vec<String> {
    let ours = rig
        .kafka
        .topics()
        .into_keys()
        .filter(|topic| topic.contains(&rig.name));
    ours.map(|topic| topic.replace(&rig.name, "{name}"))
        .collect()
}

#[test]
fn it_lists_and_then_removes_only_what_nobody_else_writes() {
    let rig = Rig::new(&format!(
        "{PARCEL} {OUTBOX} INSERT INTO outbox DEFAULT VALUES;
         CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE shared (id int PRIMARY KEY)"
    ));
    rig.set_tables(&format!(
        "{{ name = '*' }}, {OUTBOX_ENTRY}, {{ name = 'shared', topic = 'team.{{name}}' }}"
    ));
    let rig = rig
        .with("stream = [{ topic = '{name}.all', tables = ['a'] }]")
        .loaded();
    rig.kafka.create_topic(&rig.topic("eu.state"), 1, &[]);
    fs::write(rig.state_dir().join("notes"), "not ours").unwrap();
    let before = topics(&rig);
    let subjects = [
        "public.parcel-value",
        "all-{name}.public.a.Key",
        "audit-value",
    ]
    .map(|it| rig.topic(&rig.expand(it)));

    let listed = rig.command(&["teardown"]).succeeds().stdout;
    assert!(
        listed.contains("with --yes") && subjects.iter().all(|subject| listed.contains(subject)),
        "{listed}"
    );
    assert_eq!(topics(&rig), before);
    rig.publishes(&[]);

    let report = rig
        .command(&["teardown", "--yes", "--json"])
        .succeeds()
        .json_lines()
        .remove(0);
    assert_eq!(
        topics(&rig),
        ["outbox.event.{name}", "{name}.eu.state", "team.{name}"]
    );
    assert!(
        report["kept"][rig.expand("team.{name}")]
            .as_str()
            .unwrap()
            .contains("others may write")
    );
    assert!(subjects.iter().all(|subject| !rig.registry.has(subject)));
    assert!(rig.registry.has(&rig.expand("team.{name}-value")));
    assert_eq!(fs::read_dir(rig.state_dir()).unwrap().count(), 1);

    let again = rig
        .command(&["teardown", "--yes", "--json"])
        .succeeds()
        .json_lines()
        .remove(0);
    assert_eq!(again["topics"], json!([]));
}

#[test]
fn it_removes_nothing_while_the_connector_runs() {
    let rig = Rig::parcels();
    let once = rig.run_once_until("after-read");
    rig.command(&["teardown", "--yes"])
        .fails(1, &["is in use by another strandline process"]);
    once.finish_from("after-read").succeeds();

    let mut connector = rig.start();
    connector.wait_for_fresh_cycle();
    rig.move_to_another_machine();
    rig.command(&["teardown", "--yes"])
        .fails(1, &["nothing was removed", "is running"]);
    connector.stop();
    assert_eq!(rig.verify().len(), 3);
}
