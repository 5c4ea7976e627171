//! The commands that only look: `init`, `check`, `diff`, `verify`, `status` and `conflicts`. Each
//! returns a report for `cli` to print.
//!
//! Invariant: nothing here writes to the database or to Kafka, registers a schema, joins the group,
//! takes the transactional id or opens `state_dir`. So all of it is safe beside a running
//! connector, and works from any machine. Checked by `tests/it/inspect.rs`, which runs them all
//! while a connector's transaction is open.

pub(crate) mod check;
pub(crate) mod conflicts;
pub(crate) mod diff;
pub(crate) mod init;
mod inspector;
pub(crate) mod repair;
mod replica;
mod show;
pub(crate) mod status;
pub(crate) mod two_way;
pub(crate) mod verify;
