//! PostgreSQL, as a source (`database`, `snapshot`) and as a target (`write`).

mod catalog;
mod catalog_cache;
mod catalog_types;
mod catalog_version;
mod connect;
mod count;
mod database;
mod dialect;
mod encoding;
mod equality;
mod extensions;
mod guard;
mod helpers;
mod listed;
mod locks;
mod log;
mod lookout;
mod names;
mod probes;
mod session;
mod snapshot;
mod sql;
mod storage;
mod timeline;
mod tracker;
mod transaction;
mod values;
mod views;
pub(super) mod write;
mod zone;

use std::time::Duration;

use connect::Address;
use database::Postgres;
use write::PostgresTarget;

use super::{Backend, Endpoint, Limits};
use crate::error::Result;
use crate::source::advice::Database;
use crate::target::{Partner, Settings, Target};

const PRODUCT: &str = "PostgreSQL";

pub(super) const BACKEND: Backend = Backend {
    schemes: &["postgres", "postgresql"],
    parse: |url, password| {
        Ok(Box::new(PostgresEndpoint(Address::parse(
            &url.to_owned().into(),
            password,
        )?)))
    },
    redact: connect::redact,
    default_schema: |_| None,
    every_table: "*.*",
    has_two_way: true,
};

struct PostgresEndpoint(Address);

impl Endpoint for PostgresEndpoint {
    fn source(&self, limits: Limits) -> Box<dyn Database> {
        Box::new(Postgres::new(self.0.clone(), limits))
    }

    fn target(&self, timeout: Duration, settings: Settings) -> Result<Box<dyn Target>> {
        Ok(Box::new(PostgresTarget::open(&self.0, timeout, settings)?))
    }

    fn partner(&self, timeout: Duration, settings: Settings) -> Result<Box<dyn Partner>> {
        Ok(Box::new(PostgresTarget::open(&self.0, timeout, settings)?))
    }
}
