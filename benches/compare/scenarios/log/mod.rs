//! The method `log` beside a Debezium that streams from the same server. One tool runs at a time.

mod server;
mod traffic;

use std::time::{Duration, Instant};

use clap::{Args, ValueEnum};

use crate::Result;
use crate::connector::Connector;
use crate::debezium::{self, Tuning};
use crate::lab::Lab;
use crate::report::Target::{AtLeast, AtMost};
use crate::usage::Process;
use server::{Server, TABLE};
use traffic::{Measured, Traffic};

const MEMORY_LIMIT_MB: f64 = 100.0;
/// A tool that is further behind at the end has not kept up.
const LONGEST_LAG_SECONDS: f64 = 2.0;
/// It falls behind, and takes several times as long to catch up.
const DEBEZIUMS_SUSTAINED_SECONDS: u64 = 20;
const PATIENCE_FOR_LOAD: Duration = Duration::from_secs(1800);

#[derive(Clone, Args)]
pub struct LogOptions {
    /// What log and mysql-log measure, with commas between; default: all
    #[arg(long, value_delimiter = ',')]
    log_work: Vec<Work>,
    /// Seconds of 1,000 commits a second, for the latency
    #[arg(long, default_value_t = 30, value_parser = clap::value_parser!(u64).range(1..))]
    latency_seconds: u64,
    /// Seconds of writing as fast as one connection can; for Debezium at most 20
    #[arg(long, default_value_t = 300, value_parser = clap::value_parser!(u64).range(1..))]
    sustained_seconds: u64,
    /// Changes in the backlog; default: half of --rows
    #[arg(long, value_parser = clap::value_parser!(u64).range(1000..))]
    backlog: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Work {
    Latency,
    Backlog,
    Sustained,
}

impl LogOptions {
    fn works(&self) -> Vec<Work> {
        let is_chosen = |work: &Work| self.log_work.is_empty() || self.log_work.contains(work);
        let all = Work::value_variants().iter().copied();
        all.filter(is_chosen).collect()
    }

    fn backlog(&self, lab: &Lab) -> u64 {
        self.backlog.unwrap_or(lab.rows / 2)
    }

