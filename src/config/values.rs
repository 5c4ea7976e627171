//! The small kinds of value that settings are made of, each with its own check.

use std::borrow::Cow;
use std::fmt;
use std::net::SocketAddr;
use std::str::FromStr;
use std::time::Duration;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::{Deserialize, Deserializer, Error};
use serde_json::Value;

/// Text that must not be shown. It has no `Display`, and its `Debug` hides it.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Secret(String);

impl Secret {
    pub(crate) fn expose(&self) -> &str {
        &self.0
    }
}

impl From<String> for Secret {
    fn from(text: String) -> Self {
        Self(text)
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<secret>")
    }
}

/// The text of a string, a number or a boolean.
pub(super) fn scalar_text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        Value::Null | Value::Array(_) | Value::Object(_) => None,
    }
}

/// Whether `text` is a name for Avro and for the shell, whose rules agree.
pub(super) fn is_word(text: &str) -> bool {
    text.starts_with(|c: char| !c.is_ascii_digit())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// A single value, read from its text by `T`'s `FromStr`.
pub(super) struct Parsed<T>(pub(super) T);

impl<'de, T: FromStr<Err: fmt::Display>> Deserialize<'de> for Parsed<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = scalar_text(&Value::deserialize(deserializer)?)
            .ok_or_else(|| D::Error::custom("expected a single value in quotes"))?;
        text.parse().map(Self).map_err(D::Error::custom)
    }
}

impl<T> JsonSchema for Parsed<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "Text".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "string" })
    }
}

/// The JSON Schema of a value that may also be written without quotes.
pub(super) fn scalar_schema(_: &mut SchemaGenerator) -> Schema {
    json_schema!({ "type": ["string", "number", "boolean"] })
}

/// A length of time, such as `500ms`, `1m 30s` or `7 days`.
pub(crate) struct Period(pub(crate) Duration);

impl Period {
    /// Ten years: far below what overflows a clock or an SQL interval.
    const LONGEST: Duration = Duration::from_secs(3650 * 24 * 3600);

    /// Reads a period, or one of `words` as its value.
    pub(super) fn or_word<T: Copy>(
        text: &str,
        words: &[(&str, T)],
        wrap: fn(Duration) -> T,
    ) -> Result<T, String> {
        let typed = text.trim().to_lowercase();
        if let Some((_, value)) = words.iter().find(|(word, _)| *word == typed) {
            return Ok(*value);
        }
        let period = text.parse::<Self>().map_err(|message| {
            let words = words.iter().map(|(word, _)| format!(", or {word:?}"));
            message + &words.collect::<String>()
        })?;
        Ok(wrap(period.0))
    }
}

impl FromStr for Period {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let words: Vec<&str> = text.split_whitespace().collect();
        let span = words.join(" ").to_lowercase().parse::<jiff::Span>();
        let signed = span.and_then(|it| it.to_duration(jiff::SpanRelativeTo::days_are_24_hours()));
        match signed.map(Duration::try_from) {
            Ok(Ok(duration)) if duration <= Self::LONGEST => Ok(Self(duration)),
            _ => Err(format!(
                "{text:?} is not a duration from 0s to 3650d; \
                 write a number with ms, s, m, h, d or w, as in \"30s\""
            )),
        }
    }
}

/// How long events are kept; `None` is for ever.
pub(super) struct Retention(pub(super) Option<Duration>);

impl FromStr for Retention {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Period::or_word(text, &[("forever", None)], Some).map(Self)
    }
}

/// Text with something in it, without outer spaces.
pub(super) struct NonEmpty(pub(super) String);

impl FromStr for NonEmpty {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.trim() {
            "" => Err("is empty; give it a value, and check any ${VAR} in it"),
            text if text.contains('\0') => Err("holds a NUL character; remove it"),
            text => Ok(Self(text.to_owned())),
        }
    }
}

/// SQL that goes inside a statement of ours, so without a final semicolon.
pub(super) struct Sql(pub(super) String);

impl FromStr for Sql {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim_end_matches(|c: char| c == ';' || c.is_whitespace());
        text.parse().map(|NonEmpty(text)| Self(text))
    }
}

/// A name that Kafka accepts and does not keep for itself. Kafka's limit is 249 characters.
pub(super) struct KafkaName<const LONGEST: usize = 249>(pub(super) String);

impl<const LONGEST: usize> FromStr for KafkaName<LONGEST> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let name = text.trim();
        let legal = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
        if name.is_empty() || name.len() > LONGEST || !name.chars().all(legal) {
            return Err(format!(
                "{name:?} cannot name a Kafka topic; use 1 to {LONGEST} of a-z, A-Z, 0-9, `.`, \
                 `_` and `-`"
            ));
        }
        if name.starts_with("__") || [".", "..", "_schemas"].contains(&name) {
            return Err(format!(
                "{name:?} is reserved by Kafka or the registry; choose another name"
            ));
        }
        Ok(Self(name.to_owned()))
    }
}

/// The namespace of Avro records.
pub(super) struct Namespace(pub(super) String);

impl FromStr for Namespace {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let name = text.trim();
        if name.split('.').all(is_word) {
            return Ok(Self(name.to_owned()));
        }
        Err(format!(
            "{name:?} is not an Avro namespace; join words of a-z, A-Z, 0-9 and `_` with dots, \
             as in \"com.shop\", and start none with a digit"
        ))
    }
}

/// A list of `host:port`, as librdkafka takes it.
pub(super) struct Brokers(pub(super) String);

impl FromStr for Brokers {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text.contains('@') {
            return Err(
                "takes no credentials; set sasl.username and sasl.password in `properties`",
            );
        }
        let separator = |c: char| c == ',' || c.is_whitespace();
        let brokers: Vec<&str> = text.split(separator).filter(|b| !b.is_empty()).collect();
        let is_address = |broker: &&str| match broker.rsplit_once(':') {
            Some((_, port)) => broker.ends_with(']') || port.parse::<u16>().is_ok(),
            None => !broker.bytes().all(|byte| byte.is_ascii_digit()),
        };
        if brokers.is_empty() || !brokers.iter().all(is_address) || text.contains(['\0', ';']) {
            return Err(
                "expected host:port, or several with commas, as in \"kafka-1:9092,kafka-2:9092\"",
            );
        }
        Ok(Self(brokers.join(",")))
    }
}

/// An address to listen on.
pub(super) struct Listen(pub(super) SocketAddr);

impl FromStr for Listen {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let address = text.to_lowercase().replace("localhost:", "127.0.0.1:");
        address.trim().parse().map(Self).map_err(|_| {
            format!(
                "{text:?} is not an IP address with a port; \
                 write \"127.0.0.1:9187\", or \"0.0.0.0:9187\" for every interface"
            )
        })
    }
}
