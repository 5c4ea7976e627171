//! Other projects' readers, run against real topics: each directory of `examples/`, as it is written.

#[path = "../rig/mod.rs"]
mod rig;

mod connect;
mod debezium;
mod example;
mod files;
mod flink;
mod python;
mod recipe;
mod webhook;
