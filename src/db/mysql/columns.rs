//! The columns and indexes of a database's tables, as `information_schema` has them.

use std::collections::{BTreeMap, BTreeSet};

use super::failure::Answered;
use super::quote::{identifier, list, literal, qualified, subquery};
use super::session::Session;
use super::values::original::is_faithful;
use super::values::types::{Family, MyType};
use crate::config::TableName;
use crate::db::rowwise::Connection;
use crate::error::Result;

/// What MariaDB makes of a column that is declared as `json`.
const JSON_TEXT: &str = "longtext";
/// MariaDB lists a sequence as a table that begins with this column.
const SEQUENCES_FIRST_COLUMN: &str = "next_not_cached_value";

#[derive(Debug, Clone)]
pub(super) struct Column {
    pub(super) name: String,
    pub(super) my_type: MyType,
    pub(super) is_required: bool,
    pub(super) may_select: bool,
    pub(super) may_update: bool,
    /// `ON UPDATE CURRENT_TIMESTAMP`.
    pub(super) stamps_updates: bool,
    pub(super) is_auto_increment: bool,
    /// What a generated column is made of.
    pub(super) expression: Option<String>,
    pub(super) comment: String,
    /// What the column is added with, as SQL.
    pub(super) default: Option<String>,
}

impl Column {
    /// Whether `AUTO_INCREMENT` or a sequence fills it.
    pub(super) fn is_numbered(&self) -> bool {
        self.is_auto_increment || self.default.iter().any(|it| it.contains("nextval(`"))
    }
}

/// Whether one of a database's `tables` is a sequence that no column's default calls.
pub(super) fn has_free_sequence(tables: &BTreeMap<String, Vec<Column>>) -> bool {
    let numbered = tables.values().flatten().filter(|it| it.is_numbered());
    let calls = Vec::from_iter(numbered.filter_map(|it| it.default.as_deref()));
    tables.iter().any(|(name, columns)| {
        let is_sequence = columns
            .first()
            .is_some_and(|it| it.name == SEQUENCES_FIRST_COLUMN);
        is_sequence
            && !calls
                .iter()
                .any(|it| it.contains(&format!("{})", identifier(name))))
    })
}

pub(super) struct Index {
    pub(super) is_primary: bool,
    pub(super) is_unique: bool,
    /// `None` for an expression.
    pub(super) columns: Vec<Option<String>>,
}

/// By table, in the order of the columns. `table` narrows it to one.
pub(super) fn columns(
    session: &Session,
    database: &str,
    table: Option<&str>,
) -> Result<BTreeMap<String, Vec<Column>>> {
    type Row = (
        String,
        String,
        String,
        Option<String>,
        String,
        String,
        String,
        Option<String>,
        String,
        Option<String>,
    );
    let rows: Vec<Row> = session.rows(&format!(
        "SELECT TABLE_NAME, COLUMN_NAME, COLUMN_TYPE, COLLATION_NAME, IS_NULLABLE, PRIVILEGES, \
         EXTRA, GENERATION_EXPRESSION,
                COLUMN_COMMENT, COLUMN_DEFAULT
         FROM information_schema.COLUMNS WHERE {} ORDER BY ORDINAL_POSITION",
        scope(database, table)
    ))?;
    let has_long_text = rows.iter().any(|row| row.2 == JSON_TEXT);
    let checks = if session.is_mariadb && has_long_text {
        column_checks(session, database, table)?
    } else {
        BTreeSet::new()
    };
    let mut tables = BTreeMap::<_, Vec<_>>::new();
    for row in rows {
        let (
            table,
            name,
            declared,
            collation,
            nullable,
            privileges,
            extra,
            expression,
            comment,
            default,
        ) = row;
        let is_checked =
            || checks.contains(&(table.clone(), format!("json_valid({})", identifier(&name))));
        let my_type = MyType {
            is_json_text: declared == JSON_TEXT && is_checked(),
            drops_sign_of_zero: session.is_mariadb,
            ..MyType::parse(&declared, collation.as_deref())
        };
        let is_text = my_type.family == Family::Text;
        let default = match default {
            // MySQL shows a text without its quotes.
            Some(text)
                if is_text && !session.is_mariadb && !extra.contains("DEFAULT_GENERATED") =>
            {
                Some(format!("'{}'", text.replace('\'', "''")))
            }
            // The rows got the type's zero, a number of their own or a default that is gone.
            None if nullable == "NO" => Some("DEFAULT".to_owned()),
            default => default,
        };
        tables.entry(table).or_default().push(Column {
            name,
            my_type,
            is_required: nullable == "NO",
            may_select: privileges.contains("select"),
            may_update: privileges.contains("update"),
            stamps_updates: extra.to_lowercase().contains("on update"),
            is_auto_increment: extra.contains("auto_increment"),
            expression: expression.filter(|text| !text.is_empty()),
            comment,
            default,
        });
    }
    Ok(tables)
}

