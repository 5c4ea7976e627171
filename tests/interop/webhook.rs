//! `examples/webhook`: the reference library of Standard Webhooks verifies our signatures.

use std::process::Command;

use crate::example::{Reader, changed_shop, project, tools};

const OLD: &str = "whsec_b2xkLW9sZC1vbGQtb2xkLW9sZC1vbGQtb2xk";
const NEW: &str = "whsec_bmV3LW5ldy1uZXctbmV3LW5ldy1uZXctbmV3IQ==";

#[test]
fn the_reference_library_takes_only_what_its_secret_has_signed() {
    let rig = changed_shop("");
    let mut python = Command::new(tools("webhook"));
    python.arg(project("examples/webhook/receiver.py")).arg("0");
    let mut receiver = Reader::start(python.env("WEBHOOK_SECRET", NEW));
    receiver.wait_until(|receiver| !receiver.lines().is_empty());
    let url = receiver.lines().remove(0);
    let deliver = |secrets: &str| {
        rig.configure(&format!("target.secret = '{secrets}'"));
        rig.command(&["apply", "--once", "--target", &url])
    };

    deliver("").fails(1, &["not signed", "HTTP 401"]);
    deliver(OLD).fails(1, &["HTTP 401"]);
    deliver(&format!("{OLD} {NEW}")).succeeds();
    let expected = [
        r#"r customers {"id": 1}"#,
        r#"r customers {"id": 2}"#,
        r#"r orders {"id": 1}"#,
        r#"r orders {"id": 2}"#,
        r#"d orders {"id": 2}"#,
        r#"d customers {"id": 2}"#,
        r#"c customers {"id": 3}"#,
        r#"u orders {"id": 1}"#,
        r#"c orders {"id": 3}"#,
    ];
    assert_eq!(receiver.lines()[1..], expected);
}
