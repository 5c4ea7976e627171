//! Follows `docs/getting-started.md` command by command, on the rig's servers.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use crate::rig::Rig;

const PAGE: &str = include_str!("../../docs/getting-started.md");

#[test]
fn every_command_works_and_prints_what_the_page_shows() {
    let rig = Rig::new(include_str!("../../examples/shop.sql"));
    let replica = Rig::new("");
    let urls = [
        ("DATABASE_URL", rig.reader_url()),
        ("OWNER_URL", rig.owner_url()),
        ("REPLICA_URL", replica.owner_url()),
    ];
    // The first section installs the binary and starts the servers, as `make test` has done.
    let (_, steps) = PAGE.split_once("## 1.").unwrap();
    assert!(
        follow(steps, &rig, "shop", &urls) >= 6,
        "the page's commands were not found"
    );
}

/// Runs each `sh` block, and finds the lines of each `text` block in what the last printed. Returns the number of commands.
pub fn follow(steps: &str, rig: &Rig, connector: &str, urls: &[(&str, String)]) -> usize {
    fs::remove_file(rig.config_path()).unwrap();
    let binaries = Path::new(env!("CARGO_BIN_EXE_strandline"))
        .parent()
        .unwrap();
    let (mut printed, mut commands) = (String::new(), 0);
    for (language, text) in steps
        .split("```")
        .skip(1)
        .step_by(2)
        .filter_map(|block| block.split_once('\n'))
    {
        if language == "text" {
            for line in text.lines() {
                let is_printed =
                    |found: &str| found.trim().starts_with(line.trim().trim_end_matches('…'));
                assert!(
                    printed.lines().any(is_printed),
                    "no {line:?} in:\n{printed}"
                );
            }
            continue;
        }
        let output = Command::new("bash")
            .args(["-euo", "pipefail", "-c", text])
            .current_dir(rig.path(""))
            .env(
                "PATH",
                format!("{}:{}", binaries.display(), env::var("PATH").unwrap()),
            )
            .env_remove("STRANDLINE_CONFIG")
            .envs(urls.iter().cloned())
            .env("CONNECTOR", &rig.name)
            .envs([
                ("KAFKA_BROKERS", &rig.servers.kafka),
                ("REGISTRY_URL", &rig.servers.registry),
            ])
            .output()
            .unwrap();
        printed = String::from_utf8_lossy(&output.stdout).replace(&rig.name, connector);
        assert!(
            output.status.success(),
            "{text}{printed}{}",
            String::from_utf8_lossy(&output.stderr)
        );
        commands += 1;
    }
    commands
}
