//! The real [`Registry`]: any server with Confluent's API.
//!
//! `schema_registry_converter` registers, looks up and fetches schemas. Schemas are sent as our own
//! text, which the converter's Avro layer would rewrite. [`http`] makes the calls that the
//! converter lacks, and [`failure`] decides what is worth a retry.

mod compatibility;
mod failure;
mod http;
mod new_subjects;

use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::Method;
use schema_registry_converter::async_impl::schema_registry::{
    get_schema_by_id, perform_sr_call, post_schema,
};
use schema_registry_converter::schema_registry_common::{SchemaType, SrCall, SuppliedSchema};
use serde_json::{Value, json};

use super::log::Registry;
use crate::config::{Config, RegistryConfig};
use crate::error::{Kind, Result};
use crate::event::avro::SchemaId;
use crate::retry::{Attempt, Backoff, retry};
use failure::{NOT_HIDDEN_YET, RegistryFailure};
use http::{CallResult, Http};
use new_subjects::NewSubjects;

const IN_A_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');

/// Apicurio answers 409 or 500 to a registration that overlaps another client's, so one refusal
/// proves nothing.
const OVERLAP_RETRIES: u32 = 3;
const OVERLAP_BACKOFF: Backoff = Backoff::Doubling {
    first: Duration::from_millis(40),
    longest: Duration::from_millis(160),
};

pub(crate) struct SchemaRegistry {
    http: Http,
    new_subjects: NewSubjects,
}

impl SchemaRegistry {
    /// `None` if the format is JSON. It asks the registry nothing.
    pub(crate) fn of(config: &Config, timeout: Duration) -> Result<Option<Self>> {
        let open = |registry| Self::new(registry, timeout);
        config.registry.as_ref().map(open).transpose()
    }

    pub(crate) fn new(config: &RegistryConfig, timeout: Duration) -> Result<Self> {
        Ok(Self {
            http: Http::new(config, timeout)?,
            new_subjects: NewSubjects::default(),
        })
    }

    /// Fails unless the URL is the root of Confluent's API, and our credentials are accepted.
    /// The converter's only call that needs no subject or id would list every subject.
    pub(crate) fn ping(&mut self) -> Result<()> {
        let doing = "ask about its formats";
        let url = format!("{}/schemas/types", self.http.config.url);
        match self.ask(doing, Method::GET, &url, None)? {
            Some(Value::Array(_)) => Ok(()),
            _ => Err(RegistryFailure::answered(404, None).into_error(&self.http.config, doing)),
        }
    }

    /// Whether the subject's compatibility rule would keep the schema out. It registers nothing.
    /// The converter's own check leaves `/latest` out of the path, and Apicurio 2 answers that with
    /// "not found".
    pub(crate) fn would_refuse(&mut self, subject: &str, text: &str) -> Result<bool> {
        let url = self.subject_url("compatibility/subjects", subject) + "/versions/latest";
        let doing = format!("ask about {subject}");
        let answer = self.ask(&doing, Method::POST, &url, Some(&json!({"schema": text})))?;
        Ok(answer.is_some_and(|answer| answer["is_compatible"] == false))
    }

    /// Whether the subject exists, also if it is only hidden.
    pub(crate) fn has(&mut self, subject: &str) -> Result<bool> {
        let url = self.subject_url("subjects", subject) + "/versions?deleted=true";
        let doing = format!("ask about {subject}");
        Ok(self.ask(&doing, Method::GET, &url, None)?.is_some())
    }

    /// Confluent's registry only hides a subject at first, and removes it when it is asked again.
    pub(crate) fn remove(&mut self, subject: &str) -> Result<()> {
        let url = self.subject_url("subjects", subject);
        let for_good = format!("{url}?permanent=true");
        let doing = format!("delete {subject}");
        retry(OVERLAP_BACKOFF, |retries| {
            self.ask(&doing, Method::DELETE, &url, None)?;
            let has_time = retries.elapsed() < self.http.timeout;
            match self.http.send(Method::DELETE, &for_good, None)? {
                Err(failure) if failure.code == Some(NOT_HIDDEN_YET) && has_time => {
                    Ok(Attempt::Again)
                }
                answer => self.found(&doing, answer).map(|_| Attempt::Done(())),
            }
        })
    }