/// The tables and conditions of MariaDB's checks on single columns.
fn column_checks(
    session: &Session,
    database: &str,
    table: Option<&str>,
) -> Result<BTreeSet<(String, String)>> {
    let scope = scope(database, table).replacen("TABLE_SCHEMA", "CONSTRAINT_SCHEMA", 1);
    let query = format!(
        "SELECT TABLE_NAME, CHECK_CLAUSE FROM information_schema.CHECK_CONSTRAINTS \
         WHERE {scope} AND LEVEL = 'Column'"
    );
    Ok(session.rows(&query)?.into_iter().collect())
}

/// The names and types of a query's columns.
pub(super) fn of_query(session: &Session, query: &str) -> Answered<Vec<(String, MyType)>> {
    let from = subquery(query);
    let described = session.describe(&format!("SELECT * FROM {from}"))?;
    let names: Vec<_> = described.iter().map(|it| it.name_str()).collect();
    let mut types: Vec<_> = described.iter().map(MyType::describe).collect();
    refine(session, &from, names.iter().map(|it| &**it).zip(&mut types))?;
    let columns = names.into_iter().map(String::from).zip(types).collect();
    Ok(columns)
}

/// The catalog does not say which of a view's columns are MariaDB's JSON.
pub(super) fn refine_view(session: &Session, view: &TableName, columns: &mut [Column]) -> Answered {
    let readable = columns.iter_mut().filter(|column| column.may_select);
    let types = readable.map(|column| (column.name.as_str(), &mut column.my_type));
    refine(session, &qualified(view), types)
}

/// Adds what only the server can tell of a view's or a query's text columns. No row is read.
fn refine<'a>(
    session: &Session,
    from: &str,
    columns: impl Iterator<Item = (&'a str, &'a mut MyType)>,
) -> Answered {
    let may_be_json = |my_type: &MyType| session.is_mariadb && my_type.declared == JSON_TEXT;
    let is_unclear = |my_type: &MyType| {
        my_type.family == Family::Text && (my_type.collation.is_none() || may_be_json(my_type))
    };
    let columns: Vec<_> = columns.filter(|(_, my_type)| is_unclear(my_type)).collect();
    if columns.is_empty() {
        return Ok(());
    }
    let facts = columns.iter().map(|(name, _)| {
        let column = format!("c.{}", identifier(name));
        // MariaDB nests the empty object only if the other branch is JSON too.
        let nested = format!("JSON_ARRAY(IF(false, {column}, JSON_OBJECT())) LIKE '[{{}}]'");
        let is_json = if session.is_mariadb { &nested } else { "0" };
        format!("CONCAT_WS(' ', CHARSET({column}), COLLATION({column}), {is_json})")
    });
    let selected = list(columns.iter().map(|(name, _)| identifier(name)));
    let facts: String = session.row(&format!(
        "SELECT CONCAT_WS(' ', {}) FROM (SELECT 1) o LEFT JOIN (SELECT {selected} \
         FROM {from} LIMIT 0) c ON false",
        list(facts)
    ))?;
    for ((_, my_type), facts) in columns
        .into_iter()
        .zip(Vec::from_iter(facts.split(' ')).chunks(3))
    {
        let [character_set, collation, is_json] = facts else {
            return Err(session.unexpected().into());
        };
        my_type.is_json_text = *is_json == "1";
        if !is_faithful(character_set) {
            my_type.collation = Some((*collation).to_owned());
        }
    }
    Ok(())
}

/// By table. `table` narrows it to one.
pub(super) fn indexes(
    session: &Session,
    database: &str,
    table: Option<&str>,
) -> Result<BTreeMap<String, Vec<Index>>> {
    let rows: Vec<(String, String, bool, Option<String>)> = session.rows(&format!(
        "SELECT TABLE_NAME, INDEX_NAME, NON_UNIQUE = 0, COLUMN_NAME
         FROM information_schema.STATISTICS WHERE {} ORDER BY SEQ_IN_INDEX",
        scope(database, table)
    ))?;
    let mut named = BTreeMap::new();
    for (table, name, is_unique, column) in rows {
        let new = Index {
            is_primary: name == "PRIMARY",
            is_unique,
            columns: Vec::new(),
        };
        let index = named.entry((table, name)).or_insert(new);
        index.columns.push(column);
    }
    let mut tables = BTreeMap::<_, Vec<_>>::new();
    named
        .into_iter()
        .for_each(|((table, _), index)| tables.entry(table).or_default().push(index));
    Ok(tables)
}

/// Each column's place in its table, from 0, by the table's name and its own in lower case.
pub(super) fn places(
    session: &Session,
    database: &str,
) -> Result<BTreeMap<(String, String), usize>> {
    let rows: Vec<(String, String, usize)> = session.rows(&format!(
        "SELECT TABLE_NAME, COLUMN_NAME, ORDINAL_POSITION - 1 FROM information_schema.COLUMNS \
         WHERE {}",
        scope(database, None)
    ))?;
    let entry = |(table, column, place): (_, String, _)| ((table, column.to_lowercase()), place);
    Ok(rows.into_iter().map(entry).collect())
}

pub(super) fn scope(database: &str, table: Option<&str>) -> String {
    let table = table
        .map(|table| format!(" AND TABLE_NAME = {}", literal(table)))
        .unwrap_or_default();
    format!("TABLE_SCHEMA = {}{table}", literal(database))
}
