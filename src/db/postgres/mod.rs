//! Everything that talks to PostgreSQL: the connection, the catalog, the snapshot and `COPY`.

pub(crate) mod catalog;
pub(crate) mod connect;
pub(crate) mod database;
mod encoding;
mod equality;
mod screen;
pub(crate) mod session;
pub(crate) mod sql;
pub(crate) mod tracker;
pub(crate) mod write;
