//! `examples/testing`: the recipe of `docs/subscribers.md`, on servers that it starts itself.

use std::env;
use std::path::Path;
use std::process::Command;

use crate::example::{Reader, project, tools};
use crate::rig::{Kafka, Servers};

fn recipe() -> Command {
    let binaries = Path::new(env!("CARGO_BIN_EXE_strandline"))
        .parent()
        .unwrap();
    let mut command = Command::new(project("scripts/servers.sh"));
    command
        .args([
            "with",
            &tools("testing"),
            "-B",
            "-m",
            "pytest",
            "-p",
            "no:cacheprovider",
        ])
        .arg(project("examples/testing"))
        .env(
            "PATH",
            format!("{}:{}", binaries.display(), env::var("PATH").unwrap()),
        );
    command
}

#[test]
fn the_recipe_leaves_no_topic() {
    assert!(
        Reader::start(&mut recipe())
            .finish(0)
            .lines()
            .last()
            .unwrap()
            .contains(" 3 passed in ")
    );
    let left = Kafka::new(&Servers::from_env().kafka)
        .topics()
        .into_keys()
        .find(|topic| topic.starts_with("test_"));
    assert_eq!(left, None);
}

#[test]
fn the_recipe_starts_its_servers_and_passes() {
    let mut command = recipe();
    command.env("STRANDLINE_TEST_REGISTRY", "none");
    for server in ["POSTGRES", "KAFKA"] {
        command.env_remove(format!("STRANDLINE_TEST_{server}"));
    }
    let reader = Reader::start(&mut command).finish(0);
    assert!(reader.log().contains("Starting kafka postgres"));
    assert!(reader.lines().last().unwrap().contains(" 3 passed in "));
}
