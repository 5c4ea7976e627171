//! The method `log`, on a resident `run`. Each test shows that the log found the changes, since a
//! sweep would hide its failure.

mod mysql;
mod postgres;
mod promises;
mod races;

use serde_json::Value;

use crate::rig::{Database, Process, Rig};

/// Lets the role read the log. On PostgreSQL, the publication has these tables.
pub fn grant(rig: &Rig, tables: &str) {
    rig.execute(&match rig.database {
        Database::Postgres => {
            format!(
                "ALTER ROLE {{name}} REPLICATION; CREATE PUBLICATION strandline FOR TABLE {tables}"
            )
        }
        _ => "GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {name}".to_owned(),
    });
}

/// Starts `run`, and returns when the log serves its tables.
#[track_caller]
pub fn start(rig: &Rig) -> Process {
    let mut process = rig.launch(&["run"]).pause_at("log-serves").spawn();
    process.wait_at("log-serves");
    process.advance("log-serves", "cycle-end");
    process.resume("cycle-end");
    process
}

/// Returns when all that is committed has been published. A woken cycle may put off a sweep, which
/// the next one then makes.
#[track_caller]
pub fn catch_up(process: &mut Process) {
    (0..2).for_each(|_| process.wait_for_fresh_cycle());
}

/// The events of a running connector, a few at a time.
pub struct Feed<'a> {
    rig: &'a Rig,
    events: usize,
}

impl<'a> Feed<'a> {
    /// Begins after what has been published so far.
    pub fn of(rig: &'a Rig) -> Self {
        let events = rig.events().len();
        Self { rig, events }
    }

    /// Waits for exactly these events, in any order. Returns the tables that their cycles swept.
    #[track_caller]
    pub fn expect(&mut self, process: &mut Process, expected: &[&str]) -> Vec<String> {
        let mut events = Vec::new();
        process.wait_until(&format!("{expected:?} are published"), |_| {
            events = self.rig.events();
            events.len() >= self.events + expected.len()
        });
        let new = events.split_off(self.events);
        self.events += new.len();
        let mut found = Vec::from_iter(new.iter().map(|event| event.summary()));
        let mut expected = expected.to_vec();
        found.sort_unstable();
        expected.sort_unstable();
        assert_eq!(found, expected);
        swept(self.rig, |audit| {
            new.iter().any(|event| audit["cycle"] == event.cycle())
        })
    }

    /// The same, for events that no sweep may have found.
    #[track_caller]
    pub fn expect_logged(&mut self, process: &mut Process, expected: &[&str]) {
        assert_eq!(self.expect(process, expected), [""; 0], "swept");
    }
}

/// The tables that each of the chosen cycles swept, without their schema.
pub fn swept(rig: &Rig, is_chosen: impl Fn(&Value) -> bool) -> Vec<String> {
    let audits = rig.records("{name}.audit");
    let audits = audits.iter().map(|it| &it.value).filter(|it| is_chosen(it));
    let tables = audits.flat_map(|audit| audit["tables"].as_array().unwrap());
    let name = |table: &Value| {
        table["table"]
            .as_str()
            .unwrap()
            .rsplit('.')
            .next()
            .unwrap()
            .to_owned()
    };
    tables.filter(|it| it["swept"] == true).map(name).collect()
}
