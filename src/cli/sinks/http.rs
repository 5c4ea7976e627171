//! `apply` to a webhook or an HTTP API, and how other commands find that target.

use std::sync::Arc;
use std::time::Duration;

use super::Surroundings;
use crate::apply::OpenSink;
use crate::apply::http::{self, Destination, Pace};
use crate::config::Config;
use crate::error::{Kind, Result};

pub(in crate::cli) const NEED: &str = "an http or https URL as --target";
const DEFAULT_CONCURRENCY: u16 = 8;
const DEFAULT_BATCH: u32 = 1000;

#[derive(clap::Args)]
pub(in crate::cli) struct NameOption {
    /// The name under which an HTTP target's position is kept in Kafka [default: made from the URL]
    #[arg(long, value_name = "NAME", requires = "target")]
    name: Option<String>,
}

#[derive(clap::Args)]
pub(in crate::cli) struct CallOptions {
    #[command(flatten)]
    name: NameOption,
    /// The most requests that an HTTP target's routes have open at once [default: 8]
    #[arg(long, value_name = "N", requires = "target")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=256))]
    concurrency: Option<u16>,
    /// The most requests a second to an HTTP target
    #[arg(long, value_name = "N", requires = "target", value_parser = rate)]
    rate: Option<f64>,
}

#[derive(clap::Args)]
pub(super) struct HttpOptions {
    #[command(flatten)]
    calls: CallOptions,
    /// The most events in one request to a webhook [default: 1000]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=100_000))]
    batch_events: Option<u32>,
}

fn default_pace(timeout: Duration) -> Pace {
    Pace {
        concurrency: DEFAULT_CONCURRENCY.into(),
        rate: None,
        batch: DEFAULT_BATCH as usize,
        timeout,
        gives_up: true,
    }
}

impl NameOption {
    pub(in crate::cli) fn given(&self) -> Option<&'static str> {
        self.name.as_ref().map(|_| "--name")
    }

    pub(in crate::cli) fn destination(
        &self,
        config: &Arc<Config>,
        url: &str,
        timeout: Duration,
    ) -> Result<Destination> {
        Destination::named(config, url, self.name.as_deref(), default_pace(timeout))
    }
}

impl CallOptions {
    /// One of these options, if any was given.
    pub(in crate::cli) fn given(&self) -> Option<&'static str> {
        let concurrency = self.concurrency.map(|_| "--concurrency");
        self.name
            .given()
            .or(concurrency)
            .or(self.rate.map(|_| "--rate"))
    }

    pub(in crate::cli) fn destination(
        &self,
        config: &Arc<Config>,
        url: &str,
        timeout: Duration,
    ) -> Result<Destination> {
        Destination::named(config, url, self.name.name.as_deref(), self.pace(timeout))
    }

    fn pace(&self, timeout: Duration) -> Pace {
        Pace {
            concurrency: self.concurrency.unwrap_or(DEFAULT_CONCURRENCY).into(),
            rate: self.rate,
            ..default_pace(timeout)
        }
    }
}

impl HttpOptions {
    pub(super) fn given(&self) -> Option<&'static str> {
        self.calls
            .given()
            .or(self.batch_events.map(|_| "--batch-events"))
    }

    pub(super) fn opener(&self, around: &Surroundings) -> Result<OpenSink> {
        if around.config.routes.is_empty() {
            let need = "a [[route]], since a webhook has one request open at a time";
            refuse(self.calls.concurrency.map(|_| "--concurrency"), need)?;
        } else {
            let need = "a webhook, which a configuration without [[route]] gives";
            refuse(self.batch_events.map(|_| "--batch-events"), need)?;
        }
        let pace = Pace {
            batch: self.batch_events.unwrap_or(DEFAULT_BATCH) as usize,
            gives_up: around.once,
            ..self.calls.pace(around.timeout)
        };
        let (target, name) = (around.target, self.calls.name.name.as_deref());
        let destination = Destination::named(around.config, &target.target, name, pace)?;
        Ok(http::opener(
            destination.signed_in(target.password.source())?,
            around.observer,
        ))
    }
}

/// Fails if an option was given that would do nothing.
pub(in crate::cli) fn refuse(option: Option<&str>, need: &str) -> Result<()> {
    let refusal = |option| Kind::Config.error(format!("{option} needs {need}; leave it out"));
    option.map(refusal).map_or(Ok(()), Err)
}

fn rate(text: &str) -> Result<f64, &'static str> {
    let rate = text
        .trim()
        .parse()
        .ok()
        .filter(|rate| (0.001..=1e9).contains(rate));
    rate.ok_or("write a number of requests a second from 0.001 on, as in 50 or 0.5")
}
