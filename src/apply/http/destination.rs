//! All that is known of an HTTP target before it is called. Pure.
//!
//! Invariant: of the URL, only its origin is ever shown. A password or a token may be anywhere in the
//! rest.

use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::percent_decode_str;
use reqwest::Url;
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue};
use xxhash_rust::xxh3::xxh3_64;

use crate::config::{
    Config, PasswordSource, Piece, RouteConfig, Secret, TargetConfig, TokenSource, Upsert,
};
use crate::error::{Error, Kind, Result};

const LONGEST_NAME: usize = 80;
/// A shorter segment of a path is a word, such as `orders`, that a refusal needs to make sense.
const SHORTEST_SECRET_SEGMENT: usize = 8;

/// How hard the target is pressed, and for how long.
#[derive(Clone, Copy)]
pub(crate) struct Pace {
    pub(crate) concurrency: usize,
    /// The most requests a second.
    pub(crate) rate: Option<f64>,
    /// The most events in one request of a webhook.
    pub(crate) batch: usize,
    /// How long the target may be silent.
    pub(crate) timeout: Duration,
    /// A target that fails for as long is given up on.
    pub(crate) gives_up: bool,
}

pub(crate) struct Destination {
    pub(super) config: Arc<Config>,
    pub(super) pace: Pace,
    /// Without user and password.
    pub(super) url: Url,
    pub(super) origin: String,
    /// The name of the position.
    pub(super) name: String,
    /// Whether the name was made from the URL.
    pub(super) has_default_name: bool,
    pub(super) headers: HeaderMap,
    pub(super) token: Option<TokenSource>,
    pub(super) signing_keys: Vec<Vec<u8>>,
    /// What an answer must not be quoted with.
    pub(super) secrets: Vec<Secret>,
    pub(super) ca_file: Option<std::path::PathBuf>,
}

impl Destination {
    /// For a command that reads the position, and so needs none of the secrets of `[target]`.
    pub(crate) fn named(
        config: &Arc<Config>,
        url: &str,
        name: Option<&str>,
        pace: Pace,
    ) -> Result<Self> {
        let mut url = parse(url)?;
        let mut headers = HeaderMap::new();
        let mut secrets = secrets_in(&url);
        secrets.extend(config.routes.iter().flat_map(secrets_in_route));
        if !url.username().is_empty() || url.password().is_some() {
            let [user, password] = [url.username(), url.password().unwrap_or("")].map(decoded);
            let basic = BASE64_STANDARD.encode(format!("{user}:{password}"));
            headers.insert(AUTHORIZATION, sensitive(&format!("Basic {basic}"))?);
            secrets.push(basic);
        }
        let _ = (url.set_username(""), url.set_password(None));
        let is_legal = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '_';
        if name
            .is_some_and(|it| it.is_empty() || it.len() > LONGEST_NAME || !it.chars().all(is_legal))
        {
            return Err(Kind::Config.error(format!(
                "--name cannot be part of a topic's name; use 1 to {LONGEST_NAME} of a-z, A-Z, 0-9, \
                 `_` and `-`"
            )));
        }
        Ok(Self {
            config: config.clone(),
            pace,
            origin: url.origin().ascii_serialization(),
            name: name.map_or_else(|| default_name(&url), str::to_owned),
            has_default_name: name.is_none(),
            url,
            headers,
            token: None,
            signing_keys: Vec::new(),
            secrets: secrets.into_iter().map(Secret::from).collect(),
            ca_file: None,
        })
    }

