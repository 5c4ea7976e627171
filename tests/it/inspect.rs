//! The commands that only look: `init`, `check`, `diff`, `verify` and `status`.

mod check;
mod init;
mod verify;

use serde_json::{Value, json};

use crate::fixtures::PARCEL;
use crate::rig::Rig;

impl Rig {
    /// A command's JSON report. The command must end with `status`.
    #[track_caller]
    pub fn report(&self, arguments: &[&str], status: i32) -> Value {
        self.command(&[arguments, &["--json"]].concat())
            .fails(status, &[])
            .json_lines()
            .remove(0)
    }

    #[track_caller]
    pub fn assert_left_no_trace(&self) {
        assert!(
            self.kafka
                .topics()
                .keys()
                .all(|topic| !topic.contains(&self.name))
                && !self.state_dir().exists()
        );
        for subject in ["audit-value", "public.parcel-key", "public.customer-key"] {
            assert!(!self.registry.has(&self.topic(subject)), "{subject}");
        }
    }
}

#[test]
fn diff_shows_the_next_cycle_and_changes_nothing() {
    let rig = Rig::new(PARCEL);
    assert_eq!(rig.report(&["diff", "--limit", "1"], 3)["events"], 3);
    rig.assert_left_no_trace();

    rig.run_once();
    assert!(rig.command(&["diff"]).succeeds().stdout.contains("nothing"));
    rig.execute("UPDATE parcel SET note = 'moved' WHERE id = 1; DELETE FROM parcel WHERE id = 2");
    let shown = rig.command(&["diff"]).fails(3, &[]).stdout;
    assert!(
        shown.contains(r#"u public.parcel {"id":1}  note: "parcel 1" -> "moved""#),
        "{shown}"
    );
    assert!(shown.starts_with(r#"d public.parcel {"id":2}"#), "{shown}");
    rig.publishes(&["d parcel 2", "u parcel 1"]);
}

#[test]
fn diff_says_what_would_hold_the_cycle() {
    let rig = Rig::parcels().with_tables("{ name = 'parcel', max_deletes = 1 }");
    rig.execute("DELETE FROM parcel");
    assert!(
        rig.report(&["diff"], 3)["held"]
            .as_str()
            .unwrap()
            .contains("allow-deletes")
    );
}

#[test]
fn status_needs_kafka_alone() {
    let rig = Rig::new(PARCEL);
    assert!(
        rig.command(&["status"])
            .succeeds()
            .stdout
            .contains("published nothing yet")
    );
    rig.run_once();
    rig.command(&["resync", "parcel"]).succeeds();
    rig.execute("REVOKE SELECT ON parcel FROM {name}");
    rig.run_fails(1, &["GRANT"]);
    rig.execute("ALTER ROLE {name} NOLOGIN");

    let status = rig.report(&["status"], 0);
    let facts = [
        &status["replicas"],
        &status["lsn"],
        &status["tables"][0]["rows"],
        &status["cycles"][0]["events"],
    ];
    assert_eq!(json!(facts), json!([0, 3, 3, 3]));
    assert_eq!(status["requests"], json!([{"resync": "public.parcel"}]));
    assert!(
        status["lag_ms"].is_i64() && status["error"].as_str().unwrap().contains("GRANT"),
        "{status}"
    );
}

#[test]
fn all_are_safe_beside_a_connector_whose_transaction_is_open() {
    let rig = Rig::parcels();
    rig.execute("UPDATE parcel SET note = 'in flight'");
    let connector = rig.run_once_until("before-commit");
    assert_eq!(rig.report(&["check"], 0)["ok"], true);
    assert_eq!(rig.report(&["status"], 0)["lsn"], 3);
    assert_eq!(rig.report(&["diff"], 3)["events"], 3);
    assert_eq!(
        rig.report(&["verify", "--wait", "0s"], 3)["confirmed"],
        false
    );
    assert_eq!(connector.finish_from("before-commit").audit().events(), 3);
    rig.verify();
}
