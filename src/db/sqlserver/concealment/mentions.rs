//! Which objects and columns a piece of T-SQL may read. Pure.
//!
//! Invariant: it errs only towards too many. The server tells plain users nothing more exact.

use std::collections::BTreeSet;

use crate::config::TableName;
use crate::db::sqlserver::tokens::{Token, tokens};

#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Mentions {
    /// Each name, and the one before its dot. That is empty if there is none.
    names: BTreeSet<(String, String)>,
    /// The first parts of names of three or more.
    databases: BTreeSet<String>,
    selects_all_columns: bool,
    /// The text is encrypted or cannot be read, so it may name anything in its database.
    is_unknown: bool,
}

impl Mentions {
    pub(super) fn of(sql: Option<&str>) -> Self {
        let Some(tokens) = sql.and_then(tokens) else {
            return Self {
                is_unknown: true,
                ..Self::default()
            };
        };
        let mut mentions = Self::default();
        for (place, token) in tokens.iter().enumerate() {
            let before = &tokens[..place];
            let after = &tokens[place + 1..];
            match token {
                Token::Name(name) => mentions.add_name(before, name, after),
                Token::Sign('*') => mentions.selects_all_columns |= ends_an_item(after),
                Token::Sign(_) => {}
            }
        }
        mentions
    }

    fn add_name(&mut self, before: &[Token], name: &str, after: &[Token]) {
        use Token::{Name, Sign};
        let qualifier = match before {
            [.., Name(qualifier), Sign('.')] => qualifier.as_str(),
            _ => "",
        };
        self.names.insert((name.to_owned(), qualifier.to_owned()));
        if let [Sign('.'), Sign('.'), ..] | [Sign('.'), Name(_), Sign('.'), ..] = after {
            self.databases.insert(name.to_owned());
        }
    }

    pub(super) fn add(&mut self, other: &Self) {
        self.names.extend(other.names.iter().cloned());
        self.databases.extend(other.databases.iter().cloned());
        self.selects_all_columns |= other.selects_all_columns;
        self.is_unknown |= other.is_unknown;
    }

    pub(super) fn has_object(&self, TableName { schema, table }: &TableName) -> bool {
        let has = |qualifier: &str| {
            self.names
                .contains(&(table.to_lowercase(), qualifier.to_lowercase()))
        };
        self.is_unknown || has("") || has(schema)
    }

    pub(super) fn has_column(&self, column: &str) -> bool {
        self.selects_all_columns || self.has_word(column)
    }

    pub(super) fn has_word(&self, word: &str) -> bool {
        let word = word.to_lowercase();
        self.is_unknown || self.names.iter().any(|(name, _)| *name == word)
    }

    pub(super) fn has_database(&self, database: &str) -> bool {
        self.databases.contains(&database.to_lowercase())
    }

    pub(super) fn may_leave_its_database(&self) -> bool {
        !self.databases.is_empty()
    }
}

/// Of a `SELECT` list. A star that multiplies, or that is counted, is followed by something else.
fn ends_an_item(after: &[Token]) -> bool {
    match after.first() {
        Some(Token::Name(name)) => name == "from",
        next => next == Some(&Token::Sign(',')),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_is_found_however_it_is_spelled_and_not_in_comments_or_texts() {
        let table = TableName {
            schema: "Hr".into(),
            table: "Pay]".into(),
        };
        let has_table =
            |from: &str| Mentions::of(Some(&format!("SELECT 1 FROM {from}"))).has_object(&table);
        for from in [
            "[PAY]]]",
            r#"hr . "pay]""#,
            "shop..[pay]]]",
            "shop.[hr]./* x */[pay]]]",
            "a -- \r, b",
        ] {
            assert!(has_table(from), "{from}");
        }
        for from in [
            "other.[pay]]]",
            "a WHERE b = '[pay]]]'",
            "a /* /* */ [pay]]] */",
            "a -- [pay]]]",
            "pay",
        ] {
            assert!(!has_table(from), "{from}");
        }
    }

    #[test]
    fn only_a_star_that_selects_stands_for_every_column() {
        let has_wage = |list: &str| {
            Mentions::of(Some(&format!("SELECT {list} FROM pay p"))).has_column("Wage")
        };
        assert_eq!(
            ["*", "p.*, 1", "TOP 3 *", "2 * p.[wage]"].map(has_wage),
            [true; 4]
        );
        assert_eq!(["COUNT(*)", "id * 2", "wages"].map(has_wage), [false; 3]);
    }
}
