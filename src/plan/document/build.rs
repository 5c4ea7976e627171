//! Gives a document's members their readers and records, and the document its table. Pure.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::{Value, json};

use super::joins::Outline;
use super::{Document, End, Likeness, Member, Nested, Search, bare_entry};
use crate::config::{DocumentConfig, Method, Sweep, ident};
use crate::error::{Kind, Result};
use crate::event::ignored::IgnoredWithin;
use crate::event::layout::Layout;
use crate::event::row::Identity;
use crate::event::{names, schema};
use crate::plan::assemble::Assembler;
use crate::plan::column::{AvroType, Column, Conversion};
use crate::plan::draft::Draft;
use crate::plan::equality::is_exact_between;
use crate::plan::table::RowFormat;
use crate::plan::{Plan, Table};

/// Where the members' methods miss no write, a read of all documents is only a safeguard.
const TIME_BETWEEN_SAFEGUARDS: Duration = Duration::from_secs(24 * 3600);

/// The document's table, and a warning for each thing that makes it dear.
pub(super) fn document(
    assembler: &Assembler,
    drafts: &[Draft],
    plan: &Plan,
    config: &DocumentConfig,
    outline: &Outline,
) -> Result<(Table, BTreeSet<String>)> {
    let mut builder = Builder {
        assembler,
        drafts,
        plan,
        facts: Vec::new(),
        members: Vec::new(),
        warnings: BTreeSet::new(),
        is_blind: false,
    };
    let namespace = assembler.namespace(&config.name);
    let (root, row) = builder.member(outline, &namespace)?;
    let mut entry = bare_entry(config);
    entry.settings.topic = config.topic.clone();
    entry.settings.method = method(&builder.members);
    entry.settings.deletes = root.reader.settings().deletes;
    entry.settings.max_deletes = root.reader.settings().max_deletes;
    entry.needs.settings = builder.facts;
    let mut table = assembler.with_row(&Draft::bare(&config.name, &entry), row)?;
    let is_blind = builder.is_blind;
    table.document = Some(Document { root, is_blind }.into());
    Ok((table, builder.warnings))
}

/// A document may show a write that a member's method has missed, and that is undone before the
/// member's sweep. So it is swept too, and no more often than any member allows.
fn method(members: &[&Table]) -> Method {
    let laziness = |sweep: &Sweep| match sweep {
        Sweep::Auto => Duration::ZERO,
        Sweep::Every(period) => *period,
        Sweep::Never => Duration::MAX,
    };
    let needs = || members.iter().map(|it| &it.entry.needs);
    let (sweep, least_time) = match needs().flat_map(|it| it.late_writes).max_by_key(laziness) {
        _ if needs().any(|it| it.never_sweeps) => (Sweep::Never, Duration::ZERO),
        Some(sweep) => (sweep, Duration::ZERO),
        None => (Sweep::Auto, TIME_BETWEEN_SAFEGUARDS),
    };
    Method::Document { sweep, least_time }
}

struct Builder<'a> {
    assembler: &'a Assembler<'a>,
    drafts: &'a [Draft<'a>],
    plan: &'a Plan,
    /// All that decides the documents, besides their schemas and their members' rows.
    facts: Vec<Value>,
    members: Vec<&'a Table>,
    warnings: BTreeSet<String>,
    is_blind: bool,
}

/// A reader's columns, while they are being chosen.
#[derive(Default)]
struct Selection(Vec<Column>);

impl Selection {
    fn field(&mut self, column: Column) -> usize {
        let known = self.0.iter().position(|it| it.is_like(&column));
        known.unwrap_or_else(|| {
            self.0.push(column);
            self.0.len() - 1
        })
    }
}

