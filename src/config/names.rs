//! Names of tables and columns, written as in SQL.
//!
//! Invariant: what `Display` prints parses back to the same name. Unquoted letters fold to lower
//! case, ASCII only as in PostgreSQL; quoted text is exact, `*` and `.` included.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// The schema of a name that is written without one.
pub(super) const DEFAULT_SCHEMA: &str = "public";

/// A relation, by its exact names in the catalog.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct TableName {
    pub(crate) schema: String,
    pub(crate) table: String,
}

impl TableName {
    pub(crate) fn new(schema: &str, table: &str) -> Self {
        Self {
            schema: schema.to_owned(),
            table: table.to_owned(),
        }
    }

    /// For a database that has another name for the default schema.
    pub(crate) fn in_default_schema(self, default_schema: Option<&str>) -> Self {
        self.moved(DEFAULT_SCHEMA, default_schema)
    }

    /// The name in the schema `to`, if there is one and the name is in the schema `from`.
    pub(super) fn moved(&self, from: &str, to: Option<&str>) -> Self {
        let schema = match to {
            Some(to) if self.schema == from => to,
            _ => &self.schema,
        };
        Self::new(schema, &self.table)
    }
}

impl FromStr for TableName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let exact = text.parse::<TablePattern>()?.exact;
        exact.ok_or_else(|| format!("{text:?} is a pattern; name one table, without `*`"))
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{}.{}", ident(&self.schema), ident(&self.table)))
    }
}

impl Serialize for TableName {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for TableName {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        text.parse().map_err(serde::de::Error::custom)
    }
}

/// A table's name in which `*` stands for any run of characters, within the schema or the table.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct TablePattern {
    schema: Glob,
    table: Glob,
    exact: Option<TableName>,
}

impl TablePattern {
    fn new(schema: Glob, table: Glob) -> Self {
        let names = schema.exact().zip(table.exact());
        let exact = names.map(|(schema, table)| TableName::new(schema, table));
        Self {
            schema,
            table,
            exact,
        }
    }

    /// The one table that is meant, if there is no `*`.
    pub(crate) fn exact(&self) -> Option<&TableName> {
        self.exact.as_ref()
    }

    pub(super) fn exact_schema(&self) -> Option<&str> {
        self.schema.exact()
    }

    pub(crate) fn matches(&self, name: &TableName) -> bool {
        self.schema.matches(&name.schema) && self.table.matches(&name.table)
    }

    /// As [`TableName::in_default_schema`].
    pub(crate) fn in_default_schema(&self, default_schema: Option<&str>) -> Self {
        self.moved(DEFAULT_SCHEMA, default_schema)
    }

    pub(super) fn moved(&self, from: &str, to: Option<&str>) -> Self {
        match to {
            Some(to) if self.schema.exact() == Some(from) => {
                Self::new(Glob(vec![to.to_owned()]), self.table.clone())
            }
            _ => self.clone(),
        }
    }

    /// The literal pieces around the stars of the schema, and around those of the table.
    pub(crate) fn pieces(&self) -> [&[String]; 2] {
        [&self.schema.0, &self.table.0]
    }

    /// Whether some name matches both patterns.
    pub(super) fn overlaps(&self, other: &Self) -> bool {
        self.schema.overlaps(&other.schema) && self.table.overlaps(&other.table)
    }
}

impl From<&TableName> for TablePattern {
    fn from(name: &TableName) -> Self {
        let exactly = |part: &String| Glob(vec![part.clone()]);
        Self::new(exactly(&name.schema), exactly(&name.table))
    }
}

impl Serialize for TablePattern {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for TablePattern {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        text.parse().map_err(serde::de::Error::custom)
    }
}

impl FromStr for TablePattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut parts = dotted(text)?;
        if parts.len() == 1 {
            parts.insert(0, Glob(vec![DEFAULT_SCHEMA.to_owned()]));
        }
        let too_many = |_| not_a_name(text, "it has more parts than schema.table");
        let [schema, table] = parts.try_into().map_err(too_many)?;
        Ok(Self::new(schema, table))
    }
}

impl fmt::Display for TablePattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{}.{}", self.schema.typed(), self.table.typed()))
    }
}

/// A column, by its exact name in the catalog.
#[derive(Clone)]
pub(crate) struct ColumnName(pub(crate) String);

impl FromStr for ColumnName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let name = match dotted(text)?.as_slice() {
            [only] => only.exact().map(str::to_owned),
            _ => None,
        };
        name.map(Self)
            .ok_or_else(|| not_a_name(text, "a column is named without `.` or `*`"))
    }
}

