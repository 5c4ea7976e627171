//! The schemas that tables are published with: their ids, and the changes that a cycle refuses.

pub(super) mod bind;
pub(crate) mod hidden;
pub(super) mod ids;
pub(crate) mod refusals;
pub(crate) mod rekey;
