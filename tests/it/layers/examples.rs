//! Each rule, shown to fire on a small crate that breaks it and to pass one that does not.

use super::{Sources, violations};

const LIB: &str = "
//! - `cli`: commands.
//! - `cycle`: the steps.
//! - `db`: the databases.
//! - `kafka`: the clients.
//! - `error`, `stop`: what all share.
mod cli; mod cycle; mod db; mod kafka; mod error; mod stop;
pub use cli::main;";

fn check(files: &[(&str, &str)]) -> Vec<String> {
    let files = [&[("lib.rs", LIB)], files].concat();
    let sources: Sources = files
        .into_iter()
        .map(|(file, text)| (file.to_owned(), text.to_owned()))
        .collect();
    violations(&sources)
}

#[track_caller]
fn assert_fires(file: &str, text: &str, expected: &str) {
    let violations = check(&[(file, text)]);
    let expected = format!("{file}: {expected}");
    assert!(
        matches!(&violations[..], [only] if only.starts_with(&expected)),
        "{text}\ngives {violations:?}"
    );
}

#[track_caller]
fn assert_passes(file: &str, text: &str) {
    assert_eq!(check(&[(file, text)]), [""; 0], "{text}");
}

#[test]
fn a_driver_is_refused_outside_db() {
    for (text, library) in [
        ("use tokio_postgres::Client;", "tokio_postgres"),
        ("use ::tokio_postgres::Client;", "tokio_postgres"),
        (
            "use {std::fmt, postgres_openssl::TlsStream};",
            "postgres_openssl",
        ),
        ("use postgres as driver;", "postgres"),
        ("extern crate postgres;", "postgres"),
        ("fn f(client: &postgres::Client) {}", "postgres"),
        ("fn f() { Vec::<postgres::Row>::new(); }", "postgres"),
        (
            "fn f() { println!(\"{}\", postgres_protocol::escape::escape_literal(x)) }",
            "postgres_protocol",
        ),
        (
            "#[cfg(test)] mod tests { use tokio_postgres::Row; }",
            "tokio_postgres",
        ),
    ] {
        assert_fires("cli/run.rs", text, &format!("names {library} outside db"));
        assert_passes("db/postgres/mod.rs", text);
    }
    assert_passes(
        "cli/run.rs",
        "use crate::db::{postgres::Database}; fn f(postgres: u8) {} // tokio_postgres::Row",
    );
}

#[test]
fn rdkafka_is_refused_outside_kafka() {
    let text = "fn f() { rdkafka::ClientConfig::new(); }";
    assert_fires("cycle/mod.rs", text, "names rdkafka outside kafka");
    assert_fires("db/mod.rs", text, "names rdkafka outside kafka");
    assert_passes("kafka/client.rs", text);
}

#[test]
fn sql_is_refused_outside_db() {
    for literal in [
        r#""SELECT 1""#,
        r#"format!("({a}) AND EXISTS (SELECT\n{columns} FROM {table})")"#,
        r##"r#"INSERT INTO "t" VALUES (1)"#"##,
        r#"b"UPDATE t SET a = 1""#,
        r#"" WHERE {filter}""#,
        r#""COMMIT""#,
        r#""select id from t""#,
        r#""update t set a = 1""#,
        r#""it lacks a privilege; run GRANT SELECT ON {table} TO {role}""#,
        r#""it is slow; run `CREATE UNIQUE INDEX ON t (a)`""#,
        r#""pg_class""#,
        r#""{schema}.pg_type""#,
        r#""information_schema.columns""#,
        r#"include_str!("../db/postgres/begin.sql")"#,
    ] {
        let text = format!("fn f() {{ run({literal}) }}");
        assert_fires("cycle/read.rs", &text, "has SQL outside db");
        assert_passes("db/postgres/sql.rs", &text);
    }
    assert_fires(
        "error.rs",
        r#"#[error("run DROP TABLE t")] struct E;"#,
        "has SQL outside db",
    );
    assert_fires("cycle/begin.sql", "BEGIN", "is SQL outside db");
    assert_passes("db/postgres/begin.sql", "BEGIN");
}