    fn measure(&self, lab: &Lab, traffic: &Traffic, work: Work) -> Result<Measured> {
        match work {
            Work::Latency => traffic.paced(Duration::from_secs(self.latency_seconds)),
            Work::Backlog => traffic.backlog(self.backlog(lab)),
            Work::Sustained => traffic.flat_out(Duration::from_secs(self.sustained_seconds)),
        }
    }
}

pub fn on_postgres(lab: &mut Lab) -> Result {
    let server = Server::postgres(lab)?;
    compare(lab, &server, "log")
}

pub fn on_mysql(lab: &mut Lab) -> Result {
    let server = Server::mysql(lab)?;
    compare(lab, &server, "mysql-log")
}

fn compare(lab: &mut Lab, server: &Server, scenario: &str) -> Result {
    let works = lab.log.works();
    let (ours, peak_mb) = strandline(lab, server, &works)?;
    let name = format!("{scenario}: Strandline after its load, peak RSS in MB");
    lab.report
        .figure(&name, peak_mb, Some(AtMost(MEMORY_LIMIT_MB)));
    for (work, ours) in works.into_iter().zip(ours) {
        let theirs = debezium(lab, server, work)?;
        report(lab, scenario, work, [&ours, &theirs]);
    }
    Ok(())
}

/// One process does all the work, since each start costs a sweep.
fn strandline(lab: &Lab, server: &Server, works: &[Work]) -> Result<(Vec<Measured>, f64)> {
    let settings = format!("[[table]]\nname = 'public.{TABLE}'\nmethod = 'log'");
    let connector = Connector::reading(lab, server.url(), "", &settings)?;
    let process = connector.spawn(&["run"])?;
    let topic = format!("{}.{}.{TABLE}", connector.topics.prefix, server.schema());
    let is_loaded = || connector.topics.end(&topic).unwrap_or(0) >= server.rows.cast_signed();
    let run = || -> Result<_> {
        wait_for(&process, || Ok(is_loaded() && server.has_reader()?))?;
        let traffic = Traffic::new(server, &connector.topics, &topic)?;
        traffic.warm_up(lab.log.backlog(lab) / 20)?;
        process.reset_peak_rss()?;
        let measure = |work: &Work| lab.log.measure(lab, &traffic, *work);
        let measured = works.iter().map(measure).collect::<Result<_>>()?;
        Ok((measured, process.peak_rss_mb().ok_or("no peak RSS")?))
    };
    let measured = run().map_err(|error| format!("Strandline: {error}\n{}", connector.log()))?;
    process.terminate()?;
    server.wait_for_no_reader()?;
    Ok(measured)
}

/// Each work gets a process that is tuned for it.
fn debezium(lab: &Lab, server: &Server, work: Work) -> Result<Measured> {
    let tuning = match work {
        Work::Latency => Tuning::Latency,
        Work::Backlog | Work::Sustained => Tuning::Throughput,
    };
    let topics = lab.topics()?;
    let topic = topics.create(&format!("{}.{TABLE}", server.schema()))?;
    let worker = debezium::stream(lab, &topics.prefix, server.url(), TABLE, tuning)?;
    let run = || {
        wait_for(&worker.process, || server.has_reader())?;
        let traffic = Traffic::new(server, &topics, &topic)?;
        traffic.warm_up(lab.log.backlog(lab) / 20)?;
        let mut options = lab.log.clone();
        options.sustained_seconds = options.sustained_seconds.min(DEBEZIUMS_SUSTAINED_SECONDS);
        options.measure(lab, &traffic, work)
    };
    let measured = run().map_err(|error| format!("Debezium: {error}\n{}", worker.log()))?;
    worker.process.terminate()?;
    server.wait_for_no_reader()?;
    Ok(measured)
}

fn wait_for(process: &Process, mut is_ready: impl FnMut() -> Result<bool>) -> Result {
    let started = Instant::now();
    while !is_ready()? {
        if process.has_ended() || started.elapsed() > PATIENCE_FOR_LOAD {
            return Err("it has not begun to read the log".into());
        }
        std::thread::sleep(Duration::from_millis(200));
    }
    Ok(())
}

/// Ours comes first in `runs`.
fn report(lab: &mut Lab, scenario: &str, work: Work, runs: [&Measured; 2]) {
    let work_name = match work {
        Work::Latency => "latency",
        Work::Backlog => "backlog",
        Work::Sustained => "sustained",
    };
    let mut compare = |what: &str, [own, ratio]: [_; 2], value: fn(&Measured) -> f64| {
        let name = |by: &str| format!("{scenario}, {work_name}: {what}, {by}");
        let [ours, theirs] = runs.map(value);
        eprintln!(
            "  {}: {ours:.2} and {theirs:.2}",
            name("ours and Debezium's")
        );
        lab.report.figure(&name("Strandline"), ours, own);
        lab.report.figure(&name("Debezium"), theirs, None);
        if ratio.is_some() {
            lab.report.figure(&name("ratio"), ours / theirs, ratio);
        }
    };
    match work {
        Work::Latency => {
            let below = [None, Some(AtMost(1.0))];
            compare("commits a second", [None; 2], Measured::written_a_second);
            compare("median ms", below, |it| it.latency_ms(50));
            compare("p99 ms", below, |it| it.latency_ms(99));
        }
        Work::Backlog => {
            let targets = [None, Some(AtLeast(4.0))];
            compare("changes a second", targets, |it| {
                it.changes / it.lag_seconds
            });
        }
        Work::Sustained => {
            let targets = [Some(AtMost(LONGEST_LAG_SECONDS)), None];
            compare("written a second", [None; 2], Measured::written_a_second);
            compare("delivered a second", [None; 2], |it| {
                it.changes / (it.writing_seconds + it.lag_seconds)
            });
            compare("seconds of lag at the end", targets, |it| it.lag_seconds);
        }
    }
    let twice = [None, Some(AtMost(2.0))];
    compare("database CPU, µs a change", twice, |it| {
        it.database_cpu_seconds * 1e6 / it.changes
    });
    compare("the same without the writer's", twice, |it| {
        (it.database_cpu_seconds - it.writer_cpu_seconds) * 1e6 / it.changes
    });
}
