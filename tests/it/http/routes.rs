//! With `[[route]]`, each row is a request to an existing API.

use std::time::Duration;

use serde_json::{Value, json};

use super::application::{Application, answer};
use super::{CHANGES, SHOP, route, shop_application};
use crate::rig::Rig;

const TABLES: [&str; 2] = ["customers", "orders"];
const PARK: [&str; 2] = ["--on-refused", "park"];

fn routed_shop() -> Rig {
    let routes = format!("route = [{}, {}]", route("customers"), route("orders"));
    Rig::new(SHOP).with(&routes).loaded()
}

/// As in `public.orders 1 update`.
fn parked(rig: &Rig, url: &str) -> Vec<String> {
    let listed = rig
        .command(&["parked", "--target", url, "--json"])
        .succeeds();
    let show = |row: &Value| {
        let [table, operation] = ["table", "operation"].map(|it| row[it].as_str().unwrap());
        format!("{table} {} {operation}", row["key"]["id"])
    };
    listed.json_lines()[0]["parked"]
        .as_array()
        .unwrap()
        .iter()
        .map(show)
        .collect()
}

#[test]
fn a_refused_row_stops_it_until_the_row_or_the_target_is_corrected() {
    let (rig, application) = (routed_shop(), shop_application());
    application.refuses("Harbour");
    rig.cycle("INSERT INTO customers VALUES (4, 'Later')");
    for _ in 0..2 {
        let facts = [
            "public.customers",
            r#"{"id":1}"#,
            "PUT /customers/{id} gets HTTP 422",
            "not on the list",
        ];
        rig.deliver(&application.url, &[]).fails(1, &facts);
        assert_eq!(TABLES.map(|it| application.keys(it)), [["2"], ["2"]]);
    }
    let accepted = application
        .take_requests()
        .into_iter()
        .filter(|it| it.ends_with("/2"));
    assert_eq!(accepted.count(), 2, "an accepted row is sent once");

    rig.cycle("UPDATE customers SET name = 'Quay Café' WHERE id = 1");
    rig.cycle("UPDATE customers SET name = 'Harbour Inn' WHERE id = 2");
    rig.deliver(&application.url, &[])
        .fails(1, &[r#"{"id":2}"#]);
    rig.assert_delivered(&application, &TABLES);
    application.rule(|_| None);
    rig.deliver(&application.url, &[]).succeeds();
    assert_eq!(application.row("customers", "2")["name"], "Harbour Inn");
}

#[test]
fn parked_rows_hold_back_their_details_and_their_headers_deletes_across_cycles_and_kills() {
    let (rig, application) = (routed_shop(), shop_application());
    let url = &application.url;
    application.rule(|call| {
        let is_locked = call.method == "DELETE" && call.path == "/v1/orders/2";
        (is_locked || call.body.contains("Dune")).then(|| answer(409, ""))
    });
    rig.cycle(CHANGES);
    rig.cycle("INSERT INTO orders VALUES (4, 3, 'new'), (5, 1, 'new'), (6, 3, 'new')");
    // Order 3 was parked before its new customer is, who takes more than one record of Kafka.
    rig.cycle("INSERT INTO customers VALUES (4, 'Dune' || repeat('x', 900000)); UPDATE orders SET customer_id = 4 WHERE id = 3");
    rig.deliver(url, &PARK).fails(1, &["7 parked rows"]);
    let expected = [
        "public.orders 2 delete",
        "public.customers 2 delete",
        "public.customers 3 create",
        "public.customers 4 create",
        "public.orders 3 create",
        "public.orders 4 create",
        "public.orders 6 create",
    ];
    assert_eq!(parked(&rig, url), expected);
    assert_eq!(application.keys("orders"), ["1", "2", "5"]);
    let calls = application.take_calls();
    let tries = Vec::from_iter(calls.iter().filter(|call| call.path == "/v1/customers/3"));
    assert_ne!(
        tries[0].header("idempotency-key"),
        tries[1].header("idempotency-key")
    );

    // The application takes the parked rows, but `apply` is killed before it has noted that.
    application.rule(|_| None);
    assert!(rig.deliver_until(&application, url, &PARK, 7));
    assert_eq!(application.keys("orders"), ["1", "3", "4", "5", "6"]);
    rig.cycle("UPDATE orders SET status = 'paid' WHERE id = 4; DELETE FROM orders WHERE id = 6");
    assert!(rig.deliver_until(&application, url, &PARK, 7));
    rig.deliver(url, &PARK).succeeds();
    let versions = application.state().versions[&("orders".into(), "4".into())].clone();
    assert_eq!(
        Vec::from_iter(versions.iter().map(|row| &row["status"])),
        ["new", "paid"]
    );
    rig.assert_delivered(&application, &TABLES);
}

#[test]
fn an_api_with_create_and_update_gets_chosen_fields_and_is_reconciled() {
    let orders = |fields: &str| {
        format!(
            "{{ table = 'orders', create = 'POST /orders', update = 'PATCH /orders/{{id}}', \
             delete = 'DELETE /orders/{{id}}', get = 'GET /orders/{{id}}', fields = {{ id = 'id', {fields} }} }}"
        )
    };
    let rig = Rig::new(SHOP)
        .with(&format!("route = [{}]", orders("totl = 'amount'")))
        .loaded();
    let application = Application::start();
    let (url, one_by_one) = (&application.url, ["--concurrency", "1"]);
    rig.deliver(url, &[])
        .fails(2, &["names the column totl", "total"]);
    rig.configure(&format!(
        "route = [{}]",
        orders("total = 'amount', due = 'due'")
    ));
    rig.deliver(url, &one_by_one)
        .succeeds()
        .says(&["for lack of a [[route]]: public.customers"]);
    assert_eq!(
        application.row("orders", "2"),
        json!({"id": 2, "amount": "-1.50", "due": null})
    );
    assert_eq!(
        application.take_requests(),
        [
            "PATCH /orders/1",
            "POST /orders",
            "PATCH /orders/2",
            "POST /orders"
        ]
    );

    // After the kill the delete finds no row, and the create finds one.
    rig.cycle(CHANGES);
    assert!(rig.deliver_until(&application, url, &one_by_one, 3));
    let first = application.take_calls();
    rig.deliver(url, &one_by_one).succeeds();
    let again = application.state().calls.clone();
    assert_eq!(
        application.take_requests(),
        [
            "DELETE /orders/2",
            "PATCH /orders/1",
            "POST /orders",
            "PATCH /orders/3"
        ]
    );
    for (first, again) in std::iter::zip(&first, &again) {
        assert_eq!(
            first.header("idempotency-key"),
            again.header("idempotency-key")
        );
    }

    // A new column, a resync, and a route that is added late.
    rig.cycle("ALTER TABLE orders ADD note text; UPDATE orders SET note = 'ring' WHERE id = 1");
    rig.configure(&format!(
        "route = [{}, {}]",
        orders("total = 'amount', note = 'note'"),
        route("customers")
    ));
    rig.command(&["resync", "orders"]).succeeds();
    rig.run_once();
    rig.deliver(url, &[]).succeeds();
    assert_eq!(
        application.row("orders", "3"),
        json!({"id": 3, "amount": "7.00", "note": null})
    );
    rig.assert_delivered(&application, &TABLES);

    let name = |table: &str, key: &str| (table.to_owned(), key.to_owned());
    {
        let rows = &mut application.state().rows;
        rows.insert(
            name("orders", "1"),
            json!({"id": 1, "amount": 42.5, "note": "knock", "own": 1}),
        );
        rows.insert(name("orders", "2"), json!({"id": 2}));
        rows.remove(&name("orders", "3"));
    }
    let printed = rig
        .command(&["verify", "--target", url])
        .fails(3, &[])
        .stdout;
    for line in [
        r#"differing {"id":1} in note"#,
        r#"extra {"id":2}"#,
        r#"missing {"id":3}"#,
        "customers: 2 rows, all match",
    ] {
        assert!(
            printed.lines().any(|it| it.ends_with(line)),
            "no {line} in {printed}"
        );
    }
    application.take_calls();
    rig.deliver(url, &["--reload", "--table", "orders"])
        .succeeds();
    assert!(
        application
            .take_requests()
            .iter()
            .all(|it| it.contains("/orders"))
    );
    rig.command(&["verify", "--target", url]).succeeds();
}

#[test]
fn a_late_start_sends_headers_first_within_a_table_and_the_rest_side_by_side() {
    let rig = Rig::new(
        "CREATE TABLE staff (id int PRIMARY KEY, boss int REFERENCES staff, badge int UNIQUE);
         INSERT INTO staff SELECT n, nullif(greatest(n + 1, 21), 31), n FROM generate_series(1, 30) n",
    );
    let rig = rig.with(&format!("route = [{}]", route("staff"))).loaded();
    let application = Application::start();
    application.refers("staff", &["boss"], "staff", &["id"]);
    application.state().delay = Duration::from_millis(50);
    rig.expire_cycles();
    rig.deliver(&application.url, &["--concurrency", "4"])
        .succeeds()
        .says(&["as one cycle"]);
    assert_eq!(std::mem::take(&mut application.state().most_open), 4);
    assert_eq!(application.take_calls().len(), 30);

    // Each takes the badge that the next one gives up.
    let moves = (1..=5).rev().map(|id| {
        format!(
            "UPDATE staff SET badge = {} WHERE id = {id};",
            if id == 5 { 99 } else { id + 1 }
        )
    });
    rig.cycle(&String::from_iter(moves));
    rig.deliver(&application.url, &[]).succeeds();
    assert_eq!(
        application.take_requests(),
        [5, 4, 3, 2, 1].map(|id| format!("PUT /staff/{id}"))
    );
    assert_eq!(application.state().most_open, 1);

    application.state().delay = Duration::ZERO;

    // What was deleted in a gap goes too, details first.
    rig.cycle("DELETE FROM staff WHERE id < 25");
    rig.expire_cycles();
    rig.deliver(&application.url, &[])
        .succeeds()
        .says(&["cannot be known"]);
    rig.assert_delivered(&application, &["staff"]);

    rig.cycle("INSERT INTO staff VALUES (40, 41), (41, 40)");
    rig.deliver(&application.url, &["--reload"])
        .fails(1, &["ring of references", "it breaks a reference"]);
}

#[test]
fn a_value_stays_in_its_segment_of_the_path() {
    let rig = Rig::new(
        r"CREATE TABLE file (id text PRIMARY KEY, folder text);
          INSERT INTO file VALUES ('../b?c#d', '//x.invalid'), ('%2e%2e', 'é \'), ('..', 'f'), ('.', 'f'), ('', 'f'), ('n', NULL)",
    );
    let path = "/file/{folder}/{id}?v={id}";
    let routes =
        format!("route = [{{ table = 'file', upsert = 'PUT {path}', delete = 'DELETE {path}' }}]");
    let (rig, application) = (rig.with(&routes).loaded(), Application::start());
    let url = &format!("{}/?key=1", application.url);
    rig.deliver(url, &PARK)
        .fails(1, &["4 parked rows", "cannot name the row"]);
    let mut requests = application.take_requests();
    requests.sort();
    let expected = [
        "PUT /file/%2F%2Fx.invalid/..%2Fb%3Fc%23d?key=1&v=..%2Fb%3Fc%23d",
        "PUT /file/%C3%A9%20%5C/%252e%252e?key=1&v=%252e%252e",
    ];
    assert_eq!(requests, expected);

    // A row that has never been sent needs no delete, and one that moves leaves its old path.
    rig.cycle("DELETE FROM file WHERE id IN ('', '.', '..', 'n'); UPDATE file SET folder = 'g' WHERE id = '%2e%2e'");
    rig.deliver(url, &PARK).succeeds();
    assert_eq!(
        application.keys("file"),
        ["//x.invalid/../b?c#d", "g/%2e%2e"]
    );
}

#[test]
fn it_waits_for_the_links_that_an_idle_cycle_records() {
    let (rig, application) = (routed_shop(), shop_application());
    let state = rig.topic("state");
    let records = rig.kafka.read(|topic| topic == state);
    let mut heads = records
        .iter()
        .filter_map(|it| serde_json::from_slice::<Value>(it.value.as_deref()?).ok());
    let mut head = heads.rfind(|it| it["has_links"] == true).unwrap();
    head.as_object_mut().unwrap().remove("has_links");
    rig.kafka
        .produce(&state, b"1 head", Some(head.to_string().as_bytes()));
    rig.deliver(&application.url, &["--timeout", "2s"])
        .fails(1, &["of this release"]);
    assert!(application.take_calls().is_empty());
    rig.publishes(&[]);
    rig.deliver(&application.url, &[]).succeeds();
    rig.assert_delivered(&application, &TABLES);
}

#[test]
fn no_detail_passes_its_header_through_a_late_route_a_reload_a_new_key_or_a_rename() {
    let rig = Rig::new(
        "CREATE TABLE customers (id int PRIMARY KEY, email text UNIQUE);
         CREATE TABLE orders (id int PRIMARY KEY, customer_id int REFERENCES customers ON UPDATE CASCADE);
         INSERT INTO customers VALUES (7, 'a'); INSERT INTO orders VALUES (7, 7)",
    );
    let rig = rig.with(&format!("route = [{}]", route("orders"))).loaded();
    let application = Application::start();
    let url = &application.url;
    application.refuses("customer_id");
    rig.deliver(url, &[]).fails(1, &["public.orders"]);
    application.refers("orders", &["customer_id"], "customers", &["id"]);
    application.refuses(r#"{"id":1,"#);
    rig.cycle("INSERT INTO orders VALUES (8, 7)");
    rig.configure(&format!(
        "route = [{}, {}]",
        route("customers"),
        route("orders")
    ));
    rig.deliver(url, &[]).succeeds();
    rig.assert_delivered(&application, &TABLES);

    rig.cycle("INSERT INTO customers VALUES (1, 'b'); INSERT INTO orders VALUES (9, 1)");
    rig.deliver(
        url,
        &[&PARK[..], &["--reload", "--table", "customers"]].concat(),
    )
    .fails(1, &["2 parked rows"]);
    application.assert_no_fault();

    rig.cycle("UPDATE customers SET id = 2 WHERE id = 1");
    rig.deliver(url, &[]).succeeds();
    rig.assert_delivered(&application, &TABLES);

    rig.cycle("INSERT INTO customers VALUES (1, 'c'); INSERT INTO orders VALUES (10, 1)");
    rig.cycle("ALTER TABLE orders RENAME customer_id TO buyer");
    rig.deliver(url, &[]).fails(1, &["public.customers"]);
    assert_eq!(application.keys("orders"), ["7", "8", "9"]);
    application.assert_no_fault();
}

#[test]
fn a_row_that_leaves_a_path_spares_the_one_that_has_taken_it() {
    let rig = Rig::new(
        "CREATE TABLE page (id int PRIMARY KEY, slug int, note text);
         INSERT INTO page SELECT n, n FROM generate_series(1, 130) n",
    );
    let routes = format!("route = [{}]", route("page").replace("{id}", "{slug}"));
    let (rig, application) = (rig.with(&routes).loaded(), Application::start());
    let url = &application.url;
    let assert_in_place = || {
        let rows = application.state().rows.clone();
        let held = rows
            .iter()
            .map(|((_, slug), row)| format!("{slug} {}", row["id"]));
        let mut expected = rig.column("SELECT slug || ' ' || id FROM page");
        expected.sort();
        assert_eq!(Vec::from_iter(held), expected);
    };
    rig.cycle("UPDATE page SET slug = 3 - slug WHERE id < 3");
    rig.deliver(url, &[]).succeeds();
    assert_in_place();

    // The first step has 128 rows, of which 65 delete their old path. Their partners come after a kill.
    rig.cycle("UPDATE page SET slug = 131 - slug");
    assert!(rig.deliver_until(&application, url, &["--concurrency", "1"], 128 + 65 + 1));
    rig.deliver(url, &[]).succeeds();
    assert_in_place();

    // A parked row's path is taken by a later cycle.
    application.refuses("draft");
    rig.cycle("UPDATE page SET slug = 200, note = 'draft' WHERE slug = 1");
    rig.cycle("INSERT INTO page VALUES (200, 1)");
    rig.deliver(url, &PARK).fails(1, &["1 parked row"]);
    application.rule(|_| None);
    rig.deliver(url, &[]).succeeds();
    assert_in_place();
}

#[test]
fn a_wrong_route_or_target_section_is_refused_with_its_key() {
    let rig = Rig::new("");
    let with = |keys: &str| format!("route = [{{ table = 't', delete = 'skip', {keys} }}]");
    for (settings, fact) in [
        (with("create = 'POST /t'"), "both `create` and `update`"),
        (with("upsert = 'PUT http://elsewhere/t'"), "begins with `/`"),
        (with("upsert = 'PUT /t/../{id}'"), "`..`"),
        (with("upsert = 'PUT /t/{id'"), "without a column"),
        (
            with("upsert = 'PUT /t/{id}', get = 'DELETE /t/{id}'"),
            "must be a GET",
        ),
        (
            with("upsert = 'PUT /t/{id}', fields = { a = 'x', b = 'x' }"),
            "one name twice",
        ),
        (
            "route = []\ntarget.secret = '${UNSET_SECRET}'".to_owned(),
            "UNSET_SECRET is not set",
        ),
        ("target.secret = 'hush'".to_owned(), "at least 24 bytes"),
    ] {
        rig.configure(&settings);
        let outcome = rig.deliver("http://127.0.0.1:1", &[]).fails(2, &[fact]);
        assert!(!outcome.stderr.contains("hush"));
        if fact.contains("UNSET") {
            rig.command(&["teardown"]).succeeds();
        }
    }
}
