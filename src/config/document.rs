//! A `[[document]]`: a root table, and the tree of tables whose rows are nested in each of its rows.
//!
//! Invariant: every member is named in full here, before the catalog is read. Only the joins between
//! them are left to the plan.

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;
use serde_json::Value;

use super::decode::decode;
use super::error::{Problem, refuse_if};
use super::names::{ColumnName, NamePath, TableName};
use super::table::TableConfig;
use super::table_section::at_least_one;
use super::values::{KafkaName, NonEmpty, Parsed};

/// Commands, topics and subscribers know a document as a table of this schema.
pub(crate) const DOCUMENT_SCHEMA: &str = "document";
const MOST_MEMBERS: usize = 100;

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct DocumentConfig {
    pub(crate) name: TableName,
    pub(crate) topic: Option<String>,
    pub(crate) root: MemberConfig,
}

/// A table at one place in a document.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct MemberConfig {
    pub(crate) table: TableName,
    /// Its name in the row around it.
    pub(crate) field: String,
    /// The referring columns of the join, and whether they are this table's.
    pub(crate) via: Option<Vec<String>>,
    pub(crate) is_many: Option<bool>,
    pub(crate) columns: Option<Vec<String>>,
    pub(crate) nested: Vec<MemberConfig>,
}

impl MemberConfig {
    fn new(table: TableName) -> Self {
        Self {
            field: table.table.clone(),
            table,
            via: None,
            is_many: None,
            columns: None,
            nested: Vec::new(),
        }
    }

    /// Itself and all within it.
    pub(crate) fn all(&self) -> Vec<&Self> {
        let nested = self.nested.iter().flat_map(Self::all);
        [self].into_iter().chain(nested).collect()
    }

    /// The tables of those. One may come several times.
    pub(crate) fn tables(&self) -> Vec<&TableName> {
        self.all().into_iter().map(|it| &it.table).collect()
    }

    pub(super) fn rename_schema(&mut self, from: &str, to: Option<&str>) {
        self.table = self.table.moved(from, to);
        for member in &mut self.nested {
            member.rename_schema(from, to);
        }
    }

    /// A path names a member as the document does, or else by its table.
    fn place_of(&self, name: &str) -> Result<Option<usize>, Problem> {
        let mut members = self.nested.iter();
        if let Some(place) = members.position(|it| it.field.eq_ignore_ascii_case(name)) {
            return Ok(Some(place));
        }
        let mut places = (0..self.nested.len()).filter(|&it| self.nested[it].table.table == name);
        match (places.next(), places.next()) {
            (place, None) => Ok(place),
            _ => Err(Problem::new(format!(
                "{name} is included twice; write the name that `as` gives to the one you mean"
            ))),
        }
    }

    /// `schemas` are those that a step of the path may name.
    fn include(
        &mut self,
        path: &[String],
        entry: IncludeEntry,
        schemas: &[&str],
    ) -> Result<(), Problem> {
        let [step, rest @ ..] = path else {
            return Ok(());
        };
        let known = match rest {
            [] => None,
            _ => self.place_of(step)?,
        };
        let (table, rest) = match rest {
            [table, rest @ ..] if known.is_none() && schemas.contains(&step.as_str()) => {
                (TableName::new(step, table), rest)
            }
            _ => (TableName::new(&self.table.schema, step), rest),
        };
        if rest.is_empty() {
            let member = entry.into_member(table)?;
            if self.nested.iter().any(|it| it.field == member.field) {
                return Err(Problem::new(format!(
                    "two entries are named {}; remove one, or give it another name with `as`",
                    member.field
                )));
            }
            self.nested.push(member);
            return Ok(());
        }
        let place = self.place_of(&table.table)?.unwrap_or(self.nested.len());
        if place == self.nested.len() {
            self.nested.push(Self::new(table));
        }
        self.nested[place].include(rest, entry, schemas)
    }
}

