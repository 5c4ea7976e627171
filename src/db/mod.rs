//! The databases. Each folder holds all that is particular to one: its driver, its catalog, its SQL and its advice.

pub(crate) mod postgres;
