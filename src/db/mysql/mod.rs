//! MySQL and MariaDB. `docs/databases.md` has what they cannot do.
//!
//! Invariant: the scheme only chooses names in messages and events. The server decides the SQL.

mod acknowledge;
mod address;
mod binlog;
mod catalog;
mod columns;
mod commits;
mod database;
mod dialect;
mod engines;
mod equality;
mod failure;
mod foreign_keys;
mod history;
mod kept_catalog;
mod locks;
mod lookout;
mod migrations;
mod quote;
mod replica;
mod server;
mod session;
mod sets;
mod snapshot;
mod syntax;
mod tracker;
mod values;
mod visibility;
mod write;

use std::time::Duration;

use address::Address;
use database::MySql;
use write::MySqlTarget;

use super::rowwise::SqlSource;
use super::{Backend, Endpoint, Limits};
use crate::error::Result;
use crate::source::advice::Database;
use crate::target::{Partner, Settings, Target};

pub(super) const BACKEND: Backend = Backend {
    schemes: &["mysql", "mariadb"],
    parse: |url, password| Ok(Box::new(Address::parse(url, password)?)),
    redact: |url| Ok(address::redact(url)),
    default_schema: |url| Some(Address::parse(url, None).ok()?.login.database),
    // The other schemas are other databases.
    every_table: "public.*",
    has_two_way: true,
};

impl Endpoint for Address {
    fn source(&self, limits: Limits) -> Box<dyn Database> {
        Box::new(SqlSource::<MySql>::new(self.clone(), limits))
    }

    fn target(&self, timeout: Duration, settings: Settings) -> Result<Box<dyn Target>> {
        Ok(Box::new(MySqlTarget::open(self, timeout, settings)?))
    }

    fn partner(&self, timeout: Duration, settings: Settings) -> Result<Box<dyn Partner>> {
        Ok(Box::new(MySqlTarget::open(self, timeout, settings)?))
    }
}
