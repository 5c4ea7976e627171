//! The configuration as people write it: what is accepted, and what each refusal says.

mod accepted;
mod names;
mod refused;

use std::env::VarError;

use super::*;

/// Seven lines, so a section that follows them starts on line 8.
const SERVERS: &str = r#"name = "shop"
[source]
url = "postgres://reader:hunter2@db/shop"
[kafka]
brokers = "kafka:9092"
[registry]
url = "http://registry:8081"
"#;
const ONE_TABLE: &str = "[[table]]\nname = 'orders'\n";

fn environment(name: &str) -> Result<String, VarError> {
    match name {
        "DATABASE_URL" => Ok("postgres://reader@db/shop".to_owned()),
        "SECRET" | "MASK_KEY" | "KAFKA_PASSWORD" | "REGISTRY_PASSWORD" => Ok("hunter2".to_owned()),
        "SIX" => Ok("6".to_owned()),
        "EMPTY" => Ok(String::new()),
        "TRICKY" => Ok("\"\n${SIX}".to_owned()),
        _ => Err(VarError::NotPresent),
    }
}

/// Stands in for the Kafka client, whose own refusals are tested in `kafka::properties`.
fn check_property(name: &str, _value: &str) -> Result<(), String> {
    if name == "linger.mss" {
        Err("unknown property".to_owned())
    } else {
        Ok(())
    }
}

fn parse_in(text: &str, path: &Path, variables: expand::Variables) -> Result<Config> {
    Loader {
        path,
        variables,
        check_property,
    }
    .parse(text, ReadFor::Publish)
}

fn parse(text: &str) -> Result<Config> {
    parse_in(text, Path::new("/etc/cdc/shop.toml"), &environment)
}

/// A minimal file with `lines` added under `heading`, or at the top if that is empty.
fn with(heading: &str, lines: &str) -> String {
    format!("{SERVERS}{ONE_TABLE}").replacen(heading, &format!("{heading}\n{lines}\n"), 1)
}

/// A file with one table entry, whose first key is on line 9.
fn entry(lines: &str) -> String {
    format!("{SERVERS}[[table]]\n{lines}\n")
}

fn strings(names: &[&str]) -> Vec<String> {
    names.iter().map(|name| (*name).to_owned()).collect()
}
