//! `strandline config-schema`.

use super::{Common, output};
use crate::config;
use crate::error::Result;

const EXAMPLES: &str = "\
Examples:
  strandline config-schema > strandline.schema.json

Editors that use Taplo find it by a first line in strandline.toml:
  #:schema ./strandline.schema.json";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Options {}

pub(super) fn run(common: &Common, _options: &Options) -> Result<()> {
    let schema = config::json_schema();
    if common.json { output::json(&schema) } else { output::line(format_args!("{schema:#}")) }
}
