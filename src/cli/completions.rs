//! `strandline completions`.

use super::Common;
use crate::error::{Kind, Result};

#[derive(clap::Args)]
pub(super) struct Options {}

pub(super) fn run(_common: &Common, _options: &Options) -> Result<()> {
    Err(Kind::Config.error("this command is not built yet"))
}
