//! Runs the binary: to its end, or in the background under the control of failpoints.

use std::fs::{self, File};
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread;

use serde_json::Value;
use tempfile::TempDir;

use super::{Rig, wait_until};

const RUN_ONCE: [&str; 3] = ["run", "--once", "--json"];
/// For cycles that are meant to fail: some causes are tried again until the timeout.
const RUN_ONCE_BRIEFLY: [&str; 5] = ["run", "--once", "--json", "--timeout", "2s"];

/// This checkout's, unless `STRANDLINE_TEST_BINARY` names another release's.
fn binary() -> PathBuf {
    std::env::var_os("STRANDLINE_TEST_BINARY")
        .map_or(env!("CARGO_BIN_EXE_strandline").into(), PathBuf::from)
}

impl Rig {
    /// Prepares any command. It finds the rig's configuration in its working directory.
    pub fn launch(&self, arguments: &[&str]) -> Launch {
        if arguments.first() == Some(&"resync") {
            self.resync_requested.set(true);
        }
        let directory = tempfile::tempdir_in(self.path("")).unwrap();
        let output = |name| File::create(directory.path().join(name)).unwrap();
        let mut command = Command::new(binary());
        command
            .args(arguments.iter().map(|argument| self.expand(argument)))
            .current_dir(self.path(""))
            .env_remove("STRANDLINE_CONFIG")
            .env("STRANDLINE_FAILPOINTS", directory.path())
            .stdin(Stdio::null())
            .stdout(output("stdout"))
            .stderr(output("stderr"));
        // Loading the system's authorities takes longer than most commands do. Only SQL Server may be a hosted one.
        if !self.is_sqlserver() {
            command.env("SSL_CERT_FILE", "/dev/null");
        }
        Launch { command, directory }
    }

    /// Prepares `run --once --json`.
    pub fn launch_once(&self) -> Launch {
        self.launch(&RUN_ONCE)
    }

    /// Runs any command to its end.
    #[track_caller]
    pub fn command(&self, arguments: &[&str]) -> Outcome {
        self.launch(arguments).spawn().finish()
    }

    /// One cycle, which must succeed.
    #[track_caller]
    pub fn run_once(&self) -> Audit {
        self.command(&RUN_ONCE).audit()
    }

    /// One cycle, which must end with `status` and a message that holds all of `facts`.
    #[track_caller]
    pub fn run_fails(&self, status: i32, facts: &[&str]) -> Outcome {
        let facts: Vec<_> = facts.iter().map(|fact| self.expand(fact)).collect();
        let facts: Vec<_> = facts.iter().map(String::as_str).collect();
        self.command(&RUN_ONCE).fails(status, &facts)
    }

    /// [`Rig::run_fails`] for a cause that the connector waits out until its timeout.
    #[track_caller]
    pub fn run_gives_up(&self, facts: &[&str]) -> Outcome {
        self.command(&RUN_ONCE_BRIEFLY).fails(1, facts)
    }

    /// Starts one cycle and returns when it waits at `point`.
    #[track_caller]
    pub fn run_once_until(&self, point: &str) -> Process {
        let mut process = self.launch_once().pause_at(point).spawn();
        process.wait_at(point);
        process
    }

    /// Starts one cycle and lets it crash at `point`.
    #[track_caller]
    pub fn crash_at(&self, point: &str) {
        self.launch_once().kill_at(point).spawn().finish().crashed();
    }

    /// `run`, in the background.
    pub fn start(&self) -> Process {
        self.launch(&["run"]).spawn()
    }
}

/// A command that has not started yet.
pub struct Launch {
    pub command: Command,
    directory: TempDir,
}

impl Launch {
    pub fn env(mut self, variable: &str, value: &str) -> Self {
        self.command.env(variable, value);
        self
    }

    pub fn pause_at(self, point: &str) -> Self {
        arm(&self.directory, point, "pause");
        self
    }

    pub fn kill_at(self, point: &str) -> Self {
        arm(&self.directory, point, "kill");
        self
    }

    pub fn spawn(mut self) -> Process {
        Process {
            child: self.command.spawn().unwrap(),
            directory: self.directory,
        }
    }
}

/// A running command. Dropping it kills it, and shows its log if the test is failing.
pub struct Process {
    child: Child,
    directory: TempDir,
}

