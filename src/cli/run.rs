//! `strandline run`.

use std::mem::ManuallyDrop;
use std::sync::Arc;

use super::report::counted;
use super::{Common, output};
use crate::config::Config;
use crate::cycle::driver::Driver;
use crate::error::{Kind, Result};
use crate::observe::audit::{Audit, AuditKind};
use crate::observe::health::{Process, Service};
use crate::observe::lag::{Lag, LagReason};
use crate::observe::{Observer, http};
use crate::stop;

const EXAMPLES: &str = "\
Examples:
  strandline run                      publish until SIGTERM or Ctrl-C; a second replica stands by
  strandline run --log-format json    the same, with logs for a collector
  strandline run --once --json        one cycle, and its audit record";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Options {
    /// Run one cycle and exit, for a scheduler; --json prints its audit record
    #[arg(long)]
    once: bool,
}

pub(super) fn run(common: &Common, options: &Options) -> Result<()> {
    stop::on_signals(options.once)?;
    let config = common.load()?;
    let observer = Arc::new(Observer::default());
    let lagging = drive(common, options, &config, &observer).inspect_err(|error| {
        if options.once && common.json {
            let mut audit = Audit::of_status(&config.name, AuditKind::Error, &observer);
            audit.error = Some(error.message.clone());
            // The cycle's failure matters more than a failure to print it.
            let _ = output::json(&audit);
        }
    })?;
    // A pause is what the operator asked for.
    let needs_help = |lag: &Lag| matches!(lag.reason, LagReason::Held | LagReason::Stuck);
    if !lagging.iter().any(needs_help) {
        return Ok(());
    }
    let lines: String = lagging.iter().map(|lag| format!("\n  {lag}")).collect();
    Err(Kind::Held.error(format!("all was published but for these tables:{lines}")))
}

/// Returns the tables that lag.
fn drive(
    common: &Common,
    options: &Options,
    config: &Arc<Config>,
    observer: &Arc<Observer>,
) -> Result<Vec<Lag>> {
    // Kafka's clients have nothing left to say, and take longer to close than a small cycle runs.
    let mut driver = ManuallyDrop::new(Driver::new(
        common.open_source(config)?,
        common.open_peer(config)?,
        config.clone(),
        common.timeout,
        observer.clone(),
    )?);
    let _bar = common.progress(observer);
    if options.once {
        return driver.once(|audit| common.print(audit, summary(audit)));
    }
    if let Some(settings) = config.http {
        let replica = Process::starting(&config.name, Service::Run);
        http::serve(settings.listen, replica, observer.clone())?;
    }
    driver.for_ever().map(|()| Vec::new())
}

fn summary(audit: &Audit) -> String {
    let events = counted(audit.events, "event");
    let mut text = format!("published {events} in {} ms", audit.duration_ms);
    for table in &audit.tables {
        if table.creates + table.updates + table.deletes > 0 {
            text += &format!(
                "\n  {}: {} created, {} updated, {} deleted",
                table.table, table.creates, table.updates, table.deletes
            );
        }
    }
    for lag in &audit.lagging {
        text += &format!("\n  {}: {}", lag.table, lag.reason.name());
    }
    text
}
