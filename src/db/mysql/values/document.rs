//! A document of MySQL's `json`, whose text hides that a string is a date, a time or bytes, and
//! that a number is a decimal. Pure.
//!
//! Invariant: a document's original lists the strings that are none, as in `json 0,2`. Strings are
//! counted from 0, depth first, with members in the order of their names' bytes. What kind of value
//! each is shows in its text.

use std::collections::{BTreeMap, HashSet};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::value::RawValue;

use crate::db::mysql::quote::{bytes_literal, joined, list, literal};
use crate::db::text::without_trailing_zeros;

const TAG: &str = "json ";
/// MySQL refuses deeper documents.
const MOST_LEVELS: usize = 101;
/// Of the types that the server shows in Base64, SQL can make only this one.
const BYTES: &str = "base64:type15:";

enum Node<'a> {
    Object(BTreeMap<String, Node<'a>>),
    Array(Vec<Node<'a>>),
    /// With its number among the strings.
    String(usize, String),
    /// A number, a truth value or `null`.
    Other(&'a str),
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum DocumentStep {
    Member(String),
    Item(usize),
}

impl<'a> Node<'a> {
    fn parse(text: &'a str) -> Option<Self> {
        Self::of(serde_json::from_str(text).ok()?, MOST_LEVELS, &mut 0)
    }

    fn of(value: &'a RawValue, levels: usize, strings: &mut usize) -> Option<Self> {
        let text = value.get();
        let levels = levels.checked_sub(1)?;
        Some(match text.as_bytes().first()? {
            b'{' => {
                let members: BTreeMap<String, &RawValue> = serde_json::from_str(text).ok()?;
                let member = |(name, value)| Some((name, Self::of(value, levels, strings)?));
                Self::Object(members.into_iter().map(member).collect::<Option<_>>()?)
            }
            b'[' => {
                let items: Vec<&RawValue> = serde_json::from_str(text).ok()?;
                Self::Array(
                    items
                        .into_iter()
                        .map(|item| Self::of(item, levels, strings))
                        .collect::<Option<_>>()?,
                )
            }
            b'"' => {
                *strings += 1;
                Self::String(*strings - 1, serde_json::from_str(text).ok()?)
            }
            _ => Self::Other(text),
        })
    }

    /// `visit` gets each string's path, number and text.
    fn each_string(
        &self,
        path: &mut Vec<DocumentStep>,
        visit: &mut dyn FnMut(&[DocumentStep], usize, &str),
    ) {
        let children: Vec<_> = match self {
            Self::Object(members) => members
                .iter()
                .map(|(name, node)| (DocumentStep::Member(name.clone()), node))
                .collect(),
            Self::Array(items) => items
                .iter()
                .enumerate()
                .map(|(place, node)| (DocumentStep::Item(place), node))
                .collect(),
            Self::String(number, text) => return visit(path, *number, text),
            Self::Other(_) => return,
        };
        for (step, child) in children {
            path.push(step);
            child.each_string(path, visit);
            path.pop();
        }
    }

    /// The numbers of the strings that pass the test.
    fn strings(&self, is_wanted: impl Fn(&[DocumentStep], usize, &str) -> bool) -> Vec<usize> {
        let mut numbers = Vec::new();
        self.each_string(&mut Vec::new(), &mut |path, number, text| {
            if is_wanted(path, number, text) {
                numbers.push(number);
            }
        });
        numbers
    }

    /// The server's parser would make a double of it, and might miss its last digit.
    fn has_fraction(&self) -> bool {
        match self {
            Self::Object(members) => members.values().any(Self::has_fraction),
            Self::Array(items) => items.iter().any(Self::has_fraction),
            Self::String(..) => false,
            Self::Other(text) => is_number(text) && text.parse::<i64>().is_err(),
        }
    }

    fn in_sql(&self, typed: &[usize]) -> String {
        match self {
            Self::Object(members) => {
                let member = |(name, node): (&String, &Self)| {
                    format!("{}, {}", literal(name), node.in_sql(typed))
                };
                format!("JSON_OBJECT({})", list(members.iter().map(member)))
            }
            Self::Array(items) => format!(
                "JSON_ARRAY({})",
                list(items.iter().map(|item| item.in_sql(typed)))
            ),
            Self::String(number, text) => {
                let typed = typed
                    .binary_search(number)
                    .ok()
                    .and_then(|_| typed_in_sql(text));
                typed.unwrap_or_else(|| literal(text))
            }
            Self::Other(text) if is_number(text) => number(text),
            Self::Other(text) => format!("CAST('{text}' AS JSON)"),
        }
    }

    fn normalized(&self, number: fn(&str) -> String) -> String {
        match self {
            Self::Object(members) => {
                let members = members
                    .iter()
                    .map(|(name, node)| literal(name) + &node.normalized(number));
                format!("{{{}}}", joined(members, ","))
            }
            Self::Array(items) => format!(
                "[{}]",
                joined(items.iter().map(|item| item.normalized(number)), ",")
            ),
            Self::String(_, text) => literal(text),
            Self::Other(text) => number(text),
        }
    }
}

fn is_number(text: &str) -> bool {
    text.ends_with(|last: char| last.is_ascii_digit())
}

/// `None` for an integer, and for a decimal: a fraction that no double is written as.
fn as_double(text: &str) -> Option<f64> {
    let double = text
        .parse::<f64>()
        .ok()
        .filter(|double| double.is_finite())?;
    let shortest = double.to_string();
    let is_shortest = text.contains('.') && (text == shortest || text == shortest + ".0");
    (is_shortest || text.contains(['e', 'E'])).then_some(double)
}

/// As SQL, and the same for every spelling of a double. No integer or decimal is a negative zero.
fn number(text: &str) -> String {
    match as_double(text) {
        Some(double) => format!("{double:e}"),
        None if without_trailing_zeros(text) == "0" => text.replace('-', ""),
        None => text.to_owned(),
    }
}

/// `None` if SQL cannot make such a value.
fn typed_in_sql(text: &str) -> Option<String> {
    if let Some(encoded) = text.strip_prefix(BYTES) {
        return Some(bytes_literal(
            &BASE64_STANDARD.decode(encoded.replace('\n', "")).ok()?,
        ));
    }
    let kind = match (text.contains(' '), text.contains(':')) {
        _ if text.starts_with("base64:") => return None,
        (true, _) => "DATETIME(6)",
        (false, true) => "TIME(6)",
        (false, false) => "DATE",
    };
    Some(format!("CAST({} AS {kind})", literal(text)))
}

/// The SQL for the paths of a document's true strings, in JSON.
pub(super) fn paths_of_strings(value: &str) -> String {
    format!("COALESCE(JSON_SEARCH({value}, 'all', '%'), JSON_ARRAY())")
}

/// As in `$.a."b c"[0]`.
fn parse_path(path: &str) -> Option<Vec<DocumentStep>> {
    let mut steps = Vec::new();
    let mut rest = path.strip_prefix('$')?;
    while !rest.is_empty() {
        let length = if let Some(item) = rest.strip_prefix('[') {
            let (place, _) = item.split_once(']')?;
            steps.push(DocumentStep::Item(place.parse().ok()?));
            place.len() + 2
        } else if rest.starts_with(".\"") {
            let mut names = serde_json::Deserializer::from_str(&rest[1..]).into_iter();
            steps.push(DocumentStep::Member(names.next()?.ok()?));
            names.byte_offset() + 1
        } else {
            let name = rest.strip_prefix('.')?.split(['.', '[']).next()?;
            steps.push(DocumentStep::Member(name.to_owned()));
            name.len() + 1
        };
        rest = &rest[length..];
    }
    Some(steps)
}

/// `paths` is what [`paths_of_strings`] gave. `None` if every string is one.
pub(super) fn original(text: &str, paths: &str) -> Option<String> {
    let only_path = || serde_json::from_str(paths).map(|path| vec![path]);
    let paths: Vec<String> = serde_json::from_str(paths).or_else(|_| only_path()).ok()?;
    let paths: HashSet<_> = paths.iter().filter_map(|path| parse_path(path)).collect();
    listing(&Node::parse(text)?.strings(|path, _, _| !paths.contains(path)))
}

fn listing(typed: &[usize]) -> Option<String> {
    (!typed.is_empty()).then(|| format!("{TAG}{}", joined(typed.iter().map(usize::to_string), ",")))
}

fn listed(original: &str) -> Vec<usize> {
    original
        .trim_start_matches(TAG)
        .split(',')
        .filter_map(|number| number.parse().ok())
        .collect()
}

pub(crate) fn is_original(original: &str) -> bool {
    original.starts_with(TAG)
}

/// The original without the values that SQL cannot make, which are written as strings.
pub(crate) fn writable(original: &str, text: &str) -> Option<String> {
    let typed = listed(original);
    let is_writable = |_: &[DocumentStep], number, text: &str| {
        typed.binary_search(&number).is_ok() && typed_in_sql(text).is_some()
    };
    listing(&Node::parse(text)?.strings(is_writable))
}

/// What is no document is left for the server to refuse.
pub(super) fn in_sql(original: Option<&str>, text: &str) -> String {
    match Node::parse(text) {
        // The cast would take a string for a document's text.
        Some(Node::String(_, string)) if original.is_none() || typed_in_sql(&string).is_none() => {
            literal(text)
        }
        Some(document) if original.is_some() || document.has_fraction() => {
            format!(
                "CAST({} AS JSON)",
                document.in_sql(&listed(original.unwrap_or_default()))
            )
        }
        _ => literal(text),
    }
}

/// MySQL may lay a document out anew, but must not round a number.
pub(crate) fn normalized(text: &str) -> Option<String> {
    Node::parse(text).map(|document| document.normalized(number))
}

/// Whether the server may hold the two equal, as it does `1` and `1.0`.
pub(crate) fn may_be_equal(first: &str, second: &str) -> bool {
    let magnitude = |text: &str| {
        text.parse::<f64>()
            .map_or_else(|_| text.to_owned(), |number| number.abs().to_string())
    };
    let [first, second] = [first, second]
        .map(|text| Node::parse(text).map(|document| document.normalized(magnitude)));
    first == second
}
