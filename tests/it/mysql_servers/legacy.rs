//! A schema from before strict mode and Unicode, taken as it is.

use std::fs;

use serde_json::json;

use crate::rig::Rig;

const FORUM: &str = "
    SET sql_mode = '';
    CREATE TABLE member (
        id mediumint unsigned AUTO_INCREMENT PRIMARY KEY, name varchar(30) NOT NULL DEFAULT '' UNIQUE,
        born date NOT NULL DEFAULT '0000-00-00', seen datetime NOT NULL DEFAULT '0000-00-00 00:00:00',
        changed timestamp NOT NULL DEFAULT 0, level enum('guest', 'mod') NOT NULL, since year NOT NULL DEFAULT 0
    ) CHARSET latin1;
    CREATE TABLE visit (member mediumint unsigned, day date NOT NULL DEFAULT '0000-00-00', page tinytext) CHARSET latin1;
    CREATE TABLE total (day date NOT NULL DEFAULT '0000-00-00' PRIMARY KEY, visits int) CHARSET latin1;
    INSERT INTO member (name, level) VALUES ('Zoë €', 'none of them');
    INSERT INTO member (name, born, level) VALUES ('Björn', '1980-05-00', 'mod');
    INSERT INTO visit (member, page) VALUES (1, 'café'), (1, 'café'), (2, NULL);
    INSERT INTO total (visits) VALUES (3)";

#[test]
fn init_check_and_run_publish_zero_dates_latin1_and_keyless_tables_without_an_edit() {
    let rig = Rig::mysql(FORUM);
    let (url, servers) = (rig.reader_url(), &rig.servers);
    let init = [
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
    fs::write(rig.config_path(), rig.command(&init).succeeds().stdout).unwrap();
    let command = |arguments: &[&str]| {
        rig.launch(arguments)
            .env("MYSQL_PWD", &rig.name)
            .spawn()
            .finish()
    };
    command(&["check"]).succeeds();
    let audit = command(&["run", "--once", "--json"]).audit();
    assert_eq!(
        ["member", "visit", "total"].map(|table| audit.changes(table)[0]),
        [2, 3, 1],
        "{}",
        audit.log
    );

    let events = rig.events();
    let row = |table: &str| {
        events
            .iter()
            .find(|event| event.table.ends_with(table))
            .unwrap()
            .after()
    };
    let member = json!({"id": 1, "name": "Zoë €", "born": null, "seen": null, "changed": null, "level": "", "since": 0});
    assert_eq!(*row("member"), member);
    assert!(
        events
            .iter()
            .any(|event| *event.after() == json!({"member": 1, "day": null, "page": "café"}))
    );

    rig.execute("DELETE FROM visit WHERE member = 1 LIMIT 1; UPDATE member SET born = '1980-06-00' WHERE id = 2");
    let audit = command(&["run", "--once", "--json"]).audit();
    assert_eq!(
        [audit.changes("visit"), audit.changes("member")],
        [[0, 0, 1], [0, 1, 0]]
    );
    command(&["verify"]).succeeds();
}
