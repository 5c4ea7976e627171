//! `strandline config-schema`.

use super::Common;
use crate::config;
use crate::error::Result;

pub(super) const EXAMPLES: &str = "\
Examples:
  strandline config-schema > strandline.schema.json

Editors that use Taplo find it by a first line in strandline.toml:
  #:schema ./strandline.schema.json";

pub(super) fn run(common: &Common) -> Result<()> {
    let schema = config::json_schema();
    common.print(&schema, format_args!("{schema:#}"))
}
