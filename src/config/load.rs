//! From a file's text to a checked [`Config`], and from a fault back to its line.
//!
//! No message quotes the file: the line with the fault may be the one with the password.

use std::io::Read;
use std::path::Path;

use serde_json::{Value, json};
use toml::de::{DeTable, DeValue};

use super::Config;
use super::decode::{as_choice, decode};
use super::error::{PathStep, Problem};
use super::expand::{Variables, expand};
use super::file::ConfigFile;
use super::properties::PropertyCheck;
use crate::error::{Error, Kind, Result};

const MAX_MIB: u64 = 4;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum ReadFor {
    Publish,
    Subscribe,
}

/// What a file's meaning depends on, besides its text.
pub(super) struct Loader<'a> {
    pub(super) path: &'a Path,
    pub(super) variables: Variables<'a>,
    pub(super) check_property: PropertyCheck,
}

impl<'a> Loader<'a> {
    pub(super) fn new(path: &'a Path, check_property: PropertyCheck) -> Self {
        Self {
            path,
            variables: &|name| std::env::var(name),
            check_property,
        }
    }

    /// Where relative paths start.
    pub(super) fn directory(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new(""))
    }

    pub(super) fn load(&self, purpose: ReadFor) -> Result<Config> {
        let limit = MAX_MIB << 20;
        let mut bytes = Vec::new();
        let file = std::fs::File::open(self.path);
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
                let text = str::from_utf8(&bytes).map_err(|cause| {
                    let line = line_at(&bytes, cause.valid_up_to());
                    self.refusal(line, "this line is not UTF-8; save the file as UTF-8")
                });
                return self.parse(text?, purpose);
            }
        };
        Err(self.refusal(None, cause))
    }

    pub(super) fn parse(&self, text: &str, purpose: ReadFor) -> Result<Config> {
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        let root = DeTable::parse(&text).map_err(|cause| self.syntax_error(&text, &cause))?;
        let mut root = root.into_inner();
        let unset = self.take_unusable_target(&mut root, &text);
        let root = DeValue::Table(root);
        let config = self.interpret(&root, purpose);
        let mut config = config.map_err(|problem| self.locate(&problem, &text, &root))?;
        if let Some(error) = unset {
            config.target = Err(error.message);
        }
        Ok(config)
    }

    /// Only the process that calls the target has the variables of `[target]`.
    fn take_unusable_target(&self, root: &mut DeTable, text: &str) -> Option<Error> {
        let problem = self.convert(root.get("target")?.get_ref()).err()?;
        let whole = DeValue::Table(root.clone());
        root.remove("target");
        Some(self.locate(&problem.under("target"), text, &whole))
    }

    fn interpret(&self, root: &DeValue, purpose: ReadFor) -> Result<Config, Problem> {
        let tree = match purpose {
            ReadFor::Publish => self.convert(root)?,
            ReadFor::Subscribe => self.convert_for_subscriber(root)?,
        };
        let mut config = decode::<ConfigFile>(&tree)?.into_config(self)?;
        config.has_source = root.get("source").is_some();
        if purpose == ReadFor::Publish {
            config.check_sections()?;
        }
        Ok(config)
    }

    /// Leaves out the keys that only a publisher needs, whose variables a subscriber lacks.
    fn convert_for_subscriber(&self, root: &DeValue) -> Result<Value, Problem> {
        let mut tree = json!({"source": {"url": "unused"}});
        for (key, value) in root.as_table().into_iter().flatten() {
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

    /// Fills in the variables. That happens after parsing, so a variable can never add a key.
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
                let converted = items.iter().enumerate().map(|(index, item)| {
                    self.convert(item.get_ref()).map_err(|it| it.in_item(index))
                });
                converted.collect()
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
    fn locate(&self, problem: &Problem, text: &str, root: &DeValue) -> Error {
        let mut value = root;
        let mut line = None;
        for step in &problem.path {
            let child = match step {
                PathStep::Key(key) => value.get(key.as_str()),
                PathStep::Index(index) => value.get(*index),
            };
            let Some(child) = child else { break };
            line = line_at(text.as_bytes(), child.span().start);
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
        self.refusal(line, &message)
    }

    fn syntax_error(&self, text: &str, cause: &toml::de::Error) -> Error {
        let place = cause.span().and_then(|it| text.split_at_checked(it.start));
        let cause = cause.message();
        let Some((before, after)) = place else {
            return self.refusal(None, &format!("not valid TOML: {cause}"));
        };
        let column = 1 + before.chars().rev().take_while(|&c| c != '\n').count();
        let remedy = if after.starts_with(|c: char| c.is_whitespace() && !c.is_ascii()) {
            "replace the no-break or wide space there with a plain one"
        } else {
            "write each key once, as key = \"text in straight quotes\""
        };
        let message = format!("not valid TOML at column {column}: {cause}; {remedy}");
        self.refusal(line_at(text.as_bytes(), before.len()), &message)
    }

    fn refusal(&self, line: Option<usize>, message: &str) -> Error {
        let line = line.map(|line| format!(":{line}")).unwrap_or_default();
        Kind::Config.error(format!("{}{line}: {message}", self.path.display()))
    }
}

fn line_at(text: &[u8], offset: usize) -> Option<usize> {
    let before = text.get(..offset)?;
    Some(before.split(|&byte| byte == b'\n').count())
}
