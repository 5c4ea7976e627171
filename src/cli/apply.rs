//! `strandline apply`.

use std::sync::Arc;

use super::report::counted;
use super::{Common, output};
use crate::apply;
use crate::error::{Kind, Result};
use crate::postgres::connect::Address;
use crate::stop;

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
    /// Stop after the cycles that have ended by now
    #[arg(long)]
    once: bool,
    /// Write every version of a row to <table>_history, instead of the last one to <table>
    #[arg(long)]
    history: bool,
    /// First make the target equal to what the topics hold, removing other rows
    #[arg(long)]
    reload: bool,
}

pub(super) fn run(common: &Common, Options { target, once, history, reload }: &Options) -> Result<()> {
    stop::on_signals(*once)?;
    let (config, observer) = (common.load()?, Arc::default());
    let target =
        Address::parse(&target.clone().into(), None).map_err(|cause| Kind::Config.error(cause).about("--target"))?;
    let options = apply::Options { target, history: *history, once: *once, reload: *reload, timeout: common.timeout };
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
