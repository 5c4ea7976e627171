//! The registry's two HTTP clients: the converter's, and one for the calls that the converter does
//! not offer. The converter builds its own client and never lends it, so one cannot serve for both.
//!
//! Invariant: both clients come from [`builder`], so they have the same certificates, credentials
//! and headers.

use std::cell::{LazyCell, OnceCell};
use std::error::Error as StdError;
use std::path::Path;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use openssl::pkey::PKey;
use openssl::x509::X509;
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Client, ClientBuilder, Identity, Method, RequestBuilder};
use schema_registry_converter::async_impl::schema_registry::SrSettings;
use schema_registry_converter::error::SRCError;
use serde_json::Value;
use tokio::runtime::Runtime;

use super::failure::RegistryFailure;
use crate::config::{ClientCertificate, RegistryConfig, Secret};
use crate::error::{Error, Kind, Result, root_cause};
use crate::pem;

/// What came of a call that could be made.
pub(super) type CallResult<T> = Result<T, RegistryFailure>;

pub(super) struct Http {
    pub(super) config: RegistryConfig,
    pub(super) timeout: Duration,
    runtime: Runtime,
    /// The bearer token that the clients were made with.
    token: Option<Secret>,
    converter: PendingConverter,
    own: OnceCell<Client>,
}

impl Http {
    pub(super) fn new(config: &RegistryConfig, timeout: Duration) -> Result<Self> {
        // The first call reports a token file that cannot be read.
        let token = token(config).unwrap_or_default();
        Ok(Self {
            config: config.clone(),
            timeout,
            runtime: crate::runtime::new()?,
            converter: start_converter(config, timeout, token.as_ref())?,
            token,
            own: OnceCell::new(),
        })
    }

    pub(super) fn call_converter<T>(
        &mut self,
        call: impl AsyncFnOnce(&SrSettings) -> Result<T, SRCError>,
    ) -> Result<CallResult<T>> {
        self.renew_token()?;
        let converter = self.converter.as_ref().map_err(Error::clone)?;
        let answer = self.runtime.block_on(call(converter));
        Ok(answer.map_err(RegistryFailure::from))
    }

    pub(super) fn send(
        &mut self,
        method: Method,
        url: &str,
        body: Option<&Value>,
    ) -> Result<CallResult<Value>> {
        self.renew_token()?;
        let mut request = self.own()?.request(method, url);
        if let Some(body) = body {
            request = request.header(CONTENT_TYPE, "application/json");
            request = request.body(body.to_string());
        }
        Ok(self.runtime.block_on(answer_to(request)))
    }

    fn own(&self) -> Result<&Client> {
        if let Some(client) = self.own.get() {
            return Ok(client);
        }
        let builder = builder(&self.config, self.token.as_ref())?;
        let client = builder.timeout(self.timeout).build().map_err(unusable)?;
        Ok(self.own.get_or_init(|| client))
    }

    fn renew_token(&mut self) -> Result<()> {
        let token = token(&self.config)?;
        if token != self.token {
            self.converter = start_converter(&self.config, self.timeout, token.as_ref())?;
            self.own.take();
            self.token = token;
        }
        Ok(())
    }
}

type PendingConverter =
    LazyCell<Result<SrSettings>, Box<dyn FnOnce() -> Result<SrSettings> + Send>>;

/// Building a client parses the system's certificates, even for `http://`, and the TLS library has
/// no switch for that. It takes as long as the rest of a small `run --once`, so a thread does it,
/// and the first call waits for the thread.
fn start_converter(
    config: &RegistryConfig,
    timeout: Duration,
    token: Option<&Secret>,
) -> Result<PendingConverter> {
    let builder = builder(config, token)?;
    let mut settings = SrSettings::new_builder(config.url.clone());
    settings.set_timeout(timeout);
    let thread = std::thread::spawn(move || settings.build_with(builder).map_err(unusable));
    let panicked = |_| Err(Kind::Fatal.error("cannot set the registry's client up"));
    let wait = move || thread.join().unwrap_or_else(panicked);
    Ok(LazyCell::new(Box::new(wait)))
}

