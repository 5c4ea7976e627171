//! The `[target]` section, for `apply` to an HTTP target. The comments on its fields are what
//! editors show.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::prelude::BASE64_STANDARD_NO_PAD;
use reqwest::Url;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::error::{Problem, refuse_if};
use super::file::{given, path, within};
use super::registry::headers;
use super::values::{NonEmpty, Parsed};
use super::{PasswordSource, Secret};

/// These say what a request is, or where it ends.
const OWN_HEADERS: [&str; 6] = [
    "content-length",
    "transfer-encoding",
    "idempotency-key",
    "webhook-id",
    "webhook-timestamp",
    "webhook-signature",
];
/// Standard Webhooks asks for 24 to 64.
const LEAST_SECRET_BYTES: usize = 24;

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct TargetConfig {
    pub(crate) signing_keys: Vec<SigningKey>,
    pub(crate) headers: BTreeMap<String, Secret>,
    pub(crate) token: Option<TokenSource>,
    pub(crate) ca_file: Option<PathBuf>,
}

#[derive(Clone, PartialEq)]
pub(crate) struct SigningKey(pub(crate) Vec<u8>);

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum TokenSource {
    Local(PasswordSource),
    OAuth(ClientCredentials),
}

#[derive(Clone, PartialEq)]
pub(crate) struct ClientCredentials {
    pub(crate) endpoint: Url,
    pub(crate) id: Secret,
    pub(crate) secret: Secret,
    pub(crate) scope: Option<Secret>,
}

impl fmt::Debug for SigningKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<secret>")
    }
}

impl fmt::Debug for ClientCredentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<secret>")
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename = "Target")]
pub(super) struct TargetSection {
    /// The Standard Webhooks secret, "whsec_" and Base64. Several, with spaces between, all sign.
    secret: Option<String>,
    /// More HTTP headers for every request, such as { x-api-key = "${API_KEY}" }.
    headers: Option<Map<String, Value>>,
    /// A file that holds a bearer token. It is read again every minute, and after a 401.
    token_file: Option<String>,
    /// A shell command that prints a bearer token. It is run again every minute, and after a 401.
    token_command: Option<String>,
    /// Gets bearer tokens by OAuth2's client credentials grant.
    oauth: Option<OAuthSection>,
    /// A PEM file with the certificate of a private CA, for the target and the token endpoint.
    ca_file: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename = "OAuth")]
struct OAuthSection {
    /// The URL of the token endpoint.
    token_url: Parsed<NonEmpty>,
    /// The client's id.
    client_id: Parsed<NonEmpty>,
    /// The client's secret.
    client_secret: Parsed<NonEmpty>,
    /// The scopes to ask for, with spaces between.
    scope: Option<String>,
}

impl TargetSection {
    pub(super) fn into_config(self, directory: &Path) -> Result<TargetConfig, Problem> {
        let headers = within("headers", headers(self.headers.unwrap_or_default()))?;
        if let Some(own) = OWN_HEADERS.iter().find(|it| headers.contains_key(**it)) {
            let problem = Problem::at(own, "is set for each request; remove it");
            return Err(problem.under("headers"));
        }
        let file = path(self.token_file, directory).map(PasswordSource::File);
        let command = given(self.token_command).map(|it| PasswordSource::Command(it.into()));
        let oauth = within(
            "oauth",
            self.oauth.map(OAuthSection::into_config).transpose(),
        )?;
        let local = [file, command]
            .into_iter()
            .flatten()
            .map(TokenSource::Local);
        let mut tokens = Vec::from_iter(local.chain(oauth.map(TokenSource::OAuth)));
        if tokens.len() + usize::from(headers.contains_key("authorization")) > 1 {
            return Err(Problem::new(
                "has several ways to sign in; keep one of `token_file`, `token_command`, `oauth` \
                 and the header `authorization`",
            ));
        }
        let secrets = self.secret.iter().flat_map(|it| it.split_whitespace());
        Ok(TargetConfig {
            signing_keys: secrets.map(signing_key).collect::<Result<_, _>>()?,
            headers,
            token: tokens.pop(),
            ca_file: path(self.ca_file, directory),
        })
    }
}

fn signing_key(secret: &str) -> Result<SigningKey, Problem> {
    let base64 = secret.strip_prefix("whsec_").unwrap_or(secret);
    let key = BASE64_STANDARD_NO_PAD.decode(base64.trim_end_matches('='));
    let key = key.unwrap_or_default();
    refuse_if(
        key.len() < LEAST_SECRET_BYTES,
        "secret",
        "is not \"whsec_\" and at least 24 bytes in Base64; \
         make one with `echo whsec_$(openssl rand -base64 32)`",
    )?;
    Ok(SigningKey(key))
}

impl OAuthSection {
    fn into_config(self) -> Result<ClientCredentials, Problem> {
        let [url, id, secret] =
            [self.token_url, self.client_id, self.client_secret].map(|Parsed(NonEmpty(it))| it);
        let endpoint = Url::parse(&url).ok();
        let endpoint = endpoint.filter(|url| matches!(url.scheme(), "http" | "https"));
        let not_a_url = || Problem::at("token_url", "expected an https or http URL");
        Ok(ClientCredentials {
            endpoint: endpoint.ok_or_else(not_a_url)?,
            id: id.into(),
            secret: secret.into(),
            scope: given(self.scope).map(Secret::from),
        })
    }
}
