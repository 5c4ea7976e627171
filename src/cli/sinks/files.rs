//! To be written.

use super::Surroundings;
use crate::apply::OpenSink;
use crate::error::{Kind, Result};

#[derive(clap::Args)]
pub(super) struct FilesOptions {}

impl FilesOptions {
    pub(super) fn opener(&self, _around: &Surroundings) -> Result<OpenSink> {
        Err(Kind::Config.error("not built yet"))
    }
}
