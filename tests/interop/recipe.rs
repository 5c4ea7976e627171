//! `examples/testing`: the recipe of `docs/subscribers.md`, on servers that it starts itself.

use std::env;
use std::path::Path;
use std::process::Command;

use crate::example::{Reader, project, tools};

#[test]
fn the_recipe_starts_its_servers_and_passes() {
    let binaries = Path::new(env!("CARGO_BIN_EXE_strandline")).parent().unwrap();
    let mut command = Command::new(project("scripts/servers.sh"));
    command
        .args(["with", &tools("testing"), "-B", "-m", "pytest", "-p", "no:cacheprovider"])
        .arg(project("examples/testing"))
        .env("PATH", format!("{}:{}", binaries.display(), env::var("PATH").unwrap()));
    for server in ["POSTGRES", "KAFKA", "REGISTRY"] {
        command.env_remove(format!("STRANDLINE_TEST_{server}"));
    }
    let reader = Reader::start(&mut command).finish(0);
    assert!(reader.log().contains("Starting registry kafka postgres"));
    assert!(reader.lines().last().unwrap().contains(" 3 passed in "));
}
