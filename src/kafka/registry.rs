//! The real [`Registry`]: any server with Confluent's API.
//!
//! Schemas are sent as our own text, which the converter's Avro layer would rewrite. Its idea of a retriable
//! error leaves out 429, 500 and 504, so errors are classified here.

use std::cell::OnceCell;
use std::error::Error as _;
use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use schema_registry_converter::async_impl::schema_registry::{
    SrSettings, get_schema_by_id, perform_sr_call, post_schema,
};
use schema_registry_converter::error::SRCError;
use schema_registry_converter::schema_registry_common::{RawError, SchemaType, SrCall, SuppliedSchema};
use serde_json::json;
use tokio::runtime::Runtime;

use super::log::Registry;
use crate::config::{RegistryConfig, Secret};
use crate::error::{Error, Kind, Result, root_cause};
use crate::event::avro::SchemaId;

const IN_A_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');

pub(crate) struct SchemaRegistry {
    config: RegistryConfig,
    timeout: Duration,
    converter: SrSettings,
    /// For our own calls. Making one loads the certificates, so it waits until it is needed.
    client: OnceCell<reqwest::Client>,
    runtime: Runtime,
}

impl SchemaRegistry {
    pub(crate) fn new(config: &RegistryConfig, timeout: Duration) -> Result<Self> {
        let mut settings = SrSettings::new_builder(config.url.clone());
        settings.set_timeout(timeout);
        if let Some(token) = &config.token {
            settings.set_token_authorization(token.expose());
        } else if let Some(username) = &config.username {
            settings.set_basic_authorization(username, config.password.as_ref().map(Secret::expose));
        }
        let converter = settings
            .build_with(http(config)?)
            .map_err(|error| Kind::Config.error(format!("registry: {}", root_cause(&error))))?;
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .map_err(|cause| Kind::Fatal.error(cause))?;
        Ok(Self { config: config.clone(), timeout, converter, client: OnceCell::new(), runtime })
    }

    /// Fails unless the URL is the root of Confluent's API, and our credentials are accepted.
    pub(crate) fn greet(&self) -> Result<()> {
        let answer = self.call("schemas/types", "its formats", None)?.filter(serde_json::Value::is_array);
        answer.map(drop).ok_or_else(|| self.describe("ask about its formats", Some(404), false, "not found".to_owned()))
    }

    /// The schema's id, if the subject has it. It registers nothing.
    pub(crate) fn look_up(&self, subject: &str, text: &str) -> Result<Option<SchemaId>> {
        let answer = self.call("subjects/{subject}", subject, Some(json!({"schema": text})))?;
        Ok(answer.and_then(|answer| answer["id"].as_u64()?.try_into().ok()))
    }

    /// Whether the subject's compatibility rule would keep the schema out. It registers nothing.
    pub(crate) fn would_refuse(&self, subject: &str, text: &str) -> Result<bool> {
        let answer =
            self.call("compatibility/subjects/{subject}/versions/latest", subject, Some(json!({"schema": text})))?;
        Ok(answer.is_some_and(|answer| answer["is_compatible"] == false))
    }

    /// A call that the converter does not offer. `None` is the registry's "not found".
    fn call(&self, path: &str, subject: &str, body: Option<serde_json::Value>) -> Result<Option<serde_json::Value>> {
        let url = format!("{}/{path}", self.config.url)
            .replace("{subject}", &utf8_percent_encode(subject, IN_A_PATH).to_string());
        let client = match self.client.get() {
            Some(client) => Ok(client),
            None => http(&self.config)?.timeout(self.timeout).build().map(|client| self.client.get_or_init(|| client)),
        };
        let answer = self.runtime.block_on(async {
            let request = match body {
                Some(body) => client?
                    .post(url)
                    .header("content-type", "application/vnd.schemaregistry.v1+json")
                    .body(body.to_string()),
                None => client?.get(url),
            };
            let request = match (&self.config.token, &self.config.username) {
                (Some(token), _) => request.bearer_auth(token.expose()),
                (None, Some(username)) => {
                    request.basic_auth(username, self.config.password.as_ref().map(Secret::expose))
                }
                (None, None) => request,
            };
            request.send().await?.error_for_status()?.json().await
        });
        match answer {
            Ok(answer) => Ok(Some(answer)),
            Err(error) => match error.status().map(|status| status.as_u16()) {
                Some(404) => Ok(None),
                status => {
                    Err(self.describe(&format!("ask about {subject}"), status, error.is_decode(), root_cause(&error)))
                }
            },
        }
    }

