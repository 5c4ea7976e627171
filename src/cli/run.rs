//! `strandline run`.

use std::sync::Arc;

use super::{Common, output};
use crate::cycle::driver::Driver;
use crate::error::Result;
use crate::observe::Observer;
use crate::observe::audit::Audit;
use crate::stop;

#[derive(clap::Args)]
pub(super) struct Options {
    /// Run one cycle and exit, for a scheduler; --json prints its audit record
    #[arg(long)]
    once: bool,
}

pub(super) fn run(common: &Common, options: &Options) -> Result<()> {
    stop::on_signals()?;
    let observer = Arc::new(Observer::default());
    let mut driver = Driver::new(common.load()?, common.timeout, observer)?;
    let outcome = match options.once {
        true => driver.once(|audit| if common.json { output::json(audit) } else { output::line(summary(audit)) }),
        false => driver.for_ever(),
    };
    // Kafka's clients take longer to close than a small cycle takes to run, and have nothing left to say.
    std::mem::forget(driver);
    outcome
}

fn summary(audit: &Audit) -> String {
    let changed = audit.tables.iter().filter(|table| table.creates + table.updates + table.deletes > 0);
    let lines = changed.map(|table| {
        format!("\n  {}: {} created, {} updated, {} deleted", table.table, table.creates, table.updates, table.deletes)
    });
    format!("published {} events in {} ms{}", audit.events, audit.duration_ms, lines.collect::<String>())
}
