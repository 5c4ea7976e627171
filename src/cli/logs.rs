//! Logs and the final error, on standard error.
//!
//! Invariant: in the JSON format every line is one JSON object, even for wrong usage.

use std::io::{self, Write};

use clap::ValueEnum;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use super::progress;

const FORMAT_VARIABLE: &str = "STRANDLINE_LOG_FORMAT";

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(super) enum LogFormat {
    Plain,
    Json,
}

#[derive(Clone, Copy, ValueEnum)]
pub(super) enum LogLevel {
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
    #[arg(id = "log-format", long, global = true, value_name = "FORMAT")]
    #[arg(env = FORMAT_VARIABLE, ignore_case = true)]
    pub(super) format: Option<LogFormat>,
    /// The least that is worth logging
    #[arg(id = "log-level", long, global = true, value_name = "LEVEL")]
    #[arg(env = "STRANDLINE_LOG_LEVEL", default_value = "info")]
    #[arg(ignore_case = true)]
    pub(super) level: LogLevel,
}

impl LogFormat {
    pub(super) fn choose(named: Option<Self>, json: bool) -> Self {
        named.unwrap_or(if json { Self::Json } else { Self::Plain })
    }

    /// The format that a command line asks for, although clap has refused that line.
    pub(super) fn despite_wrong_usage() -> Self {
        let arguments = arguments();
        let words = arguments.iter().flat_map(|it| it.splitn(2, '='));
        let written = words.skip_while(|&word| word != "--log-format").nth(1);
        let variable = std::env::var(FORMAT_VARIABLE).ok();
        let named = written.or(variable.as_deref());
        let json = arguments.iter().any(|argument| argument == "--json");
        Self::choose(named.and_then(|name| Self::from_str(name, true).ok()), json)
    }
}

pub(super) fn start(format: LogFormat, level: LogLevel) {
    let level = match level {
        LogLevel::Error => LevelFilter::ERROR,
        LogLevel::Warn => LevelFilter::WARN,
        LogLevel::Info => LevelFilter::INFO,
        LogLevel::Debug => LevelFilter::DEBUG,
    };
    // Only our own messages are known to hold no secret at every level.
    let filter = Targets::new()
        .with_target(env!("CARGO_CRATE_NAME"), level)
        .with_default(level.min(LevelFilter::WARN));
    let filter = filter.with_target(crate::db::TALKATIVE_LIBRARY, LevelFilter::OFF);
    // The subscriber would report a closed standard error by writing to it, which panics.
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(|| Stderr)
        .with_target(false)
        .log_internal_errors(false);
    let lines = match format {
        LogFormat::Plain => lines.with_ansi(false).boxed(),
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    let subscriber = tracing_subscriber::registry().with(lines);
    subscriber.with(filter).init();
    if format == LogFormat::Json {
        std::panic::set_hook(Box::new(|panic| tracing::error!("{panic}")));
    }
}

/// The error that ends the command.
pub(super) fn report_error(format: LogFormat, message: &str) {
    let error = without_secret_arguments(message);
    match format {
        LogFormat::Plain => _ = Stderr.write_all(format!("error: {error}\n").as_bytes()),
        LogFormat::Json => tracing::error!("{error}"),
    }
}

/// A misplaced connection string is quoted as an unexpected argument, or as a missing file.
pub(super) fn without_secret_arguments(message: &str) -> String {
    let mut message = message.to_owned();
    for argument in arguments() {
        let value = match argument.split_once('=') {
            Some((option, value)) if option.starts_with("--") => value,
            _ => &argument,
        };
        let has_user = value.split("://").skip(1).any(|rest| rest.contains('@'));
        if has_user || (value.contains("password") && value.contains('=')) {
            message = message.replace(value, "<a connection string>");
        }
    }
    message
}

fn arguments() -> Vec<String> {
    std::env::args_os()
        .map(|argument| argument.to_string_lossy().into_owned())
        .collect()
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
