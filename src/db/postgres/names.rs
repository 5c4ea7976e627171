//! Tables' names and patterns as PostgreSQL's SQL takes them. Pure.

use postgres_protocol::escape::escape_identifier;

use crate::config::{TableName, TablePattern};
use crate::db::sql::joined;

pub(super) trait Quoted {
    /// The name for use in a statement.
    fn sql(&self) -> String;
}

impl Quoted for TableName {
    fn sql(&self) -> String {
        format!(
            "{}.{}",
            escape_identifier(&self.schema),
            escape_identifier(&self.table)
        )
    }
}

/// `LIKE` patterns for the schema and the table, with the default escape character.
pub(super) fn like(pattern: &TablePattern) -> (String, String) {
    let escape = |piece: &String| {
        piece
            .replace('\\', r"\\")
            .replace('%', r"\%")
            .replace('_', r"\_")
    };
    let [schema, table] = pattern
        .pieces()
        .map(|pieces| joined(pieces.iter().map(escape), "%"));
    (schema, table)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_patterns_stay_text() {
        assert_eq!(
            TableName {
                schema: "a".into(),
                table: "b\"c".into()
            }
            .sql(),
            r#""a"."b""c""#
        );
        assert_eq!(
            like(&r#"a_b."5%\"*"#.parse().unwrap()),
            (r"a\_b".into(), r"5\%\\%".into())
        );
    }
}
