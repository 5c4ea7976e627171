//! Whether librdkafka takes a property that the configuration gives it.
//!
//! Invariant: no message quotes a value. Any value may be a secret, so librdkafka's own messages
//! are not passed on.

use rdkafka::ClientConfig;
use rdkafka::error::KafkaError;
use rdkafka::types::RDKafkaConfRes;

use super::sign_in::oidc;
use crate::config::nearest;

/// Offered in place of a misspelt name.
const COMMON: &[&str] = &[
    "client.id",
    "compression.type",
    "linger.ms",
    "message.max.bytes",
    "sasl.mechanism",
    "sasl.password",
    "sasl.username",
    "security.protocol",
    "ssl.ca.location",
    "ssl.certificate.location",
    "ssl.key.location",
    "ssl.key.password",
    "transaction.timeout.ms",
];

const REFERENCE: &str = "librdkafka's CONFIGURATION.md";

pub(crate) fn check(name: &str, value: &str) -> Result<(), String> {
    if oidc::PROPERTIES.contains(&name) {
        return Ok(());
    }
    let is_kerberos = name.starts_with("sasl.mechanism") && value.eq_ignore_ascii_case("GSSAPI");
    if is_kerberos && !cfg!(feature = "kerberos") {
        return Err("needs a build with `--features kerberos`, as the image is".to_owned());
    }
    match ClientConfig::new().set(name, value).create_native_config() {
        Ok(_) => Ok(()),
        Err(KafkaError::ClientConfig(RDKafkaConfRes::RD_KAFKA_CONF_UNKNOWN, ..)) => {
            let nearest = nearest(name, COMMON).unwrap_or_default();
            Err(format!(
                "unknown property; did you mean `{nearest}`? {REFERENCE} lists them all"
            ))
        }
        // librdkafka has one code for all that it knows and refuses, so its words must decide.
        Err(KafkaError::ClientConfig(_, cause, ..)) if cause.starts_with("Java ") => Err(
            "belongs to the Java client; use sasl.username, sasl.password and ssl.ca.location"
                .to_owned(),
        ),
        Err(KafkaError::ClientConfig(_, cause, ..)) if cause.contains("in this build") => {
            Err("needs a feature that this build of librdkafka lacks; remove it".to_owned())
        }
        Err(_) => Err(format!(
            "librdkafka does not accept this value; {REFERENCE} gives the valid ones"
        )),
    }
}

#[cfg(test)]
mod tests {
    use crate::config::Config;

    /// Loads a file whose properties start on line 7.
    fn load(properties: &str) -> Result<Config, String> {
        let text = format!(
            "name = 'shop'
             source.url = 'postgres://reader@db/shop'
             registry.url = 'http://registry:8081'
             table = [{{ name = 'orders' }}]
             kafka.brokers = 'kafka:9092'
             [kafka.properties]
             {properties}"
        );
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        Config::load(file.path(), super::check).map_err(|error| error.to_string())
    }

    #[test]
    fn properties_of_every_type_are_taken() {
        let properties = "linger.ms = 5
                          'sasl.password' = ' p '
                          socket.nagle.disable = true
                          ssl.ca.location = 'ca.pem'";
        load(properties).unwrap();
    }

    #[test]
    fn a_refusal_has_its_line_and_never_shows_the_value() {
        for (property, expected) in [
            (
                "linger.mss = 1",
                ":7: kafka.properties.linger.mss: unknown property",
            ),
            ("sasl.pasword = 'hunter2'", "did you mean `sasl.password`?"),
            (
                "security.protocol = 'hunter2'",
                "does not accept this value",
            ),
            ("sasl.jaas.config = 'hunter2'", "Java client"),
            (
                "sasl.password = \"hunter2\\u0000\"",
                "does not accept this value",
            ),
        ] {
            let message = load(property).unwrap_err();
            assert!(message.contains(expected), "{message:?} lacks {expected:?}");
            assert!(!message.contains("hunter2"), "{message}");
        }
    }
}