impl Process {
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn is_at(&self, point: &str) -> bool {
        failpoint(&self.directory, point, "reached").exists()
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    pub fn stdout(&self) -> String {
        self.output("stdout")
    }

    pub fn log(&self) -> String {
        self.output("stderr")
    }

    /// Makes the process wait when it next passes `point`.
    pub fn pause_at(&self, point: &str) {
        arm(&self.directory, point, "pause");
    }

    /// Makes the process abort when it next passes `point`.
    pub fn kill_at(&self, point: &str) {
        arm(&self.directory, point, "kill");
    }

    #[track_caller]
    pub fn wait_at(&mut self, point: &str) {
        let reached = failpoint(&self.directory, point, "reached");
        self.wait_until(&format!("the connector reaches {point}"), |_| {
            reached.exists()
        });
    }

    #[track_caller]
    pub fn resume(&mut self, point: &str) {
        fs::remove_file(failpoint(&self.directory, point, "pause")).unwrap();
        let reached = failpoint(&self.directory, point, "reached");
        wait_until(&format!("the connector leaves {point}"), || {
            !reached.exists() || !self.is_running()
        });
    }

    /// Lets the process go on from `point` to its end.
    #[track_caller]
    pub fn finish_from(mut self, point: &str) -> Outcome {
        self.resume(point);
        self.finish()
    }

    /// Lets the process go on from `from`, and returns when it waits at `to`.
    #[track_caller]
    pub fn advance(&mut self, from: &str, to: &str) {
        self.pause_at(to);
        self.resume(from);
        self.wait_at(to);
    }

    /// Returns when a cycle whose snapshot is later than this call has finished.
    #[track_caller]
    pub fn wait_for_fresh_cycle(&mut self) {
        self.pause_at("before-snapshot");
        self.wait_at("before-snapshot");
        self.advance("before-snapshot", "cycle-end");
        self.resume("cycle-end");
    }

    #[track_caller]
    pub fn wait_for_log(&mut self, text: &str) {
        self.wait_until(&format!("the log says {text:?}"), |process| {
            process.log().contains(text)
        });
    }

    /// Polls `condition`, and fails at once if the process ends first.
    #[track_caller]
    pub fn wait_until(&mut self, what: &str, mut condition: impl FnMut(&Self) -> bool) {
        let mut met = false;
        wait_until(what, || {
            let running = self.is_running();
            met = condition(self);
            met || !running
        });
        assert!(met, "the process ended before {what}");
    }

    pub fn signal(&mut self, signal: i32) {
        assert!(self.is_running(), "the process has already ended");
        // SAFETY: `kill` takes no pointers, and the child is not reaped, so the id is still its own.
        assert_eq!(unsafe { libc::kill(self.id() as i32, signal) }, 0);
    }

    /// SIGKILL. The process must still have been running.
    pub fn kill(mut self) -> Outcome {
        self.signal(libc::SIGKILL);
        self.finish()
    }

    /// SIGTERM, which must end the process with status 0.
    #[track_caller]
    pub fn stop(mut self) -> Outcome {
        self.signal(libc::SIGTERM);
        self.finish().succeeds()
    }

    /// Waits for the process to end by itself.
    #[track_caller]
    pub fn finish(mut self) -> Outcome {
        wait_until("the process ends", || !self.is_running());
        let outcome = Outcome {
            status: self.child.wait().unwrap(),
            stdout: self.stdout(),
            stderr: self.log(),
        };
        assert!(
            !outcome.stderr.contains("panicked at"),
            "the process panicked"
        );
        outcome
    }

    fn output(&self, name: &str) -> String {
        let bytes = fs::read(self.directory.path().join(name)).unwrap_or_default();
        String::from_utf8_lossy(&bytes).into()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).unwrap();
        if thread::panicking() {
            eprintln!("--- log of process {}\n{}", self.id(), self.log());
        }
    }
}

fn failpoint(directory: &TempDir, point: &str, suffix: &str) -> PathBuf {
    directory.path().join(format!("{point}.{suffix}"))
}

fn arm(directory: &TempDir, point: &str, action: &str) {
    fs::write(failpoint(directory, point, action), "").unwrap();
}

/// How a command ended.
#[derive(Debug)]
pub struct Outcome {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    #[track_caller]
    pub fn succeeds(self) -> Self {
        self.fails(0, &[])
    }

    /// Demands `status`, and all of `facts` on standard error.
    #[track_caller]
    pub fn fails(self, status: i32, facts: &[&str]) -> Self {
        assert_eq!(
            self.status.code(),
            Some(status),
            "{}{}",
            self.stdout,
            self.stderr
        );
        self.says(facts)
    }

    /// Demands all of `facts` on standard error, in any letter case.
    #[track_caller]
    pub fn says(self, facts: &[&str]) -> Self {
        let log = (self.stderr.clone() + &super::mysql::in_public(&self.stderr)).to_lowercase();
        for fact in facts {
            assert!(
                log.contains(&fact.to_lowercase()),
                "no {fact:?} in:\n{}",
                self.stderr
            );
        }
        self
    }

    /// Demands that a failpoint aborted the process.
    #[track_caller]
    pub fn crashed(self) {
        assert!(self.status.signal().is_some(), "no crash: {self:?}");
    }

    pub fn json_lines(&self) -> Vec<Value> {
        let parse =
            |line| serde_json::from_str(line).unwrap_or_else(|_| panic!("not JSON: {line}"));
        self.stdout.lines().map(parse).collect()
    }

    /// The record that a successful `run --once --json` printed.
    #[track_caller]
    pub fn audit(self) -> Audit {
        let outcome = self.succeeds();
        let mut lines = outcome.json_lines();
        assert_eq!(lines.len(), 1, "lines in {}", outcome.stdout);
        Audit {
            record: lines.remove(0),
            log: outcome.stderr,
        }
    }
}

/// One cycle's audit record, with the log of the process that ran it.
#[derive(Debug)]
pub struct Audit {
    pub record: Value,
    pub log: String,
}

impl Audit {
    pub fn events(&self) -> i64 {
        self.record["events"].as_i64().unwrap()
    }

    pub fn cycle(&self) -> Option<&str> {
        self.record["cycle"].as_str()
    }

    /// The entry for `table`, whose `public.` may be left out.
    #[track_caller]
    pub fn table(&self, table: &str) -> &Value {
        let is_it = |entry: &&Value| {
            let name = super::mysql::in_public(entry["table"].as_str().unwrap());
            name == table || name == format!("public.{table}")
        };
        let entry = self.record["tables"].as_array().unwrap().iter().find(is_it);
        entry.unwrap_or_else(|| panic!("no {table} in {}", self.record))
    }

    /// Creates, updates and deletes.
    #[track_caller]
    pub fn changes(&self, table: &str) -> [i64; 3] {
        let entry = self.table(table);
        ["creates", "updates", "deletes"].map(|count| entry[count].as_i64().unwrap())
    }
}
