//! `[[route]]`: the requests that write one table to an existing API. The comments on the section's
//! fields are what editors show.
//!
//! Invariant: a path begins with `/`, and holds only what a URL keeps as it is.

use std::collections::{BTreeMap, BTreeSet};
use std::str::FromStr;

use reqwest::Method;
use schemars::JsonSchema;
use serde::Deserialize;

use super::TableName;
use super::error::{Problem, refuse_if};
use super::values::Parsed;

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct RouteConfig {
    pub(crate) table: TableName,
    pub(crate) upsert: Upsert<Endpoint>,
    /// `None` if deleted rows are to stay.
    pub(crate) delete: Option<Endpoint>,
    pub(crate) get: Option<Endpoint>,
    /// Each column that is sent, with its name in the body. `None` sends all.
    pub(crate) fields: Option<Vec<(String, String)>>,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Upsert<T> {
    One(T),
    Apart { create: T, update: T },
}

/// A method and a path, such as `PUT /orders/{id}`.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Endpoint {
    pub(crate) method: Method,
    pub(crate) pieces: Vec<Piece>,
    /// Without the query, which may hold a token.
    pub(crate) shown: String,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Piece {
    Text(String),
    Column(String),
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename = "Route")]
pub(super) struct RouteSection {
    /// The table, by its name in the source.
    table: Parsed<TableName>,
    /// The request that creates or replaces a row, such as "PUT /orders/{id}".
    upsert: Option<Parsed<Endpoint>>,
    /// With `update`, in place of `upsert`: the request that creates a row, such as "POST /orders".
    create: Option<Parsed<Endpoint>>,
    /// The request that changes a row, such as "PATCH /orders/{id}".
    update: Option<Parsed<Endpoint>>,
    /// The request that deletes a row, such as "DELETE /orders/{id}"; or "skip".
    delete: Parsed<EndpointOrSkip>,
    /// The request with which `verify --target` reads a row, such as "GET /orders/{id}".
    get: Option<Parsed<Endpoint>>,
    /// The columns to send, as a list, or with their names in the body, as in { total = "amount" }.
    /// Default: all.
    fields: Option<Fields>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
#[serde(expecting = "expected a list of columns, or their names as in { total = \"amount\" }")]
enum Fields {
    Chosen(Vec<String>),
    Renamed(BTreeMap<String, String>),
}

struct EndpointOrSkip(Option<Endpoint>);

impl RouteSection {
    pub(super) fn into_config(self) -> Result<RouteConfig, Problem> {
        let [upsert, create, update, get] =
            [self.upsert, self.create, self.update, self.get].map(|it| it.map(|it| it.0));
        let Parsed(EndpointOrSkip(delete)) = self.delete;
        let writes = [
            ("upsert", &upsert),
            ("create", &create),
            ("update", &update),
            ("delete", &delete),
        ];
        for (key, endpoint) in writes {
            let reads = endpoint.iter().any(|it| it.method == Method::GET);
            refuse_if(reads, key, "cannot be a GET, which writes nothing")?;
        }
        let writes = get.iter().any(|it| it.method != Method::GET);
        refuse_if(writes, "get", "must be a GET, as in \"GET /orders/{id}\"")?;
        for (key, endpoint) in [("delete", &delete), ("get", &get)] {
            let is_column = |piece: &Piece| matches!(piece, Piece::Column(_));
            let names_no_row = endpoint.iter().any(|it| !it.pieces.iter().any(is_column));
            refuse_if(
                names_no_row,
                key,
                "names no row; put its key in the path, as in /orders/{id}",
            )?;
        }
        let upsert = match (upsert, create, update) {
            (Some(upsert), None, None) => Upsert::One(upsert),
            (None, Some(create), Some(update)) => Upsert::Apart { create, update },
            _ => {
                return Err(Problem::new(
                    "needs either `upsert`, or both `create` and `update`",
                ));
            }
        };
        let fields = self.fields.map(|fields| match fields {
            Fields::Chosen(columns) => {
                Vec::from_iter(columns.into_iter().map(|it| (it.clone(), it)))
            }
            Fields::Renamed(names) => Vec::from_iter(names),
        });
        if let Some(fields) = &fields {
            let names = BTreeSet::from_iter(fields.iter().map(|(_, name)| name));
            refuse_if(
                fields.is_empty(),
                "fields",
                "is empty; name columns, or remove it",
            )?;
            refuse_if(
                names.len() < fields.len(),
                "fields",
                "has one name twice; keep one",
            )?;
        }
        Ok(RouteConfig {
            table: self.table.0,
            upsert,
            delete,
            get,
            fields,
        })
    }
}

pub(super) fn check_apart(routes: &[RouteConfig]) -> Result<(), Problem> {
    let mut tables = BTreeSet::new();
    for (index, route) in routes.iter().enumerate() {
        let cause = format!("{} has a route already; keep one", route.table);
        refuse_if(!tables.insert(&route.table), "table", &cause)
            .map_err(|it| it.in_list("route", index))?;
    }
    Ok(())
}

impl FromStr for EndpointOrSkip {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text.trim().eq_ignore_ascii_case("skip") {
            return Ok(Self(None));
        }
        text.parse().map(Some).map(Self)
    }
}

impl FromStr for Endpoint {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let form = "expected GET, POST, PUT, PATCH or DELETE, and a path that begins with `/`, \
                    as in \"PUT /orders/{id}\"";
        let (method, path) = text.trim().split_once(char::is_whitespace).ok_or(form)?;
        let methods = [
            Method::GET,
            Method::POST,
            Method::PUT,
            Method::PATCH,
            Method::DELETE,
        ];
        let is_named = |it: &Method| it.as_str().eq_ignore_ascii_case(method);
        let method = methods.into_iter().find(is_named).ok_or(form)?;
        let path = Some(path.trim())
            .filter(|it| it.starts_with('/'))
            .ok_or(form)?;
        let before_query = path.split('?').next().unwrap_or_default();
        if before_query.split('/').any(|it| it == "." || it == "..") {
            return Err("has `.` or `..` in its path; write the path from the target's URL on");
        }
        let mut pieces = Vec::new();
        let mut rest = path;
        while !rest.is_empty() {
            let (text, column) = rest.split_at(rest.find('{').unwrap_or(rest.len()));
            let is_kept =
                |c: char| c.is_ascii_alphanumeric() || "-._~!$&'()*+,;=:@/?%[]".contains(c);
            if !text.chars().all(is_kept) {
                return Err("has a character that a URL cannot hold; write it as %XX");
            }
            pieces.push(Piece::Text(text.to_owned()));
            let Some(column) = column.strip_prefix('{') else {
                break;
            };
            let closed = column.split_once('}').filter(|(name, _)| !name.is_empty());
            let (name, after) = closed.ok_or("has a `{` without a column and its `}`")?;
            pieces.push(Piece::Column(name.to_owned()));
            rest = after;
        }
        Ok(Self {
            shown: format!("{method} {before_query}"),
            method,
            pieces,
        })
    }
}
