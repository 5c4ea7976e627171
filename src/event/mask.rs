//! The keyed hash that stands for the values of `hash` columns.

use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

/// The key under which `hash` columns are published.
#[derive(Clone)]
pub(crate) struct Mask(Box<Hmac<Sha256>>);

impl Mask {
    pub(crate) fn new(key: &str) -> Self {
        Self(Box::new(
            Hmac::new_from_slice(key.as_bytes()).expect("HMAC takes keys of any length"),
        ))
    }

    pub(crate) fn hex(&self, value: &[u8]) -> String {
        hex::encode(self.0.clone().chain_update(value).finalize().into_bytes())
    }
}

impl std::fmt::Debug for Mask {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("Mask")
    }
}
