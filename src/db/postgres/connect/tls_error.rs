//! What OpenSSL's codes say of a failed connection. Its wording varies, and is only shown.

use std::ffi::c_int;

use openssl::error::ErrorStack;
use openssl::ssl::{self, ErrorCode};
use openssl::x509::X509VerifyResult;
use openssl_sys::{
    SSL_AD_CERTIFICATE_EXPIRED, SSL_AD_CERTIFICATE_REVOKED, SSL_AD_REASON_OFFSET,
    X509_V_ERR_CERT_HAS_EXPIRED, X509_V_ERR_CERT_REVOKED, X509_V_ERR_CRL_HAS_EXPIRED,
    X509_V_ERR_HOSTNAME_MISMATCH, X509_V_ERR_IP_ADDRESS_MISMATCH,
};

use super::error::find;

// `openssl-sys` lacks these two.
const ERR_LIB_SSL: c_int = 20;
const SSL_R_UNEXPECTED_EOF_WHILE_READING: c_int = 294;

const RENEW: &str = "renew the certificate";
const REPLACE: &str = "replace the certificate";

/// We refused the server's certificate.
#[derive(Debug, thiserror::Error)]
#[error("certificate verify failed: {0}")]
pub(super) struct Unverified(pub(super) X509VerifyResult);

/// What to do if one side refused the other's certificate or terms.
pub(super) fn remedy(error: &tokio_postgres::Error) -> Option<&'static str> {
    if let Some(Unverified(result)) = find(error) {
        return Some(match result.as_raw() {
            X509_V_ERR_HOSTNAME_MISMATCH | X509_V_ERR_IP_ADDRESS_MISMATCH => {
                "connect by a name that the certificate lists, or use sslmode=verify-ca"
            }
            X509_V_ERR_CERT_HAS_EXPIRED | X509_V_ERR_CRL_HAS_EXPIRED => RENEW,
            X509_V_ERR_CERT_REVOKED => REPLACE,
            _ => "set sslrootcert to the CA that signed the server's certificate",
        });
    }
    // An alert from the server is reported as a reason: its number plus an offset.
    let alert = reasons(error)
        .map(|reason| reason - SSL_AD_REASON_OFFSET)
        .find(|alert| (0..=255).contains(alert))?;
    Some(match alert {
        SSL_AD_CERTIFICATE_EXPIRED => RENEW,
        SSL_AD_CERTIFICATE_REVOKED => REPLACE,
        _ => "check that the server trusts sslcert and accepts the TLS version",
    })
}

/// Whether the server hung up in mid-TLS. OpenSSL 3 has a reason for it; 1.1 reports a system call.
pub(super) fn is_hang_up(error: &tokio_postgres::Error) -> bool {
    reasons(error).any(|reason| reason == SSL_R_UNEXPECTED_EOF_WHILE_READING)
        || find::<ssl::Error>(error).is_some_and(|error| error.code() == ErrorCode::SYSCALL)
}

fn reasons(error: &tokio_postgres::Error) -> impl Iterator<Item = c_int> {
    let errors = find::<ErrorStack>(error)
        .into_iter()
        .flat_map(ErrorStack::errors);
    errors
        .filter(|error| error.library_code() == ERR_LIB_SSL)
        .map(openssl::error::Error::reason_code)
}
