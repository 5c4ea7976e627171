//! `scripts/servers.sh` under Compose, with a stand-in for Docker that starts nothing.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

/// Notes the settings that Compose would take from the environment, and its arguments.
const DOCKER: &str = r#"#!/bin/sh
echo "$COMPOSE_PROJECT_NAME $KAFKA_PORT $*" >>"$0.calls"
"#;

#[test]
fn the_developers_own_project_is_left_alone_and_an_engine_elsewhere_is_named() {
    let directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let docker = directory.path().join("docker");
    fs::write(&docker, DOCKER).unwrap();
    fs::set_permissions(&docker, Permissions::from_mode(0o755)).unwrap();

    let output = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/servers.sh"))
        .args(["with", "true"])
        .env(
            "PATH",
            format!(
                "{}:{}",
                directory.path().display(),
                std::env::var("PATH").unwrap()
            ),
        )
        .env("STRANDLINE_TEST_SERVERS", "compose")
        .env_remove("STRANDLINE_TEST_KAFKA")
        .envs([
            ("COMPOSE_PROJECT_NAME", "precious"),
            ("KAFKA_PORT", "theirs"),
        ])
        .output()
        .unwrap();

    let log = String::from_utf8_lossy(&output.stderr);
    assert!(
        !output.status.success() && log.contains("STRANDLINE_TEST_SERVERS=native"),
        "{log}"
    );
    let calls = fs::read_to_string(docker.with_extension("calls")).unwrap();
    assert!(
        calls.contains(" up ") && calls.contains(" down --volumes"),
        "{calls}"
    );
    for call in calls.lines() {
        assert!(call.contains("--project-name strandline-test-"), "{call}");
        assert!(
            !call.contains("precious") && !call.contains("theirs"),
            "{call}"
        );
    }
}
