//! The options that say where `apply` writes, for each command that must find that place.

use std::time::Duration;

use super::TargetPassword;
use crate::db;
use crate::error::Result;
use crate::target::{Settings, Target};

#[derive(clap::Args)]
pub(super) struct TargetOptions {
    /// The database that `apply` writes; PG* variables apply
    #[arg(
        long,
        value_name = "URL",
        env = "STRANDLINE_TARGET",
        hide_env_values = true
    )]
    target: String,
    #[command(flatten)]
    password: TargetPassword,
}

impl TargetOptions {
    pub(super) fn opener(
        &self,
        settings: Settings,
        timeout: Duration,
    ) -> Result<impl Fn() -> Result<Box<dyn Target>> + use<>> {
        let password = self.password.source();
        db::target_opener(&self.target, password.as_ref(), settings, timeout)
    }
}
