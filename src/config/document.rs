//! From a file to a tree of values, and from a place in that tree back to its line.
//!
//! No message quotes the file: the line with the fault may be the one with the password.

use std::io::Read;
use std::path::Path;

use serde_json::{Value, json};
use toml::de::{DeTable, DeValue};

use super::decode::as_choice;
use super::error::{ConfigError, Problem, Step};
use super::expand::{Environment, expand};

const MAX_MIB: u64 = 4;

pub(super) fn read(path: &Path) -> Result<String, ConfigError> {
    let refuse = |line, message: &str| ConfigError::new(path, line, message);
    let limit = MAX_MIB << 20;
    let mut bytes = Vec::new();
    let size =
        std::fs::File::open(path).and_then(|file| file.take(limit + 1).read_to_end(&mut bytes)).map_err(|cause| {
            let remedy = "name the file with --config, or write one with `strandline init`";
            refuse(None, &format!("cannot read the configuration: {cause}; {remedy}"))
        })?;
    if size as u64 > limit {
        let remedy = "check the path, or match many tables with one `*` pattern";
        return Err(refuse(None, &format!("the file is larger than {MAX_MIB} MiB; {remedy}")));
    }
    if bytes.contains(&0) {
        return Err(refuse(None, "the file is UTF-16 or binary; save it as UTF-8"));
    }
    String::from_utf8(bytes).map_err(|cause| {
        let line = line_at(cause.as_bytes(), cause.utf8_error().valid_up_to());
        refuse(Some(line), "this line is not UTF-8; save the file as UTF-8")
    })
}

fn line_at(text: &[u8], offset: usize) -> usize {
    let before = text.iter().take(offset);
    1 + before.filter(|&&byte| byte == b'\n').count()
}

/// Well-formed TOML that remembers where each key stands.
pub(super) struct Document<'a> {
    text: &'a str,
    path: &'a Path,
    root: DeValue<'a>,
}

impl<'a> Document<'a> {
    pub(super) fn parse(text: &'a str, path: &'a Path) -> Result<Self, ConfigError> {
        let root = DeTable::parse(text).map_err(|cause| syntax_error(text, path, &cause))?;
        let root = DeValue::Table(root.into_inner());
        Ok(Self { text, path, root })
    }

    /// The values, with variables filled in. That happens after parsing, so a variable's content
    /// can never add a key.
    pub(super) fn expanded(&self, environment: Environment) -> Result<Value, Problem> {
        convert(&self.root, environment)
    }

    pub(super) fn has(&self, key: &str) -> bool {
        self.root.get(key).is_some()
    }

    /// The same without the keys that only a publisher needs, whose variables a subscriber does not have.
    pub(super) fn expanded_for_subscriber(&self, environment: Environment) -> Result<Value, Problem> {
        let mut tree = json!({"source": {"url": "unused"}});
        for (key, value) in self.root.as_table().into_iter().flatten() {
            let (key, value): (&str, _) = (key.get_ref(), value.get_ref());
            match key {
                "source" | "peer" | "mask_key" | "stream" => {}
                "table" => {
                    let names = value.as_array().into_iter().flatten().filter_map(|entry| entry.get_ref().get("name"));
                    let names = names.filter_map(|name| convert(name.get_ref(), environment).ok());
                    tree[key] = names.map(|name| json!({"name": name})).collect();
                }
                _ => tree[key] = convert(value, environment).map_err(|problem| problem.under(key))?,
            }
        }
        Ok(tree)
    }

    /// Gives `problem` the line of its key or, if that is missing, of the section around it.
    pub(super) fn locate(&self, problem: &Problem, environment: Environment) -> ConfigError {
        let mut value = &self.root;
        let mut line = None;
        for step in &problem.path {
            let child = match step {
                Step::Key(key) => value.get(key.as_str()),
                Step::Index(index) => value.get(*index),
            };
            let Some(child) = child else { break };
            line = Some(line_at(self.text.as_bytes(), child.span().start));
            value = child.get_ref();
        }
        // A variable under the wrong key may hold a secret, so show the value as it was written.
        let mut message = problem.to_string();
        if let Some(written) = value.as_str().filter(|written| written.contains("${"))
            && let Ok(expanded) = expand(written, environment)
        {
            for shown in [&expanded, expanded.trim(), &as_choice(&expanded)] {
                message = message.replace(&format!("{shown:?}"), &format!("{written:?}"));
            }
        }
        ConfigError::new(self.path, line, message)
    }
}

fn syntax_error(text: &str, path: &Path, cause: &toml::de::Error) -> ConfigError {
    let place = cause.span().and_then(|span| text.split_at_checked(span.start));
    let Some((before, after)) = place else {
        return ConfigError::new(path, None, format!("not valid TOML: {}", cause.message()));
    };
    let column = 1 + before.chars().rev().take_while(|&c| c != '\n').count();
    let remedy = match after.chars().next() {
        Some(space) if space.is_whitespace() && !space.is_ascii() => {
            "replace the no-break or wide space there with a plain one"
        }
        _ => "write each key once, as key = \"text in straight quotes\"",
    };
    let message = format!("not valid TOML at column {column}: {}; {remedy}", cause.message());
    ConfigError::new(path, Some(line_at(text.as_bytes(), before.len())), message)
}

fn convert(value: &DeValue, environment: Environment) -> Result<Value, Problem> {
    let out_of_range = || Problem::new("the number is out of range; if it is text, quote it");
    match value {
        DeValue::String(text) => expand(text, environment).map(Value::String),
        DeValue::Boolean(flag) => Ok(Value::Bool(*flag)),
        DeValue::Integer(number) => {
            i64::from_str_radix(number.as_str(), number.radix()).map(Value::from).map_err(|_| out_of_range())
        }
        DeValue::Float(number) => number.as_str().parse().map_err(|_| out_of_range()),
        DeValue::Datetime(_) => Err(Problem::new("no setting is a date; put the value in quotes")),
        DeValue::Array(items) => {
            let converted = items
                .iter()
                .enumerate()
                .map(|(index, item)| convert(item.get_ref(), environment).map_err(|problem| problem.in_item(index)));
            converted.collect()
        }
        DeValue::Table(entries) => {
            let converted = entries.iter().map(|(key, entry)| {
                let key: &str = key.get_ref();
                let entry = convert(entry.get_ref(), environment);
                Ok((key, entry.map_err(|problem| problem.under(key))?))
            });
            converted.collect()
        }
    }
}
