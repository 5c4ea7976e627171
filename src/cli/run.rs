//! `strandline run`.

use std::sync::Arc;

use super::{Common, output};
use crate::config::Config;
use crate::cycle::driver::Driver;
use crate::error::{Kind, Result};
use crate::observe::audit::{Audit, AuditKind};
use crate::observe::health::Replica;
use crate::observe::{self, Observer, http};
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
    stop::on_signals()?;
    let (config, observer) = (common.load()?, Arc::new(Observer::default()));
    let mut driver = Driver::new(config.clone(), common.timeout, observer.clone())?;
    let _bar = common.progress(&observer);
    let outcome = match options.once {
        true => once(common, &mut driver, &config, &observer),
        false => listen(common, &config, &observer).and_then(|()| driver.for_ever()),
    };
    // Kafka's clients take longer to close than a small cycle takes to run, and have nothing left to say.
    std::mem::forget(driver);
    outcome
}

fn once(common: &Common, driver: &mut Driver, config: &Config, observer: &Observer) -> Result<()> {
    if !common.json {
        return driver.once(|audit| output::line(summary(audit)));
    }
    driver.once(output::json).inspect_err(|error| {
        if error.kind != Kind::Stopped {
            let audit = Audit::of_status(&config.name, AuditKind::Error, observer);
            // The cycle's failure matters more than a failure to print it.
            let _ = output::json(&Audit { error: Some(error.message.clone()), ..audit });
        }
    })
}

fn listen(common: &Common, config: &Config, observer: &Arc<Observer>) -> Result<()> {
    let Some(settings) = config.http else { return Ok(()) };
    let replica =
        Replica { connector: config.name.clone(), started_ms: observe::now() / 1000, timeout: common.timeout };
    http::serve(settings.listen, replica, observer.clone())
}

fn summary(audit: &Audit) -> String {
    let changed = audit.tables.iter().filter(|table| table.creates + table.updates + table.deletes > 0);
    let lines = changed.map(|table| {
        format!("\n  {}: {} created, {} updated, {} deleted", table.table, table.creates, table.updates, table.deletes)
    });
    format!("published {} events in {} ms{}", audit.events, audit.duration_ms, lines.collect::<String>())
}
