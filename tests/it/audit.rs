//! The audit topic tells what each cycle did, or why it failed.

use serde_json::{Value, json};

use crate::fixtures::PARCEL;
use crate::rig::Rig;

fn audited(rig: &Rig, kind: &str) -> Vec<Value> {
    let records = rig
        .records("{name}.audit")
        .into_iter()
        .map(|record| record.value);
    records.filter(|record| record["kind"] == kind).collect()
}

#[test]
fn each_cycle_with_events_has_the_record_that_run_prints() {
    let rig = Rig::new(&format!("{PARCEL} CREATE TABLE shelf (id int PRIMARY KEY)"));
    let load = rig.run_once();
    let idle = rig.run_once();
    rig.execute("INSERT INTO parcel (id) VALUES (4), (5), (6); UPDATE parcel SET note = 'new' WHERE id < 3; DELETE FROM parcel WHERE id = 3");
    let busy = rig.run_once();

    assert_eq!(
        [
            load.changes("parcel"),
            idle.changes("parcel"),
            busy.changes("parcel")
        ],
        [[3, 0, 0], [0; 3], [3, 2, 1]]
    );
    assert_eq!(
        (busy.events(), busy.changes("shelf"), idle.cycle()),
        (6, [0; 3], None)
    );
    let facts = json!([
        busy.record["connector"],
        busy.record["error"],
        busy.table("parcel")["method"]
    ]);
    assert_eq!(facts, json!([rig.name, null, "snapshot"]));
    assert_eq!(busy.cycle(), Some(rig.verify().last().unwrap().cycle()));
    assert_eq!(audited(&rig, "cycle"), [load.record, busy.record]);
}

#[test]
fn a_cycle_is_audited_once_across_crashes() {
    let rig = Rig::new(PARCEL);
    rig.crash_at("before-commit");
    rig.crash_at("after-commit");
    rig.run_once();
    assert_eq!(
        audited(&rig, "cycle")
            .iter()
            .map(|record| &record["events"])
            .collect::<Vec<_>>(),
        [3]
    );
}

#[test]
fn a_failed_cycle_is_audited_with_its_cause() {
    let rig = Rig::parcels();
    rig.execute("UPDATE parcel SET changed = '0200-01-01 BC' WHERE id = 2");
    let printed = rig.run_fails(1, &[]).json_lines();
    assert_eq!(audited(&rig, "error"), printed);
    let cause = printed[0]["error"].as_str().unwrap();
    assert!(
        cause.contains("public.parcel") && cause.contains("changed"),
        "{cause}"
    );
}
