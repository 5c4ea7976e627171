//! Change data capture from PostgreSQL, MySQL, MariaDB and SQL Server to Kafka, with or without
//! their logs.
//!
//! The product is the `strandline` command, and [`main`] is the library's whole interface.
//! `docs/how-it-works.md` explains the design.
//!
//! The modules form layers, listed here from the top. A module imports only from its own line and
//! from those below it, and only `cli` imports `db`. Database drivers and SQL stay in `db`, and
//! `rdkafka` stays in `kafka`. `tests/it/layers.rs` reads this list and holds the source to it.
//!
//! - `cli`: the commands, and the one place that opens a database by its URL.
//! - `simulation`: a test that runs cycles against a database and a broker in memory.
//! - `inspect`, `teardown`: report on the database and the topics, and remove the topics.
//! - `apply`: the subscriber that writes the topics to another database.
//! - `cycle`: the steps of a cycle, and recovery.
//! - `capture`: which rows each method reads.
//! - `db`: one back end for each database.
//! - `source`, `target`: the traits that a back end implements.
//! - `replay`: reads the topics into the mirror.
//! - `kafka`: the clients of Kafka and the schema registry.
//! - `checkpoint`: the stored record of what has been published.
//! - `plan`: the configuration, resolved against the catalog.
//! - `mirror`: the local copy of the published rows.
//! - `delta`: the differences from the mirror, and their order.
//! - `event`: keys, rows and envelopes in Avro, and their other forms on the wire.
//! - `observe`: metrics, status and audit records.
//! - `credentials`: gets passwords and tokens from files, commands and OAuth.
//! - `config`: the configuration, read and checked.
//! - `error`, `stop`, `failpoint`, `retry`, `runtime`, `pem`, `opaque`, `prehashed`: for every layer.

#![deny(unsafe_code)]

mod apply;
mod capture;
mod checkpoint;
mod cli;
mod config;
mod credentials;
mod cycle;
mod db;
mod delta;
mod error;
mod event;
mod failpoint;
mod inspect;
mod kafka;
mod mirror;
mod observe;
mod opaque;
mod pem;
mod plan;
mod prehashed;
mod replay;
mod retry;
mod runtime;
#[cfg(test)]
mod simulation;
mod source;
mod stop;
mod target;
mod teardown;

pub use cli::main;
