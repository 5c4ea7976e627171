//! What comes before a read: the plan that fits the snapshot's catalog, without the tables that are
//! held or paused.

pub(crate) mod description;
pub(crate) mod entries;
pub(crate) mod holds;
pub(super) mod planned_source;
pub(super) mod vanished;
