//! What a trigger's source text shows that it does. Pure.
//!
//! Invariant: a body passes as harmless only if each of its statements is understood. Anything else
//! needs the guard, which is never wrong.

use crate::plan::Table;

/// Built-in functions that write nothing, and the keywords that a parenthesis may follow.
const HARMLESS_CALLS: &str = "
    now clock_timestamp statement_timestamp transaction_timestamp current_timestamp localtimestamp
    sysdate utc_timestamp unix_timestamp curdate timezone date_trunc extract timestamp timestamptz
    current_user session_user user coalesce ifnull nullif greatest least cast concat concat_ws
    lower upper trim length floor round md5 to_tsvector setweight row count exists
    if elsif elseif and or not in from";

#[derive(Debug, PartialEq)]
enum Token {
    /// A keyword, a name or a number, in lower case and without quotes.
    Word(String),
    Text(String),
    Sign(char),
}

impl Token {
    fn is(&self, word: &str) -> bool {
        matches!(self, Self::Word(own) if own == word)
    }

    fn is_among(&self, words: &str) -> bool {
        words.split_whitespace().any(|word| self.is(word))
    }
}

/// Whether the source names the variable outside its comments.
pub(crate) fn mentions(source: &str, variable: &str) -> bool {
    let names =
        |token: &Token| matches!(token, Token::Word(it) | Token::Text(it) if it == variable);
    tokens(source).iter().any(names)
}

/// Whether the column is one that the sides keep equal.
pub(crate) fn is_compared(column: &str, table: &Table) -> bool {
    field(column, table).is_some_and(|field| !table.row.ignored.contains(&field))
}

pub(crate) fn field(column: &str, table: &Table) -> Option<usize> {
    let mut names = table.row.columns.iter().map(|it| it.name.to_lowercase());
    names.position(|name| name == column.to_lowercase())
}

/// The columns of the new row that the body sets. `None` if it may do more than that, or than
/// refuse the row.
pub(crate) fn assigned_columns(body: &str) -> Option<Vec<String>> {
    // Quotes and comments that the servers read in different ways.
    if body.contains(['\\', '$', '#']) || body.contains("/*!") || body.contains("/*M!") {
        return None;
    }
    let tokens = tokens(body);
    for (place, pair) in tokens.windows(2).enumerate() {
        let is_call = matches!(pair, [Token::Word(_), Token::Sign('(')]);
        let is_qualified = place > 0 && tokens[place - 1] == Token::Sign('.');
        if is_call && (is_qualified || !pair[0].is_among(HARMLESS_CALLS)) {
            return None;
        }
    }
    let mut columns = Vec::new();
    let ends_statement = |it: &Token| *it == Token::Sign(';') || it.is_among("begin then else");
    for statement in tokens.split(ends_statement) {
        match statement {
            [] => {}
            [first, ..] if first.is_among("if elsif elseif end return raise signal") => {}
            [first, rest @ ..] if first.is("set") => columns.extend(assignments(rest)?),
            _ => columns.extend(assignments(statement)?),
        }
    }
    Some(columns)
}

/// The columns in `NEW.a = ..., NEW.b := ...`.
fn assignments(list: &[Token]) -> Option<Vec<String>> {
    let mut depth = 0;
    let is_separator = |token: &Token| {
        depth += i32::from(*token == Token::Sign('(')) - i32::from(*token == Token::Sign(')'));
        depth == 0 && *token == Token::Sign(',')
    };
    let column = |assignment: &[Token]| match assignment {
        [
            row,
            Token::Sign('.'),
            Token::Word(column),
            Token::Sign(':' | '='),
            ..,
        ] if row.is("new") => Some(column.clone()),
        _ => None,
    };
    list.split(is_separator).map(column).collect()
}

fn tokens(source: &str) -> Vec<Token> {
    let is_in_word = |letter: char| letter.is_alphanumeric() || letter == '_';
    let until = |text, end| str::split_once(text, end).unwrap_or((text, ""));
    let mut tokens = Vec::new();
    let mut rest = source.trim_start();
    while let Some(first) = rest.chars().next() {
        let (letter, after) = rest.split_at(first.len_utf8());
        let (token, after) = match first {
            '-' if after.starts_with('-') => (None, until(after, "\n").1),
            '/' if after.starts_with('*') => (None, until(after, "*/").1),
            '\'' => {
                let (text, after) = until(after, letter);
                (Some(Token::Text(text.to_owned())), after)
            }
            '"' | '`' => {
                let (name, after) = until(after, letter);
                (Some(Token::Word(name.to_lowercase())), after)
            }
            _ if is_in_word(first) => {
                let (word, after) =
                    rest.split_at(rest.find(|it| !is_in_word(it)).unwrap_or(rest.len()));
                (Some(Token::Word(word.to_lowercase())), after)
            }
            _ => (Some(Token::Sign(first)), after),
        };
        tokens.extend(token);
        rest = after.trim_start();
    }
    tokens
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_body_that_only_sets_columns_gives_them() {
        for (body, columns) in [
            ("BEGIN NEW.at := now(); RETURN NEW; END", "at"),
            ("SET NEW.`At` = now(6), new.by = coalesce(a, ',')", "at by"),
            (
                "BEGIN IF (NEW IS DISTINCT FROM OLD) THEN NEW.a = 1; -- UPDATE t\n\
                 ELSE RAISE 'no; never'; END IF; RETURN NEW; END;",
                "a",
            ),
        ] {
            assert_eq!(assigned_columns(body).unwrap().join(" "), columns);
        }
    }

    #[test]
    fn any_other_body_may_do_anything() {
        for body in [
            "UPDATE t SET a = 1",
            "BEGIN IF a THEN INSERT INTO t VALUES (1); END IF; END",
            "SET NEW.at = book(1)",
            "SET NEW.at = shop.now()",
            "SET NEW.at = 1, @total = 2",
            "BEGIN NEW := OLD; RETURN NEW; END",
            "BEGIN RETURN book(NEW); END",
            "BEGIN /*! CALL book */; END",
        ] {
            assert_eq!(assigned_columns(body), None, "{body}");
        }
    }

    #[test]
    fn a_guard_in_a_comment_is_none() {
        assert!(mentions("IF @guard IS NULL THEN", "guard"));
        assert!(!mentions("/* IF @guard */ -- 'guard'", "guard"));
    }
}
