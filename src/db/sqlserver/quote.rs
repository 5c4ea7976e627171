//! Names and text in T-SQL. Pure.

use super::tokens::{Token, tokens};
use crate::config::TableName;
use crate::error::{Kind, Result};

pub(super) fn identifier(name: &str) -> String {
    format!("[{}]", name.replace(']', "]]"))
}

pub(super) fn qualified(name: &TableName) -> String {
    format!("{}.{}", identifier(&name.schema), identifier(&name.table))
}

pub(super) fn literal(text: &str) -> String {
    let quoted = format!("N'{}'", text.replace('\'', "''"));
    // Within one literal, the server drops a backslash and the line break that follows it.
    let cut = quoted
        .replace("\\\n", "\\' + N'\n")
        .replace("\\\r", "\\' + N'\r");
    if cut.len() == quoted.len() {
        quoted
    } else {
        format!("(CAST(N'' AS nvarchar(max)) + {cut})")
    }
}

/// The server takes no brackets around a collation, so only the signs of their names are kept.
pub(super) fn collate(collation: &str) -> String {
    let mut name = collation.to_owned();
    name.retain(|sign| sign.is_ascii_alphanumeric() || sign == '_');
    format!("COLLATE {name}")
}

/// An operator's SQL in parentheses that it cannot leave, since no transaction here is read-only.
pub(super) fn enclosed(sql: &str) -> Result<String> {
    let cause =
        "its parentheses, quotes or comments do not pair up; write one expression or one SELECT";
    is_balanced(sql)
        .then(|| format!("({sql}\n)"))
        .ok_or_else(|| Kind::Config.error(cause))
}

fn is_balanced(sql: &str) -> bool {
    let step = |depth: usize, token: &Token| match token {
        Token::Sign('(') => Some(depth + 1),
        Token::Sign(')') => depth.checked_sub(1),
        _ => Some(depth),
    };
    tokens(sql).and_then(|tokens| tokens.iter().try_fold(0, step)) == Some(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_stays_text() {
        assert_eq!(identifier("a]b"), "[a]]b]");
        assert_eq!(literal(r"it's \"), r"N'it''s \'");
        assert_eq!(
            literal("a\\\r\nb"),
            "(CAST(N'' AS nvarchar(max)) + N'a\\' + N'\r\nb')"
        );
    }

    #[test]
    fn no_sql_leaves_its_parentheses() {
        for sql in [
            "f(')')",
            "[a]])] = \")\" -- )",
            "1 /* ) /* ) */ ) */ = 1",
            "'it''s' = a -- b\r\n",
        ] {
            assert!(is_balanced(sql), "{sql}");
        }
        for sql in [
            "1) DELETE t WHERE (1",
            "'",
            "[a]]",
            "/* /* */",
            "(1",
            "[a]]'] ) --'",
            "--\r) DELETE t",
        ] {
            assert!(!is_balanced(sql), "{sql}");
        }
    }
}
