//! Logs and the final error, on standard error.
//!
//! Invariant: in the JSON format every line there is one JSON object, the last error and wrong usage included.

use std::io::{self, Write};

use clap::ValueEnum;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use super::progress;
use crate::error::Error;

const FORMAT_VARIABLE: &str = "STRANDLINE_LOG_FORMAT";

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(super) enum Format {
    Plain,
    Json,
}

#[derive(Clone, Copy, ValueEnum)]
pub(super) enum Level {
    Error,
    #[value(alias = "warning")]
    Warn,
    Info,
    Debug,
}

#[derive(clap::Args)]
#[group(id = "logs")]
pub(super) struct Options {
    /// The form of logs and errors [default: json with --json, else plain]
    #[arg(id = "log-format", long, global = true, value_name = "FORMAT", env = FORMAT_VARIABLE, ignore_case = true)]
    format: Option<Format>,
    /// The least that is worth logging
    #[arg(id = "log-level", long, global = true, value_name = "LEVEL", env = "STRANDLINE_LOG_LEVEL")]
    #[arg(default_value = "info", ignore_case = true)]
    pub(super) level: Level,
}

impl Options {
    pub(super) fn format(&self, json: bool) -> Format {
        Format::choose(self.format, json)
    }
}

impl Format {
    fn choose(named: Option<Self>, json: bool) -> Self {
        named.unwrap_or(if json { Self::Json } else { Self::Plain })
    }

    /// What a command line asks for although clap has refused it, perhaps before it came to these options.
    pub(super) fn despite_wrong_usage() -> Self {
        let arguments = arguments();
        let mut words = arguments.iter().flat_map(|argument| argument.splitn(2, '='));
        let written = words.find(|&word| word == "--log-format").and_then(|_| words.next()).map(str::to_owned);
        let named = written.or_else(|| std::env::var(FORMAT_VARIABLE).ok());
        let json = arguments.iter().any(|argument| argument == "--json");
        Self::choose(named.and_then(|name| Self::from_str(&name, true).ok()), json)
    }
}

pub(super) fn start(format: Format, level: Level) {
    let level = match level {
        Level::Error => LevelFilter::ERROR,
        Level::Warn => LevelFilter::WARN,
        Level::Info => LevelFilter::INFO,
        Level::Debug => LevelFilter::DEBUG,
    };
    // Only our own messages are known to hold no secret at every level.
    let filter = Targets::new().with_target(env!("CARGO_CRATE_NAME"), level).with_default(level.min(LevelFilter::WARN));
    let filter = filter.with_target(crate::db::TALKATIVE_LIBRARY, LevelFilter::OFF);
    // The subscriber would report a closed standard error by writing to it, which panics.
    let lines = tracing_subscriber::fmt::layer().with_writer(|| Stderr).with_target(false).log_internal_errors(false);
    let lines = match format {
        Format::Plain => lines.with_ansi(false).boxed(),
        Format::Json => lines.json().flatten_event(true).boxed(),
    };
    tracing_subscriber::registry().with(lines).with(filter).init();
    if format == Format::Json {
        std::panic::set_hook(Box::new(|panic| tracing::error!("{panic}")));
    }
}

/// The error that ends the command.
pub(super) fn report_error(format: Format, error: &Error) {
    let error = without_secret_arguments(&error.message);
    match format {
        Format::Plain => _ = Stderr.write_all(format!("error: {error}\n").as_bytes()),
        Format::Json => tracing::error!("{error}"),
    }
}

/// A connection string in the wrong place is quoted as an unexpected argument, or as a missing file.
pub(super) fn without_secret_arguments(message: &str) -> String {
    arguments().iter().fold(message.to_owned(), |message, argument| {
        let value = argument.strip_prefix("--").and_then(|option| option.split_once('='));
        let value = value.map_or(argument.as_str(), |(_, value)| value);
        if may_hold_password(value) { message.replace(value, "<a connection string>") } else { message }
    })
}

fn may_hold_password(value: &str) -> bool {
    let has_user = value.split_once("://").is_some_and(|(_, rest)| rest.contains('@'));
    has_user || (value.contains("password") && value.contains('='))
}

fn arguments() -> Vec<String> {
    std::env::args_os().map(|argument| argument.to_string_lossy().into_owned()).collect()
}

/// Each write is a whole line.
struct Stderr;

impl Write for Stderr {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        progress::make_way(|| io::stderr().write_all(line)).map(|()| line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
