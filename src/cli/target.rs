//! The options that say where `apply` writes, for each command that must find that place.

use std::time::Duration;

use super::TargetPassword;
use crate::db;
use crate::error::Result;
use crate::target::{Settings, Target};

#[derive(clap::Args)]
pub(super) struct TargetOptions {
    /// Where `apply` delivers: a database, for which PG* variables apply; https://…; or file:///DIR
    #[arg(
        long,
        value_name = "URL",
        env = "STRANDLINE_TARGET",
        hide_env_values = true
    )]
    pub(super) target: String,
    #[command(flatten)]
    pub(super) password: TargetPassword,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Destination {
    Database,
    Directory,
    Http,
}

impl Destination {
    pub(super) fn of(url: &str) -> Self {
        let scheme = url.split(':').next().unwrap_or_default();
        match scheme.to_ascii_lowercase().as_str() {
            "http" | "https" => Self::Http,
            "file" => Self::Directory,
            _ => Self::Database,
        }
    }
}

impl TargetOptions {
    pub(super) fn destination(&self) -> Destination {
        Destination::of(&self.target)
    }

    pub(super) fn opener(
        &self,
        settings: Settings,
        timeout: Duration,
    ) -> Result<impl Fn() -> Result<Box<dyn Target>> + use<>> {
        let password = self.password.source();
        db::target_opener(&self.target, password.as_ref(), settings, timeout)
    }
}