impl<'a> Builder<'a> {
    /// The member, and the format of its rows in the document.
    fn member(&mut self, outline: &Outline, namespace: &str) -> Result<(Member, RowFormat)> {
        let name = &outline.config.table;
        let draft = self.drafts.iter().find(|it| it.name == name);
        let (Some(draft), Some(position)) = (draft, self.plan.position(name)) else {
            return Err(Kind::Config.error(format!("{name} cannot be published")));
        };
        let table = &self.plan.tables[position];
        let is_root = self.members.is_empty();
        self.members.push(table);

        let mut selection = Selection::default();
        let shown = shown_columns(table, outline, is_root)?;
        let embedded = Vec::from_iter(shown.iter().map(|it| selection.field(it.clone())));
        let order = Vec::from_iter(table.key_columns().map(|it| selection.field(it.clone())));
        let mut joined = |columns: &[String]| -> Result<Vec<usize>> {
            let field = |column: &String| {
                let attribute = draft.attribute(column, "include")?;
                Ok(selection.field(self.assembler.exact_column(draft, attribute)))
            };
            columns.iter().map(field).collect()
        };
        let link = if is_root {
            order.clone()
        } else {
            joined(&outline.join.own)?
        };
        let outer_fields = outline.nested.iter().map(|it| joined(&it.join.outer));
        let outer_fields: Vec<_> = Result::from_iter(outer_fields)?;
        let mut key = link.clone();
        key.extend(order.iter().filter(|field| !link.contains(field)));
        let row = RowFormat::new(selection.0, Identity::Columns(key));
        let reader = self.assembler.with_row(draft, row)?;
        self.note_what_events_hide(table, outline, is_root);

        let mut row = shown_row(table, shown);
        let mut nested = Vec::new();
        for (inner, outer) in outline.nested.iter().zip(outer_fields) {
            let field = &inner.config.field;
            if row.columns.iter().any(|it| it.name == *field) {
                return Err(Kind::Config.error(format!(
                    "{name} has a column {} already; give the included table another name with \
                     `as`",
                    ident(field)
                )));
            }
            let namespace = format!("{namespace}.{}", names::avro(field));
            let (member, inner_row) = self.member(inner, &namespace)?;
            let record = self.assembler.record(&namespace, &inner_row);
            if !inner_row.ignored.is_empty() || !inner_row.ignored_within.is_empty() {
                row.ignored_within.push(IgnoredWithin {
                    field: row.columns.len(),
                    layout: member.record.clone(),
                    ignored: inner_row.ignored,
                    within: inner_row.ignored_within,
                });
            }
            row.columns.push(nested_column(inner, record));
            nested.push(self.join(&reader, outer, member, inner.join.is_many));
        }
        let record = self.assembler.record(namespace, &row).to_string();
        let member = Member {
            record: Layout::of_row(&record).unwrap_or_default(),
            link: End::new(&reader, link),
            reader,
            embedded,
            order,
            nested,
        };
        Ok((member, row))
    }

    fn join(
        &mut self,
        reader: &Table,
        outer: Vec<usize>,
        mut member: Member,
        is_many: bool,
    ) -> Nested {
        let mut outer = End::new(reader, outer);
        let is_keyless = member.order.is_empty();
        let mut ends = [(&member.reader, &mut member.link), (reader, &mut outer)];
        if !is_many {
            ends.reverse();
        }
        let [(detail, from), (header, to)] = ends;
        let pairs = || from.fields.iter().copied().zip(to.fields.iter().copied());
        let types = || {
            let data_type =
                |table: &Table, field: usize| table.row.columns[field].data_type.clone();
            pairs().map(move |(from, to)| [data_type(detail, from), data_type(header, to)])
        };
        let names = |table: &Table, end: &End| json!([table.label, end.columns()]);
        let signatures = Value::from_iter(types().flatten().map(|it| it.signature.clone()));
        self.facts
            .push(json!([names(detail, from), names(header, to), signatures]));

        let is_exact = pairs().all(|(from, to)| is_exact_between(detail, from, header, to));
        let are_alike = pairs().all(|(from, to)| {
            detail.row.columns[from].data_type.name == header.row.columns[to].data_type.name
                && is_exact_between(detail, from, detail, from)
                    == is_exact_between(header, to, header, to)
        });
        let likeness = if is_exact {
            Likeness::Bytes
        } else if are_alike || types().all(|both| both.iter().all(|it| it.is_textual)) {
            Likeness::AsHeader
        } else {
            Likeness::Text
        };
        if !is_exact && !are_alike {
            from.search = Search::Impossible;
            self.warnings.insert(format!(
                "{} ({}) and {} compare their values differently, so a change can cost a read of \
                 whole tables; give the columns of the join one type and collation",
                detail.name,
                Vec::from_iter(from.columns().into_iter().map(ident)).join(", "),
                header.name
            ));
        }
        // Two spellings of one value could each find its rows, which would pass for copies.
        if !is_exact && is_keyless {
            member.link.search = Search::Impossible;
        }
        Nested {
            member,
            is_many,
            outer,
            likeness,
        }
    }

