//! The command line. Results go to standard output; logs and errors go to standard error.

mod apply;
mod check;
mod choice;
mod completions;
mod config_schema;
mod conflicts;
mod diff;
mod health;
mod init;
mod key_filter;
mod logs;
mod output;
mod parked;
mod progress;
mod report;
mod request;
mod resync;
mod run;
mod schemas;
mod sinks;
mod status;
mod tail;
mod target;
mod teardown;
mod tracker;
mod verify;

use std::fmt::Display;
use std::io::IsTerminal;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use clap::{Args, Parser, Subcommand};
use serde::Serialize;

use crate::config::{Config, OnTableError, PasswordSource, SourceConfig};
use crate::cycle::planning::description::agreement_now;
use crate::cycle::planning::description::plan_now as plan;
use crate::cycle::two_way::Peer;
use crate::cycle::two_way::ledger::OpenPartner;
use crate::db;
use crate::error::{FileLocation, Kind, Result};
use crate::kafka::{properties, topics};
use crate::observe::Observer;
use crate::opaque::Carried;
use crate::plan::Plan;
use crate::source::advice::Database;
use crate::stop;
use logs::{LogFormat, LogLevel};

const EXAMPLES: &str = "\
Examples:
  strandline init --url postgres://reader@db/shop > strandline.toml
  strandline check            find every problem before the first run
  strandline run --once       publish what has changed, and exit
  strandline tail --once      print the events
  strandline verify           compare the topics with the tables

Exit status: 0 done; 1 failed; 2 wrong usage or configuration; 3 diff or verify found differences.";

/// Publishes the changes of a database's tables to Kafka: in order, exactly once, without their
/// log.
#[derive(Parser)]
#[command(name = "strandline", version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    common: Common,
}

#[derive(Args)]
#[command(next_help_heading = "Common options")]
struct Common {
    /// The configuration file
    #[arg(short, long, global = true, value_name = "FILE")]
    #[arg(env = "STRANDLINE_CONFIG", default_value = "strandline.toml")]
    config: PathBuf,
    /// Print results as JSON, and logs and errors too
    #[arg(long, global = true)]
    json: bool,
    /// How long a server may be silent, and how long `run --once` goes on without progress
    #[arg(long, global = true, value_name = "DURATION")]
    #[arg(default_value = "30s", value_parser = timeout)]
    timeout: Duration,
    #[command(flatten)]
    logs: logs::Options,
}

/// Where the password of `--target` comes from, if not from the URL or `PG*` variables.
#[derive(Args)]
struct TargetPassword {
    /// A file that holds the target's password; it is read at every connect
    #[arg(long, value_name = "FILE", env = "STRANDLINE_TARGET_PASSWORD_FILE")]
    password_file: Option<PathBuf>,
    /// A shell command that prints the target's password; it is run at every connect
    #[arg(long, value_name = "COMMAND", conflicts_with = "password_file")]
    #[arg(env = "STRANDLINE_TARGET_PASSWORD_COMMAND", hide_env_values = true)]
    password_command: Option<String>,
}

impl TargetPassword {
    fn source(&self) -> Option<PasswordSource> {
        let file = self.password_file.clone().map(PasswordSource::File);
        let command = self.password_command.clone().map(Into::into);
        file.or(command.map(PasswordSource::Command))
    }
}

