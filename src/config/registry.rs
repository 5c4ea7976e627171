//! The `[registry]` section as it is written. The comments on its fields are what editors show.

use std::collections::BTreeMap;
use std::path::Path;

use percent_encoding::percent_decode_str;
use reqwest::header::{HeaderName, HeaderValue};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::error::{Problem, refuse_if};
use super::file::{given, path, within};
use super::values::scalar_text;
use super::{ClientCertificate, RegistryConfig, Secret, url};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename = "Registry")]
pub(super) struct RegistrySection {
    /// The http or https URL of the registry's Confluent API.
    url: String,
    /// The user for basic authentication.
    username: Option<String>,
    /// The password for basic authentication.
    password: Option<String>,
    /// A bearer token, in place of a user and password.
    token: Option<String>,
    /// A file that holds a bearer token. It is read again at every call.
    token_file: Option<String>,
    /// More HTTP headers for every call, such as { target-sr-cluster = "lsrc-1" }.
    headers: Option<Map<String, Value>>,
    /// A PEM file with the certificate of a private CA.
    ca_file: Option<String>,
    /// A PEM file with a client certificate, and its chain.
    cert_file: Option<String>,
    /// A PEM file with that certificate's key, unencrypted. Default: `cert_file`.
    key_file: Option<String>,
    /// Whether new schemas are registered; if false they are only looked up. Default: true.
    auto_register: Option<bool>,
}

impl RegistrySection {
    pub(super) fn into_config(self, directory: &Path) -> Result<RegistryConfig, Problem> {
        let url = url::parse_registry(&self.url).map_err(|cause| Problem::at("url", cause))?;
        let username = credential("username", self.username, url.username())?;
        let password = credential("password", self.password, url.password().unwrap_or(""))?;
        let token = given(self.token.map(|token| token.trim().to_owned()));
        let cause = "needs a `username`; add one, or use `token`";
        refuse_if(password.is_some() && username.is_none(), "password", cause)?;
        let cause = "cannot be used with a `username`; keep one of the two";
        refuse_if(token.is_some() && username.is_some(), "token", cause)?;
        let is_forbidden = |c: char| !c.is_ascii_graphic();
        refuse_if(
            token.iter().any(|it| it.contains(is_forbidden)),
            "token",
            "has a space or a character that HTTP forbids; give the token alone, without \
             \"Bearer\"",
        )?;
        let token_file = path(self.token_file, directory);
        refuse_if(
            token_file.is_some() && (token.is_some() || username.is_some()),
            "token_file",
            "cannot be used with a `token` or a `username`; keep one of them",
        )?;
        let cert_file = path(self.cert_file, directory);
        let key_file = path(self.key_file, directory);
        let cause = "needs a `cert_file`; add one";
        refuse_if(key_file.is_some() && cert_file.is_none(), "key_file", cause)?;
        refuse_if(
            cert_file.is_some() && url.scheme() == "http",
            "cert_file",
            "would never be shown, because `url` is plain http; use https, or remove `cert_file`",
        )?;
        let client_certificate = cert_file.map(|cert_file| ClientCertificate {
            key_file: key_file.unwrap_or(cert_file.clone()),
            cert_file,
        });
        let ca_file = path(self.ca_file, directory);
        refuse_if(
            ca_file.is_some() && url.scheme() == "http",
            "ca_file",
            "would protect nothing, because `url` is plain http; use https, or remove `ca_file`",
        )?;
        let origin = url.origin().ascii_serialization();
        Ok(RegistryConfig {
            url: origin + url.path().trim_end_matches('/'),
            username,
            password: password.map(Secret::from),
            token: token.map(Secret::from),
            token_file,
            headers: within("headers", headers(self.headers.unwrap_or_default()))?,
            ca_file,
            client_certificate,
            auto_register: self.auto_register.unwrap_or(true),
        })
    }
}

/// A credential from its own key or from the URL.
fn credential(key: &str, written: Option<String>, in_url: &str) -> Result<Option<String>, Problem> {
    let written = given(written);
    let in_url = given(Some(percent_decode_str(in_url).decode_utf8_lossy().into()));
    let cause = "is also in `url`; remove one";
    refuse_if(written.is_some() && in_url.is_some(), key, cause)?;
    Ok(written.or(in_url))
}

pub(super) fn headers(written: Map<String, Value>) -> Result<BTreeMap<String, Secret>, Problem> {
    let mut headers = BTreeMap::new();
    for (name, value) in written {
        let cause = "is not the name of an HTTP header; use letters, digits and `-`";
        refuse_if(HeaderName::try_from(name.trim()).is_err(), &name, cause)?;
        let value = scalar_text(&value).map(|text| text.trim().to_owned());
        let Some(value) = value.filter(|text| HeaderValue::try_from(text).is_ok()) else {
            let cause = "is not the value of an HTTP header; write one line of text";
            return Err(Problem::at(&name, cause));
        };
        headers.insert(name.trim().to_lowercase(), value.into());
    }
    Ok(headers)
}