    fn failure(&self, doing: &str, error: &SRCError) -> Error {
        let cause = match (status(error), error.source().and_then(|cause| cause.downcast_ref::<RawError>())) {
            (Some(status), Some(refusal)) if refusal.error_code != 0 => format!("HTTP {status}, {}", refusal.message),
            (Some(status), _) => format!("HTTP {status}"),
            (None, _) => root_cause(error),
        };
        let is_garbled = error
            .source()
            .and_then(|cause| cause.downcast_ref::<reqwest::Error>())
            .is_some_and(|cause| cause.is_decode() && !cause.is_timeout());
        self.describe(doing, status(error), is_garbled, cause)
    }

    fn describe(&self, doing: &str, status: Option<u16>, is_garbled: bool, cause: String) -> Error {
        let (kind, remedy) = match status {
            Some(401 | 403) => (Kind::Fatal, "check registry.username and password, or token, and their permissions"),
            Some(408 | 429 | 500..) => (Kind::Registry, "check the registry"),
            None if cause.contains("certificate") => {
                (Kind::Fatal, "set registry.ca_file to the authority that signed its certificate")
            }
            None if !is_garbled => (Kind::Registry, "check registry.url, and that the registry is up"),
            _ => (
                Kind::Fatal,
                "check that registry.url is the root of a Confluent-compatible API (Apicurio's is under /apis/ccompat/)",
            ),
        };
        kind.error(format!("the schema registry at {}: cannot {doing}: {cause}; {remedy}", self.config.url))
    }
}

fn http(config: &RegistryConfig) -> Result<reqwest::ClientBuilder> {
    let Some(path) = &config.ca_file else { return Ok(reqwest::Client::builder()) };
    let unusable = |cause: String| {
        Kind::Config.error(format!("registry.ca_file {}: {cause}; it must be a readable PEM file", path.display()))
    };
    let pem = std::fs::read(path).map_err(|cause| unusable(cause.to_string()))?;
    let authorities = reqwest::Certificate::from_pem_bundle(&pem).map_err(|cause| unusable(root_cause(&cause)))?;
    if authorities.is_empty() {
        return Err(unusable("there is no certificate in it".to_owned()));
    }
    Ok(reqwest::Client::builder().tls_certs_merge(authorities))
}

/// The converter keeps the HTTP status only in its message.
fn status(error: &SRCError) -> Option<u16> {
    error.error.split_once("with status ")?.1.get(..3)?.parse().ok()
}

impl Registry for SchemaRegistry {
    fn register(&mut self, subject: &str, text: &str) -> Result<Option<SchemaId>> {
        let escaped = utf8_percent_encode(subject, IN_A_PATH).to_string();
        let ask = || {
            self.runtime.block_on(async {
                if self.config.auto_register {
                    let schema = SuppliedSchema::new(None, SchemaType::Avro, text.to_owned());
                    post_schema(&self.converter, escaped.clone(), schema).await.map(|schema| Some(schema.id))
                } else {
                    let body = json!({"schema": text}).to_string();
                    perform_sr_call(&self.converter, SrCall::PostForVersion(&escaped, &body))
                        .await
                        .map(|schema| schema.id)
                }
            })
        };
        // Apicurio answers 409 or 500 to a registration that overlaps another client's, so one refusal proves nothing.
        let mut outcome = ask();
        for pause in [10, 50, 200].map(Duration::from_millis) {
            if outcome.as_ref().is_err_and(|error| matches!(status(error), Some(409 | 500))) {
                std::thread::sleep(pause);
                outcome = ask();
            }
        }
        match outcome {
            Ok(Some(id)) => Ok(Some(id)),
            Err(error) if status(&error) == Some(409) => Ok(None),
            Err(error) if self.config.auto_register || status(&error) != Some(404) => {
                Err(self.failure(&format!("register {subject}"), &error))
            }
            _ => Err(Kind::Fatal.error(format!(
                "the schema registry at {} does not have today's schema under {subject}, and auto_register is false; \
                 register the file that `strandline schemas` writes for it",
                self.config.url
            ))),
        }
    }

    fn fetch(&mut self, id: SchemaId) -> Result<Option<String>> {
        // No registry has an id that is negative in Java, and they answer differently when asked for one.
        if i32::try_from(id).is_err() {
            return Ok(None);
        }
        match self.runtime.block_on(get_schema_by_id(id, &self.converter)) {
            Ok(found) => Ok(Some(found.schema)),
            Err(error) if status(&error) == Some(404) => Ok(None),
            Err(error) => Err(self.failure(&format!("fetch schema {id}"), &error)),
        }
    }

    fn enforces(&mut self, subject: &str) -> Result<bool> {
        // Registries differ in how they report an inherited level, so ask about a schema that no level allows.
        self.would_refuse(subject, "\"int\"")
    }
}
