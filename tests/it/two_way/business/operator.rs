//! Runs the connector, and takes no step but those that its messages name.

use super::super::{Pair, keys};
use crate::rig::Outcome;

/// Runs the statements for sequences and triggers.
pub fn prepare(pair: &Pair) {
    keys::obey(pair, &pair.source.command(&["check"]).stdout);
}

pub fn run(pair: &Pair) -> Outcome {
    pair.source.launch_once().spawn().finish()
}

/// Returns after a cycle that had nothing to do. Mass loss was meant.
pub fn settle(pair: &Pair) {
    let mut last = None;
    for _ in 0..8 {
        let outcome = run(pair);
        if outcome.status.success() && outcome.json_lines()[0]["events"] == 0 {
            return;
        }
        follow(pair, &outcome, "allow-deletes", &[]);
        last = Some(outcome);
    }
    panic!("it does not come to rest: {last:#?}");
}

/// Demands that the table is held, and repairs it as the message says.
pub fn repair(pair: &Pair, table: &str) {
    let outcome = run(pair).fails(1, &[table, "accident"]);
    let held = outcome
        .stderr
        .lines()
        .rev()
        .find(|line| line.contains(&format!(".{table} is held")));
    let stderr = held.unwrap_or_else(|| panic!("{outcome:#?}")).to_owned();
    follow(pair, &Outcome { stderr, ..outcome }, "trust", &["--yes"]);
    settle(pair);
}

/// Runs each `strandline COMMAND …` of the messages, once.
fn follow(pair: &Pair, outcome: &Outcome, command: &str, more: &[&str]) {
    let opening = format!("`strandline {command} ");
    let advised = outcome.stderr.split(&opening).skip(1);
    let advised = advised.map(|rest| rest.split('`').next().unwrap());
    for arguments in std::collections::BTreeSet::from_iter(advised) {
        let words = [command].into_iter().chain(arguments.split(' '));
        let words = Vec::from_iter(words.chain(more.iter().copied()));
        pair.source.command(&words).succeeds();
    }
}
