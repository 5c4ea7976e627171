//! Tells SQL from prose that merely uses one of its words.

/// Keywords that make SQL when they come in this order. `…` stands for any words, and `?` for one.
const STATEMENTS: &[&str] = &[
    "SELECT … FROM",
    "SELECT … WHERE",
    "INSERT INTO",
    "UPDATE … SET",
    "DELETE FROM",
    "MERGE INTO",
    "COPY … TO",
    "COPY … FROM",
    "GRANT … ON",
    "GRANT … TO",
    "REVOKE … FROM",
    "COMMENT ON",
    "LOCK TABLE",
    "REFRESH MATERIALIZED",
    "SET LOCAL",
    "SET CONSTRAINTS",
    "ISOLATION LEVEL",
    "ORDER BY",
    "GROUP BY",
    "JOIN … ON",
];

/// These make SQL with one of [`OBJECTS`] after them.
const DEFINITIONS: &[&str] = &["CREATE", "ALTER", "DROP"];
const OBJECTS: &[&str] = &[
    "DATABASE",
    "EXTENSION",
    "FUNCTION",
    "INDEX",
    "ROLE",
    "SCHEMA",
    "SEQUENCE",
    "SYSTEM",
    "TABLE",
    "TRIGGER",
    "TYPE",
    "USER",
    "VIEW",
];

/// A text that starts with one of these and goes on is a statement, or a piece of one.
const OPENERS: &[&str] = &[
    "ANALYZE",
    "CALL",
    "EXPLAIN",
    "FROM",
    "LOCK",
    "SAVEPOINT",
    "SELECT",
    "SET",
    "SHOW",
    "TABLE",
    "TRUNCATE",
    "VACUUM",
    "VALUES",
    "WHERE",
    "WITH",
];

/// A text that is one of these is a statement. `BEGIN` is not among them, since it is also a status
/// in the transaction topic.
const WHOLE_STATEMENTS: &[&str] = &["ANALYZE", "COMMIT", "ROLLBACK", "VACUUM"];

/// In lower case, prose has the keywords too, so a statement must start the text.
const LOWER_CASE_STARTS: &[&str] = &[
    "select … from",
    "select 1",
    "insert into",
    "update ? set",
    "delete from",
    "create table",
    "alter table",
    "drop table",
];

/// An excerpt from where `text` is SQL, names a system catalog, or is the path of a file of SQL.
pub fn find(text: &str) -> Option<String> {
    let words: Vec<_> = text
        .split(|c: char| c.is_whitespace() || "(),;`'".contains(c))
        .collect();
    let words: Vec<_> = words.into_iter().filter(|word| !word.is_empty()).collect();
    let start = if is_sql_from_the_start(&words) {
        0
    } else {
        (0..words.len()).find(|&start| is_statement(&words[start..]) || is_catalog(words[start]))?
    };
    Some(
        words[start..]
            .iter()
            .take(8)
            .copied()
            .collect::<Vec<_>>()
            .join(" "),
    )
}

fn is_sql_from_the_start(words: &[&str]) -> bool {
    match words {
        [] => false,
        [only] => WHOLE_STATEMENTS.contains(only) || only.to_lowercase().ends_with(".sql"),
        [first, ..] => {
            OPENERS.contains(first)
                || LOWER_CASE_STARTS
                    .iter()
                    .any(|pattern| starts_with(words, pattern))
        }
    }
}

fn is_statement(words: &[&str]) -> bool {
    let is_definition =
        DEFINITIONS.contains(&words[0]) && words.iter().take(4).any(|word| OBJECTS.contains(word));
    is_definition || STATEMENTS.iter().any(|pattern| starts_with(words, pattern))
}

fn is_catalog(word: &str) -> bool {
    let word = word.to_lowercase();
    // The brace stays on a name, so that the placeholder `{pg_type}` is not taken for the catalog.
    let mut names = word.split(|c: char| !c.is_alphanumeric() && c != '_' && c != '{');
    names.any(|name| name.starts_with("pg_") || name == "information_schema")
}

fn starts_with(words: &[&str], pattern: &str) -> bool {
    let (expected, rest) = pattern.split_once(' ').unwrap_or((pattern, ""));
    match (expected, words) {
        ("", _) => true,
        ("…", _) => (0..words.len()).any(|skipped| starts_with(&words[skipped..], rest)),
        (_, [word, after @ ..]) => {
            (expected == "?" || expected == *word) && starts_with(after, rest)
        }
        (_, []) => false,
    }
}