    /// `None` if the registry refuses the schema as incompatible.
    fn post(&mut self, subject: &str, text: &str) -> Result<Option<SchemaId>> {
        retry(OVERLAP_BACKOFF, |retries| {
            let schema = SuppliedSchema::new(None, SchemaType::Avro, text.to_owned());
            let post = async |converter: &_| post_schema(converter, escaped(subject), schema).await;
            let failure = match self.http.call_converter(post)? {
                Ok(registered) => return Ok(Attempt::Done(Some(registered.id))),
                Err(failure) => failure,
            };
            match failure.status {
                Some(409 | 500) if retries.count() < OVERLAP_RETRIES => Ok(Attempt::Again),
                Some(409) => Ok(Attempt::Done(None)),
                _ => Err(failure.into_error(&self.http.config, &format!("register {subject}"))),
            }
        })
    }

    /// Registers a schema that a look-up has not found. After many such, it lists the subjects.
    fn post_missing(&mut self, subject: &str, text: &str) -> Result<Option<SchemaId>> {
        let id = self.post(subject, text)?;
        if let Some(prefix) = self.new_subjects.note_miss(subject) {
            let root = &self.http.config.url;
            let url = format!("{root}/subjects?subjectPrefix={}", escaped(prefix));
            // The list only saves time, and not every role may have it.
            let list = self.http.send(Method::GET, &url, None)?.unwrap_or_default();
            let taken = serde_json::from_value(list).unwrap_or_default();
            self.new_subjects.adopt(prefix, taken, subject);
        }
        Ok(id)
    }

    fn subject_url(&self, collection: &str, subject: &str) -> String {
        format!("{}/{collection}/{}", self.http.config.url, escaped(subject))
    }

    /// A call that the converter does not offer. `None` is the registry's "not found".
    fn ask(
        &mut self,
        doing: &str,
        method: Method,
        url: &str,
        body: Option<&Value>,
    ) -> Result<Option<Value>> {
        let answer = self.http.send(method, url, body)?;
        self.found(doing, answer)
    }

    /// `None` is the registry's "not found".
    fn found<T>(&self, doing: &str, answer: CallResult<T>) -> Result<Option<T>> {
        match answer {
            Ok(answer) => Ok(Some(answer)),
            Err(failure) if failure.is_not_found() => Ok(None),
            Err(failure) => Err(failure.into_error(&self.http.config, doing)),
        }
    }
}

/// The converter escapes only `/`.
fn escaped(subject: &str) -> String {
    utf8_percent_encode(subject, IN_A_PATH).to_string()
}

impl Registry for SchemaRegistry {
    /// Looks the schema up first, since a registry with data contracts can give a new id to a
    /// schema that it has.
    fn register(&mut self, subject: &str, text: &str) -> Result<Option<SchemaId>> {
        if self.new_subjects.claim(subject) {
            return self.post(subject, text);
        }
        match self.look_up(subject, text)? {
            Some(id) => {
                self.new_subjects.note_hit();
                Ok(Some(id))
            }
            None if self.http.config.auto_register => self.post_missing(subject, text),
            None => Err(Kind::Fatal.error(format!(
                "the schema registry at {} does not have today's schema under {subject}, \
                 and auto_register is false; \
                 register the file that `strandline schemas` writes for it",
                self.http.config.url
            ))),
        }
    }

    fn look_up(&mut self, subject: &str, text: &str) -> Result<Option<SchemaId>> {
        let path = escaped(subject);
        let body = json!({"schema": text}).to_string();
        let call = SrCall::PostForVersion(&path, &body);
        let look_up = async |converter: &_| perform_sr_call(converter, call).await;
        let answer = self.http.call_converter(look_up)?;
        let found = self.found(&format!("ask about {subject}"), answer)?;
        Ok(found.and_then(|schema| schema.id))
    }

    fn fetch(&mut self, id: SchemaId) -> Result<Option<String>> {
        // No registry has an id that is negative in Java, and registries answer differently when
        // asked for one.
        if i32::try_from(id).is_err() {
            return Ok(None);
        }
        let fetch = async |converter: &_| get_schema_by_id(id, converter).await;
        let answer = self.http.call_converter(fetch)?;
        let found = self.found(&format!("fetch schema {id}"), answer)?;
        Ok(found.map(|found| found.schema))
    }

    fn enforces(&mut self, subject: &str) -> Result<bool> {
        // Registries differ in how they report an inherited level, so ask about a schema that no
        // level allows.
        self.would_refuse(subject, "\"int\"")
    }
}
