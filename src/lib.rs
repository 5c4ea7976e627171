//! Change data capture from PostgreSQL to Kafka, without a replication slot.
//!
//! The product is the `strandline` command, and [`main`] is the library's whole interface.
//! `docs/how-it-works.md` explains the design. Each module below uses only those listed after it:
//! `cli`, `inspect`, `apply`, `cycle`, `capture`, `kafka`, `postgres`, `mirror`, `plan`, `delta`, `event`, `observe`, `config`.

#![deny(unsafe_code)]

mod apply;
mod capture;
mod checkpoint;
mod cli;
mod config;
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
mod plan;
mod replay;
mod retry;
mod source;
mod stop;
mod target;

pub use cli::main;
