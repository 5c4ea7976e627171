//! Reads certificates in PEM.
//!
//! Invariant: a file without a certificate is an error, and never an empty list.

use std::io;
use std::path::Path;

use openssl::x509::X509;

/// The certificates of a CA file or of a chain, in their order. There is at least one.
pub(crate) fn certificates(pem: &[u8]) -> io::Result<Vec<X509>> {
    let certificates = X509::stack_from_pem(pem)?;
    if certificates.is_empty() {
        return Err(io::Error::other("the file holds no PEM certificate"));
    }
    Ok(certificates)
}

/// The certificates of a CA file, as the HTTP client takes them.
pub(crate) fn http_authorities(path: &Path) -> io::Result<Vec<reqwest::Certificate>> {
    let convert =
        |root: &X509| reqwest::Certificate::from_der(&root.to_der()?).map_err(io::Error::other);
    certificates(&std::fs::read(path)?)?
        .iter()
        .map(convert)
        .collect()
}
