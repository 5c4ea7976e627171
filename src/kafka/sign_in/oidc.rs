//! OAuth's client credentials grant, configured by librdkafka's own properties. Its implementation would need libcurl.

use std::collections::BTreeMap;
use std::time::Duration;

use reqwest::{Certificate, Url};
use serde_json::Value;

use super::Token;
use crate::config::Secret;
use crate::error::{Kind, Result, root_cause};
use crate::observe::now;
use crate::pem;

const METHOD: &str = "sasl.oauthbearer.method";
const ENDPOINT: &str = "sasl.oauthbearer.token.endpoint.url";
const CLIENT_ID: &str = "sasl.oauthbearer.client.id";
const CLIENT_SECRET: &str = "sasl.oauthbearer.client.secret";
const SCOPE: &str = "sasl.oauthbearer.scope";
const EXTENSIONS: &str = "sasl.oauthbearer.extensions";
const CA_FILE: &str = "https.ca.location";

/// These are ours to read, and never reach librdkafka.
pub(crate) const PROPERTIES: [&str; 7] = [METHOD, ENDPOINT, CLIENT_ID, CLIENT_SECRET, SCOPE, EXTENSIONS, CA_FILE];

/// For an endpoint that does not say.
const DEFAULT_LIFETIME_SECONDS: i64 = 300;

#[derive(Clone)]
pub(crate) struct Client {
    endpoint: Url,
    id: Secret,
    secret: Secret,
    scope: Option<Secret>,
    /// Names and values in turn.
    extensions: Vec<String>,
    authorities: Vec<Certificate>,
}

impl Client {
    pub(super) fn of(properties: &BTreeMap<String, Secret>) -> Result<Option<Self>> {
        let wrong = |name: &str, cause: &str| Kind::Config.error(format!("kafka.properties: {name} {cause}"));
        let get = |name: &str| properties.get(name).filter(|value| !value.expose().is_empty());
        match get(METHOD).map(|method| method.expose().to_lowercase()).as_deref() {
            Some("oidc") => {}
            None | Some("default") => {
                let stray = PROPERTIES[1..].iter().find(|name| get(name).is_some());
                return stray
                    .map_or(Ok(None), |name| Err(wrong(name, &format!("needs {METHOD} = \"oidc\"; add that"))));
            }
            Some(_) => return Err(wrong(METHOD, "must be \"oidc\" or \"default\"")),
        }
        let require = |name| get(name).cloned().ok_or_else(|| wrong(name, "is needed to sign in by OIDC; add it"));
        let endpoint = Url::parse(require(ENDPOINT)?.expose()).ok().filter(|url| url.scheme().starts_with("http"));
        let pairs = get(EXTENSIONS).into_iter().flat_map(|text| text.expose().split(','));
        let pairs =
            pairs.map(|pair| pair.split_once('=').map(|(name, value)| [name, value].map(|it| it.trim().to_owned())));
        let authorities = get(CA_FILE).map_or(Ok(Vec::new()), |path| pem::http_authorities(path.expose().as_ref()));
        Ok(Some(Self {
            endpoint: endpoint.ok_or_else(|| wrong(ENDPOINT, "must be an https or http URL"))?,
            id: require(CLIENT_ID)?,
            secret: require(CLIENT_SECRET)?,
            scope: get(SCOPE).cloned(),
            extensions: pairs
                .collect::<Option<Vec<_>>>()
                .ok_or_else(|| wrong(EXTENSIONS, "must be as in a=1,b=2"))?
                .concat(),
            authorities: authorities.map_err(|_| wrong(CA_FILE, "must name a readable PEM file with a certificate"))?,
        }))
    }

    pub(super) fn ask(&self, timeout: Duration) -> Result<Token> {
        let origin = self.endpoint.origin().ascii_serialization();
        let failure = |kind: Kind, cause: String| {
            kind.error(format!("the token endpoint at {origin} gives no token for Kafka: {cause}"))
        };
        let silent = |error: reqwest::Error| {
            failure(Kind::Kafka, format!("{}; check {ENDPOINT}", root_cause(&error.without_url())))
        };
        let mut form = vec![("grant_type", "client_credentials")];
        form.extend(self.scope.iter().map(|scope| ("scope", scope.expose())));

        let issued_at = now();
        let http = reqwest::blocking::Client::builder().tls_certs_merge(self.authorities.clone()).timeout(timeout);
        let request = http.build().map_err(silent)?.post(self.endpoint.clone());
        let response =
            request.basic_auth(self.id.expose(), Some(self.secret.expose())).form(&form).send().map_err(silent)?;
        let status = response.status().as_u16();
        let answer: Value = response.json().unwrap_or_default();
        let Some(value) = answer["access_token"].as_str().filter(|_| status == 200) else {
            let kind = if matches!(status, 400 | 401 | 403) { Kind::Fatal } else { Kind::Kafka };
            return Err(failure(
                kind,
                format!("HTTP {status}; check {ENDPOINT}, and the client's id, secret and scope"),
            ));
        };
        // Some endpoints give the number as a string.
        let seconds = answer["expires_in"].as_i64().or_else(|| answer["expires_in"].as_str()?.parse().ok());
        let lifetime = seconds.unwrap_or(DEFAULT_LIFETIME_SECONDS).clamp(1, i32::MAX.into()) * 1_000_000;
        Ok(Token {
            value: value.to_owned().into(),
            extensions: self.extensions.clone(),
            issued_at,
            expires_at: issued_at + lifetime,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_without_a_certificate_is_refused_by_its_property() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let properties = [
            (METHOD, "oidc"),
            (ENDPOINT, "https://localhost/token"),
            (CLIENT_ID, "app"),
            (CLIENT_SECRET, "hush"),
            (CA_FILE, file.path().to_str().unwrap()),
        ];
        let properties = properties.map(|(name, value)| (name.to_owned(), value.to_owned().into()));
        let message = Client::of(&properties.into()).err().unwrap().message;
        assert!(message.contains("https.ca.location must name a readable PEM file with a certificate"), "{message}");
    }
}
