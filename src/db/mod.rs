//! The databases. Each folder holds all that is particular to one: its driver, its catalog, its SQL and its advice.

pub(crate) mod postgres;

use crate::config::RedactedUrl;
use crate::error::{Kind, Result};

/// A source's `url` without its passwords, or `None` if it has none. Its back end knows where they can stand.
pub(crate) fn redact(url: &str) -> Result<Option<RedactedUrl>> {
    postgres::connect::redact(url).map_err(|cause| Kind::Config.error(cause).about("source.url"))
}
