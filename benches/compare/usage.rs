//! What a piece of work cost: time, CPU and memory, by Linux's own accounts.

use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitStatus};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{fs, io};

use serde::Serialize;

use crate::Result;

#[derive(Clone, Copy, Serialize)]
pub struct Usage {
    pub seconds: f64,
    pub cpu_seconds: f64,
    /// Only of work that has a process to itself.
    pub peak_rss_mb: Option<f64>,
    /// Of all the server's processes. Unknown when the server is on another machine.
    pub database_cpu_seconds: Option<f64>,
}

/// The first run may meet a broker whose JVM is still cold.
pub fn median_of_three(run: impl FnMut() -> Result<Usage>) -> Result<Usage> {
    median(3, run)
}

/// For the headline figures.
pub fn median_of_five(run: impl FnMut() -> Result<Usage>) -> Result<Usage> {
    median(5, run)
}

/// The run of median duration.
fn median(count: usize, run: impl FnMut() -> Result<Usage>) -> Result<Usage> {
    let runs: Result<Vec<_>> = std::iter::repeat_with(run).take(count).collect();
    let mut runs = runs?;
    runs.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
    Ok(runs[count / 2])
}

#[derive(Clone, Copy)]
pub struct Meter {
    /// Or the one process of a MySQL server.
    postmaster: Option<u32>,
}

impl Meter {
    /// `backend` is the process id of one of the database's connections.
    pub fn new(backend: u32) -> Self {
        let backend = Stat::of(backend).filter(|stat| stat.name == "postgres");
        Self {
            postmaster: backend.map(|stat| stat.parent),
        }
    }

    /// `thread` is the id of one of the server's threads.
    pub fn of_mysql(thread: u32) -> Self {
        let program = fs::read_link(format!("/proc/{thread}/exe")).unwrap_or_default();
        let is_server = program.ends_with("mariadbd") || program.ends_with("mysqld");
        Self {
            postmaster: is_server.then_some(thread),
        }
    }

    /// Measures work done by this process.
    pub fn inside(self, work: impl FnOnce() -> Result) -> Result<Usage> {
        let start = self.start();
        let before = cpu_seconds(&own_rusage());
        work()?;
        Ok(start.usage(cpu_seconds(&own_rusage()) - before))
    }

    /// Measures a whole process, from before its exec to its exit.
    pub fn spawn(self, command: &mut Command) -> Result<Process> {
        let start = self.start();
        let child = command
            .spawn()
            .map_err(|error| format!("cannot run {}: {error}", command.get_program().display()))?;
        Ok(Process {
            peak_rss_mb: Some(watch_peak_rss(child.id())),
            child,
            start,
            reaped: false,
        })
    }

    fn start(self) -> Start {
        Start {
            meter: self,
            database_cpu: self.database_cpu(),
            time: Instant::now(),
        }
    }

    pub fn database_cpu(self) -> Option<f64> {
        let postmaster = self.postmaster?;
        loop {
            let before = Stat::of(postmaster)?;
            let living: u64 = fs::read_dir("/proc")
                .ok()?
                .filter_map(|entry| Stat::of(entry.ok()?.file_name().to_str()?.parse().ok()?))
                .filter(|stat| stat.parent == postmaster)
                .map(|stat| stat.ticks)
                .sum();
            // A backend that ended during the scan may have been counted twice, or not at all.
            if Stat::of(postmaster)?.ticks == before.ticks {
                return Some(in_seconds(before.ticks + living));
            }
        }
    }
}

fn in_seconds(ticks: u64) -> f64 {
    // SAFETY: it only reads a constant.
    let ticks_a_second = unsafe { libc::sysconf(libc::_SC_CLK_TCK) };
    ticks as f64 / ticks_a_second as f64
}

pub fn thread_cpu_seconds(thread: u32) -> Option<f64> {
    let stat = Stat::read(&format!("/proc/{thread}/task/{thread}/stat"))?;
    Some(in_seconds(stat.ticks))
}

struct Start {
    meter: Meter,
    database_cpu: Option<f64>,
    time: Instant,
}