#[derive(Subcommand)]
enum Command {
    /// Publish changes, cycle after cycle, until stopped
    Run(run::Options),
    /// Print a commented configuration for a database
    Init(init::Options),
    /// Test the configuration, database, Kafka and registry; print the plan and every problem
    #[command(after_help = check::EXAMPLES)]
    Check,
    /// Show what the next cycle would publish
    Diff(diff::Options),
    /// Compare the topics with the source, row by row
    Verify(verify::Options),
    /// Show marks, lag and recent cycles, from Kafka
    Status(status::Options),
    /// With a peer: list the rows that wait and the edits that were lost, from Kafka
    Conflicts(conflicts::Options),
    /// Print decoded events as JSON lines
    Tail(tail::Options),
    /// Write the Avro schemas, or JSON Schemas, from the database alone
    Schemas(schemas::Options),
    /// Ask the next cycle to publish tables again, in order
    Resync(resync::Options),
    /// Stop publishing tables until they are resumed, while the others go on
    #[command(after_help = request::PAUSE_EXAMPLES)]
    Pause(request::Options),
    /// Let paused tables go on
    #[command(after_help = request::PAUSE_EXAMPLES)]
    Resume(request::Options),
    /// Remove the keys that a dropped or renamed table has left in its topic
    #[command(after_help = request::RETIRE_EXAMPLES)]
    Retire(request::Options),
    /// Take a database as it is now, after a move to another server, a failover or a restore
    #[command(after_help = request::TRUST_EXAMPLES)]
    Trust(request::Trust),
    /// Let the next cycle pass the max_deletes guard, once
    #[command(after_help = request::ALLOW_DELETES_EXAMPLES)]
    AllowDeletes(request::Options),
    /// Install or remove the tracker table and its triggers
    Tracker(tracker::Options),
    /// Apply the topics to a database, as a replica or a history
    Apply(apply::Options),
    /// List the rows that `apply --on-refused park` has set aside, with cause and remedy
    Parked(parked::Options),
    /// List what the connector has left in Kafka, the registry and state_dir; with --yes, remove it
    Teardown(teardown::Options),
    /// Ask a running connector's /healthz, for a container's health check
    Health(health::Options),
    /// Print a shell's completion script
    Completions(completions::Options),
    /// Print the configuration's JSON Schema, for editors
    #[command(after_help = config_schema::EXAMPLES)]
    ConfigSchema,
}

fn duration_within(text: &str, allowed: RangeInclusive<Duration>) -> Option<Duration> {
    let signed: jiff::SignedDuration = text.parse().ok()?;
    signed.try_into().ok().filter(|it| allowed.contains(it))
}

fn timeout(text: &str) -> Result<Duration, &'static str> {
    let allowed = Duration::from_millis(100)..=Duration::from_secs(3600);
    duration_within(text, allowed).ok_or("write a duration from 100ms to 1h, such as 30s")
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    let allowed = Duration::ZERO..=Duration::from_secs(48 * 3600);
    duration_within(text, allowed).ok_or("write a duration from 0s to 48h, such as 5m")
}

impl Common {
    fn load(&self) -> Result<Arc<Config>> {
        let mut config = Config::load(&self.config, properties::check)?;
        if let Some(schema) = db::default_schema(config.source.url.expose()) {
            let in_file = |problem| Kind::Config.error(problem).about(self.config.display());
            config = config.in_default_schema(schema).map_err(in_file)?;
        }
        Ok(Arc::new(config))
    }

    /// For a command that plans: a two-way connector's tables have the form that both sides share.
    fn load_agreed(&self) -> Result<Arc<Config>> {
        self.agreed(self.load()?)
    }

    fn agreed(&self, mut config: Arc<Config>) -> Result<Arc<Config>> {
        if let Some(peer) = self.peer_config(&config) {
            let mut ours = self.open_source(&config)?;
            let mut theirs = self.open_source(&peer)?;
            let agreement = agreement_now([(ours.as_mut(), &config), (theirs.as_mut(), &peer)])?;
            Arc::make_mut(&mut config).agreement = Some(Carried(Arc::new(agreement)));
        }
        Ok(config)
    }

    fn load_for_subscriber(&self) -> Result<Arc<Config>> {
        Config::load_for_subscriber(&self.config, properties::check).map(Arc::new)
    }

    fn open_source(&self, config: &Config) -> Result<Box<dyn Database>> {
        let max_bytes = topics::max_bytes(config);
        db::open_source(
            &config.source,
            max_bytes,
            config.peer.is_some(),
            self.timeout,
        )
    }

    /// The configuration for reading the peer, if there is one.
    fn peer_config(&self, config: &Config) -> Option<Arc<Config>> {
        let schema = db::default_schema(config.peer.as_ref()?.url.expose());
        config.for_peer(schema).map(Arc::new)
    }

    /// The ways to write to the source and to the peer.
    fn partners(&self, config: &Config, peer: &Config) -> Result<[OpenPartner; 2]> {
        let opener = |own, other| db::partner_opener(own, other, self.timeout);
        let to_source = Box::new(opener(config, peer)?);
        Ok([to_source, Box::new(opener(peer, config)?)])
    }

    fn open_peer(&self, config: &Config) -> Result<Option<Peer>> {
        let Some(peer) = self.peer_config(config) else {
            return Ok(None);
        };
        let partners = self.partners(config, &peer)?;
        Ok(Some(Peer::new(self.open_source(&peer)?, peer, partners)))
    }

