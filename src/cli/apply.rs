//! `strandline apply`.

use std::sync::Arc;

use super::report::counted;
use super::{Common, TargetPassword, output};
use crate::apply;
use crate::db;
use crate::error::Result;
use crate::stop;
use crate::target::Settings;

const EXAMPLES: &str = "\
Examples:
  strandline apply --target postgres://writer@replica/shop             keep a replica, until stopped
  strandline apply --target postgres://writer@archive/shop --history   keep every version of every row
  STRANDLINE_TARGET=postgres://writer@replica/shop strandline apply --once";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Options {
    /// The database to write; PG* variables apply
    #[arg(long, value_name = "URL", env = "STRANDLINE_TARGET", hide_env_values = true)]
    target: String,
    #[command(flatten)]
    password: TargetPassword,
    /// Stop after the cycles that have ended by now
    #[arg(long)]
    once: bool,
    /// Write every version of a row to <table>_history, instead of the last one to <table>
    #[arg(long)]
    history: bool,
    /// First make the target equal to what the topics hold, removing other rows
    #[arg(long)]
    reload: bool,
    /// Write with the target's triggers and foreign keys off, by session_replication_role = replica
    #[arg(long)]
    as_replica: bool,
}

pub(super) fn run(
    common: &Common,
    Options { target, password, once, history, reload, as_replica }: &Options,
) -> Result<()> {
    stop::on_signals(*once)?;
    let config = common.load()?;
    let observer = Arc::default();
    let settings = Settings { connector: config.name.clone(), history: *history, as_replica: *as_replica };
    let open_target = Box::new(db::target_opener(target, password.source().as_ref(), settings, common.timeout)?);
    let options =
        apply::Options { open_target, history: *history, once: *once, reload: *reload, timeout: common.timeout };
    let bar = common.progress(&observer);
    let applied = apply::run(&config, options, &observer)?;
    drop(bar);
    match common.json {
        true => output::json(&applied),
        false => output::line(format!(
            "applied {} in {}",
            counted(applied.events, "event"),
            counted(applied.cycles, "cycle")
        )),
    }
}
