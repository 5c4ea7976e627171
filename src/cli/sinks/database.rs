//! `apply` to a replica or a history.

use super::Surroundings;
use crate::apply::{DatabaseSink, OpenSink};
use crate::error::Result;
use crate::target::Settings;

#[derive(clap::Args)]
pub(super) struct DatabaseOptions {
    /// Write every version of a row to <table>_history, instead of the last one to <table>
    #[arg(long)]
    history: bool,
    /// Write with the target's triggers and foreign keys off, by session_replication_role = replica
    #[arg(long)]
    as_replica: bool,
    /// Keep the target's sequences past the copied values, so that it can take over
    #[arg(long, conflicts_with = "history")]
    sync_sequences: bool,
}

impl DatabaseOptions {
    /// One of these options, if any was given.
    pub(super) fn given(&self) -> Option<&'static str> {
        let history = self.history.then_some("--history");
        let as_replica = self.as_replica.then_some("--as-replica");
        history
            .or(as_replica)
            .or(self.sync_sequences.then_some("--sync-sequences"))
    }

    pub(super) fn opener(&self, around: &Surroundings) -> Result<OpenSink> {
        let settings = Settings {
            connector: around.config.name.clone(),
            history: self.history,
            as_replica: self.as_replica,
        };
        let open_target = around.target.opener(settings.clone(), around.timeout)?;
        let sync_sequences = self.sync_sequences;
        Ok(Box::new(move || {
            let sink = DatabaseSink::new(open_target()?, settings.clone(), sync_sequences);
            Ok(Box::new(sink))
        }))
    }
}
