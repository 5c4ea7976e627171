//! Amazon MSK's token: a request that is signed with the AWS credentials of the environment.

use std::time::Duration;

use super::AccessToken;
use crate::error::{Kind, Result};

#[cfg(feature = "msk-iam")]
pub(super) fn sign(region: &str, timeout: Duration) -> Result<AccessToken> {
    let failure = |cause: String| {
        Kind::Kafka.error(format!(
            "cannot sign in to MSK in {region}: {cause}; give this process AWS credentials"
        ))
    };
    let signing = aws_msk_iam_sasl_signer::generate_auth_token(aws_types::region::Region::new(
        region.to_owned(),
    ));
    let issued_at = crate::observe::now();
    let signed =
        crate::runtime::new()?.block_on(async { tokio::time::timeout(timeout, signing).await });
    let signed = signed.map_err(|_| failure("the credentials did not come in time".to_owned()))?;
    let (value, expires_ms) = signed.map_err(|cause| failure(crate::error::root_cause(&cause)))?;
    // Temporary credentials can end long before the signature does.
    let expires_at = (expires_ms * 1000).min(issued_at + LONGEST_USE_MICROS);
    Ok(AccessToken {
        value: value.into(),
        extensions: Vec::new(),
        issued_at,
        expires_at,
    })
}

#[cfg(feature = "msk-iam")]
const LONGEST_USE_MICROS: i64 = 300_000_000;

#[cfg(not(feature = "msk-iam"))]
pub(super) fn sign(_region: &str, _timeout: Duration) -> Result<AccessToken> {
    Err(Kind::Config
        .error("kafka.msk_iam_region needs a build with `--features msk-iam`, as the image is"))
}
