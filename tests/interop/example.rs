//! The shop of `examples/`, and its readers as processes.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use tempfile::NamedTempFile;

use crate::rig::Rig;

pub const SCHEMA: &str = include_str!("../../examples/shop.sql");
pub const CHANGES: &str = include_str!("../../examples/changes.sql");

/// Longer than the rig's, since a JVM on a busy machine takes minutes to start.
const PATIENCE: Duration = Duration::from_secs(600);

pub fn project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// An example's class path or Python, fetched on first use.
pub fn tools(example: &str) -> String {
    let output = Command::new(project("tests/interop/tools.sh"))
        .arg(example)
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap().trim_end().into()
}

pub fn java(example: &str) -> Command {
    let mut java = Command::new("java");
    java.args([
        "-Xmx1g",
        "-XX:TieredStopAtLevel=1",
        "-Duser.timezone=UTC",
        "-cp",
        &tools(example),
    ]);
    java
}

/// The shop, loaded and changed. An aborted transaction in between holds events that no reader may show.
pub fn changed_shop(settings: &str) -> Rig {
    let rig = Rig::new(SCHEMA).with(settings);
    rig.run_once();
    rig.execute("UPDATE orders SET status = 'aborted'");
    rig.crash_at("before-commit");
    rig.execute("UPDATE orders SET status = 'new'");
    rig.execute(CHANGES);
    rig.run_once();
    rig
}

/// A running example. Dropping it ends it, and shows its output if the test is failing.
pub struct Reader {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Reader {
    pub fn of(rig: &Rig, command: &mut Command) -> Self {
        let servers = [
            ("KAFKA_BROKERS", &rig.servers.kafka),
            ("REGISTRY_URL", &rig.servers.registry),
        ];
        Self::start(command.envs(servers).current_dir(rig.path("")))
    }

    pub fn start(command: &mut Command) -> Self {
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        let append = |file: &NamedTempFile| File::options().append(true).open(file).unwrap();
        command
            .env("LC_ALL", "C.UTF-8")
            .stdin(Stdio::null())
            .stdout(append(&stdout))
            .stderr(append(&stderr));
        Self {
            child: command.spawn().unwrap(),
            stdout,
            stderr,
        }
    }

    pub fn lines(&self) -> Vec<String> {
        let text = fs::read_to_string(&self.stdout).unwrap();
        text.split_inclusive('\n')
            .filter_map(|line| line.strip_suffix('\n'))
            .map(String::from)
            .collect()
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.stderr).unwrap()).into()
    }

    /// Returns when `condition` holds or the reader has ended.
    #[track_caller]
    pub fn wait_until(&mut self, condition: impl Fn(&Self) -> bool) {
        let deadline = Instant::now() + PATIENCE;
        while self.child.try_wait().unwrap().is_none() && !condition(self) {
            assert!(Instant::now() < deadline, "gave up waiting for the reader");
            thread::sleep(Duration::from_millis(100));
        }
    }

    /// Waits for the reader to end by itself, with `status`.
    #[track_caller]
    pub fn finish(mut self, status: i32) -> Self {
        self.wait_until(|_| false);
        assert_eq!(self.child.wait().unwrap().code(), Some(status));
        self
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        if self.child.try_wait().unwrap().is_none() {
            // SIGTERM lets a script remove the servers that it has started.
            // SAFETY: `kill` takes no pointers, and the child is not reaped, so the id is still its own.
            unsafe { libc::kill(self.child.id() as i32, libc::SIGTERM) };
            self.child.wait().unwrap();
        }
        if thread::panicking() {
            eprintln!(
                "--- the reader's output\n{}\n--- its log\n{}",
                self.lines().join("\n"),
                self.log()
            );
        }
    }
}
