//! What the members' settings, lags, bad rows and schema changes mean for a document.

use serde_json::json;

use super::shop::{ORDERS, SHOP, shop};
use crate::fixtures::Method;
use crate::log::{self, Feed};
use crate::rig::{Audit, Case, Database, Rig, matrix};

#[test]
fn what_a_member_hides_is_hidden_within_the_document() {
    let rig = shop(Case::json()).with("mask_key = 'pepper'").with_tables(
        "{ name = '*' }, { name = 'customers', hash = ['email'], exclude = ['name'] },
         { name = 'order_lines', where = 'quantity > 1' }",
    );
    let rig = rig.loaded();
    let order = &rig.documents()["1"];
    let customer = rig.records("{name}.public.customers").remove(0).value["after"].take();
    assert_eq!(order["customers"], customer);
    assert!(!order.to_string().contains("Harbour") && !order.to_string().contains('@'));
    assert_eq!(order["order_lines"].as_array().unwrap().len(), 1);
    rig.changes_documents(
        "UPDATE customers SET name = 'x'; UPDATE order_lines SET quantity = 0 WHERE id = 5",
        &["u 2"],
    );
    assert_eq!(rig.documents()["2"]["order_lines"], json!([]));

    // The joins go by columns that no event shows.
    rig.set_tables(
        "{ name = '*' }, { name = 'order_lines', exclude = ['order_id'] },
         { name = 'customers', exclude = ['name', 'email'] }",
    );
    let log = rig.run_once().log;
    assert!(log.contains("every cycle reads all documents"), "{log}");
    rig.changes_documents(
        "UPDATE order_lines SET order_id = 3 WHERE id = 5",
        &["u 2", "u 3"],
    );
    let line = &rig.documents()["3"]["order_lines"][0];
    assert_eq!((&line["id"], line.get("order_id")), (&json!(5), None));

    rig.set_tables("{ name = '*' }, { name = 'products', exclude = ['title'] }");
    let log = rig.run_once().log;
    assert!(
        log.contains(r#"\"order_lines.products.title\" are still in its topic"#),
        "{log}"
    );
}

#[test]
fn a_members_ignore_and_the_roots_max_deletes_count_for_the_document() {
    let rig = shop(Case::postgres())
        .with_tables("{ name = '*' }, { name = 'products', ignore = ['stock'] }");
    let rig = rig.loaded();
    rig.changes_documents("UPDATE products SET stock = 0", &[]);
    rig.command(&["verify"]).succeeds();

    // The root's method does not see the delete, and the documents' own read does.
    rig.execute("ALTER TABLE orders ADD at timestamptz DEFAULT now()");
    rig.set_tables(
        "{ name = '*' }, { name = 'order_lines', deletes = 'skip' },
         { name = 'orders', max_deletes = 0, method = 'timestamp', modified = 'at', sweep = '1h' }",
    );
    rig.run_once();
    rig.execute("DELETE FROM orders WHERE id = 3");
    rig.run_fails(1, &["document.orders", "max_deletes"]);
    rig.command(&["allow-deletes", "orders"]).succeeds();
    rig.changes_documents("", &["d 3"]);
}

#[test]
fn removing_a_members_entry_reveals_nothing() {
    let rig = shop(Case::postgres());
    let rig = rig
        .with_tables("{ name = 'customers', exclude = ['email'] }")
        .loaded();
    rig.set_tables("");
    rig.run_fails(
        2,
        &[
            "public.customers",
            "the entry that hid columns is gone",
            "email",
        ],
    );
    assert_eq!(rig.documents()["1"]["customers"].get("email"), None);
}

#[test]
fn a_join_by_times_that_events_round_goes_by_the_true_ones() {
    let rig = Rig::new(
        "CREATE TABLE slots (at timestamp PRIMARY KEY);
         CREATE TABLE bookings (id int PRIMARY KEY, slot timestamp REFERENCES slots);
         INSERT INTO slots VALUES ('2020-01-01 00:00:00.000001'), ('2020-01-01')",
    );
    let rig = rig
        .with("time_precision = 'millis'")
        .with_document("slots", "'bookings'");
    let rig = rig
        .with_tables("{ name = '*' }, { name = 'slots', as_text = ['at'] }")
        .loaded();
    rig.changes_documents(
        "INSERT INTO bookings VALUES (1, '2020-01-01')",
        &["u 2020-01-01 00:00:00"],
    );
}

#[test]
fn a_hashed_key_joins_by_its_true_value() {
    let rig = shop(Case::postgres()).with("mask_key = 'pepper'");
    let rig = rig
        .with_tables("{ name = '*' }, { name = 'products', hash = ['sku'] }")
        .loaded();
    rig.changes_documents("UPDATE products SET stock = 1 WHERE sku = 'oar'", &["u 1"]);
    rig.changes_documents("UPDATE order_lines SET sku = 'oar' WHERE id = 5", &["u 2"]);
    let product = &rig.documents()["2"]["order_lines"][0]["products"];
    assert_eq!(
        (&product["stock"], product["sku"].as_str().unwrap().len()),
        (&json!(1), 64)
    );
}

#[test]
fn a_private_member_reaches_no_subscriber_and_keeps_only_what_documents_need() {
    let include = "{ table = 'customers', as = 'buyer', columns = ['name'] }, 'order_lines'";
    // No entry selects the customers.
    let rig = Rig::new(SHOP).with_document("orders", include);
    let rig = rig
        .with_tables("{ name = 'order*', publish = false }, { name = 'orders', publish = true }");
    let rig = rig.loaded();
    let mut topics = Vec::from_iter(rig.change_records().into_iter().map(|it| it.topic));
    topics.sort();
    topics.dedup();
    let expected = [
        "document.orders",
        "private.public.customers",
        "private.public.order_lines",
        "public.orders",
    ];
    assert_eq!(topics, expected.map(|it| rig.topic(it)));
    assert_eq!(rig.documents()["1"]["buyer"], json!({"name": "Harbour"}));
    let kept = rig.records("{name}.private.public.customers");
    assert_eq!(kept[0].value["after"], json!({"id": 1, "name": "Harbour"}));

    let target = Rig::new("");
    assert_eq!(rig.apply(&target, &[]), [1, 6]);
    rig.changes_documents("INSERT INTO customers VALUES (9, 'Idle', NULL)", &[]);
    assert_eq!(rig.records("{name}.transaction").len(), 2);
    rig.remove_state_dir();
    rig.changes_documents("UPDATE customers SET name = 'Quay' WHERE id = 1", &["u 1"]);
    let end = rig.records("{name}.transaction").pop().unwrap().value;
    assert_eq!(end["event_count"], 1, "{end}");
    assert_eq!(rig.apply(&target, &[])[1], 1);
    assert_eq!(
        target.column(
            "SELECT table_name FROM information_schema.tables WHERE table_schema = 'public'"
        ),
        ["orders"]
    );
    let tail = rig
        .command(&["tail", "--from-start", "--once"])
        .succeeds()
        .stdout;
    assert!(tail.contains("Quay") && !tail.contains("Idle"), "{tail}");
}

#[test]
fn a_document_lags_with_a_member_and_catches_up_after_its_own_pause() {
    let rig = shop(Case::postgres()).loaded();
    let lagging = |audit: Audit| audit.record["lagging"].to_string();
    rig.command(&["pause", "order_lines"]).succeeds();
    let change = "UPDATE orders SET status = 'paid' WHERE id = 3; UPDATE order_lines SET quantity = 3 WHERE id = 5";
    let lags = lagging(rig.changes_documents(change, &[]));
    assert!(
        lags.contains("it includes public.order_lines, which lags"),
        "{lags}"
    );
    rig.command(&["resume", "order_lines"]).succeeds();
    rig.changes_documents("", &["u 2", "u 3"]);

    rig.command(&["pause", "document.orders"]).succeeds();
    rig.changes_documents(
        "DELETE FROM order_lines WHERE id = 4; DELETE FROM orders WHERE id = 3",
        &[],
    );
    assert!(rig.history().contains(&"d orders 3".to_owned()));
    rig.command(&["resume", "document.orders"]).succeeds();
    assert_eq!(lagging(rig.changes_documents("", &["d 3", "u 1"])), "[]");
}

#[test]
fn a_document_waits_while_a_members_changes_wait_for_another_table() {
    let rig = Rig::new(&format!(
        "{SHOP} CREATE TABLE refunds (id int PRIMARY KEY, order_id int REFERENCES orders);
         INSERT INTO refunds VALUES (1, 3)"
    ));
    let rig = rig.with_document("orders", ORDERS).loaded();
    rig.command(&["pause", "refunds"]).succeeds();
    let change = "DELETE FROM refunds; DELETE FROM orders WHERE id = 3; UPDATE orders SET status = 'paid' WHERE id = 1";
    rig.changes_documents(change, &[]);
    rig.command(&["resume", "refunds"]).succeeds();
    rig.changes_documents("", &["d 3", "u 1"]);
}

#[test]
fn a_document_that_is_too_large_or_holds_a_bad_row_is_a_bad_row_and_is_never_cut() {
    let rig = Rig::new(&format!(
        "{SHOP} ALTER TABLE order_lines ADD note text, ADD price numeric(5, 2)"
    ));
    let rig = rig.with_document("orders", ORDERS).loaded();
    rig.execute("INSERT INTO order_lines SELECT n, 3, 'net', 1, repeat('x', 100000) FROM generate_series(10, 39) n");
    rig.run_fails(
        1,
        &[
            "document.orders",
            r#"{\"id\":3}"#,
            "order_lines",
            "include fewer",
        ],
    );

    rig.configure("on_bad_row = 'dead-letter'");
    rig.changes_documents("UPDATE order_lines SET quantity = 8 WHERE id = 4", &["u 1"]);
    rig.changes_documents(
        "INSERT INTO order_lines VALUES (6, 2, 'net', 1, '', 'NaN')",
        &[],
    );
    rig.changes_documents("UPDATE orders SET status = 'paid' WHERE id = 2", &[]);
    let letters = rig
        .records("{name}.dead-letter")
        .into_iter()
        .map(|it| it.value);
    let of_documents = letters.filter(|it| it["table"] == "document.orders");
    let keys = Vec::from_iter(of_documents.map(|it| it["key"].clone()));
    assert_eq!(keys, [r#"{"id":3}"#, r#"{"id":2}"#]);

    rig.changes_documents(
        "DELETE FROM order_lines WHERE id = 6 OR id BETWEEN 11 AND 39",
        &["u 2", "u 3"],
    );
    assert_eq!(rig.documents()["2"]["status"], "paid");
}

fn nested_records_evolve_as_tables_do(case: Case) {
    let rig = shop(case).loaded();
    rig.changes_documents(
        "ALTER TABLE products ADD facts json; ALTER TABLE order_lines DROP COLUMN quantity",
        &[],
    );
    rig.changes_documents(
        r#"UPDATE products SET facts = '{"kg": [1]}' WHERE sku = 'oar'"#,
        &["u 1"],
    );
    let update = rig.document_events().pop().unwrap();
    let line = &update.after()["order_lines"][1];
    assert_eq!(
        (line.get("quantity"), &line["products"]["title"]),
        (None, &json!("Oar"))
    );
    assert_eq!(
        update.before()["order_lines"][1]["products"]["title"],
        "Oar"
    );

    let change = match rig.is_mysql() {
        true => "ALTER TABLE products MODIFY stock decimal(9, 2)",
        false => "ALTER TABLE products ALTER stock TYPE decimal(9, 2)",
    };
    rig.execute(change);
    rig.command(&["resync", "products", "--accept-schema"])
        .succeeds();
    rig.run_fails(
        1,
        &[
            "order_lines.products.stock changed",
            "resync document.orders --accept-schema",
        ],
    );
    rig.command(&["resync", "document.orders", "--accept-schema"])
        .succeeds();
    rig.changes_documents("", &["r 1", "r 2", "r 3"]);
    assert_eq!(
        rig.documents()["2"]["order_lines"][0]["products"]["stock"],
        "5.00"
    );
}
matrix!(nested_records_evolve_as_tables_do: postgres, mysql);

fn a_json_column_stays_json_under_every_method(case: Case, method: Method) {
    let (column, stamp) = match case.database {
        Database::MySql => ("`odd name`", "timestamp(6) DEFAULT now(6)"),
        _ => ("\"odd name\"", "timestamptz DEFAULT now()"),
    };
    let rig = case.rig(&format!(
        "CREATE TABLE crates (id int PRIMARY KEY);
         CREATE TABLE items (id int PRIMARY KEY, crate_id int, {column} json, changed {stamp},
             synced boolean DEFAULT false, FOREIGN KEY (crate_id) REFERENCES crates (id));
         INSERT INTO crates VALUES (1), (2); INSERT INTO items (id, crate_id) VALUES (1, 1)"
    ));
    let rig = rig
        .with("format = 'json'")
        .with_document("crates", "'items'");
    rig.capture(&[("items", method)], "never");
    let rig = rig.loaded();
    let change = format!(
        r#"UPDATE items SET crate_id = 2, {column} = '{{"kg": [1, null]}}', changed = DEFAULT, synced = false"#
    );
    let audit = rig.changes_documents(&change, &["u 1", "u 2"]);
    assert_eq!(audit.table("document.crates")["swept"], false);
    assert_eq!(
        rig.documents()["2"]["items"][0]["odd name"],
        json!({"kg": [1, null]})
    );
}
matrix!(a_json_column_stays_json_under_every_method: postgres(timestamp, flag), mysql(timestamp, flag));

fn the_log_wakes_a_document_and_nothing_is_swept(case: Case) {
    let rig = shop(case)
        .with("interval = '1h'")
        .with_tables("{ name = '*', method = 'log' }");
    log::grant(&rig, "customers, products, orders, order_lines");
    let mut process = log::start(&rig);
    let mut feed = Feed::of(&rig);
    rig.execute("UPDATE order_lines SET order_id = 3 WHERE id = 5");
    let events = [
        "u order_lines 5",
        "u document.orders 2",
        "u document.orders 3",
    ];
    feed.expect_logged(&mut process, &events);
    assert_eq!(
        rig.documents()["3"]["order_lines"][0]["products"]["title"],
        "Net"
    );
}
matrix!(the_log_wakes_a_document_and_nothing_is_swept: postgres, mysql);

/// Such a load is sent while it is read, and its rows are nested without a second read.
#[test]
fn a_large_first_load_gives_the_same_documents_as_a_read_of_their_own() {
    let rig = shop(Case::postgres());
    rig.execute(
        "ALTER TABLE orders ADD due date DEFAULT 'infinity'; ALTER TABLE order_lines ADD note text;
         INSERT INTO orders SELECT n, NULLIF(n % 3, 0), 'new' FROM generate_series(10, 6009) n;
         INSERT INTO order_lines SELECT n, NULLIF(6009 - n % 6000, 500), 'oar', 1, repeat('x', 1700)
             FROM generate_series(1000, 15999) n",
    );
    assert_eq!(rig.run_once().changes("document.orders"), [6003, 0, 0]);
    rig.command(&["verify", "--table", "document.orders"])
        .succeeds();
}
