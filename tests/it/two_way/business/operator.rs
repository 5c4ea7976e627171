//! Runs the connector, and takes no step but those that its messages name.

use std::collections::BTreeSet;

use super::super::{Pair, keys};
use super::diary;
use crate::rig::{Outcome, Process, wait_until};

const BETWEEN_CYCLES: &str = "cycle-end";

#[derive(Clone, Copy, PartialEq)]
pub enum Manner {
    /// `run`, watched by `status --check`.
    Service,
    /// `run --once` for each cycle.
    Scheduler,
}

pub struct Operator<'a> {
    pair: &'a Pair,
    manner: Manner,
    /// It waits between two cycles.
    service: Option<Process>,
}

/// A cycle that waits at a failpoint.
pub struct Begun {
    pub process: Process,
    /// How long the process's log was before it.
    logged: usize,
}

struct Report {
    has_published: bool,
    /// What fails if a table lags.
    check: Outcome,
}

impl<'a> Operator<'a> {
    /// Runs the statements for sequences and triggers, and the first cycle.
    pub fn prepare(pair: &'a Pair, manner: Manner) -> Self {
        keys::obey(pair, &pair.source.command(&["check"]).stdout);
        let mut operator = Self {
            pair,
            manner,
            service: None,
        };
        operator.cycle().check.succeeds();
        operator
    }

    pub fn begin_until(&mut self, point: &str) -> Begun {
        diary(format!("a cycle runs until {point}"));
        let logged = self.service.as_ref().map_or(0, |it| it.log().len());
        let process = match (self.manner, self.service.take()) {
            (Manner::Scheduler, _) => self.pair.source.run_once_until(point),
            (Manner::Service, Some(mut process)) => {
                process.advance(BETWEEN_CYCLES, point);
                process
            }
            (Manner::Service, None) => {
                let mut process = self.pair.source.launch(&["run"]).pause_at(point).spawn();
                process.wait_at(point);
                process
            }
        };
        Begun { process, logged }
    }

    /// Lets the cycle go on to its end, or its process's. Returns what it has logged.
    pub fn finish_from(&mut self, begun: Begun, point: &str) -> String {
        let mut process = begun.process;
        let log = if self.manner == Manner::Scheduler {
            process.finish_from(point).stderr
        } else {
            process.pause_at(BETWEEN_CYCLES);
            process.resume(point);
            wait_until("the cycle ends", || {
                process.is_at(BETWEEN_CYCLES) || !process.is_running()
            });
            let log = process.log().split_off(begun.logged);
            assert!(!log.contains("panicked at"), "the process panicked");
            self.service = process.is_running().then_some(process);
            log
        };
        diary(format!("it ends\n{log}"));
        log
    }

    pub fn kill_service(&mut self) {
        self.service = None;
    }

    /// A cycle that may fail as a whole, which a service would try for ever.
    pub fn run_once(&mut self) -> Outcome {
        self.kill_service();
        let outcome = self.pair.source.launch_once().spawn().finish();
        diary(format!(
            "run --once: {}\n{}",
            outcome.status, outcome.stderr
        ));
        outcome
    }

    fn cycle(&mut self) -> Report {
        if self.manner == Manner::Scheduler {
            let check = self.run_once();
            let has_published = check.json_lines().iter().any(|it| it["events"] != 0);
            return Report {
                has_published,
                check,
            };
        }
        let begun = self.begin_until("after-snapshot");
        let log = self.finish_from(begun, "after-snapshot");
        assert!(self.service.is_some(), "the service has ended");
        Report {
            has_published: log.contains("published cycle="),
            check: self.pair.source.command(&["status", "--check"]),
        }
    }

    /// Returns after a cycle that had nothing to do. Mass loss was meant.
    pub fn settle(&mut self) {
        for _ in 0..8 {
            let report = self.cycle();
            if report.check.status.success() && !report.has_published {
                return;
            }
            self.follow(&report.check.stderr, "allow-deletes", &[]);
        }
        panic!("it does not come to rest");
    }

    /// Demands that the table is held, and repairs it as its message says.
    pub fn repair(&mut self, table: &str, damaged: usize) {
        let stderr = self.cycle().check.fails(1, &[table, "accident"]).stderr;
        let mut lines = stderr.lines().flat_map(|line| line.split("\\n"));
        let held = lines.find(|line| line.contains(&format!(".{table} is held")));
        let good = ["peer", "source"][damaged];
        let advice = held
            .expect(&stderr)
            .replace("trust SIDE", &format!("trust {good}"));
        assert!(advice.contains(&format!("trust {good}")), "{advice}");
        self.follow(&advice, "trust", &["--yes"]);
        self.settle();
    }

    /// Runs each `strandline COMMAND …` of the messages, once.
    fn follow(&self, messages: &str, command: &str, more: &[&str]) {
        let opening = format!("`strandline {command} ");
        let advised = messages.split(&opening).skip(1);
        let advised = advised.map(|rest| rest.split('`').next().unwrap());
        for arguments in BTreeSet::from_iter(advised) {
            diary(format!("{command} {arguments}"));
            let words = [command].into_iter().chain(arguments.split(' '));
            let words = Vec::from_iter(words.chain(more.iter().copied()));
            self.pair.source.command(&words).succeeds();
        }
    }
}
