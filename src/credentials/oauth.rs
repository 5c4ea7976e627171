//! OAuth's client credentials grant.

use std::io::Read;
use std::time::Duration;

use reqwest::Certificate;
use reqwest::redirect::Policy;
use serde_json::Value;

use crate::config::{ClientCredentials, Secret};
use crate::error::root_cause;

/// For an endpoint that does not give a token's lifetime.
const DEFAULT_LIFETIME_SECONDS: i64 = 300;
const MAX_ANSWER_BYTES: u64 = 1 << 20;

pub(crate) struct Token {
    pub(crate) value: Secret,
    pub(crate) lifetime: Duration,
}

pub(crate) enum NoToken {
    Silent(String),
    Status(u16),
}

impl NoToken {
    /// Whether asking again is in vain.
    pub(crate) fn is_refusal(&self) -> bool {
        matches!(self, Self::Status(400 | 401 | 403))
    }

    /// `server` is what the token is for, and `setting` the key that has the endpoint.
    pub(crate) fn explain(
        &self,
        client: &ClientCredentials,
        server: &str,
        setting: &str,
    ) -> String {
        let origin = client.endpoint.origin().ascii_serialization();
        let cause = match self {
            Self::Silent(cause) => format!("{cause}; check {setting}"),
            Self::Status(status) => {
                format!("HTTP {status}; check {setting}, and the client's id, secret and scope")
            }
        };
        format!("the token endpoint at {origin} gives no token for {server}: {cause}")
    }
}

pub(crate) fn ask(
    client: &ClientCredentials,
    authorities: &[Certificate],
    timeout: Duration,
) -> Result<Token, NoToken> {
    let silent = |error: reqwest::Error| NoToken::Silent(root_cause(&error.without_url()));
    let mut form = vec![("grant_type", "client_credentials")];
    form.extend(client.scope.iter().map(|scope| ("scope", scope.expose())));

    let http = reqwest::blocking::Client::builder()
        .tls_certs_merge(authorities.to_vec())
        .redirect(Policy::none())
        .timeout(timeout);
    let request = http.build().map_err(silent)?.post(client.endpoint.clone());
    let request = request.basic_auth(client.id.expose(), Some(client.secret.expose()));
    let response = request.form(&form).send().map_err(silent)?;
    let status = response.status().as_u16();
    let answer: Value =
        serde_json::from_reader(response.take(MAX_ANSWER_BYTES)).unwrap_or_default();
    let (200, Some(value)) = (status, answer["access_token"].as_str()) else {
        return Err(NoToken::Status(status));
    };
    // Some endpoints give the number as a string.
    let expires_in = &answer["expires_in"];
    let seconds = expires_in
        .as_str()
        .map_or(expires_in.as_i64(), |text| text.parse().ok());
    let seconds = seconds.unwrap_or(DEFAULT_LIFETIME_SECONDS);
    Ok(Token {
        value: value.to_owned().into(),
        lifetime: Duration::from_secs(seconds.clamp(1, i32::MAX.into()) as u64),
    })
}
