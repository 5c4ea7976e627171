//! Whatever becomes of the tracker, the application's writes succeed, and the connector finds them.

use crate::rig::mysql::{self, OwnServer};
use crate::rig::{Outcome, Rig};

const PARCELS: &str =
    "CREATE TABLE parcel (id mediumint PRIMARY KEY); INSERT INTO parcel VALUES (0)";
const TRACKED: &str = "{ name = 'parcel', method = 'tracker', sweep = 'never' }";

fn as_installer(rig: &Rig, arguments: &[&str]) -> Outcome {
    let mut url = mysql::url(&rig.expand("{name}db"));
    url.set_username(&rig.expand("{name}_dba")).unwrap();
    url.set_password(None).unwrap();
    rig.command(&[&["tracker"], arguments, &["--url", url.as_str()]].concat())
}

#[test]
fn no_mishap_fails_a_write_or_hides_it() {
    let rig = Rig::mysql(PARCELS).with_tables(TRACKED);
    rig.execute("CREATE USER {name}_dba; GRANT ALL ON *.* TO {name}_dba WITH GRANT OPTION");
    as_installer(&rig, &["install"]).succeeds();
    rig.execute("DROP USER {name}_dba");
    let rig = rig.loaded();
    let tracker = rig.value("SHOW TABLES LIKE '%tracker'");
    let lapses = rig.value("SHOW TABLES LIKE '%lapses'");

    // Each is undone before the next cycle, so that only the trigger can tell of it.
    let mishaps = [
        (
            "ALTER TABLE parcel RENAME COLUMN id TO number",
            "ALTER TABLE parcel RENAME COLUMN number TO id",
        ),
        (
            "RENAME TABLE tracker TO gone",
            "RENAME TABLE gone TO tracker",
        ),
        (
            "ALTER TABLE tracker RENAME COLUMN k1 TO gone",
            "ALTER TABLE tracker RENAME COLUMN gone TO k1",
        ),
    ];
    for ((mishap, undo), id) in mishaps.into_iter().zip(1..) {
        rig.execute(
            &format!("{mishap}; INSERT INTO parcel VALUES ({id}); {undo}")
                .replace("tracker", &tracker),
        );
        rig.publishes(&[&format!("c parcel {id}")]);
        assert_eq!(rig.value(&format!("SELECT count(*) FROM {lapses}")), "0");
    }
    rig.execute("RENAME TABLE parcel TO crate; DELETE FROM crate WHERE id = 1; RENAME TABLE crate TO parcel");
    rig.publishes(&["d parcel 1"]);
    rig.cycle("ALTER TABLE parcel MODIFY id int");
    rig.execute("INSERT INTO parcel VALUES (100000)");
    assert_eq!(
        rig.publishes(&["c parcel 100000"]).table("parcel")["swept"],
        false
    );

    rig.execute(&format!(
        "DROP TABLE {tracker}, {lapses}; UPDATE parcel SET id = 4 WHERE id = 2"
    ));
    assert!(
        rig.publishes(&["d parcel 2", "c parcel 4"])
            .log
            .contains("tracker install")
    );
    rig.tracker("remove");
    let accounts = format!(
        "SELECT count(*) FROM mysql.user WHERE user LIKE '{}%'",
        tracker.replace("tracker", "")
    );
    assert_eq!(rig.value(&accounts), "0");
}

#[test]
fn an_installer_who_may_make_no_account_must_promise_to_stay() {
    let rig = Rig::mysql(PARCELS).with_tables(TRACKED);
    rig.execute("CREATE USER {name}_dba; GRANT ALL ON {name}db.* TO {name}_dba WITH GRANT OPTION");
    // With a binary log, the server lets nobody else create a trigger.
    if rig.value("SELECT @@log_bin") == "1" {
        rig.execute("GRANT SUPER ON *.* TO {name}_dba");
    }
    as_installer(&rig, &["install"]).fails(1, &["--as-installer"]);
    assert!(rig.rows("SHOW TRIGGERS").is_empty());
    as_installer(&rig, &["install", "--as-installer"]).succeeds();
    assert_eq!(rig.rows("SHOW TRIGGERS").len(), 3);
    as_installer(&rig, &["remove"]).succeeds();
    rig.execute("DROP USER {name}_dba");
}

/// Both need a server of their own: the first for its fixed names, and the second for a global setting.
#[test]
fn version_1_is_still_used_and_can_be_upgraded_and_a_server_may_demand_primary_keys() {
    let _server = OwnServer::start();
    let rig = Rig::mysql(include_str!("../../released/mysql-1.sql"));
    let (host, port) = rig.host_and_port();
    rig.configure(&format!(
        "name = 'kept'\nsource.url = 'mysql://keeper@{host}:{port}/kept'"
    ));
    rig.set_tables("{ name = 'parcel', method = 'tracker' }");
    let insert = |id: u8| {
        rig.execute(&format!(
            "INSERT INTO kept.parcel VALUES ({id}, 'é', '2024-02-29', 0.1, 'x')"
        ))
    };
    insert(1);
    let report = rig.command(&["check"]).succeeds().stdout;
    assert!(
        report.contains("from an earlier release") && !report.contains("sweeps it"),
        "{report}"
    );
    rig.command(&["tracker", "install", "--url", mysql::url("kept").as_str()])
        .succeeds();
    assert!(
        !rig.command(&["check"])
            .succeeds()
            .stdout
            .contains("tracker install")
    );
    insert(2);
    let entries = rig.rows("SELECT source, k2, k3, k4, k5 FROM kept.strandline_2fbef8c1_tracker");
    assert_eq!(
        entries,
        [entries[0].clone(), entries[0].clone()],
        "each write is recorded once, and as before"
    );

    let source = Rig::mysql("CREATE TABLE tally (mark int); INSERT INTO tally VALUES (1), (1)");
    let source = source
        .with_tables("{ name = 'tally', key = 'all' }")
        .loaded();
    let setting = if mysql::is_mariadb() {
        "innodb_force_primary_key"
    } else {
        "sql_require_primary_key"
    };
    rig.execute(&format!("SET GLOBAL {setting} = ON"));
    source.cycle("DELETE FROM tally LIMIT 1");
    source
        .command(&["apply", "--once", "--target", mysql::url("kept").as_str()])
        .succeeds();
    assert_eq!(
        rig.rows("SELECT * FROM kept.tally"),
        [[Some("1".to_owned())]]
    );
    assert_eq!(rig.value("SELECT format FROM kept.strandline_applied"), "1");
}
