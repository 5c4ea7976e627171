//! The parts of a URL such as `scheme://user:password@host:port/database`, and its password.
//!
//! Invariant: no message quotes the URL. Each connect reads the password, so it can be rotated.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use percent_encoding::percent_decode_str;
use reqwest::Url;

use crate::config::{PasswordSource, RedactedUrl, Secret};
use crate::credentials::password;
use crate::error::{Error, Kind, Result};

/// What differs between the URLs of two kinds of server.
pub(crate) struct UrlForm {
    pub(crate) scheme: &'static str,
    pub(crate) port: u16,
    pub(crate) password_variable: &'static str,
}

#[derive(Clone)]
pub(crate) struct Login {
    /// Empty if the URL names none.
    pub(crate) user: String,
    pub(crate) host: String,
    pub(crate) port: u16,
    pub(crate) database: String,
    /// The names are in lower case, without `-` and `_`.
    pub(crate) parameters: Vec<(String, String)>,
    password_source: Option<PasswordSource>,
    pub(crate) password: Option<Secret>,
    has_logged_in: Arc<AtomicBool>,
}

pub(crate) fn redact(url: &str, remedy: &'static str) -> Option<RedactedUrl> {
    let mut url = Url::parse(url)
        .ok()
        .filter(|url| url.password().is_some())?;
    url.set_password(None).ok()?;
    Some(RedactedUrl {
        url: url.into(),
        remedy,
    })
}

pub(crate) fn cannot_connect(
    server: &str,
    kind: Kind,
    cause: impl fmt::Display,
    remedy: &str,
) -> Error {
    kind.error(format!("cannot connect to {server}: {cause}; {remedy}"))
}

impl UrlForm {
    pub(crate) fn refuse(&self, cause: &str) -> String {
        let Self { scheme, port, .. } = self;
        format!(
            "{cause}; write it as {scheme}://user:password@host:{port}/database, \
             with signs such as / ? # in the password percent-encoded"
        )
    }

    pub(crate) fn parse(
        &self,
        text: &str,
        password_source: Option<&PasswordSource>,
    ) -> Result<Login, String> {
        // A later `@` is the end of a password with a bare sign in it.
        let is_whole = |url: &Url| {
            url.fragment().is_none()
                && !url.path().contains('@')
                && !url.query().is_some_and(|it| it.contains('@'))
        };
        let url = Url::parse(text)
            .ok()
            .filter(is_whole)
            .ok_or_else(|| self.refuse("it is not a URL"))?;
        let decoded = |part: &str| match percent_decode_str(part).decode_utf8() {
            Ok(text) => Ok(text.into_owned()),
            Err(_) => Err(self.refuse("it is not UTF-8")),
        };
        let required = |part: Option<&str>, name: &str| match part {
            None | Some("") => Err(self.refuse(&format!("it names no {name}"))),
            Some(part) => decoded(part),
        };
        let password = url.password().map(decoded).transpose()?;
        let password = password.or_else(|| std::env::var(self.password_variable).ok());
        let normalized = |name: &str| name.to_ascii_lowercase().replace(['-', '_'], "");
        let pairs = url.query_pairs();
        let parameters = pairs.map(|(name, value)| (normalized(&name), value.into()));
        Ok(Login {
            user: decoded(url.username())?,
            host: required(url.host_str(), "host")?
                .trim_matches(['[', ']'])
                .to_owned(),
            port: url.port().unwrap_or(self.port),
            database: required(url.path().strip_prefix('/'), "database")?,
            parameters: parameters.collect(),
            password_source: password_source.cloned(),
            password: password.map(Secret::from),
            has_logged_in: Arc::default(),
        })
    }
}

impl fmt::Display for Login {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.user.is_empty() {
            write!(f, "{}@", self.user)?;
        }
        write!(f, "{}:{}/{}", self.host, self.port, self.database)
    }
}

impl Login {
    /// `server` is for messages.
    pub(crate) async fn read_password(&self, server: &str) -> Result<Option<String>> {
        let password = match &self.password_source {
            Some(PasswordSource::File(path)) => password::read_alone(path).map_err(|cause| {
                cannot_connect(server, self.unless_rotated(), cause, password::FILE_REMEDY)
            }),
            Some(PasswordSource::Command(command)) => password::run(command)
                .await
                .map_err(|cause| cannot_connect(server, Kind::Database, cause, "run it by hand")),
            None => {
                return Ok(self
                    .password
                    .as_ref()
                    .map(|password| password.expose().to_owned()));
            }
        };
        password.map(Some)
    }

    pub(crate) fn note_success(&self) {
        self.has_logged_in.store(true, Relaxed);
    }

    pub(crate) fn has_succeeded(&self) -> bool {
        self.has_logged_in.load(Relaxed)
    }

    /// A password that is being rotated reaches the server and us at different times.
    pub(crate) fn unless_rotated(&self) -> Kind {
        if self.password_source.is_some() && self.has_succeeded() {
            Kind::Database
        } else {
            Kind::Fatal
        }
    }
}
