//! From a file to a tree of values, and from a place in that tree back to its line.
//!
//! No message quotes the file: the line with the fault may be the one with the password.

use std::io::Read;
use std::path::Path;

use serde_json::{Value, json};
use toml::de::{DeTable, DeValue};

use super::decode::as_choice;
use super::error::{PathStep, Problem};
use super::expand::{Variables, expand};
use crate::error::{Error, Kind, Result};

const MAX_MIB: u64 = 4;

pub(super) fn read(path: &Path) -> Result<String> {
    let limit = MAX_MIB << 20;
    let mut bytes = Vec::new();
    let file = std::fs::File::open(path);
    let cause = match file.and_then(|file| file.take(limit + 1).read_to_end(&mut bytes)) {
        Err(cause) => &format!(
            "cannot read the configuration: {cause}; name the file with --config, or write \
                 one with `strandline init`"
        ),
        Ok(size) if size as u64 > limit => &format!(
            "the file is larger than {MAX_MIB} MiB; check the path, or match many tables \
                 with one `*` pattern"
        ),
        Ok(_) if bytes.contains(&0) => "the file is UTF-16 or binary; save it as UTF-8",
        Ok(_) => {
            return String::from_utf8(bytes).map_err(|cause| {
                let line = line_at(cause.as_bytes(), cause.utf8_error().valid_up_to());
                refusal(
                    path,
                    Some(line),
                    "this line is not UTF-8; save the file as UTF-8",
                )
            });
        }
    };
    Err(refusal(path, None, cause))
}

fn refusal(path: &Path, line: Option<usize>, message: &str) -> Error {
    let line = line.map(|line| format!(":{line}")).unwrap_or_default();
    Kind::Config.error(format!("{}{line}: {message}", path.display()))
}

fn line_at(text: &[u8], offset: usize) -> usize {
    let before = text.iter().take(offset);
    1 + before.filter(|&&byte| byte == b'\n').count()
}

/// Well-formed TOML that remembers where each key stands.
pub(super) struct Document<'a> {
    text: &'a str,
    path: &'a Path,
    variables: Variables<'a>,
    root: DeValue<'a>,
}

impl<'a> Document<'a> {
    pub(super) fn parse(text: &'a str, path: &'a Path, variables: Variables<'a>) -> Result<Self> {
        let root = DeTable::parse(text).map_err(|cause| syntax_error(text, path, &cause))?;
        let root = DeValue::Table(root.into_inner());
        Ok(Self {
            text,
            path,
            variables,
            root,
        })
    }

    pub(super) fn has(&self, key: &str) -> bool {
        self.root.get(key).is_some()
    }

    /// The values, with variables filled in. That happens after parsing, so a variable's content
    /// can never add a key.
    pub(super) fn expanded(&self) -> Result<Value, Problem> {
        self.convert(&self.root)
    }

    /// The values without the keys that only a publisher needs, whose variables a subscriber does
    /// not have.
    pub(super) fn expanded_for_subscriber(&self) -> Result<Value, Problem> {
        let mut tree = json!({"source": {"url": "unused"}});
        for (key, value) in self.root.as_table().into_iter().flatten() {
            let (key, value): (&str, _) = (key.get_ref(), value.get_ref());
            match key {
                "source" | "peer" | "mask_key" | "stream" => {}
                "table" => {
                    let entries = value.as_array().into_iter().flatten();
                    let names = entries.filter_map(|entry| entry.get_ref().get("name"));
                    let names = names.filter_map(|name| self.convert(name.get_ref()).ok());
                    tree[key] = names.map(|name| json!({"name": name})).collect();
                }
                _ => tree[key] = self.convert(value).map_err(|it| it.under(key))?,
            }
        }
        Ok(tree)
    }

    fn convert(&self, value: &DeValue) -> Result<Value, Problem> {
        let out_of_range = || Problem::new("the number is out of range; if it is text, quote it");
        match value {
            DeValue::String(text) => expand(text, self.variables).map(Value::String),
            DeValue::Boolean(flag) => Ok(Value::Bool(*flag)),
            DeValue::Integer(number) => {
                let number = i64::from_str_radix(number.as_str(), number.radix());
                number.map(Value::from).map_err(|_| out_of_range())
            }
            DeValue::Float(number) => number.as_str().parse().map_err(|_| out_of_range()),
            DeValue::Datetime(_) => Err(Problem::new(
                "no setting is a date; put the value in quotes",
            )),
            DeValue::Array(items) => {
                let items = items.iter().map(|item| self.convert(item.get_ref()));
                let items = items.enumerate();
                items
                    .map(|(index, item)| item.map_err(|it| it.in_item(index)))
                    .collect()
            }
            DeValue::Table(entries) => {
                let converted = entries.iter().map(|(key, entry)| {
                    let key: &str = key.get_ref();
                    let entry = self.convert(entry.get_ref());
                    Ok((key, entry.map_err(|it| it.under(key))?))
                });
                converted.collect()
            }
        }
    }

    /// Gives `problem` the line of its key or, if that is missing, of the section around it.
    pub(super) fn locate(&self, problem: &Problem) -> Error {
        let mut value = &self.root;
        let mut line = None;
        for step in &problem.path {
            let child = match step {
                PathStep::Key(key) => value.get(key.as_str()),
                PathStep::Index(index) => value.get(*index),
            };
            let Some(child) = child else { break };
            line = Some(line_at(self.text.as_bytes(), child.span().start));
            value = child.get_ref();
        }
        // A variable under the wrong key may hold a secret, so show the value as it was written.
        let mut message = problem.to_string();
        if let Some(written) = value.as_str().filter(|written| written.contains("${"))
            && let Ok(expanded) = expand(written, self.variables)
        {
            for shown in [&expanded, expanded.trim(), &as_choice(&expanded)] {
                message = message.replace(&format!("{shown:?}"), &format!("{written:?}"));
            }
        }
        refusal(self.path, line, &message)
    }
}

fn syntax_error(text: &str, path: &Path, cause: &toml::de::Error) -> Error {
    let place = cause.span().and_then(|it| text.split_at_checked(it.start));
    let cause = cause.message();
    let Some((before, after)) = place else {
        return refusal(path, None, &format!("not valid TOML: {cause}"));
    };
    let column = 1 + before.chars().rev().take_while(|&c| c != '\n').count();
    let remedy = if after.starts_with(|c: char| c.is_whitespace() && !c.is_ascii()) {
        "replace the no-break or wide space there with a plain one"
    } else {
        "write each key once, as key = \"text in straight quotes\""
    };
    let message = format!("not valid TOML at column {column}: {cause}; {remedy}");
    refusal(path, Some(line_at(text.as_bytes(), before.len())), &message)
}