    /// For a command that reads no rows.
    fn open_url(&self, url: &str) -> Result<Box<dyn Database>> {
        let source = SourceConfig {
            url: url.to_owned().into(),
            password: None,
            ready: None,
            config_table: None,
            connections: 1,
            load_slice: Duration::MAX,
            publication: crate::config::DEFAULT_PUBLICATION.to_owned(),
        };
        db::open_source(&source, 0, true, self.timeout)
    }

    fn log_format(&self) -> LogFormat {
        LogFormat::choose(self.logs.format, self.json)
    }

    /// Shows `observer`'s progress for as long as the result is kept, if a person is watching.
    fn progress(&self, observer: &Arc<Observer>) -> Option<progress::Bar> {
        let is_watched = self.log_format() == LogFormat::Plain && std::io::stderr().is_terminal();
        is_watched.then(|| progress::Bar::start(observer.clone()))
    }

    /// Does long work under a progress bar. A signal ends the work in an orderly way, so that its
    /// temporary store is removed, but never with status 0.
    fn watch<T>(&self, work: impl FnOnce(&Arc<Observer>) -> Result<T>) -> Result<T> {
        stop::on_signals(true)?;
        let observer = Arc::default();
        let _bar = self.progress(&observer);
        work(&observer)
    }

    /// Prints JSON or text. A closed pipe changes neither the work nor the exit status.
    fn print(&self, json: &impl Serialize, text: impl Display) -> Result<()> {
        let printed = if self.json {
            output::json(json)
        } else {
            output::line(text)
        };
        match printed {
            Err(error) if error.kind == Kind::Stopped => Ok(()),
            printed => printed,
        }
    }
}

/// For a command whose result would be wrong without some table.
fn whole_plan(database: &mut dyn Database, config: &Config) -> Result<Plan> {
    let mut config = config.clone();
    config.on_table_error = OnTableError::Stop;
    plan(database, &config)
}

/// Help and the version arrive here too, as clap's errors.
fn refuse_usage(error: &clap::Error) -> ExitCode {
    let format = LogFormat::despite_wrong_usage();
    let text = error.to_string();
    if !error.use_stderr()
        || (format == LogFormat::Plain && logs::without_secret_arguments(&text) == text)
    {
        error.exit();
    }
    logs::start(format, LogLevel::Error);
    logs::report_error(format, text.trim_start_matches("error: ").trim_end());
    ExitCode::from(2)
}

/// Runs the command that the process's arguments name, and returns its exit status.
pub fn main() -> ExitCode {
    // Left to librdkafka, OpenSSL would be freed at exit, under threads that still use it.
    openssl::init();
    let Cli { command, common } = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => return refuse_usage(&error),
    };
    logs::start(common.log_format(), common.logs.level);
    if let Command::Check | Command::Diff(_) | Command::Verify(_) | Command::Apply(_) = command {
        FileLocation::TemporaryDirectory.choose();
    }
    let outcome = match command {
        Command::Run(options) => run::run(&common, &options),
        Command::Init(options) => init::run(&common, &options),
        Command::Check => check::run(&common),
        Command::Diff(options) => diff::run(&common, &options),
        Command::Verify(options) => verify::run(&common, &options),
        Command::Status(options) => status::run(&common, &options),
        Command::Conflicts(options) => conflicts::run(&common, &options),
        Command::Apply(options) => apply::run(&common, &options),
        Command::Parked(options) => parked::run(&common, &options),
        Command::Teardown(options) => teardown::run(&common, &options),
        Command::Health(options) => health::run(&common, &options),
        Command::Completions(options) => completions::run(&common, &options),
        Command::ConfigSchema => config_schema::run(&common),
        Command::Tail(options) => tail::run(&common, &options),
        Command::Schemas(options) => schemas::run(&common, &options),
        Command::Resync(options) => resync::run(&common, &options),
        Command::Pause(options) => request::pause(&common, &options),
        Command::Resume(options) => request::resume(&common, &options),
        Command::Retire(options) => request::retire(&common, &options),
        Command::Trust(options) => request::trust(&common, &options),
        Command::AllowDeletes(options) => request::allow_deletes(&common, &options),
        Command::Tracker(options) => tracker::run(&common, &options),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if error.kind == Kind::Stopped && !stop::is_premature() => ExitCode::SUCCESS,
        Err(error) if error.kind == Kind::Differences => ExitCode::from(3),
        Err(error) => {
            logs::report_error(common.log_format(), &error.message);
            ExitCode::from(if error.kind == Kind::Config { 2 } else { 1 })
        }
    }
}
