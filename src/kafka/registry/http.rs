//! Calls to the registry that the converter does not offer, with the same certificates and credentials as its own.

use std::cell::OnceCell;
use std::time::Duration;

use reqwest::header::CONTENT_TYPE;
use reqwest::{Certificate, Client, ClientBuilder, RequestBuilder};
use serde_json::Value;

use super::failure::Failure;
use crate::config::{RegistryConfig, Secret};
use crate::error::{Kind, Result, root_cause};

pub(super) struct HttpClient {
    config: RegistryConfig,
    timeout: Duration,
    /// Making one loads the certificates, so it waits until it is needed.
    client: OnceCell<Client>,
}

impl HttpClient {
    pub(super) fn new(config: &RegistryConfig, timeout: Duration) -> Self {
        Self { config: config.clone(), timeout, client: OnceCell::new() }
    }

    pub(super) fn get(&self, path: &str) -> Result<RequestBuilder> {
        let request = self.client()?.get(format!("{}/{path}", self.config.url));
        Ok(self.with_credentials(request))
    }

    pub(super) fn post(&self, path: &str, body: &Value) -> Result<RequestBuilder> {
        let request = self.client()?.post(format!("{}/{path}", self.config.url));
        let request = request.header(CONTENT_TYPE, "application/vnd.schemaregistry.v1+json").body(body.to_string());
        Ok(self.with_credentials(request))
    }

    fn with_credentials(&self, request: RequestBuilder) -> RequestBuilder {
        match (&self.config.token, &self.config.username) {
            (Some(token), _) => request.bearer_auth(token.expose()),
            (None, Some(username)) => request.basic_auth(username, self.config.password.as_ref().map(Secret::expose)),
            (None, None) => request,
        }
    }

    fn client(&self) -> Result<&Client> {
        if let Some(client) = self.client.get() {
            return Ok(client);
        }
        let client = client_builder(&self.config)?
            .timeout(self.timeout)
            .build()
            .map_err(|error| Kind::Config.error(format!("registry: {}", root_cause(&error))))?;
        Ok(self.client.get_or_init(|| client))
    }
}

pub(super) async fn send(request: RequestBuilder) -> Result<Value, Failure> {
    Ok(request.send().await?.error_for_status()?.json().await?)
}

/// A client that also trusts `ca_file`.
pub(super) fn client_builder(config: &RegistryConfig) -> Result<ClientBuilder> {
    let Some(path) = &config.ca_file else { return Ok(Client::builder()) };
    let unusable = |cause: String| {
        Kind::Config.error(format!("registry.ca_file {}: {cause}; it must be a readable PEM file", path.display()))
    };
    let pem = std::fs::read(path).map_err(|cause| unusable(cause.to_string()))?;
    let authorities = Certificate::from_pem_bundle(&pem).map_err(|cause| unusable(root_cause(&cause)))?;
    if authorities.is_empty() {
        return Err(unusable("there is no certificate in it".to_owned()));
    }
    Ok(Client::builder().tls_certs_merge(authorities))
}
