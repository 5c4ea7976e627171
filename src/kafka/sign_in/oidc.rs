//! OAuth's client credentials grant, configured by librdkafka's own properties. librdkafka's own
//! implementation would need libcurl.

use std::collections::BTreeMap;
use std::time::Duration;

use reqwest::{Certificate, Url};

use super::AccessToken;
use crate::config::{ClientCredentials, Secret};
use crate::credentials::oauth;
use crate::error::{Error, Kind, Result};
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
pub(crate) const PROPERTIES: [&str; 7] = [
    METHOD,
    ENDPOINT,
    CLIENT_ID,
    CLIENT_SECRET,
    SCOPE,
    EXTENSIONS,
    CA_FILE,
];

#[derive(Clone)]
pub(crate) struct OidcClient {
    credentials: ClientCredentials,
    /// Names and values in turn.
    extensions: Vec<String>,
    authorities: Vec<Certificate>,
}

impl OidcClient {
    pub(super) fn of(properties: &BTreeMap<String, Secret>) -> Result<Option<Self>> {
        let get = |name: &str| properties.get(name).filter(|it| !it.expose().is_empty());
        let method = get(METHOD).map_or("default", Secret::expose);
        match method.to_lowercase().as_str() {
            "oidc" => {}
            "default" => {
                return match PROPERTIES[1..].iter().find(|name| get(name).is_some()) {
                    Some(name) => Err(wrong(name, &format!("needs {METHOD} = \"oidc\"; add that"))),
                    None => Ok(None),
                };
            }
            _ => return Err(wrong(METHOD, "must be \"oidc\" or \"default\"")),
        }
        let require =
            |name| get(name).ok_or_else(|| wrong(name, "is needed to sign in by OIDC; add it"));
        Ok(Some(Self {
            credentials: ClientCredentials {
                endpoint: endpoint(require(ENDPOINT)?)?,
                id: require(CLIENT_ID)?.clone(),
                secret: require(CLIENT_SECRET)?.clone(),
                scope: get(SCOPE).cloned(),
            },
            extensions: get(EXTENSIONS).map_or(Ok(Vec::new()), extensions)?,
            authorities: get(CA_FILE).map_or(Ok(Vec::new()), authorities)?,
        }))
    }

    pub(super) fn ask(&self, timeout: Duration) -> Result<AccessToken> {
        let issued_at = now();
        let asked = oauth::ask(&self.credentials, &self.authorities, timeout);
        let token = asked.map_err(|failure| {
            let kind = if failure.is_refusal() {
                Kind::Fatal
            } else {
                Kind::Kafka
            };
            kind.error(failure.explain(&self.credentials, "Kafka", ENDPOINT))
        })?;
        Ok(AccessToken {
            value: token.value,
            extensions: self.extensions.clone(),
            issued_at,
            expires_at: issued_at + token.lifetime.as_micros() as i64,
        })
    }
}

fn wrong(name: &str, cause: &str) -> Error {
    Kind::Config.error(format!("kafka.properties: {name} {cause}"))
}

fn endpoint(url: &Secret) -> Result<Url> {
    match Url::parse(url.expose()) {
        Ok(url) if url.scheme().starts_with("http") => Ok(url),
        _ => Err(wrong(ENDPOINT, "must be an https or http URL")),
    }
}

fn extensions(pairs: &Secret) -> Result<Vec<String>> {
    let mut extensions = Vec::new();
    for pair in pairs.expose().split(',') {
        let Some((name, value)) = pair.split_once('=') else {
            return Err(wrong(EXTENSIONS, "must be as in a=1,b=2"));
        };
        extensions.extend([name.trim().to_owned(), value.trim().to_owned()]);
    }
    Ok(extensions)
}

fn authorities(path: &Secret) -> Result<Vec<Certificate>> {
    pem::http_authorities(path.expose().as_ref())
        .map_err(|_| wrong(CA_FILE, "must name a readable PEM file with a certificate"))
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
        let message = OidcClient::of(&properties.into()).err().unwrap().message;
        let expected = "https.ca.location must name a readable PEM file with a certificate";
        assert!(message.contains(expected), "{message}");
    }
}
