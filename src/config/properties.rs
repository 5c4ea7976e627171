//! librdkafka's properties, less those that the promises rest on.
//!
//! Invariant: no message quotes a value, since any may be a secret.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use super::error::{Problem, refuse_if};
use super::file::within;
use super::load::Loader;
use super::values::{Secret, scalar_text};

/// Why a property cannot be set, under any of its aliases.
fn objection(name: &str) -> Option<&'static str> {
    Some(match name {
        "bootstrap.servers" | "metadata.broker.list" | "test.mock.num.brokers" => {
            "the cluster is the one that `brokers` names"
        }
        "transactional.id" => {
            "the id comes from the connector's name, so that a new leader fences the old one"
        }
        "enable.idempotence" | "enable.gapless.guarantee" | "queuing.strategy" => {
            "a retry could repeat or reorder events"
        }
        "acks" | "request.required.acks" => {
            "events could be lost unless every in-sync replica has them"
        }
        "isolation.level" => "recovery must not read aborted events",
        "group.id" | "group.instance.id" | "group.protocol" | "partition.assignment.strategy" => {
            "replicas choose the active one through the connector's own consumer group"
        }
        "partitioner" => "a key must stay in the partition where Java clients put it",
        "allow.auto.create.topics" => {
            "a topic that the broker creates is not compacted, and would lose live keys"
        }
        "auto.offset.reset"
        | "enable.auto.commit"
        | "auto.commit.enable"
        | "enable.auto.offset.store"
        | "enable.partition.eof" => {
            "recovery must read from the checkpoint's offsets to the end, and skip nothing"
        }
        "delivery.report.only.error" => "the checkpoint needs the offsets of delivered events",
        "plugin.library.paths" => "a plug-in could change any setting that delivery rests on",
        _ => return None,
    })
}

/// Asks the Kafka client whether it takes a property. A refusal must not quote the value.
pub(crate) type PropertyCheck = fn(name: &str, value: &str) -> Result<(), String>;

/// TOML reads an unquoted `sasl.username` as a section `sasl`; this joins the parts again.
pub(super) fn collect(
    prefix: &str,
    written: &Map<String, Value>,
    loader: &Loader,
    properties: &mut BTreeMap<String, Secret>,
) -> Result<(), Problem> {
    for (key, value) in written {
        let name = format!("{prefix}{}", key.trim().to_lowercase());
        if let Value::Object(section) = value {
            within(key, collect(&(name + "."), section, loader, properties))?;
            continue;
        }
        let value = property(&name, value, loader).map_err(|cause| Problem::at(key, cause))?;
        let is_repeated = properties.insert(name, value).is_some();
        refuse_if(is_repeated, key, "is set twice; remove one")?;
    }
    Ok(())
}

fn property(name: &str, value: &Value, loader: &Loader) -> Result<Secret, String> {
    // librdkafka also takes a topic's properties with this prefix.
    let bare = name.strip_prefix("topic.").unwrap_or(name);
    if let Some(reason) = objection(bare) {
        return Err(format!("cannot be set, because {reason}; remove it"));
    }
    let mut value = scalar_text(value).ok_or("expected a string, a number or a boolean")?;
    if !(name.ends_with("password") || name.ends_with("secret")) {
        value = value.trim().to_owned();
    }
    // "probe" asks librdkafka to find the system's certificates.
    if name.ends_with(".location") && !["", "probe"].contains(&value.as_str()) {
        value = loader.directory().join(value).display().to_string();
    }
    (loader.check_property)(name, &value)?;
    Ok(value.into())
}
