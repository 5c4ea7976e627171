//! One table's route, for the rows of one mapping: their URLs and bodies. Pure.
//!
//! Invariant: a row's values fill only their own places in the route's path. A URL that would be
//! read otherwise than it was written is never made.

use std::rc::Rc;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::{Method, Url};
use serde_json::json;

use crate::config::{Endpoint, Piece, RouteConfig, Upsert, ident};
use crate::error::{Kind, Result, some_of};
use crate::event::layout::Layout;
use crate::event::wire::JsonType;
use crate::target::{EventRow, Refusal, TableMapping};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');

pub(super) struct Route {
    pub(super) upsert: Upsert<Path>,
    pub(super) delete: Option<Path>,
    pub(super) get: Option<Path>,
    members: Vec<Member>,
}

struct Member {
    /// The name in quotes, and a colon.
    label: String,
    place: usize,
    form: JsonType,
}

pub(super) struct Path {
    pub(super) method: Method,
    pub(super) shown: Rc<str>,
    parts: Vec<Part>,
}

enum Part {
    Text(String),
    /// `found` is `None` for a column that came after this mapping.
    Column {
        name: String,
        found: Option<Found>,
    },
}

struct Found {
    is_in_key: bool,
    place: usize,
    form: JsonType,
}

/// A name is exact, or else in any letter case.
fn position(layout: &Layout, name: &str) -> Option<usize> {
    let is_alike = |column: &str| column.eq_ignore_ascii_case(name);
    let alike = || layout.fields.iter().position(|it| is_alike(&it.column));
    layout.position(name).or_else(alike)
}

impl Route {
    /// The rows of an earlier mapping go without the fields that it lacks.
    pub(super) fn new(config: &RouteConfig, mapping: &TableMapping) -> Self {
        let path = |endpoint: &Endpoint| Path::new(endpoint, mapping);
        let all = || {
            mapping
                .row
                .fields
                .iter()
                .map(|it| (it.column.clone(), it.column.clone()))
        };
        let member = |(column, name): (String, String)| {
            let place = position(&mapping.row, &column)?;
            Some(Member {
                label: format!("{}:", json!(name)),
                place,
                form: JsonType::of(&mapping.row.fields[place].avro),
            })
        };
        let fields = config.fields.clone().unwrap_or_else(|| all().collect());
        let mut members = Vec::from_iter(fields.into_iter().filter_map(member));
        members.sort_by_key(|member| member.place);
        Self {
            upsert: match &config.upsert {
                Upsert::One(upsert) => Upsert::One(path(upsert)),
                Upsert::Apart { create, update } => Upsert::Apart {
                    create: path(create),
                    update: path(update),
                },
            },
            delete: config.delete.as_ref().map(path),
            get: config.get.as_ref().map(path),
            members,
        }
    }

    /// Fails if the route names a column that the table's latest mapping lacks.
    pub(super) fn check(config: &RouteConfig, mapping: &TableMapping) -> Result<()> {
        let route = Self::new(config, mapping);
        let mut paths = Vec::from_iter(route.delete.iter().chain(&route.get));
        match &route.upsert {
            Upsert::One(upsert) => paths.push(upsert),
            Upsert::Apart { create, update } => paths.extend([create, update]),
        }
        let in_paths = paths.iter().flat_map(|path| path.columns());
        let in_paths = in_paths
            .filter(|(_, found)| found.is_none())
            .map(|(name, _)| name);
        let in_fields = config.fields.iter().flatten().map(|(column, _)| column);
        let in_fields = in_fields.filter(|column| position(&mapping.row, column).is_none());
        let Some(unknown) = in_paths.chain(in_fields).next() else {
            return Ok(());
        };
        let columns = Vec::from_iter(mapping.row.fields.iter().map(|it| it.column.as_str()));
        Err(Kind::Config.error(format!(
            "the [[route]] of {} names the column {}, which is not published; correct it to one of: {}",
            mapping.source,
            ident(unknown),
            some_of(&columns)
        )))
    }

    /// The path that tells the row from all others, if the route has one.
    pub(super) fn address(&self) -> &Path {
        match (&self.delete, &self.upsert) {
            (Some(path), _) | (None, Upsert::One(path) | Upsert::Apart { update: path, .. }) => {
                path
            }
        }
    }

