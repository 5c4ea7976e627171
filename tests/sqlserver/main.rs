//! SQL Server: the shared promises, and what is particular to it. `make test-sqlserver` runs them.
//!
//! In this binary, `Rig::new` translates PostgreSQL's SQL for the server in `STRANDLINE_TEST_SQLSERVER`.

#[allow(dead_code, reason = "it also serves the tests that are not shared")]
#[path = "../it/fixtures.rs"]
mod fixtures;
#[path = "../rig/mod.rs"]
mod rig;

#[path = "../it/nothing_missed.rs"]
mod nothing_missed;
#[path = "../it/nothing_twice.rs"]
mod nothing_twice;
#[path = "../it/order.rs"]
mod order;
#[path = "../it/recovery.rs"]
mod recovery;

mod commands;
mod methods;
mod target;
mod types;
