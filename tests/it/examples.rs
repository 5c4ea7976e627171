//! The files in `connector-config/` work against the schema that comes with them.

use std::fs;
use std::path::Path;

use serde_json::json;

use crate::fixtures::files_in;
use crate::rig::{Outcome, Rig};

const DIRECTORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/connector-config");

/// The example as it is written, under the rig's own name.
fn example(name: &str) -> Rig {
    let read = |file: &str| fs::read_to_string(Path::new(DIRECTORY).join(file)).unwrap();
    let settings = read(&format!("{name}.toml")).replace(&format!("{name}-example"), "{name}");
    let rig = Rig::new(&read("schema.sql")).with(&settings);
    rig.execute(
        "GRANT UPDATE (update_flag) ON invoices TO {name}; GRANT DELETE ON outbox TO {name};
         UPDATE outbox SET aggregatetype = '{name}'",
    );
    rig
}

#[track_caller]
fn command(rig: &Rig, arguments: &[&str]) -> Outcome {
    let mut launch = (rig.launch(arguments))
        .env("DATABASE_URL", &rig.reader_url())
        .env("KAFKA_BROKERS", &rig.servers.kafka)
        .env("REGISTRY_URL", &rig.servers.registry);
    for secret in ["MASK_KEY", "KAFKA_PASSWORD", "REGISTRY_PASSWORD"] {
        launch = launch.env(secret, "unused");
    }
    launch.spawn().finish().succeeds()
}

/// Loads, runs `change`, and expects `changes` from the next cycle.
#[track_caller]
fn follows(rig: &Rig, change: &str, changes: &[&str]) {
    command(rig, &["run", "--once"]);
    rig.execute(change);
    assert_eq!(
        rig.changes_of(&command(rig, &["run", "--once", "--json"]).audit()),
        changes
    );
    rig.verify();
}

const NEW_AMOUNT: &str = "UPDATE order_lines SET amount = 1 WHERE order_id = 2";

#[test]
fn snapshot() {
    let change = "INSERT INTO orders VALUES (3, 1); INSERT INTO customers VALUES (3, 'Pier Kiosk')";
    follows(
        &example("snapshot"),
        change,
        &["c customers 3", "c orders 3"],
    );
}

#[test]
fn stream() {
    follows(&example("stream"), NEW_AMOUNT, &["u order_lines 2,1"]);
}

#[test]
fn nested() {
    let rig = example("nested");
    command(&rig, &["run", "--once"]);
    rig.execute(&format!(
        "{NEW_AMOUNT}; UPDATE order_lines SET amount = amount"
    ));
    let audit = command(&rig, &["run", "--once", "--json"]).audit();
    assert_eq!(audit.changes("document.orders"), [0, 1, 0]);
    let lines = json!([{"line": 1, "product": "net", "amount": "1.00"}]);
    let name = rig.value("SELECT name FROM customers WHERE id = 2");
    assert_eq!(
        rig.documents()["2"],
        json!({"id": 2, "customer_id": 2, "status": "new", "updated_at": rig.documents()["2"]["updated_at"],
               "customer": {"name": name}, "lines": lines})
    );
}

#[test]
fn timestamp() {
    let change = "UPDATE orders SET status = 'paid', updated_at = now() WHERE id = 1";
    follows(&example("timestamp"), change, &["u orders 1"]);
}

#[test]
fn tracker() {
    let rig = example("tracker");
    command(&rig, &["tracker", "install", "--url", &rig.owner_url()]);
    follows(&rig, NEW_AMOUNT, &["u order_lines 2,1"]);
}

#[test]
fn flag() {
    let change = "UPDATE invoices SET total = 1, update_flag = 'N' WHERE id = 2";
    follows(&example("flag"), change, &["u invoices 2"]);
}

#[test]
fn outbox() {
    let rig = example("outbox");
    command(&rig, &["run", "--once"]);
    assert_eq!(
        rig.records("outbox.event.{name}")[0].value,
        r#"{"total": 42.50}"#
    );
}

/// The test servers have no TLS, so this goes as far as the database alone can take it.
#[test]
fn secured() {
    let rig = example("secured");
    let registry = rig.servers.registry.replace("http:", "https:");
    rig.configure(&format!("registry.url = '{registry}'"));
    fs::create_dir(rig.path("secrets")).unwrap();
    fs::write(rig.path("secrets/database-password"), &rig.name).unwrap();
    command(&rig, &["schemas", "--out", "avro"]);
    assert!(
        rig.path(&format!("avro/{}.public.customers-value.avsc", rig.name))
            .is_file()
    );
}

#[test]
fn every_example_has_a_test() {
    let tests = concat!(
        include_str!("examples.rs"),
        include_str!("../sqlserver/example.rs")
    );
    for file in files_in(Path::new(DIRECTORY)) {
        let name = file.file_name().unwrap().to_str().unwrap();
        if let Some(name) = name.strip_suffix(".toml") {
            let uses = [
                format!("example(\"{name}\")"),
                format!("sqlserver/{name}.toml"),
            ];
            assert!(uses.iter().any(|it| tests.contains(it)), "{name}");
        }
    }
}
