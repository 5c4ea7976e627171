//! The commands around `run`, and the ways to connect.

use std::fs;

use serde_json::json;

use crate::rig::{Database, Rig, shop};

#[test]
fn init_writes_a_file_that_check_run_diff_and_verify_take() {
    let rig = Rig::shop(Database::SqlServer);
    let (url, servers) = (rig.reader_url(), &rig.servers);
    let arguments = [
        "init",
        "--url",
        &url,
        "--name",
        "{name}",
        "--brokers",
        &servers.kafka,
        "--registry",
        &servers.registry,
    ];
    let written = rig
        .command(&arguments)
        .succeeds()
        .says(&["SQLCMDPASSWORD"])
        .stdout;
    assert!(
        written.contains(r#"name = "*.*""#) && !written.contains(&rig.expand(":{name}@")),
        "{written}"
    );
    fs::write(rig.config_path(), written).unwrap();
    let command = |arguments: &[&str]| {
        rig.launch(arguments)
            .env("SQLCMDPASSWORD", &rig.name)
            .spawn()
            .finish()
    };

    let report = command(&["check"]).succeeds().stdout;
    assert!(
        report.contains("preview") && report.contains("Babelfish only"),
        "{report}"
    );
    assert_eq!(
        command(&["run", "--once", "--json"]).audit().events(),
        shop::ROWS
    );
    command(&["verify"]).succeeds();
    rig.execute("UPDATE orders SET status = 'late' WHERE id = 1");
    assert!(command(&["diff"]).fails(3, &[]).stdout.contains("orders"));
    command(&["resync", "customer", "--where", "id < 3"]).succeeds();
    assert_eq!(command(&["run", "--once", "--json"]).audit().events(), 3);
    command(&["status"]).succeeds();
    command(&["schemas", "--out", "avro"]).succeeds();
}

#[test]
fn check_names_each_missing_grant_and_index_in_the_servers_own_sql() {
    let rig = Rig::sqlserver(
        "CREATE TABLE invoice (id int PRIMARY KEY, sent bit); CREATE TABLE stock (id int \
         PRIMARY KEY, at datetime);
         CREATE TABLE outbox (id int PRIMARY KEY, aggregatetype varchar(9), \
         aggregateid varchar(9), payload varchar(9))",
    );
    rig.set_tables(
        "{ name = 'invoice', method = 'flag', flag = { column = 'sent', pending = false, \
         done = true } },
         { name = 'stock', method = 'timestamp', modified = 'at' }, \
         { name = 'outbox', method = 'outbox', order_by = 'id' }",
    );
    let report = rig.command(&["check"]).fails(1, &[]).stdout;
    let advice: Vec<_> = report
        .lines()
        .filter_map(|line| Some(line.split_once("; run ")?.1))
        .collect();
    assert_eq!(advice.len(), 4, "{report}");
    advice.iter().for_each(|statement| rig.execute(statement));
    assert!(!rig.command(&["check"]).succeeds().stdout.contains("; run "));
    rig.run_once();
}

#[test]
fn where_ready_and_the_configuration_table_are_the_servers_sql_and_only_read() {
    let rig = Rig::sqlserver(
        r#"CREATE TABLE parcel (id int PRIMARY KEY, note varchar(9)); INSERT INTO parcel VALUES (1, 'secret'), (2, NULL);
           CREATE TABLE gate (is_open bit); INSERT INTO gate VALUES (1);
           CREATE TABLE wanted (name varchar(99), enabled bit, settings nvarchar(max));
           INSERT INTO wanted VALUES ('parcel', 1, '{"exclude": ["note"], "where": "note IS NOT NULL -- known"}'), ('gate', 0, NULL)"#,
    );
    rig.configure("source.config_table = 'wanted'\nsource.ready = 'SELECT is_open FROM gate'");
    rig.unconfigure("table");
    rig.publishes(&["r parcel 1"]);
    assert_eq!(rig.events()[0].after(), &json!({"id": 1}));

    let mut connector = rig.launch(&["run"]).pause_at("before-locks").spawn();
    connector.wait_at("before-locks");
    rig.execute("UPDATE gate SET is_open = 0; DELETE FROM parcel");
    connector.resume("before-locks");
    connector.wait_for_log("cycles are skipped");
    connector.stop();
    assert_eq!(rig.events().len(), 1);

    rig.execute("GRANT DELETE ON gate TO {name}");
    rig.configure(
        "source.ready = 'SELECT 1) t (ready)) AS bit); DELETE gate; SELECT CAST((SELECT 1 \
         FROM (SELECT 1'",
    );
    rig.run_fails(2, &["do not pair up"]);
    assert_eq!(rig.value("SELECT count(*) FROM gate"), "1");
}

#[test]
fn a_wrong_way_in_says_what_to_correct_and_shows_no_password() {
    let rig =
        Rig::sqlserver("CREATE TABLE parcel (id int PRIMARY KEY); INSERT INTO parcel VALUES (1)");
    let url = rig.reader_url();
    let refuses = |url: &str, status, fact| {
        rig.configure(&format!("source.url = '{url}'"));
        assert!(!rig.run_fails(status, &[fact]).stderr.contains("hush"));
    };
    refuses(
        &url.replace(&rig.expand(":{name}@"), ":hush@"),
        1,
        "its password",
    );
    refuses(
        &url.replace(&rig.expand("/{name}?"), "/none?"),
        1,
        "the database's name",
    );
    // No test server has a certificate that the system trusts.
    refuses(url.split('?').next().unwrap(), 1, "SSL_CERT_FILE");

    let without_password = url.replace(&rig.expand(":{name}@"), "@");
    rig.configure(&format!(
        "source.url = '{without_password}'\nsource.password_command = 'echo {{name}}'"
    ));
    rig.publishes(&["r parcel 1"]);
}

#[test]
fn version_1_of_the_tracker_and_of_the_position_is_still_used() {
    let kept = include_str!("../released/sqlserver-1.sql");
    let (tables, tracker) = kept.split_once("GO").unwrap();
    let rig =
        Rig::sqlserver(tables).with_tables("{ name = 'parcel', method = 'tracker', sweep = '1h' }");
    let prefix = || {
        let script = rig
            .command(&["tracker", "install", "--sql"])
            .succeeds()
            .stdout;
        script.split_once("[strandline_").unwrap().1[..8].to_owned()
    };
    rig.configure("name = 'kept'");
    assert_eq!(prefix(), "2fbef8c1");
    // Under a name of its own, it shares no topic with another run of this test.
    rig.configure("name = '{name}'");
    rig.execute(
        &tracker
            .replace("2fbef8c1", &prefix())
            .replace("[keeper]", "{name}"),
    );
    let report = || rig.command(&["check"]).succeeds().stdout;
    assert!(report().contains("an earlier release's"));
    rig.run_once();
    rig.execute(
        "INSERT INTO parcel VALUES (1, 'a', '2024-02-29T01:02:03.837', 0.1, 0x00ff, 1.2345)",
    );
    let audit = rig.run_once();
    assert!(
        audit.changes("parcel") == [1, 0, 0] && audit.table("parcel")["swept"] == false,
        "{}",
        audit.log
    );

    let trigger = rig.value("SELECT name FROM sys.triggers");
    rig.tracker("install");
    assert_eq!(rig.value("SELECT name FROM sys.triggers"), trigger);
    assert!(!report().contains("tracker install"));

    let source =
        Rig::postgres("CREATE TABLE item (id int PRIMARY KEY); INSERT INTO item VALUES (1)")
            .loaded();
    source.apply(&rig, &[]);
    assert_eq!(rig.value("SELECT format FROM strandline_applied"), "1");
}

#[test]
fn a_grant_on_the_published_columns_is_enough() {
    let rig = Rig::sqlserver(
        "CREATE SCHEMA staff
         GO
         CREATE TABLE staff.pay (secret int, id int PRIMARY KEY, at datetime); \
         INSERT INTO staff.pay VALUES (7, 1, NULL);
         GRANT SELECT (id, at) ON staff.pay TO {name}",
    );
    // Babelfish lists a table only for those who have some permission on all of it.
    rig.execute("GRANT DELETE ON staff.pay TO {name}");
    rig.set_tables(
        "{ name = 'staff.pay', columns = ['at'], method = 'timestamp', modified = 'at', \
         sweep = 'never' }",
    );
    rig.command(&["check"]).succeeds();
    assert_eq!(rig.run_once().events(), 1);
    rig.execute("TRUNCATE TABLE staff.pay");
    assert_eq!(rig.run_once().events(), 1);
}

#[test]
fn an_older_copy_of_the_database_is_published_only_on_an_operators_word() {
    const PARCEL: &str = "CREATE TABLE parcel (id int PRIMARY KEY); INSERT INTO parcel VALUES (1)";
    let rig = Rig::sqlserver(&format!("{PARCEL}, (2)")).loaded();
    let behind = Rig::sqlserver(PARCEL);
    rig.configure(&format!("source.url = '{}'", behind.reader_url()));
    rig.command(&["run", "--once", "--timeout", "3s"])
        .fails(1, &["another server", "trust source"]);
    assert_eq!(rig.events().len(), 2);
    rig.command(&["trust", "source"]).succeeds();
    rig.publishes(&["d parcel 2"]);
}

#[test]
fn a_query_may_reach_another_database() {
    let far =
        Rig::sqlserver("CREATE TABLE parcel (id int PRIMARY KEY); INSERT INTO parcel VALUES (1)");
    let rig = Rig::sqlserver("");
    rig.configure(&format!("source.url = '{}'", rig.owner_url()));
    rig.set_tables(&format!(
        "{{ name = 'asked', key = ['id'], query = 'SELECT id FROM {}.dbo.parcel' }}",
        far.name
    ));
    rig.publishes(&["r asked 1"]);
}

#[test]
fn a_table_that_the_user_may_no_longer_see_is_not_taken_for_dropped() {
    let rig = Rig::sqlserver(
        "CREATE SCHEMA staff
         GO
         CREATE TABLE staff.pay (id int PRIMARY KEY); CREATE TABLE parcel (id int PRIMARY KEY);
         INSERT INTO staff.pay VALUES (1); GRANT SELECT ON staff.pay TO {name}",
    );
    let rig = rig.with_tables("{ name = '*.*' }").loaded();
    rig.execute("REVOKE SELECT ON staff.pay FROM {name}");
    // With VIEW DEFINITION the table stays in the catalog, and the plan names the grant.
    let log = rig
        .command(&["run", "--once", "--timeout", "3s"])
        .fails(1, &["staff.pay", "GRANT SELECT"])
        .stderr;
    assert!(!log.contains("retire"), "{log}");
    // Babelfish has no number for a missing table, so there a drop looks like a revoke too.
    rig.execute("DROP TABLE staff.pay");
    rig.set_tables("{ name = '*.*', except = ['staff.pay'] }");
    rig.publishes(&[]);
}
