//! `verify` compares the topics themselves with the source.

use serde_json::json;

use crate::fixtures::{Method, PARCEL_TOPIC, find};
use crate::rig::Rig;
use crate::rig::shop::{self, Writers};

#[test]
fn it_names_missing_extra_and_differing_keys_that_a_running_connector_overlooks() {
    let rig = Rig::parcels_under(Method::Timestamp, "never");
    let mut connector = rig.start();
    connector.wait_for_fresh_cycle();
    rig.execute(
        "SET session_replication_role = replica;
         UPDATE parcel SET note = 'unstamped' WHERE id = 1; DELETE FROM parcel WHERE id = 2;
         INSERT INTO parcel (id, changed) VALUES (9, '2001-01-01')",
    );
    let report = rig.report(&["verify", "--wait", "1s"], 3);
    let keys = json!([
        {"difference": "differing", "key": {"id": 1}, "columns": ["note"]},
        {"difference": "extra", "key": {"id": 2}, "columns": []},
        {"difference": "missing", "key": {"id": 9}, "columns": []},
    ]);
    assert_eq!(report["tables"][0]["keys"], keys);
    assert!(
        report["advice"]
            .to_string()
            .contains("strandline resync public.parcel"),
        "{report}"
    );

    rig.command(&["resync", "parcel"]).succeeds();
    rig.command(&["verify"]).succeeds();
    connector.stop();
}

#[test]
fn it_names_foreign_records_and_resync_repairs_them() {
    let (rig, mut shown) = (Rig::parcels(), Vec::new());
    let (topic, events) = (rig.expand(PARCEL_TOPIC), rig.events());
    let key = |summary| &find(&events, summary).record.raw_key[..];
    let records = [
        (key("r parcel 1"), Some(&b"garbage"[..])),
        (key("r parcel 2"), None),
        (b"stray", Some(b"x")),
    ];
    for (key, value) in records {
        rig.kafka.produce(&topic, key, value);
        let output = rig.command(&["verify"]).fails(3, &[]).stdout;
        assert!(
            output.contains("strandline resync public.parcel"),
            "{output}"
        );
        shown.push(
            output
                .lines()
                .find(|line| line.starts_with("  "))
                .unwrap()
                .trim()
                .to_owned(),
        );
        rig.command(&["resync", "parcel"]).succeeds();
        rig.run_once();
        rig.command(&["verify"]).succeeds();
    }
    assert_eq!(
        shown,
        [
            r#"foreign {"id":1}"#,
            r#"missing {"id":2}"#,
            r#"foreign "stray""#
        ]
    );
}

#[test]
fn a_busy_source_gives_no_false_alarm() {
    let rig = Rig::mixed_shop("0s").with("interval = '300ms'").loaded();
    let (connector, writers) = (rig.start(), Writers::start(&rig, 2, shop::seed()));
    let in_flight = (0..3).flat_map(|_| {
        writers.wait_for_commits(20);
        let report = rig.report(&["verify"], 0);
        report["tables"]
            .as_array()
            .unwrap()
            .iter()
            .map(|table| table["in_flight"].as_u64().unwrap())
            .collect::<Vec<_>>()
    });
    assert!(
        in_flight.sum::<u64>() > 0,
        "no change was ever in flight, so nothing was shown"
    );
    writers.stop();
    connector.stop();
}