/// An answer without a body gives null.
async fn answer_to(request: RequestBuilder) -> CallResult<Value> {
    let response = request.send().await?;
    match response.status().as_u16() {
        204 => Ok(Value::Null),
        200..300 => Ok(response.json().await?),
        status => Err(RegistryFailure::answered(
            status,
            response.json().await.ok(),
        )),
    }
}

/// The bearer token as of now. A file that is being replaced may be missing for a moment, so that
/// error is transient.
fn token(config: &RegistryConfig) -> Result<Option<Secret>> {
    let Some(path) = &config.token_file else {
        return Ok(config.token.clone());
    };
    let refuse = |cause: &dyn std::fmt::Display| {
        Kind::Registry.error(format!(
            "registry.token_file {}: {cause}; put the token alone in it",
            path.display()
        ))
    };
    let text = std::fs::read_to_string(path).map_err(|cause| refuse(&cause))?;
    let token = text.trim_start_matches('\u{feff}').trim();
    if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
        let cause = "it is empty, or has a space or a character that HTTP forbids";
        return Err(refuse(&cause));
    }
    Ok(Some(token.to_owned().into()))
}

fn builder(config: &RegistryConfig, token: Option<&Secret>) -> Result<ClientBuilder> {
    let mut headers = HeaderMap::new();
    let mut add = |name: &str, value: &str| -> Result<()> {
        let mut value = HeaderValue::try_from(value).map_err(unusable)?;
        value.set_sensitive(true);
        headers.insert(HeaderName::try_from(name).map_err(unusable)?, value);
        Ok(())
    };
    for (name, value) in &config.headers {
        add(name, value.expose())?;
    }
    if let Some(token) = token {
        add("authorization", &format!("Bearer {}", token.expose()))?;
    } else if let Some(username) = &config.username {
        let password = config.password.as_ref().map_or("", Secret::expose);
        let credentials = BASE64_STANDARD.encode(format!("{username}:{password}"));
        add("authorization", &format!("Basic {credentials}"))?;
    }
    let mut builder = Client::builder().default_headers(headers);
    if let Some(path) = &config.ca_file {
        let authorities = pem::http_authorities(path).map_err(not_pem("ca_file", path))?;
        builder = builder.tls_certs_merge(authorities);
    }
    if let Some(certificate) = &config.client_certificate {
        builder = builder.identity(identity(certificate)?);
    }
    Ok(builder)
}

fn identity(certificate: &ClientCertificate) -> Result<Identity> {
    let (cert_file, key_file) = (&certificate.cert_file, &certificate.key_file);
    let chain = std::fs::read(cert_file).map_err(not_pem("cert_file", cert_file))?;
    let key = std::fs::read(key_file).map_err(not_pem("key_file", key_file))?;
    // The HTTP client takes only PKCS #8. An empty passphrase keeps OpenSSL from prompting.
    let key = PKey::private_key_from_pem_passphrase(&key, b"")
        .map_err(|_| std::io::Error::other("there is no unencrypted key in it"))
        .map_err(not_pem("key_file", key_file))?;
    // The client would say so only at its first call, which a standby makes when it takes over.
    let certified = X509::from_pem(&chain).and_then(|leaf| leaf.public_key());
    if !certified
        .map_err(not_pem("cert_file", cert_file))?
        .public_eq(&key)
    {
        return Err(Kind::Config.error(format!(
            "registry.key_file {}: it is not the key of registry.cert_file; give the two as a pair",
            key_file.display()
        )));
    }
    let key = key
        .private_key_to_pem_pkcs8()
        .map_err(not_pem("key_file", key_file))?;
    Identity::from_pkcs8_pem(&chain, &key).map_err(not_pem("cert_file", cert_file))
}

fn not_pem<E: StdError + 'static>(key: &str, path: &Path) -> impl FnOnce(E) -> Error {
    move |cause| {
        let (path, cause) = (path.display(), root_cause(&cause));
        Kind::Config.error(format!(
            "registry.{key} {path}: {cause}; it must be a readable PEM file"
        ))
    }
}

fn unusable(cause: impl StdError + 'static) -> Error {
    Kind::Config.error(format!("registry: {}", root_cause(&cause)))
}