    /// Adds what `[target]` says. A `password` from the command line is a bearer token.
    pub(crate) fn signed_in(mut self, password: Option<PasswordSource>) -> Result<Self> {
        let target = self
            .config
            .target
            .clone()
            .map_err(|it| Kind::Config.error(it))?;
        let TargetConfig {
            signing_keys,
            headers,
            token,
            ca_file,
        } = target;
        let ways = [
            self.headers.contains_key(AUTHORIZATION),
            headers.contains_key("authorization"),
            token.is_some(),
            password.is_some(),
        ];
        if ways.into_iter().filter(|is_given| *is_given).count() > 1 {
            return Err(Kind::Config.error(
                "there are several ways to sign in to --target; keep one of the user in its URL, \
                 --password-file, --password-command and those under [target]",
            ));
        }
        for (name, value) in headers {
            let name = HeaderName::try_from(name).map_err(|_| unfit_header())?;
            self.headers.insert(name, sensitive(value.expose())?);
            // An answer may quote "Bearer x" as a whole, or only its token.
            let last_word = value.expose().rsplit(' ').next().unwrap_or_default();
            self.secrets.push(last_word.to_owned().into());
        }
        self.token = token.or(password.map(TokenSource::Local));
        self.signing_keys = signing_keys.into_iter().map(|key| key.0).collect();
        self.ca_file = ca_file;
        Ok(self)
    }

    /// Tells apart the targets that have one default name.
    pub(super) fn query_hash(&self) -> u64 {
        self.url
            .query()
            .map_or(0, |query| xxh3_64(query.as_bytes()))
    }
}

fn decoded(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

/// An answer may repeat a part of a URL as it was sent, or decoded.
fn spellings(text: &str) -> [String; 3] {
    [
        text.to_owned(),
        decoded(text),
        decoded(&text.replace('+', " ")),
    ]
}

fn query_values(query: &str) -> impl Iterator<Item = &str> {
    query
        .split('&')
        .map(|pair| pair.split_once('=').map_or(pair, |(_, value)| value))
}

fn secrets_in(url: &Url) -> Vec<String> {
    let (path, query) = (url.path().trim_matches('/'), url.query().unwrap_or(""));
    let mut parts = vec![url.username(), url.password().unwrap_or(""), path, query];
    parts.extend(
        path.split('/')
            .filter(|it| it.len() >= SHORTEST_SECRET_SEGMENT),
    );
    parts.extend(query_values(query));
    parts.into_iter().flat_map(spellings).collect()
}

/// The values that are written out in the queries of its requests.
fn secrets_in_route(route: &RouteConfig) -> Vec<String> {
    let mut endpoints = Vec::from_iter(route.delete.iter().chain(&route.get));
    match &route.upsert {
        Upsert::One(upsert) => endpoints.push(upsert),
        Upsert::Apart { create, update } => endpoints.extend([create, update]),
    }
    let mut secrets = Vec::new();
    for endpoint in endpoints {
        // A column's value ends the text before it, as the next pair would.
        let written = String::from_iter(endpoint.pieces.iter().map(|piece| match piece {
            Piece::Text(text) => text.as_str(),
            Piece::Column(_) => "&",
        }));
        let query = written.split_once('?').map_or("", |(_, query)| query);
        secrets.extend(query_values(query).flat_map(spellings));
    }
    secrets
}

fn parse(text: &str) -> Result<Url> {
    // An `@` after the host may be the end of a password with a bare `/`, `?` or `#` in it.
    let is_plain = |url: &Url| url.fragment().is_none() && !url.path().contains('@');
    let url = Url::parse(text.trim()).ok().filter(is_plain);
    url.filter(|url| matches!(url.scheme(), "http" | "https"))
        .ok_or_else(|| {
            Kind::Config.error(
                "--target is no http or https URL without `#`, as in https://api.example.com/v1; \
             write `@` in a path as %40, and escape the signs in a password likewise",
            )
        })
}

/// The query and the password are left out, so that a new token keeps the position.
fn default_name(url: &Url) -> String {
    let host = url.host_str().unwrap_or_default().chars().take(40);
    let host = String::from_iter(host.map(|c| if c.is_ascii_alphanumeric() { c } else { '-' }));
    let place = url.origin().ascii_serialization() + url.path().trim_end_matches('/');
    format!("{host}-{:012x}", xxh3_64(place.as_bytes()) >> 16)
}

pub(super) fn sensitive(value: &str) -> Result<HeaderValue> {
    let mut value = HeaderValue::try_from(value).map_err(|_| unfit_header())?;
    value.set_sensitive(true);
    Ok(value)
}

fn unfit_header() -> Error {
    Kind::Config.error(
        "a header or token for --target has a character that HTTP forbids; give one line of text",
    )
}
