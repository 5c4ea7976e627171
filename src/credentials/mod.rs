//! Gets the passwords and tokens that the configuration only points at.
//!
//! Invariant: no failure quotes a secret.

pub(crate) mod oauth;
pub(crate) mod password;
