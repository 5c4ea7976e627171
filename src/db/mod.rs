//! The databases. Each folder holds all that is particular to one: its driver, its catalog, its SQL and its advice.
//!
//! Invariant: this file alone chooses a back end. Everything else sees only the traits of `source` and `target`.

mod postgres;

use std::time::Duration;

use crate::config::{PasswordSource, RedactedUrl, SourceConfig};
use crate::error::{Kind, Result};
use crate::source::advice::Database;
use crate::target::{Settings, Target};
use postgres::connect::Address;
use postgres::database::Postgres;
use postgres::write::PostgresTarget;

/// A wrong URL is refused at once. The result connects when it is first used, and again after any failure.
///
/// Rows far larger than `max_event_bytes` are reported as bad without being fetched.
pub(crate) fn open_source(
    source: &SourceConfig,
    max_event_bytes: usize,
    timeout: Duration,
) -> Result<Box<dyn Database>> {
    let address = Address::parse(&source.url, source.password.as_ref())
        .map_err(|cause| Kind::Config.error(cause).about("source.url"))?;
    Ok(Box::new(Postgres::new(address, source.connections, max_event_bytes, timeout)))
}

/// A wrong URL is refused at once. Each call of the result connects anew.
pub(crate) fn target_opener(
    url: &str,
    password: Option<&PasswordSource>,
    settings: Settings,
    timeout: Duration,
) -> Result<impl Fn() -> Result<Box<dyn Target>> + use<>> {
    let address = Address::parse(&url.to_owned().into(), password)
        .map_err(|cause| Kind::Config.error(cause).about("--target"))?;
    Ok(move || Ok(Box::new(PostgresTarget::open(&address, timeout, settings.clone())?) as Box<dyn Target>))
}

/// A source's `url` without its passwords, or `None` if it has none. Its back end knows where they can stand.
pub(crate) fn redact(url: &str) -> Result<Option<RedactedUrl>> {
    postgres::connect::redact(url).map_err(|cause| Kind::Config.error(cause).about("source.url"))
}