/// Any number of exact names, with dots between.
pub(super) struct NamePath(pub(super) Vec<String>);

impl FromStr for NamePath {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let exact = |part: &Glob| part.exact().map(str::to_owned);
        let names = Option::from_iter(dotted(text)?.iter().map(exact));
        names
            .map(Self)
            .ok_or_else(|| not_a_name(text, "each table is named without `*`"))
    }
}

/// A name as a user would type it in the configuration: in quotes only where it needs them.
pub(crate) fn ident(name: &str) -> String {
    let plain = name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| is_bare(c) && !c.is_uppercase());
    if plain {
        name.to_owned()
    } else {
        format!("\"{}\"", name.replace('"', "\"\""))
    }
}

fn is_bare(c: char) -> bool {
    c.is_alphanumeric() || c == '_' || c == '$'
}

/// The literal pieces before, between and after the stars of one name. There is at least one.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Glob(Vec<String>);

impl Glob {
    fn exact(&self) -> Option<&str> {
        (self.0.len() == 1).then(|| self.first())
    }

    fn first(&self) -> &str {
        self.0.first().map_or("", String::as_str)
    }

    fn last(&self) -> &str {
        self.0.last().map_or("", String::as_str)
    }

    fn matches(&self, name: &str) -> bool {
        let [first, middle @ .., last] = self.0.as_slice() else {
            return self.first() == name;
        };
        let inner = name
            .strip_prefix(first)
            .and_then(|it| it.strip_suffix(last));
        let skip = |rest, piece| Some(str::split_once(rest, piece)?.1);
        inner.is_some_and(|inner| middle.iter().try_fold(inner, skip).is_some())
    }

    fn overlaps(&self, other: &Self) -> bool {
        match (self.exact(), other.exact()) {
            (Some(name), _) => other.matches(name),
            (_, Some(name)) => self.matches(name),
            // Each one's stars can take up the other's middle, so only the ends can disagree.
            (None, None) => {
                (self.first().starts_with(other.first()) || other.first().starts_with(self.first()))
                    && (self.last().ends_with(other.last()) || other.last().ends_with(self.last()))
            }
        }
    }

    fn typed(&self) -> String {
        let mut pieces = self.0.clone();
        for piece in pieces.iter_mut().filter(|piece| !piece.is_empty()) {
            *piece = ident(piece);
        }
        pieces.join("*")
    }
}

/// Splits `text` at the dots outside quotes.
fn dotted(text: &str) -> Result<Vec<Glob>, String> {
    let mut parts = Vec::new();
    let mut rest = text;
    loop {
        let (part, after) = glob(rest.trim_start()).map_err(|cause| not_a_name(text, cause))?;
        parts.push(part);
        let after = after.trim_start();
        match after.strip_prefix('.') {
            Some(next) => rest = next,
            None if after.is_empty() => return Ok(parts),
            None => return Err(not_a_name(text, NEEDS_QUOTES)),
        }
    }
}

const NEEDS_QUOTES: &str = "it has a space, a sign or a leading digit outside double quotes";

/// Reads one name from the start of `text`, and returns what follows it.
fn glob(text: &str) -> Result<(Glob, &str), &'static str> {
    if text.starts_with(|c: char| !(is_bare(c) || "\"*.".contains(c)) || c.is_ascii_digit()) {
        return Err(NEEDS_QUOTES);
    }
    let mut pieces = Vec::new();
    let mut rest = text;
    loop {
        let (piece, after) = match rest.strip_prefix('"') {
            Some(inside) => quoted(inside)?,
            None => {
                let (bare, after) = rest.split_at(rest.find(|c| !is_bare(c)).unwrap_or(rest.len()));
                (bare.to_ascii_lowercase(), after)
            }
        };
        pieces.push(piece);
        match after.strip_prefix('*') {
            Some(next) => rest = next,
            None if pieces == [""] => return Err("a part of it is empty"),
            None => return Ok((Glob(pieces), after)),
        }
    }
}

/// Reads up to the closing quote. A doubled quote stands for one.
fn quoted(mut rest: &str) -> Result<(String, &str), &'static str> {
    let mut name = String::new();
    loop {
        let (inside, after) = rest.split_once('"').ok_or("a double quote is not closed")?;
        if inside.contains('\0') {
            return Err("it holds a NUL character");
        }
        name.push_str(inside);
        match after.strip_prefix('"') {
            Some(next) => rest = next,
            None => return Ok((name, after)),
        }
        name.push('"');
    }
}

fn not_a_name(text: &str, cause: &str) -> String {
    format!(
        "{text:?} is not a name: {cause}; write it as in SQL, such as 'orders' or '\"Odd Name\"'"
    )
}
