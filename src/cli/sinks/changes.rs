//! `apply --changes`.

use std::time::Duration;

use super::Surroundings;
use crate::apply::{ChangeTableSink, OpenSink};
use crate::config::Period;
use crate::error::Result;
use crate::target::Settings;

#[derive(clap::Args)]
pub(super) struct ChangesOptions {
    /// Write every change as a row of <table>__ct, and list each cycle in a table of batches
    #[arg(long, conflicts_with_all = ["history", "as_replica", "sync_sequences", "on_refused"])]
    pub(super) changes: bool,
    /// With --changes or files: remove the batches that were written longer ago, such as 7d
    #[arg(long, value_name = "DURATION", value_parser = period)]
    pub(super) keep: Option<Duration>,
}

impl ChangesOptions {
    pub(super) fn opener(&self, around: &Surroundings) -> Result<OpenSink> {
        let (connector, keep) = (around.config.name.clone(), self.keep);
        let settings = Settings::for_changes(&connector);
        let open_target = around.target.opener(settings, around.timeout)?;
        Ok(Box::new(move || {
            let sink = ChangeTableSink::new(open_target()?, &connector, keep)?;
            Ok(Box::new(sink))
        }))
    }
}

/// Unlike the other options' durations, this may be in days or weeks.
pub(super) fn period(text: &str) -> Result<Duration, String> {
    text.parse().map(|Period(duration)| duration)
}
