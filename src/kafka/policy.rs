//! Finds the settings that a cluster's policy lets a topic have. Pure.
//!
//! A refusal does not say which setting it is about, so the settings are tried one at a time.
//!
//! Invariant: `cleanup.policy` is never given up. Losing another setting only earns a warning.

use super::topics::TopicSpec;
use crate::error::{Kind, Result};

/// Confluent Cloud's limits.
const SMALLEST_SEGMENT: i64 = 52_428_800;
const LONGEST_RETENTION: i64 = 60_566_400_000;

/// The topic with the nearest settings that `is_allowed`.
pub(super) fn negotiate(
    wanted: &TopicSpec,
    mut is_allowed: impl FnMut(&TopicSpec) -> Result<bool>,
) -> Result<TopicSpec> {
    let mut spec = TopicSpec {
        settings: Vec::new(),
        ..wanted.clone()
    };
    for (name, value) in &wanted.settings {
        let mut is_set = false;
        for value in std::iter::once(value.clone()).chain(nearest(name, value)) {
            spec.settings.push((name, value));
            is_set = is_allowed(&spec)?;
            if is_set {
                break;
            }
            spec.settings.pop();
        }
        if *name == "cleanup.policy" && !is_set {
            let refused = if is_allowed(&spec)? {
                format!("with {name}={value}, which it needs")
            } else {
                "with that name, number of partitions or replication factor".to_owned()
            };
            let message = format!(
                "the cluster's policy refuses the topic {} {refused}; ask its administrator",
                spec.name
            );
            return Err(Kind::Fatal.error(message).of_topic(&spec.name));
        }
    }
    Ok(spec)
}

fn nearest(name: &str, value: &str) -> Option<String> {
    let value: i64 = value.parse().ok()?;
    let limit = match name {
        "segment.bytes" => SMALLEST_SEGMENT,
        "min.compaction.lag.ms" | "delete.retention.ms" | "retention.ms"
            if !(0..=LONGEST_RETENTION).contains(&value) =>
        {
            LONGEST_RETENTION
        }
        _ => return None,
    };
    Some(limit.to_string())
}
