//! The configuration as text. Pure.
//!
//! Invariant: no name from the catalog can end a string or a comment, or be taken for a `${VAR}`.

use serde_json::{Value, json};

use super::document::{Include, Proposal};
use super::selection::{EntryList, Pattern, matches};
use super::{Options, SkippedTable, Suggestion, WrittenUrl};
use crate::config::ident;
use crate::error::some_of;
use crate::event::names;

pub(super) fn head(options: &Options, name: &str) -> String {
    let urls = &options.written_urls;
    let name = string(name);
    let source = given(urls.source.text(), "${DATABASE_URL}");
    let brokers = given(options.brokers, "${KAFKA_BROKERS:-localhost:9092}");
    let (format, registry) = match &urls.registry {
        Some(url) => ("", registry(url)),
        None => (
            "format = \"json\"  # for Avro, remove this and add a [registry]\n",
            String::new(),
        ),
    };
    let peer = urls.peer.as_ref().map(peer).unwrap_or_default();
    let note = |advice| comment(&format!("Note: {advice}."));
    let advice: String = urls.advice().map(note).collect();
    format!(
        "# Written by `strandline init`. Next: `strandline check`, then `strandline run`.
{advice}
name = {name}  # the start of every topic's name
{format}on_table_error = \"hold\"  # a table in trouble waits, and the others go on
# interval = \"1s\"  # the pause between cycles
# state_dir = \"state\"  # a cache that Kafka can rebuild

[source]
url = {source}
# password_file = \"/run/secrets/database-password\"

{peer}[kafka]
brokers = {brokers}

{registry}# [http]  # /metrics, /healthz, /readyz and /status
# listen = \"127.0.0.1:9187\"

"
    )
}

fn peer(written: &WrittenUrl) -> String {
    let url = given(written.text(), "${PEER_URL}");
    format!(
        "[peer]
url = {url}
conflict = \"source\"  # who wins a column that both have changed; or \"peer\", or \"latest\"

"
    )
}

/// Each problem may have several lines, whose indentation is kept.
pub(super) fn first_steps(problems: &[String]) -> String {
    let lines = problems
        .iter()
        .flat_map(|it| [""].into_iter().chain(it.lines()));
    let lines: String = lines
        .map(|line| comment(line).replace("# \n", "#\n"))
        .collect();
    format!("\n{}{lines}", comment("Before the first run:"))
}

fn registry(written: &WrittenUrl) -> String {
    let url = given(written.text(), "${REGISTRY_URL:-http://localhost:8081}");
    let password = match written {
        WrittenUrl::Redacted(_) => "password = \"${REGISTRY_PASSWORD:-}\"\n",
        WrittenUrl::Variable | WrittenUrl::Whole(_) => "",
    };
    format!("[registry]\nurl = {url}\n{password}\n")
}

/// What must be said of these tables, if some have no snapshots.
pub(super) fn without_snapshots<'a>(
    tables: impl IntoIterator<Item = &'a Suggestion>,
) -> Option<String> {
    let describe = |table: &Suggestion| {
        let engine = table.engine_without_snapshots.as_ref()?;
        Some(format!("{} ({engine})", table.table))
    };
    let described = Vec::from_iter(tables.into_iter().filter_map(describe));
    (!described.is_empty()).then(|| {
        format!(
            "NOT published, since their engine has no snapshots: {}. Convert them to another, or \
             set unsafe_reads = true to publish them without the promises of order and of one \
             moment",
            some_of(&described)
        )
    })
}

fn unsafe_reads<'a>(tables: impl IntoIterator<Item = &'a Suggestion>) -> String {
    match without_snapshots(tables) {
        Some(notice) => comment(&format!("{notice}:")) + "# unsafe_reads = true\n",
        None => String::new(),
    }
}