#[test]
fn prose_and_comments_are_not_sql() {
    for text in [
        r#"const HELP: &str = "A SELECT whose result is published in place of a table";"#,
        r#"const HELP: &str = "the role needs SELECT and UPDATE; select another from the list";"#,
        r#"fn f() { json!({"status": "BEGIN", "type": format!("{pg_type}")}); }"#,
        "//! SELECT a FROM pg_class\n/// SELECT a FROM pg_class\nfn f() {} // SELECT a FROM \
         pg_class",
    ] {
        assert_passes("cli/mod.rs", text);
    }
}

#[test]
fn only_test_code_may_quote_sql() {
    let query = r#"const QUERY: &str = "SELECT 1";"#;
    assert_passes("error.rs", &format!("#[cfg(test)] mod tests {{ {query} }}"));
    assert_passes(
        "error.rs",
        &format!("#[cfg(test)] fn f<A, B>() {{ {query} }}"),
    );
    for before in [
        "#[cfg(test)] mod tests {}",
        "#[cfg(test)] use std::fmt;",
        "#[cfg(not(test))]",
    ] {
        assert_fires(
            "error.rs",
            &format!("{before} {query}"),
            "has SQL outside db",
        );
    }
    assert_fires(
        "error.rs",
        r#"fn f() { S { #[cfg(test)] a: 1, b: "SELECT 1" } }"#,
        "has SQL outside db",
    );

    let parent = ("cycle/mod.rs", "#[cfg(test)] mod simulation; mod read;");
    assert_eq!(
        check(&[parent, ("cycle/simulation/source.rs", query)]),
        [""; 0]
    );
    assert_eq!(
        check(&[parent, ("cycle/read.rs", query)]),
        ["cycle/read.rs: has SQL outside db: SELECT 1"]
    );
}

#[test]
fn only_cli_imports_db() {
    let text = "use crate::db::open;";
    assert_fires("cycle/mod.rs", text, "imports db, which only cli may");
    assert_passes("cli/mod.rs", text);
    assert_passes("db/postgres/mod.rs", text);
}

#[test]
fn an_import_from_above_is_refused_however_it_is_written() {
    for (file, text) in [
        ("kafka/log.rs", "use crate::cycle::Context;"),
        ("kafka/log.rs", "pub(crate) use crate::cycle as steps;"),
        (
            "kafka/log.rs",
            "use crate::{error::{Error, Kind}, cycle::{self, Context},};",
        ),
        ("kafka/log.rs", "use {std::fmt, crate::cycle::*};"),
        ("kafka/log.rs", "fn f(context: &crate::cycle::Context) {}"),
        ("kafka/log.rs", "fn f() { assert!(crate::cycle::is_due()) }"),
        (
            "kafka/log.rs",
            "macro_rules! m { () => { $crate::cycle::run() } }",
        ),
        ("kafka/log.rs", "use super::super::cycle::Context;"),
        ("kafka/log.rs", "use super::{super::cycle, client};"),
        ("kafka/mod.rs", "use super::cycle::Context;"),
        (
            "kafka/mod.rs",
            "#[cfg(test)] mod tests { use super::super::cycle::Context; }",
        ),
    ] {
        assert_fires(file, text, "imports cycle, which is above kafka");
    }
    for text in [
        "use crate::*;",
        "use super::*;",
        "use crate as root;",
        "use crate::{self as root};",
    ] {
        assert_fires("kafka/mod.rs", text, "imports the crate's root");
    }
    assert_fires(
        "kafka/mod.rs",
        "fn f() { crate::main() }",
        "imports main, which has no place",
    );
}

#[test]
fn an_import_from_below_or_beside_passes() {
    assert_passes(
        "cycle/mod.rs",
        "use crate::{error::Error, kafka}; pub(crate) struct A; pub(super) struct B;",
    );
    assert_passes(
        "stop.rs",
        "use crate::error::Error; mod tests { use super::*; }",
    );
    assert_passes(
        "kafka/log/record.rs",
        "use super::super::cycle::Context; use crate::error::cli;",
    );
}

#[test]
fn the_order_names_exactly_the_modules() {
    let unplaced = ["lib.rs: extra has no place in the order"];
    assert_eq!(check(&[("extra/mod.rs", "")]), unplaced);
    assert_eq!(
        check(&[("lib.rs", &format!("{LIB} mod extra {{}}"))]),
        unplaced
    );
    assert_eq!(
        check(&[("lib.rs", &LIB.replace("mod stop;", ""))]),
        ["lib.rs: stop is in the order, but is no module"]
    );
}