/// Each row of `root` with the rows that belong to it, as one message.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename = "Document")]
pub(super) struct DocumentSection {
    /// The end of its topic's name. Commands know it as document.<name>.
    name: Parsed<KafkaName>,
    /// The table that has a row for each document.
    root: Parsed<TableName>,
    /// The tables to nest, such as "order_lines", and "order_lines.products" a level down.
    #[schemars(schema_with = "include_schema")]
    include: Vec<Value>,
    /// Of the root, only these columns and its key.
    columns: Option<Vec<Parsed<ColumnName>>>,
    /// The topic, in place of the default.
    topic: Option<Parsed<KafkaName>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct IncludeEntry {
    /// The table, after those that lead to it: "order_lines.products".
    table: Parsed<NamePath>,
    /// The table's schema. Default: that of the table around it.
    schema: Option<Parsed<ColumnName>>,
    /// Its name in the document. Default: the table's.
    #[serde(rename = "as")]
    field: Option<Parsed<NonEmpty>>,
    /// Where several references join the two tables: the referring column, or a list of them.
    #[serde(default)]
    #[schemars(schema_with = "via_schema", skip_serializing_if = "Option::is_none")]
    via: Option<Value>,
    /// Where a reference can be followed both ways: true for the rows that refer to the one around
    /// them, false for the row that it refers to.
    many: Option<bool>,
    /// Only these columns.
    columns: Option<Vec<Parsed<ColumnName>>>,
}

fn include_schema(generator: &mut SchemaGenerator) -> Schema {
    let entry = generator.subschema_for::<IncludeEntry>();
    json_schema!({ "type": "array", "items": { "anyOf": [{ "type": "string" }, entry] } })
}

fn via_schema(_: &mut SchemaGenerator) -> Schema {
    let name = json_schema!({ "type": "string" });
    json_schema!({ "anyOf": [name, { "type": "array", "items": name, "minItems": 1 }] })
}

impl IncludeEntry {
    fn into_member(self, mut table: TableName) -> Result<MemberConfig, Problem> {
        if let Some(Parsed(ColumnName(schema))) = self.schema {
            table.schema = schema;
        }
        let via = self.via.map(|via| match via {
            Value::Array(_) => via,
            column => Value::Array(vec![column]),
        });
        let via = via.map(|via| at_least_one("via", decode(&via).map_err(|it| it.under("via"))?));
        let columns = self.columns.map(|it| at_least_one("columns", it));
        let bare = MemberConfig::new(table);
        Ok(MemberConfig {
            field: self.field.map_or(bare.field, |Parsed(NonEmpty(it))| it),
            via: via.transpose()?,
            is_many: self.many,
            columns: columns.transpose()?,
            ..bare
        })
    }
}

impl DocumentSection {
    pub(super) fn into_config(self, tables: &[TableConfig]) -> Result<DocumentConfig, Problem> {
        let cause = "is empty; name the tables to nest, as in [\"order_lines\"]";
        refuse_if(self.include.is_empty(), "include", cause)?;
        let Parsed(table) = self.root;
        let mut root = MemberConfig::new(table.clone());
        let columns = self.columns.map(|it| at_least_one("columns", it));
        root.columns = columns.transpose()?;

        let mut entries = Vec::new();
        for (index, written) in self.include.into_iter().enumerate() {
            let entry = match written {
                Value::Object(_) => decode::<IncludeEntry>(&written),
                path => decode(&serde_json::json!({ "table": path })),
            };
            entries.push((index, entry.map_err(|it| it.in_list("include", index))?));
        }
        // An entry may come before the one that it is within.
        entries.sort_by_key(|(_, entry)| entry.table.0.0.len());
        let mut schemas = Vec::from_iter(tables.iter().filter_map(|it| it.name.exact_schema()));
        schemas.push(&table.schema);
        let too_many = format!("has more than {MOST_MEMBERS} tables; make several documents");
        for (index, entry) in entries {
            let path = entry.table.0.0.clone();
            let is_too_large = root.tables().len().max(path.len()) > MOST_MEMBERS;
            refuse_if(is_too_large, "include", &too_many)?;
            let included = root.include(&path, entry, &schemas);
            included.map_err(|it| it.in_list("include", index))?;
        }
        let Parsed(KafkaName(name)) = self.name;
        Ok(DocumentConfig {
            name: TableName::new(DOCUMENT_SCHEMA, &name),
            topic: self.topic.map(|Parsed(KafkaName(topic))| topic),
            root,
        })
    }
}
