//! `strandline apply`.

use std::net::SocketAddr;
use std::sync::Arc;

use super::Common;
use super::choice::ChoiceOptions;
use super::report::counted;
use super::sinks::{SinkOptions, Surroundings};
use super::target::TargetOptions;
use crate::apply::{self, OnRefused, Start};
use crate::error::{Kind, Result};
use crate::observe::health::{Process, Service};
use crate::observe::{Observer, http};
use crate::stop;

const EXAMPLES: &str = "\
Examples:
  strandline apply --target postgres://writer@replica/shop             keep a replica, until stopped
  strandline apply --target postgres://writer@archive/shop --history   keep every version of every row
  strandline apply --target postgres://writer@bi/dwh --table 'sales.*' --schema sales=raw --soft-delete deleted_at
  strandline apply --target postgres://writer@db/shop --rename tbl_source=tbl_target --rename tbl_source.nm=name
  strandline apply --target postgres://writer@bi/dwh --changes --keep 14d
  strandline apply --target file:///var/lib/batches --file-format jsonl --once
  strandline apply --target https://api.example.com/v1                 a webhook, or an API by [[route]]
  STRANDLINE_TARGET=postgres://writer@replica/shop strandline apply --once";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Options {
    #[command(flatten)]
    target: TargetOptions,
    #[command(flatten)]
    choice: ChoiceOptions,
    /// Stop after the cycles that have ended by now
    #[arg(long)]
    once: bool,
    /// What to do with a row that the target refuses
    #[arg(long, value_name = "ACTION", default_value = "stop")]
    on_refused: OnRefused,
    /// First make the target equal to what the topics hold, removing other rows. For HTTP, change
    /// tables and files, --table then names the tables to repeat
    #[arg(long)]
    reload: bool,
    /// Where a subscriber that has had nothing yet begins
    #[arg(
        long,
        value_name = "WHEN",
        default_value = "start",
        conflicts_with = "reload"
    )]
    from: Start,
    #[command(flatten)]
    sink: SinkOptions,
    /// Serve /metrics, /healthz, /readyz and /status here [default: [http] of a configuration
    /// without [source]]
    #[arg(long, value_name = "IP:PORT", conflicts_with = "once")]
    listen: Option<SocketAddr>,
}

pub(super) fn run(common: &Common, options: &Options) -> Result<()> {
    stop::on_signals(options.once)?;
    let config = common.load_for_subscriber()?;
    let observer = Arc::<Observer>::default();
    let around = Surroundings {
        target: &options.target,
        config: &config,
        observer: &observer,
        timeout: common.timeout,
        once: options.once,
    };
    let subscription = apply::Options {
        open_sink: options.sink.opener(&around)?,
        request: options.choice.choice()?,
        on_refused: options.on_refused,
        once: options.once,
        reload: options.reload,
        repeats_tables: !options.sink.is_copy(&options.target),
        repeated: Vec::new(),
        from: options.from,
        timeout: common.timeout,
    };
    if subscription.request.choice.soft_delete.is_some() && !options.sink.is_copy(&options.target) {
        let cause = "--soft-delete marks rows in a copy, and this target is told of each delete";
        return Err(Kind::Config.error(format!("{cause}; leave it out")));
    }
    // In a connector's own file, the address under [http] is the connector's.
    let configured = if config.has_source { None } else { config.http };
    if !options.once
        && let Some(address) = options.listen.or(configured.map(|http| http.listen))
    {
        http::serve(
            address,
            Process::starting(&config.name, Service::Apply),
            observer.clone(),
        )?;
    }
    let bar = common.progress(&observer);
    let applied = apply::run(&config, subscription, &observer)?;
    drop(bar);

    let events = counted(applied.events, "event");
    let cycles = counted(applied.cycles, "cycle");
    common.print(&applied, format!("applied {events} in {cycles}"))?;
    if applied.parked > 0 {
        return Err(Kind::Fatal.error(format!(
            "the target has {}; `strandline parked` lists each with its cause and remedy",
            counted(applied.parked, "parked row")
        )));
    }
    Ok(())
}
