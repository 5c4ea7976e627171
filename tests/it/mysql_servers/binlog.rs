//! The method `log` on the binary log. Each step says whether the log or a sweep found its changes.

mod gaps;
mod keys;
mod replica;

use crate::rig::{Process, Rig, mysql};

const GRANT: &str = "GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {name}";

fn logged(sql: &str, tables: &str) -> Rig {
    let entry = format!("{{ name = '{tables}', method = 'log', sweep = 'never' }}");
    Rig::mysql(&format!("{sql}; {GRANT}")).with_tables(&entry)
}

/// A running connector, and how much of its audit has been looked at.
struct Running<'a> {
    rig: &'a Rig,
    process: Process,
    audited: usize,
}

impl<'a> Running<'a> {
    fn start(rig: &'a Rig) -> Self {
        let mut running = Self {
            rig,
            process: rig.start(),
            audited: 0,
        };
        running.settle();
        running
    }

    /// Lets every pending sweep pass, and forgets what has been found.
    fn settle(&mut self) {
        (0..3).for_each(|_| self.process.wait_for_fresh_cycle());
        self.audited = findings(self.rig).len();
    }

    /// One cycle meets all that `work` does.
    fn between_cycles(&mut self, work: impl FnOnce()) {
        self.process.pause_at("before-snapshot");
        self.process.wait_at("before-snapshot");
        work();
        self.process.resume("before-snapshot");
    }

    #[track_caller]
    fn finds(&mut self, sql: &str, expected: &[&str]) {
        let rig = self.rig;
        self.between_cycles(|| rig.execute(sql));
        self.has_found(expected);
    }

    /// Each is a table, its creates, updates and deletes, and `keys` or `sweep`.
    #[track_caller]
    fn has_found(&mut self, expected: &[&str]) {
        (0..2).for_each(|_| self.process.wait_for_fresh_cycle());
        let mut found = findings(self.rig).split_off(self.audited);
        self.audited += found.len();
        found.sort();
        assert_eq!(found, expected, "{}", self.process.log());
    }
}

fn findings(rig: &Rig) -> Vec<String> {
    let mut findings = Vec::new();
    for record in rig.records("{name}.audit") {
        for table in record.value["tables"].as_array().unwrap() {
            let counts = ["creates", "updates", "deletes"].map(|it| table[it].to_string());
            let name = mysql::in_public(table["table"].as_str().unwrap()).replace("public.", "");
            let how = if table["swept"] == true {
                "sweep"
            } else {
                "keys"
            };
            if counts != ["0"; 3] {
                findings.push(format!("{name} {} {how}", counts.join("/")));
            }
        }
    }
    findings
}
