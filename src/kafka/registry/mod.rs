//! The real [`Registry`]: any server with Confluent's API.
//!
//! `schema_registry_converter` registers, looks up and fetches schemas. They are sent as our own text, which its Avro
//! layer would rewrite. [`http`] makes the two calls that it lacks, and [`failure`] decides what is worth a retry.

mod failure;
mod http;

use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::StatusCode;
use schema_registry_converter::async_impl::schema_registry::{
    SrSettings, get_schema_by_id, perform_sr_call, post_schema,
};
use schema_registry_converter::error::SRCError;
use schema_registry_converter::schema_registry_common::{SchemaType, SrCall, SuppliedSchema};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use super::log::Registry;
use crate::config::{RegistryConfig, Secret};
use crate::error::{Kind, Result, root_cause};
use crate::event::avro::SchemaId;
use crate::retry::{Attempt, Backoff, retry};
use failure::Failure;
use http::HttpClient;

const IN_A_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');

/// Apicurio answers 409 or 500 to a registration that overlaps another client's, so one refusal proves nothing.
const OVERLAP_RETRIES: u32 = 3;
const OVERLAP_BACKOFF: Backoff =
    Backoff::Doubling { first: Duration::from_millis(40), longest: Duration::from_millis(160) };

pub(crate) struct SchemaRegistry {
    config: RegistryConfig,
    converter: SrSettings,
    http: HttpClient,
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
            .build_with(http::client_builder(config)?)
            .map_err(|error| Kind::Config.error(format!("registry: {}", root_cause(&error))))?;
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .map_err(|cause| Kind::Fatal.error(cause))?;
        Ok(Self { config: config.clone(), converter, http: HttpClient::new(config, timeout), runtime })
    }

    /// Fails unless the URL is the root of Confluent's API, and our credentials are accepted.
    /// The converter's only call that needs no subject or id would list every subject.
    pub(crate) fn ping(&self) -> Result<()> {
        let doing = "ask about its formats";
        let answer = self.runtime.block_on(http::send(self.http.get("schemas/types")?));
        match self.found(doing, answer)? {
            Some(Value::Array(_)) => Ok(()),
            _ => Err(Failure::not_found().into_error(&self.config.url, doing)),
        }
    }

    /// The schema's id, if the subject has it. It registers nothing.
    pub(crate) fn look_up(&self, subject: &str, text: &str) -> Result<Option<SchemaId>> {
        let body = json!({"schema": text}).to_string();
        let answer = self.call(perform_sr_call(&self.converter, SrCall::PostForVersion(&escaped(subject), &body)));
        Ok(self.found(&format!("ask about {subject}"), answer)?.and_then(|schema| schema.id))
    }

    /// Whether the subject's compatibility rule would keep the schema out. It registers nothing.
    /// The converter's own check leaves `/latest` out of the path, and Apicurio 2 answers that with "not found".
    pub(crate) fn would_refuse(&self, subject: &str, text: &str) -> Result<bool> {
        let path = format!("compatibility/subjects/{}/versions/latest", escaped(subject));
        let answer = self.runtime.block_on(http::send(self.http.post(&path, &json!({"schema": text}))?));
        let answer = self.found(&format!("ask about {subject}"), answer)?;
        Ok(answer.is_some_and(|answer| answer["is_compatible"] == false))
    }

    /// `None` if the registry refuses the schema as incompatible.
    fn post(&self, subject: &str, text: &str) -> Result<Option<SchemaId>> {
        retry(OVERLAP_BACKOFF, |retries| {
            let schema = SuppliedSchema::new(None, SchemaType::Avro, text.to_owned());
            let failure = match self.call(post_schema(&self.converter, escaped(subject), schema)) {
                Ok(registered) => return Ok(Attempt::Done(Some(registered.id))),
                Err(failure) => failure,
            };
            match failure.status {
                Some(StatusCode::CONFLICT | StatusCode::INTERNAL_SERVER_ERROR) if retries.count() < OVERLAP_RETRIES => {
                    Ok(Attempt::Again)
                }
                Some(StatusCode::CONFLICT) => Ok(Attempt::Done(None)),
                _ => Err(failure.into_error(&self.config.url, &format!("register {subject}"))),
            }
        })
    }

    fn call<T>(&self, call: impl Future<Output = Result<T, SRCError>>) -> Result<T, Failure> {
        self.runtime.block_on(call).map_err(Failure::from)
    }

    /// `None` is the registry's "not found".
    fn found<T>(&self, doing: &str, answer: Result<T, Failure>) -> Result<Option<T>> {
        match answer {
            Ok(answer) => Ok(Some(answer)),
            Err(failure) if failure.status == Some(StatusCode::NOT_FOUND) => Ok(None),
            Err(failure) => Err(failure.into_error(&self.config.url, doing)),
        }
    }
}

/// The converter escapes only `/`.
fn escaped(subject: &str) -> String {
    utf8_percent_encode(subject, IN_A_PATH).to_string()
}

impl Registry for SchemaRegistry {
    fn register(&mut self, subject: &str, text: &str) -> Result<Option<SchemaId>> {
        if self.config.auto_register {
            return self.post(subject, text);
        }
        self.look_up(subject, text)?.map(Some).ok_or_else(|| {
            Kind::Fatal.error(format!(
                "the schema registry at {} does not have today's schema under {subject}, and auto_register is false; \
                 register the file that `strandline schemas` writes for it",
                self.config.url
            ))
        })
    }

    fn fetch(&mut self, id: SchemaId) -> Result<Option<String>> {
        // No registry has an id that is negative in Java, and they answer differently when asked for one.
        if i32::try_from(id).is_err() {
            return Ok(None);
        }
        let answer = self.call(get_schema_by_id(id, &self.converter));
        Ok(self.found(&format!("fetch schema {id}"), answer)?.map(|found| found.schema))
    }

    fn enforces(&mut self, subject: &str) -> Result<bool> {
        // Registries differ in how they report an inherited level, so ask about a schema that no level allows.
        self.would_refuse(subject, "\"int\"")
    }
}
