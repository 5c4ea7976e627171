//! Each mistake gets the right exit status, and a message with the object, the cause and the remedy.

use std::fs;
use std::net::TcpListener;

use crate::fixtures::PARCEL;
use crate::rig::Rig;

#[test]
fn wrong_usage_is_status_2() {
    let rig = Rig::new(PARCEL);
    let cases: [(&[&str], &str); 6] = [
        (&["rnu"], "rnu"),
        (&["run", "--twice"], "--twice"),
        (&["run", "--once", "--timeout", "soon"], "soon"),
        (&["run", "--once", "--config", "absent.toml"], "absent.toml"),
        (&["resync"], "TABLE"),
        (&["resync", "nowhere.parcel"], "nowhere.parcel"),
    ];
    for (arguments, fact) in cases {
        assert_eq!(rig.command(arguments).fails(2, &[fact]).stdout, "");
    }
}

#[test]
fn a_wrong_file_is_status_2_with_its_line() {
    let rig = Rig::new(PARCEL);
    let valid = fs::read_to_string(rig.config_path()).unwrap();
    let cases: [(&str, &[&str]); 5] = [
        ("on_bad_rows = 'stop'", &["on_bad_rows", "on_bad_row"]),
        ("on_bad_row = 'skip'", &["skip", "dead-letter"]),
        ("namespace = '${NOT_SET_ANYWHERE}'", &["NOT_SET_ANYWHERE"]),
        ("types = ", &[]),
        ("mask_key = 7", &["mask_key"]),
    ];
    for (line, facts) in cases {
        fs::write(rig.config_path(), format!("\n{line}\n{valid}")).unwrap();
        rig.run_fails(2, facts).says(&["strandline.toml:2"]);
    }
}

#[test]
fn a_kafka_property_that_would_break_a_promise_is_refused() {
    let rig = Rig::new(PARCEL).with("kafka.properties = { 'enable.idempotence' = 'false' }");
    rig.run_fails(2, &["enable.idempotence"]);
}

#[test]
fn a_configuration_that_does_not_fit_the_catalog_is_status_2() {
    let rig = Rig::new(&format!(
        "{PARCEL} CREATE TABLE heap (n int UNIQUE); CREATE VIEW labels AS SELECT id, note FROM parcel"
    ));
    let cases: [(&str, &[&str]); 16] = [
        ("name = 'parcels'", &["public.parcels", "no such table"]),
        ("name = 'heap'", &["public.heap", "key"]),
        ("name = 'labels'", &["public.labels", "key"]),
        ("name = 'parcel', key = ['nr']", &["public.parcel", "nr"]),
        (
            "name = 'parcel', columns = ['nr']",
            &["public.parcel", "nr"],
        ),
        (
            "name = 'parcel', exclude = ['nr']",
            &["public.parcel", "nr"],
        ),
        (
            "name = 'parcel', exclude = ['id']",
            &["public.parcel", "id", "key"],
        ),
        ("name = 'parcel', ignore = ['nr']", &["public.parcel", "nr"]),
        (
            "name = 'parcel', as_text = ['nr']",
            &["public.parcel", "nr"],
        ),
        (
            "name = 'parcel', where = 'nr > 0'",
            &["public.parcel", "nr"],
        ),
        (
            "name = 'parcel', method = 'timestamp', modified = 'nr'",
            &["public.parcel", "nr"],
        ),
        (
            "name = 'parcel', method = 'timestamp', modified = 'note'",
            &["note", "timestamp"],
        ),
        (
            "name = 'parcel', method = 'timestamp', modified = 'id'",
            &["id", "modified_unit"],
        ),
        (
            "name = 'parcel', method = 'flag', flag = { column = 'nr', pending = 0, done = 1 }",
            &["nr"],
        ),
        (
            "name = 'parcel', method = 'outbox', order_by = 'id'",
            &["public.parcel", "aggregate"],
        ),
        (
            "name = 'report', query = 'SELECT id FROM gone', key = ['id']",
            &["report", "gone"],
        ),
    ];
    for (entry, facts) in cases {
        rig.set_tables(&format!("{{ {entry} }}"));
        rig.run_fails(2, facts);
    }
    assert!(rig.events().is_empty());
}

#[test]
fn a_missing_privilege_is_status_1_and_no_table_is_published() {
    let rig = Rig::new(&format!(
        "{PARCEL} CREATE TABLE salary (id int PRIMARY KEY); REVOKE SELECT ON salary FROM {{name}}"
    ));
    rig.run_gives_up(&["public.salary", "GRANT SELECT"]);
    assert!(rig.events().is_empty());
}

#[test]
fn an_unreachable_server_is_status_1_and_no_secret_is_shown() {
    // It accepts no connection, so the port stays ours and every request to it goes unanswered.
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = silent.local_addr().unwrap().to_string();
    for (setting, server) in [
        (
            format!("source.url = 'postgres://reader:hunter2@{address}/shop'"),
            "PostgreSQL",
        ),
        (format!("kafka.brokers = '{address}'"), "Kafka"),
        (
            format!(
                "registry = {{ url = 'http://{address}', username = 'u', password = 'hunter2' }}"
            ),
            "registry",
        ),
    ] {
        let outcome = Rig::new(PARCEL)
            .with(&setting)
            .run_gives_up(&[server, &address]);
        assert!(!format!("{outcome:?}").contains("hunter2"), "{outcome:?}");
    }
}

#[test]
fn a_wrong_database_is_named() {
    let rig = Rig::new(PARCEL);
    rig.configure(&format!("source.url = '{}_absent'", rig.reader_url()));
    rig.run_gives_up(&["_absent", "does not exist"]);
}

#[test]
fn a_state_dir_that_cannot_be_used_is_named() {
    let rig = Rig::new(PARCEL);
    fs::write(rig.state_dir(), "a file").unwrap();
    rig.run_gives_up(&["state_dir"]);
    assert_eq!(fs::read_to_string(rig.state_dir()).unwrap(), "a file");
}
