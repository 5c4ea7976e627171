//! Servers that belong to one test, so that it may break them.
//!
//! Invariant: they listen on loopback, write under a temporary directory, and end with the test's
//! thread, however that ends.

mod disk;
mod issuer;
mod kafka;
mod kerberos;
mod postgres;
mod proxy;
mod tls;

use std::fs::{self, File};
use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread;

pub use disk::Disk;
pub use issuer::Issuer;
pub use kafka::Broker;
pub use kerberos::Realm;
pub use postgres::{PgBouncer, Postgres};
pub use proxy::Proxy;
pub use tls::{Authority, Gateway};

use crate::support::wait_long;

/// Below the ephemeral range, so that no outgoing connection takes it while a server is down.
pub fn free_port() -> u16 {
    let mut ports = std::iter::repeat_with(|| fastrand::u16(15_000..30_000));
    ports
        .find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok())
        .unwrap()
}

/// A path that `scripts/servers.sh` prints.
pub fn locate(what: &str) -> String {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/servers.sh");
    run(Command::new(script).arg(what)).trim().into()
}

/// Runs a tool, which must succeed, and gives its standard output.
#[track_caller]
pub fn run(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let [stdout, stderr] =
        [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
    assert!(output.status.success(), "{command:?}: {stdout}{stderr}");
    stdout.into()
}

fn signal(process: u32, signal: i32) {
    // SAFETY: `kill` takes no pointers.
    unsafe { libc::kill(process as i32, signal) };
}

/// A server's process. Dropping it ends it, and shows the end of its log if the test is failing.
pub struct Daemon {
    child: Child,
    log: PathBuf,
    last_signal: i32,
}

impl Daemon {
    pub fn spawn(mut command: Command, log: &Path, last_signal: i32) -> Self {
        let file = File::create(log).unwrap();
        command
            .stdin(Stdio::null())
            .stdout(file.try_clone().unwrap())
            .stderr(file);
        // SAFETY: `prctl` is a bare system call, and takes no pointers here.
        unsafe {
            command.pre_exec(move || {
                libc::prctl(libc::PR_SET_PDEATHSIG, last_signal as libc::c_ulong);
                Ok(())
            })
        };
        Self {
            child: command.spawn().unwrap(),
            log: log.into(),
            last_signal,
        }
    }

    fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into()
    }

    pub fn ready_when_it_says(mut self, text: &str) -> Self {
        wait_long(&format!("{} says {text:?}", self.log.display()), || {
            assert_eq!(self.child.try_wait().unwrap(), None, "the server ended");
            self.log().contains(text)
        });
        self
    }

    fn end(&mut self, with: i32) {
        if self.child.try_wait().unwrap().is_none() {
            signal(self.child.id(), with);
            self.child.wait().unwrap();
        }
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.end(self.last_signal);
        if thread::panicking() {
            let log = self.log();
            let mut lines: Vec<_> = log.lines().collect();
            // Java's orderly shutdown would hide its cause.
            lines.retain(|line| !line.starts_with("[kafka-shutdown-hook]"));
            let end = lines[lines.len().saturating_sub(10)..].join("\n");
            eprintln!("--- end of {}\n{end}", self.log.display());
        }
    }
}
