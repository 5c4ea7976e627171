//! `tail` and `schemas`, and the status of a command that a signal ends.

use std::fs;

use serde_json::{Value, json};

use crate::fixtures::{PARCEL, files_in};
use crate::rig::{Rig, shop};

#[test]
fn tail_prints_records_as_readable_json() {
    let rig = Rig::new(
        r"CREATE TABLE parcel (id int PRIMARY KEY, price numeric(6, 2), due date, seal bytea, sent timestamptz);
          INSERT INTO parcel VALUES (1, -0.5, '2024-02-29', '\x00ff', '2024-05-06 07:08:09.123456+00')",
    )
    .loaded();
    rig.execute("DELETE FROM parcel");
    rig.run_once();

    let lines = rig
        .command(&["tail", "--from-start", "--once"])
        .succeeds()
        .json_lines();
    let [load, delete, tombstone] = lines.as_slice() else {
        panic!("{lines:?}")
    };
    let row = json!({
        "id": 1, "price": "-0.50", "due": "2024-02-29", "seal": "00ff", "sent": "2024-05-06T07:08:09.123456Z",
    });
    assert_eq!(
        [&load["value"]["after"], &delete["value"]["before"]],
        [&row, &row]
    );
    assert_eq!(tombstone["value"], Value::Null);
    for (line, record) in lines.iter().zip(rig.change_records()) {
        let place = json!([
            line["topic"],
            line["partition"],
            line["offset"],
            line["table"],
            line["key"]
        ]);
        assert_eq!(
            place,
            json!([record.topic, 0, record.offset, "public.parcel", { "id": 1 }])
        );
    }

    let topic = rig.topic("public.parcel");
    rig.kafka
        .produce_with_header(&topic, b"x", b"no text: \xff");
    let lines = rig.command(&["tail", "--once"]).succeeds().json_lines();
    assert_eq!(lines[3]["value"], json!({"undecodable": "78"}));
}

#[test]
fn tail_picks_one_table_from_a_stream_and_skips_aborted_events() {
    let rig = Rig::new(shop::SCHEMA)
        .with("stream = [{ topic = '{name}.sales', tables = ['orders', 'invoice'] }]");
    rig.crash_at("before-commit");
    rig.run_once();
    let lines = rig
        .command(&["tail", "--from-start", "--once", "--table", "invoice"])
        .succeeds()
        .json_lines();
    assert_eq!(lines.len(), 10);
    assert!(lines.iter().all(|line| line["table"] == "public.invoice"));
}

#[test]
fn tail_follows_until_it_is_stopped() {
    let rig = Rig::parcels();

    let mut tail = rig.launch(&["tail", "--from-start"]).spawn();
    tail.wait_until("the load is shown", |tail| {
        tail.stdout().lines().count() == 3
    });
    rig.execute("INSERT INTO parcel (note) VALUES ('news')");
    rig.run_once();
    tail.wait_until("the insert is shown", |tail| tail.stdout().contains("news"));
    assert_eq!(tail.stop().json_lines().len(), 4);
}

#[test]
fn schemas_writes_what_run_registers_from_the_database_alone() {
    let rig = Rig::new(PARCEL);
    let (kafka, registry) = (&rig.servers.kafka, &rig.servers.registry);
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = silent.local_addr().unwrap();
    rig.configure(&format!(
        "kafka.brokers = '{address}'\nregistry.url = 'http://{address}'"
    ));
    rig.command(&["schemas", "--out", "avro"]).succeeds();
    assert!(!rig.state_dir().exists());

    rig.configure(&format!(
        "kafka.brokers = '{kafka}'\nregistry.url = '{registry}'"
    ));
    rig.run_once();
    let read = |path| serde_json::from_str(&fs::read_to_string(path).unwrap()).unwrap();
    let written: Vec<Value> = files_in(&rig.path("avro")).into_iter().map(read).collect();
    for subject in ["public.parcel-key", "public.parcel-value"] {
        assert!(
            written.contains(&rig.registry.latest(&rig.topic(subject))),
            "{subject}"
        );
    }
}

#[test]
fn the_configuration_is_found_by_option_or_variable_and_paths_start_at_it() {
    let rig = Rig::new(PARCEL).with("source.url = '${SHOP_URL}'\nstate_dir = '${UNSET:-cache}'");
    fs::create_dir(rig.path("etc")).unwrap();
    fs::rename(rig.config_path(), rig.path("etc/shop.toml")).unwrap();

    let by_option = rig.launch(&["run", "--once", "-c", "etc/shop.toml"]);
    let by_variable = rig.launch_once().env("STRANDLINE_CONFIG", "etc/shop.toml");
    for launch in [by_option, by_variable] {
        launch
            .env("SHOP_URL", &rig.reader_url())
            .spawn()
            .finish()
            .succeeds();
    }
    assert!(rig.path("etc/cache").is_dir());
    rig.verify();
}

#[test]
fn a_signal_fails_a_command_that_has_an_end_of_its_own() {
    let (rig, target) = (Rig::new(PARCEL), Rig::new(""));
    let mut connector = rig.run_once_until("after-read");
    connector.signal(libc::SIGTERM);
    let outcome = connector.finish().fails(1, &["signal"]);
    assert_eq!(outcome.json_lines()[0]["kind"], "error");
    assert_eq!(rig.run_once().events(), 3);

    for (options, status) in [(&["--once"][..], 1), (&[], 0)] {
        let mut subscriber = rig
            .launch_apply(&target, options)
            .pause_at("after-read")
            .spawn();
        subscriber.wait_at("after-read");
        subscriber.signal(libc::SIGINT);
        subscriber.finish().fails(status, &[]);
    }
    assert_eq!(rig.apply(&target, &[]), [1, 3]);
}

#[test]
fn a_signal_fails_a_tail_that_has_not_printed_everything() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let rig = Rig::new("").with(&format!(
        "kafka.brokers = '{}'",
        silent.local_addr().unwrap()
    ));
    let mut tail = rig.launch(&["tail", "--once"]).spawn();
    let _connection = silent.accept().unwrap();
    tail.signal(libc::SIGTERM);
    tail.finish().fails(1, &["signal"]);
}