impl Start {
    fn usage(&self, cpu_seconds: f64) -> Usage {
        let seconds = self.time.elapsed().as_secs_f64();
        let database_cpu = self.meter.database_cpu().zip(self.database_cpu);
        Usage {
            seconds,
            cpu_seconds,
            peak_rss_mb: None,
            database_cpu_seconds: database_cpu.map(|(after, before)| after - before),
        }
    }
}

/// A measured child, killed if it is dropped while it runs.
pub struct Process {
    child: Child,
    start: Start,
    peak_rss_mb: Option<JoinHandle<Option<f64>>>,
    reaped: bool,
}

impl Process {
    pub fn wait(mut self) -> Result<(ExitStatus, Usage)> {
        let mut status = 0;
        // SAFETY: rusage is plain numbers, and both pointers outlive the call.
        let (reaped, rusage) = unsafe {
            let mut rusage = std::mem::zeroed();
            (libc::wait4(self.pid(), &mut status, 0, &mut rusage), rusage)
        };
        if reaped < 0 {
            return Err(io::Error::last_os_error().into());
        }
        self.reaped = true;
        let usage = self.start.usage(cpu_seconds(&rusage));
        let peak_rss_mb = self
            .peak_rss_mb
            .take()
            .and_then(|watcher| watcher.join().ok()?);
        Ok((
            ExitStatus::from_raw(status),
            Usage {
                peak_rss_mb,
                ..usage
            },
        ))
    }

    pub fn terminate(self) -> Result<Usage> {
        // SAFETY: the child is not reaped yet, so the id is still its own.
        unsafe { libc::kill(self.pid(), libc::SIGTERM) };
        Ok(self.wait()?.1)
    }

    /// Since the start, or since [`Self::reset_peak_rss`].
    pub fn peak_rss_mb(&self) -> Option<f64> {
        high_water_mb(self.child.id())
    }

    pub fn reset_peak_rss(&self) -> Result {
        Ok(fs::write(format!("/proc/{}/clear_refs", self.pid()), "5")?)
    }

    pub fn has_ended(&self) -> bool {
        Stat::of(self.child.id()).is_none_or(|stat| stat.zombie)
    }

    fn pid(&self) -> libc::pid_t {
        self.child.id().cast_signed()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if !self.reaped && self.child.kill().is_ok() {
            self.child.wait().ok();
        }
    }
}

/// Follows a process's high-water mark until it exits. The one in `rusage` would start at our own
/// size.
fn watch_peak_rss(pid: u32) -> JoinHandle<Option<f64>> {
    thread::spawn(move || {
        std::iter::from_fn(|| high_water_mb(pid))
            .inspect(|_| thread::sleep(Duration::from_millis(10)))
            .last()
    })
}

fn high_water_mb(pid: u32) -> Option<f64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let kib = status
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"))?;
    Some(kib.trim().parse::<f64>().ok()? * 1024.0 / 1e6)
}

fn own_rusage() -> libc::rusage {
    // SAFETY: rusage is plain numbers, and the pointer outlives the call.
    unsafe {
        let mut rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_SELF, &mut rusage);
        rusage
    }
}

fn cpu_seconds(rusage: &libc::rusage) -> f64 {
    let seconds = |time: libc::timeval| time.tv_sec as f64 + time.tv_usec as f64 / 1e6;
    seconds(rusage.ru_utime) + seconds(rusage.ru_stime)
}

/// Part of `/proc/PID/stat`.
struct Stat {
    name: String,
    zombie: bool,
    parent: u32,
    /// User and system time, with that of the children it has reaped.
    ticks: u64,
}

impl Stat {
    fn of(pid: u32) -> Option<Self> {
        Self::read(&format!("/proc/{pid}/stat"))
    }

    fn read(path: &str) -> Option<Self> {
        let text = fs::read_to_string(path).ok()?;
        let (name, rest) = text.split_once('(')?.1.rsplit_once(')')?;
        let fields: Vec<_> = rest.split_whitespace().collect();
        let ticks = fields
            .get(11..15)?
            .iter()
            .map(|field| field.parse::<u64>().ok());
        Some(Self {
            name: name.to_owned(),
            ticks: ticks.sum::<Option<u64>>()?,
            zombie: fields[0] == "Z",
            parent: fields[1].parse().ok()?,
        })
    }
}
