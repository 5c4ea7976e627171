//! Removes what a connector has left in Kafka, the registry and its state directory.
//!
//! Invariant: a topic is removed only if it is provably this connector's alone: it has the connector's prefix, and is
//! one of its own four or the very topic that its checkpoint records. The state topic goes last, so that a teardown
//! that was interrupted can be run again.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde_json::Value;

use crate::checkpoint::{Checkpoint, TopicState};
use crate::config::Config;
use crate::error::{Kind, Result};
use crate::kafka::client::Settings;
use crate::kafka::cluster::Cluster;
use crate::kafka::log::{Log, NO_TOPIC_ID, Registry, TopicInfo, Topics};
use crate::kafka::reader::{End, Reader};
use crate::kafka::registry::SchemaRegistry;
use crate::kafka::survey::Survey;
use crate::kafka::topics::Names;
use crate::mirror::StateDir;
use crate::replay::latest_checkpoint;

#[derive(Debug, Default, Serialize)]
pub(crate) struct Report {
    pub(crate) removed: bool,
    pub(crate) topics: Vec<String>,
    pub(crate) subjects: Vec<String>,
    pub(crate) group: String,
    pub(crate) state_dir: Option<String>,
    /// By topic, why it stays.
    pub(crate) kept: BTreeMap<String, &'static str>,
}

pub(crate) fn run(config: &Arc<Config>, timeout: Duration, removes: bool) -> Result<Report> {
    let kafka = Settings::new(config, timeout);
    let names = Names::of(&config.name);
    let survey = Survey::new(&kafka)?;
    let mut cluster = Cluster::new(&kafka)?;
    let has_state_dir = StateDir::is_at(&config.state_dir);
    let state_dir = (removes && has_state_dir).then(|| StateDir::lock(&config.state_dir)).transpose()?;
    let present = survey.topic_names()?;
    if removes {
        check_stopped(config, &survey)?;
        // A `run --once` on another machine is in no group. From here on it can commit nothing.
        present.contains(&names.state).then(|| cluster.fence()).transpose()?;
    }
    let checkpoint = latest_checkpoint(&mut Reader::new(&kafka, End::Stable)?, &names.state)?;
    let described = cluster.describe(&checkpoint.topics.keys().map(String::as_str).collect::<Vec<_>>())?;
    let mut report = sort_topics(config, &checkpoint, &present, &described);
    report.state_dir = has_state_dir.then(|| config.state_dir.display().to_string());

    // Where others register the schemas, the subjects are theirs.
    let ours = config.registry.as_ref().filter(|registry| registry.auto_register);
    if let Some(mut registry) = ours.map(|registry| SchemaRegistry::new(registry, timeout)).transpose()? {
        for topic in &report.topics {
            report.subjects.extend(subjects_of(&mut registry, topic, checkpoint.topics.get(topic))?);
        }
        report.subjects.iter().filter(|_| removes).try_for_each(|subject| registry.remove(subject))?;
    }
    if removes {
        let (state, others): (Vec<_>, Vec<_>) =
            report.topics.iter().map(String::as_str).partition(|it| *it == names.state);
        state_dir.map(StateDir::remove_all).transpose()?;
        cluster.remove_topics(&others)?;
        cluster.remove_group()?;
        cluster.remove_topics(&state)?;
    }
    Ok(Report { removed: removes, group: names.identity, ..report })
}

fn check_stopped(config: &Config, survey: &Survey) -> Result<()> {
    let cause = match survey.group()? {
        Some(group) if group.members == 0 => return Ok(()),
        Some(_) => "is running; stop every replica, and try again after 10 seconds, when its session has ended",
        None => "may be running, and Kafka does not let us see its group; grant the ACLs that `strandline check` lists",
    };
    Err(Kind::Fatal.error(format!("nothing was removed: {} {cause}", config.name)))
}

fn sort_topics(
    config: &Config,
    checkpoint: &Checkpoint,
    present: &[String],
    described: &BTreeMap<String, TopicInfo>,
) -> Report {
    let Names { state, transaction, audit, dead_letter, conflict, .. } = Names::of(&config.name);
    let own = [state, transaction, audit, dead_letter, conflict];
    let prefix = format!("{}.", config.name);
    let mut report = Report::default();
    for topic in present {
        let is_same = |recorded: &TopicState| {
            recorded.id == NO_TOPIC_ID || described.get(topic).is_some_and(|info| info.id == recorded.id)
        };
        let cause = match (topic.starts_with(&prefix), checkpoint.topics.get(topic).map(is_same)) {
            _ if own.contains(topic) => None,
            (true, Some(true)) => None,
            (false, Some(true)) => Some("its name is not under the connector's, so others may write to it"),
            (_, Some(false)) => Some("it has been created anew since the connector wrote to it"),
            (true, None) => Some("the checkpoint has no table in it, so it may be an outbox's or another program's"),
            (false, None) if topic.starts_with("outbox.event.") && !checkpoint.outboxes.is_empty() => {
                Some("any outbox may write to it")
            }
            (false, None) => continue,
        };
        match cause {
            Some(cause) => _ = report.kept.insert(topic.clone(), cause),
            None => report.topics.push(topic.clone()),
        }
    }
    report
}

/// Those that exist. A stream's are named for its tables' records.
fn subjects_of(registry: &mut SchemaRegistry, topic: &str, state: Option<&TopicState>) -> Result<Vec<String>> {
    let mut suffixes = vec!["key".to_owned(), "value".to_owned()];
    for pin in state.into_iter().flat_map(|state| state.tables.values()).flat_map(|table| [table.key, table.value]) {
        let schema = registry.fetch(pin.id)?.and_then(|text| serde_json::from_str::<Value>(&text).ok());
        suffixes.extend(schema.and_then(|schema| Some(schema["connect.name"].as_str()?.to_owned())));
    }
    let mut subjects = Vec::new();
    for subject in suffixes.into_iter().map(|suffix| format!("{topic}-{suffix}")) {
        subjects.extend(registry.has(&subject)?.then_some(subject));
    }
    Ok(subjects)
}
