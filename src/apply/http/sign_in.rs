//! The bearer token for an HTTP target, and the signature of a request.

use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use hmac::{Hmac, KeyInit, Mac};
use reqwest::Certificate;
use sha2::Sha256;

use crate::config::{PasswordSource, Secret, TokenSource};
use crate::credentials::{oauth, password};
use crate::error::{Kind, Result};

/// A file or a command does not say how long its token lasts.
const LOCAL_LIFETIME: Duration = Duration::from_secs(60);

pub(super) struct Token {
    pub(super) value: Secret,
    pub(super) renew_at: Instant,
}

/// A failure is [`Kind::Target`] if asking again may help.
pub(super) fn ask(
    source: &TokenSource,
    authorities: &[Certificate],
    timeout: Duration,
) -> Result<Token> {
    let began = Instant::now();
    let (value, lifetime) = match source {
        TokenSource::Local(local) => (read_local(local, timeout)?, LOCAL_LIFETIME),
        TokenSource::OAuth(client) => {
            let token = oauth::ask(client, authorities, timeout).map_err(|failure| {
                let kind = match failure {
                    oauth::NoToken::Silent(_) | oauth::NoToken::Status(408 | 429 | 500..) => {
                        Kind::Target
                    }
                    oauth::NoToken::Status(_) => Kind::Fatal,
                };
                kind.error(failure.explain(client, "--target", "target.oauth.token_url"))
            })?;
            (token.value, token.lifetime * 4 / 5)
        }
    };
    Ok(Token {
        value,
        renew_at: began + lifetime,
    })
}

/// A file that is being replaced may be missing for a moment, and a command may call a server.
fn read_local(source: &PasswordSource, timeout: Duration) -> Result<Secret> {
    let token = match source {
        PasswordSource::File(path) => password::read_for("token_file", path),
        PasswordSource::Command(command) => crate::runtime::new()?.block_on(async {
            let printed =
                tokio::time::timeout(timeout, password::run_for("token_command", command));
            let late = |_| Err("token_command has not ended within --timeout".to_owned());
            printed.await.unwrap_or_else(late)
        }),
    };
    let token = token.map_err(|cause| {
        Kind::Target.error(format!(
            "there is no token for --target: {cause}; it must give the token alone"
        ))
    })?;
    Ok(token.trim().to_owned().into())
}

/// The value of `webhook-signature`, as Standard Webhooks defines it.
pub(super) fn signatures(keys: &[Vec<u8>], id: &str, timestamp: i64, body: &[u8]) -> String {
    let signature = |key: &Vec<u8>| {
        let mut mac = Hmac::<Sha256>::new_from_slice(key).ok()?;
        mac.update(format!("{id}.{timestamp}.").as_bytes());
        mac.update(body);
        Some(format!(
            "v1,{}",
            BASE64_STANDARD.encode(mac.finalize().into_bytes())
        ))
    };
    Vec::from_iter(keys.iter().filter_map(signature)).join(" ")
}
