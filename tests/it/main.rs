//! The connector as its users meet it: the binary, real PostgreSQL, real Kafka and a real registry.
//!
//! `make test` starts the servers. Modules are named for the promise or the capability they test.

#[path = "../rig/mod.rs"]
mod rig;

mod final_check;
