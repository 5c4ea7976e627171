//! What a statement in the log may have changed. Pure.
//!
//! Invariant: no statement is parsed. One that defines objects changes only the tables whose names
//! occur in it. Any other can reach every table, through a trigger, a view or a function.

use super::images::Bytes;
use crate::config::TableName;

const DEFINING: [&str; 12] = [
    "alter", "analyze", "create", "drop", "flush", "grant", "install", "optimize", "rename",
    "repair", "revoke", "truncate",
];
const BRACKETING: [&str; 5] = ["begin", "commit", "rollback", "savepoint", "release"];
/// What `CREATE` can make without running the `SELECT` in it.
const STORED_PROGRAMS: [&str; 6] = [
    "view",
    "trigger",
    "procedure",
    "function",
    "event",
    "package",
];

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Effect {
    None,
    /// On the tables that it names.
    Defines,
    Unknown,
    XaStart,
    /// Each with the transaction's id, as [`xid`] spells it.
    XaEnd(String),
    XaCommit(String),
    XaRollback(String),
}

pub(super) struct Statement {
    /// The session's default database. Both are in lower case.
    database: String,
    text: String,
}

/// An id as the server writes it to the log, in lower case.
pub(super) fn xid(format: i64, global: &[u8], branch: &[u8]) -> String {
    let [global, branch] = [global, branch].map(hex::encode);
    format!("x'{global}',x'{branch}',{format}")
}

fn is_in_word(sign: char) -> bool {
    sign.is_ascii_alphanumeric() || sign == '_'
}

impl Statement {
    pub(super) fn parse(event: &[u8]) -> Option<Self> {
        let mut rest = Bytes(event.get(8..)?);
        let database_length = rest.number(1)?;
        rest.take(2)?;
        let settings_length = rest.number(2)?;
        rest.take(settings_length)?;
        let database = rest.take(database_length)?;
        rest.take(1)?;
        Some(Self::new(database, rest.0))
    }

    fn new(database: &[u8], text: &[u8]) -> Self {
        let [database, text] =
            [database, text].map(|it| String::from_utf8_lossy(it).to_ascii_lowercase());
        Self { database, text }
    }

    pub(super) fn effect(&self) -> Effect {
        let text = after_comments(&self.text);
        if let Some(rest) = text.strip_prefix("xa ") {
            return match rest.split_once(' ') {
                Some(("start", _)) => Effect::XaStart,
                Some(("end", id)) => Effect::XaEnd(id.to_owned()),
                Some(("commit", id)) => Effect::XaCommit(id.to_owned()),
                Some(("rollback", id)) => Effect::XaRollback(id.to_owned()),
                _ => Effect::Unknown,
            };
        }
        let words = text.split(|sign| !is_in_word(sign));
        let mut words = words.filter(|word| !word.is_empty());
        match words.next().unwrap_or_default() {
            word if BRACKETING.contains(&word) => Effect::None,
            "set" if matches!(words.next(), Some("password" | "default")) => Effect::None,
            "create" => {
                let made = words.find(|it| *it == "table" || STORED_PROGRAMS.contains(it));
                if made == Some("table") && words.any(|word| word == "select") {
                    return Effect::Unknown;
                }
                Effect::Defines
            }
            word if DEFINING.contains(&word) => Effect::Defines,
            _ => Effect::Unknown,
        }
    }

    pub(super) fn may_name(&self, TableName { schema, table }: &TableName) -> bool {
        let is_in_database = self.database.eq_ignore_ascii_case(schema) || self.may_hold(schema);
        is_in_database && self.may_hold(table)
    }

    /// Another character set, or a doubled quote, would spell some names otherwise.
    fn may_hold(&self, name: &str) -> bool {
        if !name.is_ascii() || name.contains(['`', '"', ']']) {
            return true;
        }
        let name = name.to_ascii_lowercase();
        // A digit can end the version of a comment that the server runs.
        let is_joined = |sign: char| sign.is_ascii_alphabetic() || sign == '_';
        self.text.match_indices(&name).any(|(at, _)| {
            let (before, after) = (&self.text[..at], &self.text[at + name.len()..]);
            !before.ends_with(is_joined) && !after.starts_with(is_in_word)
        })
    }
}

/// A comment that the server may run is not stepped over, but entered.
fn after_comments(mut text: &str) -> &str {
    loop {
        text = text.trim_start();
        let after = |end| text.split_once(end).map_or("", |(_, rest)| rest);
        if let Some(inside) = text.strip_prefix("/*!").or(text.strip_prefix("/*m!")) {
            return inside.trim_start_matches(|sign: char| sign.is_ascii_digit());
        } else if text.starts_with("/*") {
            text = after("*/");
        } else if text.starts_with("--") || text.starts_with('#') {
            text = after("\n");
        } else {
            return text;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_definition_is_confined_to_the_tables_that_it_names() {
        let orders = TableName::new("shop", "orders");
        for (database, text, effect, is_named) in [
            ("shop", "TRUNCATE `Orders`", Effect::Defines, true),
            (
                "",
                "/* a */ -- b\nTRUNCATE shop.orders",
                Effect::Defines,
                true,
            ),
            (
                "shop",
                "/*!40000 ALTER TABLE orders */",
                Effect::Defines,
                true,
            ),
            ("shop", "DROP TABLE old_orders", Effect::Defines, false),
            ("other", "DROP TABLE orders", Effect::Defines, false),
            ("shop", "CREATE VIEW v AS SELECT 1", Effect::Defines, false),
            ("shop", "CREATE TABLE t SELECT f()", Effect::Unknown, false),
            ("other", "/* drop */ DELETE FROM t", Effect::Unknown, false),
            ("shop", "BEGIN", Effect::None, false),
        ] {
            let statement = Statement::new(database.as_bytes(), text.as_bytes());
            let found = (statement.effect(), statement.may_name(&orders));
            assert_eq!(found, (effect, is_named), "{text}");
        }
    }
}
