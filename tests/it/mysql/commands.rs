//! The commands around `run`, and the ways to connect.

use std::fs;

use serde_json::json;

use crate::rig::mysql;
use crate::rig::{Database, Rig, shop};

#[test]
fn init_writes_a_file_that_check_run_diff_and_verify_take() {
    let rig = Rig::shop(Database::MySql);
    rig.execute("CREATE TABLE `Odd Name` (`a``b` int); INSERT INTO `Odd Name` VALUES (1)");
    let arguments = [
        "init",
        "--url",
        &rig.reader_url(),
        "--name",
        "{name}",
        "--brokers",
        &rig.servers.kafka,
        "--registry",
        &rig.servers.registry,
    ];
    let written = rig
        .command(&arguments)
        .succeeds()
        .says(&["MYSQL_PWD"])
        .stdout;
    assert!(
        written.contains(&rig.expand("name = \"{name}db.*\""))
            && !written.contains(&rig.expand(":{name}@")),
        "{written}"
    );
    fs::write(rig.config_path(), written).unwrap();
    let command = |arguments: &[&str]| {
        rig.launch(arguments)
            .env("MYSQL_PWD", &rig.name)
            .spawn()
            .finish()
    };

    command(&["check"]).succeeds();
    assert_eq!(
        command(&["run", "--once", "--json"]).audit().events(),
        shop::ROWS + 1
    );
    command(&["verify"]).succeeds();
    rig.execute("UPDATE orders SET status = 'late' WHERE id = 1");
    assert!(command(&["diff"]).fails(3, &[]).stdout.contains("orders"));
    command(&["resync", "customer", "--where", "id < 3"]).succeeds();
    assert_eq!(command(&["run", "--once", "--json"]).audit().events(), 3);
    command(&["status"]).succeeds();
    rig.command(&["check"]).fails(1, &[]);
}

#[test]
fn check_names_each_missing_grant_and_index_in_the_servers_own_sql() {
    let rig = Rig::mysql(
        "CREATE TABLE invoice (id int PRIMARY KEY, sent boolean); CREATE TABLE stock (id int PRIMARY KEY, at datetime);
         CREATE TABLE outbox (id int PRIMARY KEY, aggregatetype text, aggregateid text, payload text)",
    );
    rig.set_tables(
        "{ name = 'invoice', method = 'flag', flag = { column = 'sent', pending = false, done = true } },
         { name = 'stock', method = 'timestamp', modified = 'at' }, { name = 'outbox', method = 'outbox', order_by = 'id' }",
    );
    let report = rig.command(&["check"]).fails(1, &[]).stdout;
    let advice: Vec<_> = report
        .lines()
        .filter_map(|line| Some(line.split_once("; run ")?.1))
        .collect();
    assert_eq!(advice.len(), 4, "{report}");
    advice.iter().for_each(|statement| rig.execute(statement));
    assert!(!rig.command(&["check"]).succeeds().stdout.contains("; run "));
}

#[test]
fn ready_and_the_configuration_table_are_asked_again_in_the_snapshot() {
    let rig = Rig::mysql(
        r#"CREATE TABLE parcel (id int PRIMARY KEY, note text); INSERT INTO parcel VALUES (1, 'secret');
           CREATE TABLE gate (is_open boolean); INSERT INTO gate VALUES (true);
           CREATE TABLE wanted (name text, enabled boolean, settings json);
           INSERT INTO wanted VALUES ('parcel', true, '{"exclude": ["note"]}'), ('gate', false, NULL)"#,
    );
    rig.configure("source.config_table = 'wanted'\nsource.ready = 'SELECT is_open FROM gate'");
    rig.unconfigure("table");
    let rig = rig.loaded();
    assert_eq!(rig.events()[0].after(), &json!({"id": 1}));

    let mut connector = rig.launch(&["run"]).pause_at("before-locks").spawn();
    connector.wait_at("before-locks");
    rig.execute("UPDATE gate SET is_open = false; DELETE FROM parcel");
    connector.resume("before-locks");
    connector.wait_for_log("cycles are skipped");
    connector.stop();
    assert_eq!(rig.events().len(), 1);
}

#[test]
fn a_wrong_way_in_says_what_to_correct_and_shows_no_password() {
    let rig = Rig::mysql("CREATE TABLE parcel (id int PRIMARY KEY); INSERT INTO parcel VALUES (1)");
    let url = rig.reader_url();
    let refuses = |url: String, status, fact| {
        rig.configure(&format!("source.url = '{url}'"));
        assert!(!rig.run_fails(status, &[fact]).stderr.contains("hush"));
    };
    refuses(
        url.replace(&rig.expand(":{name}@"), ":hush@"),
        1,
        "its password",
    );
    refuses(format!("{url}x"), 1, "the database's name");
    refuses(format!("{url}?ssl-mode=sometimes"), 2, "VERIFY_IDENTITY");
    // MySQL signs a certificate of its own, and this MariaDB has none.
    refuses(
        format!("{url}?ssl-mode=VERIFY_CA"),
        1,
        if mysql::is_mariadb() { "ssl" } else { "ssl-ca" },
    );

    fs::write(rig.path("password"), rig.expand("{name}\r\n")).unwrap();
    rig.configure(&format!(
        "source.url = '{}'\nsource.password_file = 'password'",
        url.replace(&rig.expand(":{name}@"), "@")
    ));
    rig.publishes(&["r parcel 1"]);
}
