//! What is wrong with a configuration, and where.

use std::fmt;

use serde::de::{Expected, Unexpected};

/// One step down the tree of settings.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum PathStep {
    Key(String),
    Index(usize),
}

/// A fault in one setting. It gathers the setting's path as it is passed up.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Problem {
    pub(super) path: Vec<PathStep>,
    message: String,
}

impl Problem {
    pub(super) fn new(message: impl Into<String>) -> Self {
        Self {
            path: Vec::new(),
            message: message.into(),
        }
    }

    pub(super) fn at(key: &str, message: impl Into<String>) -> Self {
        Self::new(message).under(key)
    }

    pub(super) fn under(mut self, key: &str) -> Self {
        self.path.insert(0, PathStep::Key(key.to_owned()));
        self
    }

    pub(super) fn in_list(self, key: &str, index: usize) -> Self {
        self.in_item(index).under(key)
    }

    pub(super) fn in_item(mut self, index: usize) -> Self {
        self.path.insert(0, PathStep::Index(index));
        self
    }
}

/// Fails with `message` about `key` if `wrong`.
pub(super) fn refuse_if(wrong: bool, key: &str, message: &str) -> Result<(), Problem> {
    if wrong {
        return Err(Problem::at(key, message));
    }
    Ok(())
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut keys = Vec::new();
        for step in &self.path {
            if let PathStep::Key(key) = step {
                keys.push(key.escape_debug().to_string());
            }
        }
        if !keys.is_empty() {
            write!(f, "{}: ", keys.join("."))?;
        }
        f.write_str(&self.message)
    }
}

impl std::error::Error for Problem {}

/// Serde's own wording quotes the offending value, which may be a secret. Ours names its kind.
impl serde::de::Error for Problem {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Self::new(message.to_string())
    }

    fn invalid_type(found: Unexpected, expected: &dyn Expected) -> Self {
        let found = match found {
            Unexpected::Bool(_) => "a boolean",
            Unexpected::Unsigned(_) | Unexpected::Signed(_) | Unexpected::Float(_) => "a number",
            Unexpected::Str(_) => "a string",
            Unexpected::Seq => "a list",
            Unexpected::Map => "a section",
            _ => "no value",
        };
        Self::new(format!("expected {expected}, found {found}"))
    }

    fn invalid_value(_: Unexpected, _: &dyn Expected) -> Self {
        Self::new("the number is out of range; write a smaller one")
    }

    fn unknown_variant(value: &str, valid: &'static [&'static str]) -> Self {
        Self::new(format!("unknown value {value:?}; ") + &suggest(value, valid))
    }

    fn unknown_field(key: &str, valid: &'static [&'static str]) -> Self {
        Self::new(format!("unknown key; {}", suggest(key, valid)))
    }

    fn missing_field(key: &'static str) -> Self {
        Self::at(key, "is required but missing; add it")
    }
}

/// The candidate that is most like `word`.
pub(crate) fn nearest<'a>(word: &str, candidates: &[&'a str]) -> Option<&'a str> {
    let word = word.to_lowercase();
    let likeness = |candidate: &str| {
        strsim::jaro_winkler(&word, candidate)
            + strsim::normalized_damerau_levenshtein(&word, candidate)
    };
    let candidates = candidates.iter().copied();
    candidates.max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
}

fn suggest(word: &str, valid: &[&str]) -> String {
    let nearest = nearest(word, valid).unwrap_or_default();
    format!("did you mean `{nearest}`? Valid here: {}", valid.join(", "))
}
