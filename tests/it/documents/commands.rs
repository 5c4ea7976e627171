//! The commands and the sinks know documents.

use std::fs;

use serde_json::{Value, json};

use super::shop::{SHOP, shop};
use crate::apply::portable::applies_and_verifies;
use crate::fixtures::files_in;
use crate::http::application::{Application, Call};
use crate::rig::{Case, Rig};

#[test]
fn the_commands_name_a_document_as_a_table() {
    let rig = shop(Case::postgres());
    let report = rig.command(&["check"]).succeeds().stdout;
    for advice in [
        "document.orders: column order_id of public.order_lines has no index",
        r#"CREATE INDEX CONCURRENTLY ON "public"."orders" ("customer_id")"#,
    ] {
        assert!(report.contains(advice), "{report}");
    }
    rig.command(&["schemas", "--out", "schemas"]).succeeds();
    let schema =
        fs::read_to_string(rig.path(&rig.expand("schemas/{name}.document.orders-value.avsc")));
    let rig = rig.loaded();
    let registered = rig.registry.latest(&rig.topic("document.orders-value"));
    assert_eq!(
        serde_json::from_str::<Value>(&schema.unwrap()).unwrap(),
        registered
    );

    rig.execute("UPDATE products SET title = 'Paddle' WHERE sku = 'oar'");
    let diff = rig.command(&["diff", "--json"]).json_lines().remove(0);
    let mut changes = diff["changes"].as_array().unwrap().iter();
    let change = changes.find(|it| it["table"] == "document.orders").unwrap();
    assert_eq!(
        change["after"]["order_lines"][1]["products"]["title"],
        "Paddle"
    );
    let verify = ["verify", "--table", "document.orders", "--wait", "0s"];
    assert!(!rig.command(&verify).status.success());
    rig.run_once();
    rig.command(&verify).succeeds();

    rig.command(&["resync", "document.orders", "--where", "customer_id = 2"])
        .succeeds();
    rig.changes_documents("", &["r 2"]);
    rig.command(&["resync", "products"]).succeeds();
    rig.changes_documents("", &[]);
    let tail = [
        "tail",
        "--from-start",
        "--once",
        "--table",
        "document.orders",
    ];
    let last = rig.command(&tail).succeeds().json_lines().pop().unwrap();
    assert_eq!(last["value"]["after"], rig.documents()["2"]);
}

#[test]
fn a_wrong_document_is_refused_with_its_remedy() {
    let rig = Rig::new(&format!("{SHOP} ALTER TABLE orders ADD customers text"));
    let cases = [
        (
            "'products'",
            "no foreign key joins public.products and public.orders",
        ),
        ("'order_line'", "there is no table public.order_line"),
        ("'customers'", "has a column customers already"),
        (
            "{ table = 'order_lines', columns = ['amount'] }",
            "`columns` names amount",
        ),
        (
            "{ table = 'order_lines', via = 'sku' }",
            r#"via = [\"order_id\"]"#,
        ),
        (
            "'order_lines', 'order_lines'",
            "two entries are named order_lines",
        ),
        ("{ table = 'order_lines', on = 'id' }", "include.on"),
        ("", "include: is empty"),
    ];
    cases.into_iter().fold(rig, |rig, (include, message)| {
        let rig = rig.with_document("orders", include);
        rig.run_fails(2, &[message]);
        rig
    });
}

#[test]
fn init_proposes_a_document_that_runs() {
    let rig = Rig::new(&format!(
        r#"{SHOP} CREATE SCHEMA "Post"; GRANT USAGE ON SCHEMA "Post" TO {{name}};
           CREATE TABLE "Post".parcels (id int PRIMARY KEY, order_id int REFERENCES orders);
           GRANT SELECT ON "Post".parcels TO {{name}};
           ALTER TABLE orders ADD payer_id int REFERENCES customers, ADD replaces int REFERENCES orders"#
    ));
    let init = ["init", "--url", &rig.reader_url(), "--document", "orders"];
    let written: toml::Table = rig.command(&init).succeeds().stdout.parse().unwrap();
    let parts = written
        .into_iter()
        .filter(|(key, _)| key == "table" || key == "document");
    let rig = rig
        .with(&toml::Table::from_iter(parts).to_string())
        .loaded();
    let order = &rig.documents()["1"];
    assert_eq!(order["customer"]["name"], "Harbour");
    assert_eq!(order["order_lines"][0]["products"]["title"], "Net");
    for empty in ["parcels", "orders_by_replaces"] {
        assert_eq!(order[empty], json!([]), "{order}");
    }
}

#[test]
fn a_database_gets_a_document_as_one_column_of_json() {
    let rig = shop(Case::postgres()).loaded();
    let only = ["--table", "document.orders"];
    let (follower, mysql) = (Rig::new(""), Rig::mysql(""));
    rig.apply(&follower, &only);
    rig.cycle("ALTER TABLE customers ADD city text; UPDATE customers SET city = 'Ghent' WHERE id = 1; DELETE FROM orders WHERE id = 3");
    applies_and_verifies(&rig, &follower, &only);
    let in_mysql = mysql.expand("document={name}db");
    applies_and_verifies(
        &rig,
        &mysql,
        &[&only[..], &["--schema", &in_mysql]].concat(),
    );
    let expected = Vec::from_iter(rig.documents().into_values());
    let stored = |target: &Rig, table: &str| {
        let texts = target.column(&format!("SELECT document FROM {table} ORDER BY id"));
        Vec::from_iter(
            texts
                .iter()
                .map(|it| serde_json::from_str::<Value>(it).unwrap()),
        )
    };
    assert_eq!(stored(&follower, "document.orders"), expected);
    assert_eq!(stored(&mysql, "orders"), expected);

    rig.apply(&follower, &[&only[..], &["--reload"]].concat());
    assert_eq!(stored(&follower, "document.orders"), expected);
    let changes = Rig::new("");
    rig.apply(&changes, &[&only[..], &["--changes"]].concat());
    let city = "SELECT max(document #>> '{customers,city}') FROM document.orders__ct";
    assert_eq!(changes.value(city), "Ghent");
}

#[test]
fn a_webhook_and_files_get_it_nested() {
    let rig = shop(Case::postgres()).loaded();
    let expected = Vec::from_iter(rig.documents().into_values());
    let only = ["--table", "document.orders"];
    let application = Application::start();
    rig.deliver(&application.hook(), &only).succeeds();
    let events = application
        .take_calls()
        .into_iter()
        .flat_map(|it| Call::events(&it));
    assert_eq!(
        Vec::from_iter(events.map(|it| it["after"].clone())),
        expected
    );

    let written = |format: &str| {
        let directory = rig.path(format);
        let target = format!("file://{}", directory.display());
        let apply = [
            "apply",
            "--once",
            "--target",
            &target,
            "--file-format",
            format,
        ];
        rig.command(&[&apply[..], &only].concat()).succeeds();
        let mut files = files_in(&directory).into_iter();
        fs::read(
            files
                .find(|it| it.extension().is_some_and(|it| it == format))
                .unwrap(),
        )
        .unwrap()
    };
    let lines = String::from_utf8(written("jsonl")).unwrap();
    let first: Value = serde_json::from_str(lines.lines().next().unwrap()).unwrap();
    assert_eq!(first["order_lines"], expected[0]["order_lines"]);
    let container = written("avro");
    let row = apache_avro::Reader::new(&container[..])
        .unwrap()
        .next()
        .unwrap();
    assert_eq!(
        Value::try_from(row.unwrap()).unwrap()["order_lines"],
        expected[0]["order_lines"]
    );
}
