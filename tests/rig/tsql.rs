//! The promise tests' SQL, as SQL Server takes it. It knows only the forms that those tests use.

use regex_lite::{Captures, Regex};

use super::dialect::replaced;

const NOW: &str = "CAST(SYSUTCDATETIME() AS datetimeoffset(6))";
const DIGITS: &str = "(VALUES (0), (1), (2), (3), (4), (5), (6), (7), (8), (9))";

/// A table `s` with the numbers in its column `n`.
pub fn series(first: u64, last: u64) -> String {
    let places = 0..=(last - first).max(1).ilog10();
    let sum = Vec::from_iter(places.clone().map(|place| format!("{} * d{place}.d", 10_u64.pow(place))));
    let tables = Vec::from_iter(places.map(|place| format!("{DIGITS} d{place} (d)")));
    format!(
        "(SELECT n FROM (SELECT {first} + {} AS n FROM {}) a WHERE n <= {last}) s",
        sum.join(" + "),
        tables.join(", ")
    )
}

/// Keeps a table's stamp and flag. A new row that brings its own keeps them, as under a replica's role.
fn touch(table: &str, columns: &str) -> String {
    let is_changed = Vec::from_iter(columns.split(", ").map(|column| format!("UPDATE({column})"))).join(" OR ");
    format!(
        "CREATE TRIGGER touch_{table} ON {table} AFTER INSERT, UPDATE AS BEGIN
             SET NOCOUNT ON
             IF {is_changed} UPDATE {table} SET changed = now(), synced = 0
             WHERE id IN (SELECT id FROM inserted WHERE changed IS NULL OR EXISTS (SELECT 1 FROM deleted))
         END"
    )
}

/// `columns` gives a table's, for an `INSERT` that leaves out the last ones.
pub fn translate(statement: &str, mut columns: impl FnMut(&str) -> Vec<String>) -> String {
    let sql = replaced(
        statement,
        r"^CREATE TRIGGER touch BEFORE (?:INSERT OR )?UPDATE OF (.*) ON (\w+) FOR EACH ROW.*",
        |found: &Captures| touch(&found[2], &found[1]),
    );
    let rules = [
        (
            r"^CREATE TABLE (\w+) \(id bigserial",
            "CREATE SEQUENCE ${1}_ids START WITH 1; CREATE TABLE $1 (id bigint DEFAULT (NEXT VALUE FOR ${1}_ids)",
        ),
        (r"timestamptz", "datetimeoffset(6)"),
        (r"now\(\)", NOW),
        (r"\btext\b", "nvarchar(99)"),
        (r"\bboolean DEFAULT false", "bit NOT NULL DEFAULT 0"),
        (r"\bboolean\b", "bit"),
        (r"\btrue\b", "1"),
        (r"\bfalse\b", "0"),
        (r"NOT synced", "synced = 0"),
        (r"('[^']*') \|\| n", "CONCAT($1, n)"),
        (r"date ('[-\d]+') \+ (\w+)", "DATEADD(day, $2, CAST($1 AS date))"),
        (r"CREATE INDEX ON", "CREATE INDEX extra ON"),
        (r"DROP TRIGGER touch ON (\w+)", "DROP TRIGGER touch_$1"),
        (r"ALTER TABLE (\w+) RENAME TO (\w+)", "EXEC sp_rename '$1', '$2', 'OBJECT'"),
        (r"^(SET LOCAL|CREATE FUNCTION touch)(?s).*", "SELECT 1"),
        (r"SELECT (generate_series\(.*\))", "SELECT n FROM $1 n"),
        // No action may lead back to its own table.
        (r"(REFERENCES customer) ON DELETE SET NULL", "$1"),
        (
            r"^DELETE FROM customer WHERE (.*)",
            "UPDATE customer SET referred_by = NULL WHERE referred_by IN (SELECT id FROM customer WHERE $1); $0",
        ),
        (r"^TRUNCATE team, member", "UPDATE team SET lead = NULL; DELETE FROM member; DELETE FROM team"),
        (r"^TRUNCATE (\w+), (\w+)", "DELETE FROM $1; DELETE FROM $2"),
        (r"^TRUNCATE", "TRUNCATE TABLE"),
    ];
    let sql = rules.iter().fold(sql, |sql, (pattern, by)| replaced(&sql, pattern, *by));
    let sql = replaced(&sql, r"generate_series\((\d+), (\d+)\) n", |found: &Captures| {
        series(found[1].parse().unwrap(), found[2].parse().unwrap())
    });
    let sql = replaced(
        &sql,
        r"^INSERT INTO (\w+) (VALUES \((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)|SELECT .*? FROM)",
        |found: &Captures| {
            let values = found[2].trim_start_matches("VALUES (");
            let flat = (0..3).fold(values.to_owned(), |values, _| replaced(&values, r"'[^']*'|\([^()]*\)", ""));
            let count = flat.matches(',').count() + 1;
            format!("INSERT INTO {} ({}) {}", &found[1], columns(&found[1])[..count].join(", "), &found[2])
        },
    );
    replaced(&sql, r"(?s)^INSERT INTO (\w+) \((.*?)\) (.*?)\s+ON CONFLICT (?:DO NOTHING|\(id\) DO UPDATE (.*))", upsert)
}

fn upsert(found: &Captures) -> String {
    let (table, columns) = (&found[1], &found[2]);
    let rows = format!("({}) excluded ({columns})", replaced(&found[3], r"(?s)^VALUES \((.*)\)$", "SELECT $1"));
    let is_there = format!("{table}.id = excluded.id");
    let update = found.get(4).map(|set| format!("UPDATE {table} {} FROM {rows} WHERE {is_there};", set.as_str()));
    let is_new = format!("NOT EXISTS (SELECT 1 FROM {table} WHERE {is_there})");
    format!("{} INSERT INTO {table} ({columns}) SELECT * FROM {rows} WHERE {is_new}", update.unwrap_or_default())
}

/// No text in those tests holds a semicolon, but a function's body.
pub fn statements(sql: &str) -> Vec<String> {
    let sql = replaced(&replaced(sql, r"--.*", ""), r"(?s)\$\$.*?\$\$|'BEGIN .*? END'", "");
    sql.split(';').map(str::trim).filter(|statement| !statement.is_empty()).map(str::to_owned).collect()
}

pub fn batches(sql: &str) -> Vec<&str> {
    Regex::new(r"(?m)^\s*GO\s*$").unwrap().split(sql).filter(|batch| !batch.trim().is_empty()).collect()
}