pub(super) fn tables(selection: &EntryList, tables: &[Suggestion]) -> String {
    let mut entries = Vec::new();
    for Pattern { name, except } in &selection.patterns {
        let why = "Also tables that are created later. Each key is the primary key, or else a \
             unique index.";
        let mut entry = comment(why) + "[[table]]\n" + &setting("name", &json!(name));
        if !except.is_empty() {
            entry += &setting("except", &json!(except));
        }
        entry += &unsafe_reads(tables.iter().filter(|table| matches(name, &table.table)));
        entries.push(entry);
    }
    for &table in &selection.exceptions {
        let reasons: String = table.reasons.iter().map(|it| comment(it)).collect();
        let mut entry = reasons + "[[table]]\n" + &setting("name", &json!(table.table));
        for (key, value) in table.settings().as_object().into_iter().flatten() {
            entry += &setting(key, value);
        }
        if !selection.has_pattern_for(&table.table) {
            entry += &unsafe_reads([table]);
        }
        entries.push(entry);
    }
    entries.join("\n")
}

pub(super) fn sensitive(tables: &[Suggestion]) -> String {
    let lines = tables
        .iter()
        .filter(|it| !it.sensitive.is_empty())
        .map(|table| {
            let columns: Vec<_> = table.sensitive.iter().map(|it| ident(it)).collect();
            (&table.table, columns.join(", "))
        });
    let heading = "These columns may hold secrets or personal data, and will be published. List \
         them under `exclude` or `hash`, in a pattern or in a table's own entry:";
    remarks(heading, lines)
}

pub(super) fn stream(topic: Option<&str>, tables: &[String]) -> String {
    let Some(topic) = topic.map(string) else {
        return String::new();
    };
    let line = |table: &String| format!("    {},\n", string(table));
    let tables: String = tables.iter().map(line).collect();
    let why = comment(
        "One topic of one partition, so a subscriber meets every header before its details.",
    );
    format!("\n{why}[[stream]]\ntopic = {topic}\ntables = [\n{tables}]\n")
}

pub(super) fn document(Proposal { root, entries }: &Proposal) -> String {
    let line = |entry: &Include| {
        let path = json!(entry.path);
        let keys = [
            ("schema", entry.schema.as_ref().map(|it| json!(it))),
            ("as", entry.field.as_ref().map(|it| json!(it))),
            ("via", entry.via.as_ref().map(|it| json!(it))),
            ("many", entry.is_many.map(Value::from)),
        ];
        let keys = keys
            .iter()
            .filter_map(|(key, value)| Some(setting(key, value.as_ref()?)));
        match Vec::from_iter(keys).concat().trim_end().replace('\n', ", ") {
            keys if keys.is_empty() => format!("    {},\n", string(&entry.path)),
            keys => format!(
                "    {{ {}, {keys} }},\n",
                setting("table", &path).trim_end()
            ),
        }
    };
    let why = comment("One message for each row. Remove what its readers do not need.");
    let name = setting("name", &json!(names::topic_part(&root.table)));
    let root = setting("root", &json!(root));
    let entries: String = entries.iter().map(line).collect();
    format!("\n{why}[[document]]\n{name}{root}include = [\n{entries}]\n")
}

pub(super) fn left_out(tables: &[SkippedTable]) -> String {
    let lines = tables.iter().map(|it| (&it.table, it.reason.clone()));
    remarks("Left out:", lines)
}

/// A comment with a line for each table. Empty if there is no table.
fn remarks<'a>(heading: &str, tables: impl Iterator<Item = (&'a String, String)>) -> String {
    let line = |(table, remark)| comment(&format!("  {table}: {remark}"));
    let lines: String = tables.map(line).collect();
    if lines.is_empty() {
        lines
    } else {
        format!("\n{}{lines}", comment(heading))
    }
}

fn comment(text: &str) -> String {
    format!("# {}\n", text.replace(char::is_control, " "))
}

/// `value` is a string, a boolean or a list of strings.
fn setting(key: &str, value: &Value) -> String {
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), string);
    let Value::Array(items) = value else {
        return format!("{key} = {}\n", text(value));
    };
    let items: Vec<_> = items.iter().map(text).collect();
    format!("{key} = [{}]\n", items.join(", "))
}

/// `default` may refer to a variable.
fn given(text: Option<&str>, default: &str) -> String {
    text.map_or_else(|| format!("\"{default}\""), string)
}

fn string(text: &str) -> String {
    toml::Value::String(text.replace("${", "$${")).to_string()
}
