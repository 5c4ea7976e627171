//! Why a call to the registry failed, and whether waiting can help.
//!
//! The converter's own idea of a retriable error leaves out 429, 500 and 504, and takes in a
//! refused certificate.

use std::error::Error as StdError;

use openssl::error::ErrorStack;
use schema_registry_converter::error::SRCError;
use schema_registry_converter::schema_registry_common::RawError;

use crate::config::RegistryConfig;
use crate::error::{Error, Kind, root_cause};

/// OpenSSL's `ERR_LIB_SSL`, and its reasons that concern a certificate:
/// `SSL_R_CERTIFICATE_VERIFY_FAILED`, and the peer's alerts, whose numbers OpenSSL raises by 1000.
const SSL_LIBRARY: i32 = 20;
const CERTIFICATE_REASONS: [i32; 7] = [134, 1042, 1043, 1044, 1045, 1046, 1116];

/// A subject cannot be deleted for good before it is hidden.
pub(super) const NOT_HIDDEN_YET: i64 = 40405;

const NOT_THE_API: &str = "check that registry.url is the root of a Confluent-compatible API \
                           (Apicurio's is under /apis/ccompat/)";

pub(super) struct RegistryFailure {
    /// `None` unless the server answered with an error.
    pub(super) status: Option<u16>,
    /// The registry's own number for a refusal. A gateway's answer has none, and says nothing about
    /// any schema.
    pub(super) code: Option<i64>,
    cause: String,
    /// The answer was not what the API gives.
    is_malformed: bool,
    is_about_certificate: bool,
}

impl RegistryFailure {
    pub(super) fn answered(status: u16, body: Option<RawError>) -> Self {
        let refusal = body.filter(|refusal| refusal.error_code != 0);
        let mut cause = format!("HTTP {status}");
        if let Some(refusal) = &refusal {
            cause += &format!(", {}", refusal.message);
        }
        Self {
            status: Some(status),
            code: refusal.map(|refusal| refusal.error_code.into()),
            cause,
            is_malformed: false,
            is_about_certificate: false,
        }
    }

    fn new(error: &(dyn StdError + 'static), status: Option<u16>) -> Self {
        if let Some(status) = status {
            return Self::answered(status, find::<RawError>(error).cloned());
        }
        let is_malformed = find::<reqwest::Error>(error)
            .is_some_and(|error| error.is_decode() && !error.is_timeout());
        let mut reasons = find::<ErrorStack>(error)
            .into_iter()
            .flat_map(ErrorStack::errors);
        let is_about_certificate = reasons.any(|error| {
            error.library_code() == SSL_LIBRARY
                && CERTIFICATE_REASONS.contains(&error.reason_code())
        });
        Self {
            status,
            code: None,
            cause: root_cause(error),
            is_malformed,
            is_about_certificate,
        }
    }

    pub(super) fn is_not_found(&self) -> bool {
        self.status == Some(404) && self.code.is_some_and(|code| code != NOT_HIDDEN_YET)
    }

    pub(super) fn into_error(self, config: &RegistryConfig, doing: &str) -> Error {
        let (kind, remedy) = match self.status {
            // Whoever renews the file may only be late.
            Some(401 | 403) if config.token_file.is_some() => {
                (Kind::Registry, "check the token in registry.token_file")
            }
            Some(401 | 403) => (
                Kind::Fatal,
                "check registry.username and password, or token, any headers, \
                 and their permissions",
            ),
            Some(404) if self.code.is_none() => (Kind::Registry, NOT_THE_API),
            Some(404 | 408 | 429 | 500..) => (Kind::Registry, "check the registry"),
            None if self.is_about_certificate => (
                Kind::Fatal,
                "set registry.ca_file to the authority that signed its certificate, \
                 and cert_file if it asks for ours",
            ),
            None if !self.is_malformed => (
                Kind::Registry,
                "check registry.url, and that the registry is up",
            ),
            Some(_) if self.code.is_some() => (Kind::Fatal, "put that right in the registry"),
            _ => (Kind::Fatal, NOT_THE_API),
        };
        let url = &config.url;
        kind.error(format!(
            "the schema registry at {url}: cannot {doing}: {}; {remedy}",
            self.cause
        ))
    }
}

impl From<reqwest::Error> for RegistryFailure {
    fn from(error: reqwest::Error) -> Self {
        Self::new(&error, error.status().map(u16::from))
    }
}

impl From<SRCError> for RegistryFailure {
    fn from(error: SRCError) -> Self {
        // The converter keeps the HTTP status only in its message, and a gateway's answer has no
        // `error_code`.
        let rest = error.error.split_once("with status ");
        let status = rest.and_then(|(_, rest)| rest.get(..3)?.parse().ok());
        Self::new(&error, status)
    }
}

/// The first error of this type among an error and its sources.
fn find<'a, T: StdError + 'static>(error: &'a (dyn StdError + 'static)) -> Option<&'a T> {
    std::iter::successors(Some(error), |&error| error.source())
        .find_map(|error| error.downcast_ref())
}

#[cfg(test)]
mod tests {
    use axum::{Router, http::StatusCode};
    use schema_registry_converter::async_impl::schema_registry::{SrSettings, get_schema_by_id};

    use super::*;

    /// What the converter makes of a server that answers every call in this way.
    async fn error_of(status: u16, body: &'static str) -> Error {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let routes = Router::new().fallback((StatusCode::from_u16(status).unwrap(), body));
        tokio::spawn(axum::serve(listener, routes).into_future());
        let settings = SrSettings::new_builder(url.clone())
            .no_proxy()
            .build()
            .unwrap();
        let text = format!(
            "name = 'a'\nsource.url = 'b'\nkafka.brokers = 'c:1'\n\
             registry.url = '{url}'\n[[table]]\nname = 'd'"
        );
        let config = crate::config::Config::parse(&text, "test.toml".as_ref()).unwrap();
        RegistryFailure::from(get_schema_by_id(1, &settings).await.unwrap_err())
            .into_error(config.registry.as_ref().unwrap(), "fetch")
    }

    /// The status is read from the converter's message, so a release that words it otherwise must
    /// fail here.
    #[tokio::test]
    async fn an_answer_is_classified_by_its_status() {
        let check = async |status, body, kind, words| {
            let error = error_of(status, body).await;
            assert_eq!(error.kind, kind, "{error}");
            assert!(error.message.contains(words), "{error}");
        };
        let (slow, welcome) = ("<html>slow down</html>", "<html>welcome</html>");
        check(429, slow, Kind::Registry, "HTTP 429; check the registry").await;
        check(200, welcome, Kind::Fatal, "Confluent-compatible").await;
        let who = r#"{"error_code":40101,"message":"who?"}"#;
        let words = "HTTP 401, who?; check registry.username";
        check(401, who, Kind::Fatal, words).await;
    }
}
