//! SQL Server, as a preview. `docs/databases.md` has what it cannot do, and what has not been shown.
//!
//! Invariant: every statement is SQL Server's documented T-SQL, and none depends on which server answers.

mod acknowledge;
mod address;
mod advice;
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
mod ranges;
mod recount;
mod server;
mod session;
mod snapshot;
mod sql;
mod tokens;
mod tracker;
mod values;
mod write;

pub(super) use address::{Address, is_named_by, redact};
pub(super) use database::SqlServer;
pub(super) use write::SqlServerTarget;

const PRODUCT: &str = "SQL Server";
/// The schema of a name without one.
pub(super) const DEFAULT_SCHEMA: &str = "dbo";