    /// The row as flat JSON. NULL is always written, since a member that is left out of a PATCH keeps
    /// its value. `None` if the row is malformed.
    pub(super) fn body(&self, mapping: &TableMapping, image: &[u8]) -> Option<Vec<u8>> {
        let values = Vec::from_iter(mapping.row.values(image));
        let mut body = Vec::with_capacity(2 * image.len() + 16 * self.members.len());
        body.push(b'{');
        for Member { label, place, form } in &self.members {
            body.extend_from_slice(label.as_bytes());
            match *values.get(*place)? {
                Some(mut value) => form.put(&mut body, &mut value)?,
                None => body.extend_from_slice(b"null"),
            }
            body.push(b',');
        }
        body.pop_if(|last| *last == b',');
        body.push(b'}');
        Some(body)
    }
}

impl Path {
    fn new(endpoint: &Endpoint, mapping: &TableMapping) -> Self {
        let find = |name: &str, is_in_key: bool| {
            let layout = if is_in_key {
                &mapping.key
            } else {
                &mapping.row
            };
            let place = position(layout, name)?;
            let form = JsonType::of(&layout.fields[place].avro);
            Some(Found {
                is_in_key,
                place,
                form,
            })
        };
        let part = |piece: &Piece| match piece {
            Piece::Text(text) => Part::Text(text.clone()),
            Piece::Column(name) => Part::Column {
                name: name.clone(),
                found: find(name, false).or_else(|| find(name, true)),
            },
        };
        Self {
            method: endpoint.method.clone(),
            shown: endpoint.shown.as_str().into(),
            parts: endpoint.pieces.iter().map(part).collect(),
        }
    }

    fn columns(&self) -> impl Iterator<Item = (&String, &Option<Found>)> {
        self.parts.iter().filter_map(|part| match part {
            Part::Text(_) => None,
            Part::Column { name, found } => Some((name, found)),
        })
    }

    pub(super) fn names_a_row(&self) -> bool {
        self.columns().next().is_some()
    }

    pub(super) fn has_only_key(&self, mapping: &TableMapping) -> bool {
        self.columns()
            .all(|(name, _)| position(&mapping.key, name).is_some())
    }

    pub(super) fn has_whole_key(&self, mapping: &TableMapping) -> bool {
        let is_named = |place| {
            self.columns()
                .any(|(name, _)| position(&mapping.key, name) == Some(place))
        };
        (0..mapping.key.fields.len()).all(is_named)
    }

    /// The path goes on from that of `base`, and both queries count.
    pub(super) fn url(
        &self,
        base: &Url,
        mapping: &TableMapping,
        row: EventRow,
    ) -> Result<Url, Refusal> {
        let mut written = base.path().trim_end_matches('/').to_owned();
        for part in &self.parts {
            match part {
                Part::Text(text) => written += text,
                Part::Column { name, found } => {
                    let value = found.as_ref().and_then(|it| it.text(mapping, row));
                    let value = value.filter(|it| !it.is_empty()).ok_or_else(|| {
                        self.unfit(&format!(
                            "column {} is NULL, empty or not in the event",
                            ident(name)
                        ))
                    })?;
                    written.extend(utf8_percent_encode(&value, ESCAPED));
                }
            }
        }
        let (path, query) = written.split_once('?').unzip();
        let path = path.unwrap_or(&written);
        let mut url = base.clone();
        url.set_path(path);
        if url.path() != path {
            return Err(self.unfit("a value is `.` or `..`"));
        }
        if let Some(query) = query {
            let queries = Vec::from_iter(base.query().into_iter().chain([query]));
            url.set_query(Some(&queries.join("&")));
        }
        Ok(url)
    }

    fn unfit(&self, cause: &str) -> Refusal {
        Refusal::because(format!(
            "{} cannot name the row, because {cause}",
            self.shown
        ))
        .with_remedy("or give the route another path")
    }
}

impl Found {
    /// The value as it is in JSON, without quotes.
    fn text(&self, mapping: &TableMapping, row: EventRow) -> Option<String> {
        let (layout, datum) = if self.is_in_key {
            (&mapping.key, row.key)
        } else {
            (&mapping.row, row.image)
        };
        let mut json = Vec::new();
        self.form
            .put(&mut json, &mut layout.values(datum).nth(self.place)??)?;
        if json.starts_with(b"\"") {
            serde_json::from_slice(&json).ok()
        } else {
            String::from_utf8(json).ok()
        }
    }
}
