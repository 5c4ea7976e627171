//! The promise tests' SQL, as MySQL takes it. It knows only the forms that those tests use.

use regex_lite::{Captures, Regex};

use super::shop;

/// Set, it makes every [`Rig::new`](super::Rig::new) a [`Rig::translated`](super::Rig::translated).
pub const SOURCE_VARIABLE: &str = "STRANDLINE_TEST_SOURCE";

const SERIES: &str =
    "(WITH RECURSIVE s (n) AS (SELECT $1 UNION ALL SELECT n + 1 FROM s WHERE n < $2) SELECT n FROM s) s";

pub(super) fn replaced(sql: &str, pattern: &str, by: impl regex_lite::Replacer) -> String {
    Regex::new(pattern).unwrap().replace_all(sql, by).into_owned()
}

/// `columns` gives a table's, for an `INSERT` that leaves out the last ones.
pub fn translate(statement: &str, mut columns: impl FnMut(&str) -> Vec<String>) -> String {
    let rules = [
        (r"bigserial", "bigint AUTO_INCREMENT"),
        (r"timestamptz", "timestamp(6) NULL"),
        (r"now\(\)", "now(6)"),
        (r"pg_sleep", "sleep"),
        (r"text UNIQUE", "varchar(99) UNIQUE"),
        (r"(\w+)( int(?: NOT NULL)?) REFERENCES (\w+)([^,)]*)", "$1$2, FOREIGN KEY ($1) REFERENCES $3 (id)$4"),
        (r"\) REFERENCES (\w+)$", ") REFERENCES $1 (id)"),
        (r"([ (])(lead|member)\b", "$1`$2`"),
        (r"CREATE INDEX ON", "CREATE INDEX extra ON"),
        (r"DROP TRIGGER touch ON (\w+)", "DROP TRIGGER touch_$1"),
        (r"SET LOCAL session_replication_role = replica", "SET @replica = true"),
        (r"(date '[-\d]+') \+ (\w+)", "$1 + INTERVAL $2 DAY"),
        (r"SELECT generate_series\((\d+), (\d+)\)", &format!("SELECT n FROM {SERIES}")),
        (r"generate_series\((\d+), (\d+)\) n", SERIES),
        (r"ON CONFLICT DO NOTHING", "ON DUPLICATE KEY UPDATE id = id"),
        (r"ON CONFLICT \(id\) DO UPDATE SET", "ON DUPLICATE KEY UPDATE"),
        (r"excluded\.(\w+)", "VALUES($1)"),
    ];
    let sql = rules.iter().fold(statement.trim().to_owned(), |sql, (pattern, by)| replaced(&sql, pattern, *by));
    if let Some(tables) = sql.strip_prefix("TRUNCATE ").filter(|tables| tables.contains(',')) {
        return tables.split(", ").map(|table| format!("DELETE FROM {table};")).collect();
    }
    replaced(&sql, r"^INSERT INTO (\S+) VALUES \((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)", |found: &Captures| {
        let count = replaced(&found[0], r"'[^']*'", "").matches(',').count() + 1;
        found[0].replacen(
            " VALUES",
            &format!(" ({}) VALUES", columns(found[1].trim_matches('`'))[..count].join(", ")),
            1,
        )
    })
}

/// No text in those tests holds a semicolon.
pub fn statements(sql: &str) -> Vec<String> {
    let sql = replaced(&sql.replace(shop::SCHEMA, shop::MYSQL_SCHEMA), r"--.*", "");
    sql.split(';').filter(|statement| !statement.trim().is_empty()).map(str::to_owned).collect()
}
