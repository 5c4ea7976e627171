//! SQL Server, as a preview. `docs/databases.md` has what it cannot do, and what is unproven.
//!
//! Invariant: every statement is documented T-SQL, and none depends on which server answers.

mod acknowledge;
mod address;
mod catalog;
mod concealment;
mod database;
mod dialect;
mod equality;
mod failure;
mod history;
mod listing;
mod lookout;
mod objects;
mod offset;
mod quote;
mod recount;
mod server;
mod session;
mod snapshot;
mod syntax;
mod tokens;
mod tracker;
mod values;
mod write;

use std::time::Duration;

use address::Address;
use database::SqlServer;
use write::SqlServerTarget;

use super::rowwise::SqlSource;
use super::{Backend, Endpoint, Limits};
use crate::error::Result;
use crate::source::advice::Database;
use crate::target::{Settings, Target};

const PRODUCT: &str = "SQL Server";
/// The schema of a name without one.
const DEFAULT_SCHEMA: &str = "dbo";

pub(super) const BACKEND: Backend = Backend {
    schemes: &["sqlserver", "mssql"],
    parse: |url, password| Ok(Box::new(Address::parse(url, password)?)),
    redact: |url| Ok(address::redact(url)),
    default_schema: |_| Some(DEFAULT_SCHEMA.to_owned()),
    every_table: "*.*",
    has_two_way: false,
};

impl Endpoint for Address {
    fn source(&self, limits: Limits) -> Box<dyn Database> {
        Box::new(SqlSource::<SqlServer>::new(self.clone(), limits))
    }

    fn target(&self, timeout: Duration, settings: Settings) -> Result<Box<dyn Target>> {
        Ok(Box::new(SqlServerTarget::open(self, timeout, settings)?))
    }
}