    fn note_what_events_hide(&mut self, table: &Table, outline: &Outline, is_root: bool) {
        let name = &table.name;
        let always = "so every cycle reads all documents";
        if table.skips_deletes() && !is_root {
            self.is_blind = true;
            let cause = format!("{name} has deletes = \"skip\", {always}");
            self.warnings.insert(cause);
        }
        let outer = outline.nested.iter().flat_map(|it| &it.join.outer);
        for column in outline.join.own.iter().chain(outer) {
            let shown = format!("it joins by column {} of {name}", ident(column));
            match table.field(column) {
                Some(field) if table.row.ignored.contains(&field) => {}
                Some(field) => {
                    if table.row.columns[field].is_hashed() && outline.join.own.contains(column) {
                        let cause =
                            "which is hashed, so a change of that table reads all documents";
                        self.warnings.insert(format!("{shown}, {cause}"));
                    }
                    continue;
                }
                None => {}
            }
            self.is_blind = true;
            self.warnings.insert(format!(
                "{shown}, which is left out or ignored, {always}; to hide the column instead, \
                 set publish = false on the table and `columns` in the document"
            ));
        }
    }
}

impl End {
    fn new(reader: &Table, fields: Vec<usize>) -> Self {
        let mut layout = Layout::default();
        for &field in &fields {
            let mut field = reader.output.value.layout.fields[field].clone();
            field.nullable = false;
            layout.fields.push(field);
        }
        let is_hashed = layout.fields.iter().any(|it| it.hashed);
        let search = match layout.fields.iter().any(|it| reader.has_index(&it.column)) {
            _ if is_hashed => Search::Impossible,
            true => Search::Indexed,
            false => Search::Scan,
        };
        Self {
            fields,
            layout,
            search,
        }
    }

    pub(crate) fn columns(&self) -> Vec<&str> {
        let fields = self.layout.fields.iter();
        fields.map(|field| field.column.as_str()).collect()
    }
}

/// In the table's order. A root always shows its key.
fn shown_columns(table: &Table, outline: &Outline, is_root: bool) -> Result<Vec<Column>> {
    let mut columns = table.row.columns.clone();
    let Some(listed) = &outline.config.columns else {
        return Ok(columns);
    };
    if let Some(column) = listed.iter().find(|it| table.field(it).is_none()) {
        return Err(Kind::Config.error(format!(
            "`columns` names {}, which {} does not have or leaves out; correct the name, or \
             remove it",
            ident(column),
            table.name
        )));
    }
    let is_in_key = |column: &Column| table.key_columns().any(|it| it.name == column.name);
    columns.retain(|it| listed.contains(&it.name) || (is_root && is_in_key(it)));
    Ok(columns)
}

fn shown_row(table: &Table, columns: Vec<Column>) -> RowFormat {
    let places = |fields: &[usize]| {
        let place = |&field: &usize| {
            let name = &table.row.columns[field].name;
            columns.iter().position(|it| it.name == *name)
        };
        Vec::from_iter(fields.iter().filter_map(place))
    };
    let key = places(table.key_fields());
    let ignored = places(&table.row.ignored);
    RowFormat {
        ignored,
        ..RowFormat::new(columns, Identity::Columns(key))
    }
}

fn nested_column(outline: &Outline, record: Value) -> Column {
    Column {
        name: outline.config.field.clone(),
        data_type: Default::default(),
        conversion: Conversion::Text,
        published: AvroType {
            schema: schema::nested(record, outline.join.is_many),
            loss: None,
            counterpart: Some("jsonb".to_owned()),
        },
    }
}
