//! The registry's two HTTP clients: the converter's, and one for the calls that it does not offer.
//!
//! Invariant: both have the same certificates, credentials and headers, as the files held them when they were made.

use std::cell::OnceCell;
use std::path::Path;
use std::time::Duration;

use openssl::pkey::PKey;
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Client, ClientBuilder, Identity, Method, RequestBuilder};
use schema_registry_converter::async_impl::schema_registry::SrSettings;
use serde_json::Value;

use super::failure::Failure;
use crate::config::{ClientCertificate, RegistryConfig, Secret};
use crate::error::{Error, Kind, Result, root_cause};
use crate::pem;

pub(super) struct Clients {
    config: RegistryConfig,
    timeout: Duration,
    pub(super) token: Option<Secret>,
    pub(super) converter: SrSettings,
    /// Making one loads the certificates, so it waits until it is needed.
    own: OnceCell<Client>,
}

impl Clients {
    pub(super) fn new(config: &RegistryConfig, timeout: Duration, token: Option<Secret>) -> Result<Self> {
        let mut settings = SrSettings::new_builder(config.url.clone());
        settings.set_timeout(timeout);
        if let Some(token) = &token {
            settings.set_token_authorization(token.expose());
        } else if let Some(username) = &config.username {
            settings.set_basic_authorization(username, config.password.as_ref().map(Secret::expose));
        }
        let converter = settings.build_with(client_builder(config)?).map_err(|error| unusable(&error))?;
        Ok(Self { config: config.clone(), timeout, token, converter, own: OnceCell::new() })
    }

    pub(super) fn request(&self, method: Method, url: &str, body: Option<&Value>) -> Result<RequestBuilder> {
        let mut request = self.own()?.request(method, url);
        if let Some(body) = body {
            request = request.header(CONTENT_TYPE, "application/json").body(body.to_string());
        }
        Ok(match (&self.token, &self.config.username) {
            (Some(token), _) => request.bearer_auth(token.expose()),
            (None, Some(username)) => request.basic_auth(username, self.config.password.as_ref().map(Secret::expose)),
            (None, None) => request,
        })
    }

    fn own(&self) -> Result<&Client> {
        if let Some(client) = self.own.get() {
            return Ok(client);
        }
        let client = client_builder(&self.config)?.timeout(self.timeout).build();
        let client = client.map_err(|error| unusable(&error))?;
        Ok(self.own.get_or_init(|| client))
    }
}

/// An answer without a body gives null.
pub(super) async fn send(request: RequestBuilder) -> Result<Value, Failure> {
    let response = request.send().await?;
    match response.status() {
        reqwest::StatusCode::NO_CONTENT => Ok(Value::Null),
        status if status.is_success() => Ok(response.json().await?),
        status => Err(Failure::answered(status, response.json().await.ok())),
    }
}

/// The bearer token as of now. A file that is being replaced may be missing for a moment, so that can pass.
pub(super) fn token(config: &RegistryConfig) -> Result<Option<Secret>> {
    let Some(path) = &config.token_file else { return Ok(config.token.clone()) };
    let refuse = |cause: &dyn std::fmt::Display| {
        Kind::Registry.error(format!("registry.token_file {}: {cause}; put the token alone in it", path.display()))
    };
    let text = std::fs::read_to_string(path).map_err(|cause| refuse(&cause))?;
    let token = text.trim_start_matches('\u{feff}').trim();
    if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(refuse(&"it is empty, or has a space or a character that HTTP forbids"));
    }
    Ok(Some(token.to_owned().into()))
}

fn client_builder(config: &RegistryConfig) -> Result<ClientBuilder> {
    let header = |(name, value): (&String, &Secret)| {
        let mut value = HeaderValue::try_from(value.expose()).ok()?;
        value.set_sensitive(true);
        Some((HeaderName::try_from(name).ok()?, value))
    };
    let mut builder =
        Client::builder().default_headers(config.headers.iter().filter_map(header).collect::<HeaderMap>());
    if let Some(path) = &config.ca_file {
        let authorities = pem::http_authorities(path).map_err(|cause| not_pem("ca_file", path, &cause))?;
        builder = builder.tls_certs_merge(authorities);
    }
    if let Some(certificate) = &config.client_certificate {
        builder = builder.identity(identity(certificate)?);
    }
    Ok(builder)
}

fn identity(ClientCertificate { cert_file, key_file }: &ClientCertificate) -> Result<Identity> {
    let chain = std::fs::read(cert_file).map_err(|cause| not_pem("cert_file", cert_file, &cause))?;
    let key = std::fs::read(key_file).map_err(|cause| not_pem("key_file", key_file, &cause))?;
    // The HTTP client takes only PKCS #8. The empty passphrase keeps OpenSSL from asking at the terminal.
    let key = PKey::private_key_from_pem_passphrase(&key, b"").and_then(|key| key.private_key_to_pem_pkcs8());
    let key =
        key.map_err(|_| not_pem("key_file", key_file, &std::io::Error::other("there is no unencrypted key in it")))?;
    Identity::from_pkcs8_pem(&chain, &key).map_err(|cause| not_pem("cert_file", cert_file, &cause))
}

fn not_pem(key: &str, path: &Path, cause: &(dyn std::error::Error + 'static)) -> Error {
    Kind::Config.error(format!(
        "registry.{key} {}: {}; it must be a readable PEM file",
        path.display(),
        root_cause(cause)
    ))
}

fn unusable(cause: &(dyn std::error::Error + 'static)) -> Error {
    Kind::Config.error(format!("registry: {}", root_cause(cause)))
}
