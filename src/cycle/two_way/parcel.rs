//! The former path of [`super::delivery::change`].

pub(super) use super::delivery::change::each_undoing;
pub(crate) use super::delivery::change::{RowChange as Parcel, each};
