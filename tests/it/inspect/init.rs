//! `init` writes a configuration that runs as it is.

use std::fs;

use crate::rig::{Rig, shop};

/// Replaces the rig's configuration by what `init` prints, which it also returns.
fn init(rig: &Rig, options: &[&str]) -> String {
    let (url, servers) = (rig.reader_url(), &rig.servers);
    let arguments = [
        "init",
        "--brokers",
        &servers.kafka,
        "--registry",
        &servers.registry,
    ];
    let launch = rig
        .launch(&[&arguments, options].concat())
        .env("DATABASE_URL", &url);
    let text = launch.spawn().finish().succeeds().stdout;
    fs::write(rig.config_path(), text.replace("${DATABASE_URL}", &url)).unwrap();
    text
}

#[test]
fn it_picks_keys_and_methods_and_explains_what_it_leaves_out() {
    let rig = Rig::new(
        r#"CREATE TABLE stamped (id int PRIMARY KEY, updated_at timestamptz); CREATE INDEX ON stamped (updated_at);
           CREATE TABLE coded (code text NOT NULL UNIQUE, secret text);
           REVOKE SELECT ON coded FROM {name}; GRANT SELECT (code) ON coded TO {name};
           CREATE TABLE "odd ""${name}' #" AS SELECT 1 AS n;
           CREATE TABLE split (id int PRIMARY KEY) PARTITION BY HASH (id);
           CREATE TABLE part PARTITION OF split FOR VALUES WITH (MODULUS 1, REMAINDER 0);
           CREATE TABLE forbidden (id int PRIMARY KEY); REVOKE SELECT ON forbidden FROM {name};
           CREATE VIEW seen AS TABLE stamped;
           INSERT INTO stamped VALUES (1, now()); INSERT INTO coded VALUES ('a', 'b'); INSERT INTO split VALUES (1)"#,
    );
    let text = init(&rig, &[]);
    let settings = [
        r#"modified = "updated_at""#,
        r#"key = ["code"]"#,
        r#"exclude = ["secret"]"#,
        r#"key = "all""#,
    ];
    let reasons = [
        "has an index",
        "public.part: it is a partition",
        "public.seen: a view",
        "public.forbidden: ",
        "GRANT",
    ];
    for fact in settings.iter().chain(&reasons) {
        assert!(text.contains(fact), "no {fact} in:\n{text}");
    }
    rig.command(&["check"]).succeeds();
    assert_eq!(rig.run_once().events(), 4);
    rig.command(&["verify"]).succeeds();
}

#[test]
fn one_pattern_serves_ordinary_tables_and_later_ones_and_personal_columns_are_pointed_out() {
    let tables = (0..42).map(|n| format!("CREATE TABLE t{n} (id int PRIMARY KEY, note text);"));
    let rig = Rig::new(
        &(tables.collect::<String>()
            + "CREATE TABLE person (id int PRIMARY KEY, email text, age int)"),
    );
    let text = init(&rig, &[]);
    assert_eq!(text.matches("[[table]]").count(), 1, "{text}");
    assert!(
        text.contains(r#"on_table_error = "hold""#) && text.contains("#   public.person: email\n"),
        "{text}"
    );
    rig.execute("CREATE TABLE later (id int PRIMARY KEY); INSERT INTO later VALUES (1)");
    rig.publishes(&["r later 1"]);
}

#[test]
fn a_stream_puts_the_tables_on_one_topic_headers_first() {
    let rig = Rig::new(shop::SCHEMA);
    init(&rig, &["--stream", "{name}.all"]);
    rig.run_once();
    let records = rig.records("{name}.all");
    assert_eq!(
        (records.len() as i64, &records[0].headers["table"][..]),
        (shop::ROWS, "public.customer")
    );
}

#[test]
fn it_writes_no_password_and_refuses_a_database_without_tables() {
    let rig = Rig::new("CREATE TABLE one (id int PRIMARY KEY)");
    let url = rig
        .reader_url()
        .replace(&format!(":{}@", rig.name), ":hush@");
    let outcome = rig
        .command(&["init", "--url", &url])
        .succeeds()
        .says(&["PGPASSWORD"]);
    assert!(!(outcome.stdout + &outcome.stderr).contains("hush"));
    rig.command(&["init", "--url", &url, "--table", "other.*"])
        .fails(2, &["no table to publish"]);
}
