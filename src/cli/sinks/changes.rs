//! To be written.

use super::Surroundings;
use crate::apply::OpenSink;
use crate::error::{Kind, Result};

#[derive(clap::Args)]
pub(super) struct ChangesOptions {
    /// Write each change to <table>__ct
    #[arg(long)]
    pub(super) changes: bool,
}

impl ChangesOptions {
    pub(super) fn opener(&self, _around: &Surroundings) -> Result<OpenSink> {
        Err(Kind::Config.error("not built yet"))
    }
}
