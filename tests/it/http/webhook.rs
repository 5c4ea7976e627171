//! Without routes, events are posted in batches.

use serde_json::{Value, json};

use super::application::{Application, Call, answer};
use super::{CHANGES, SHOP, shop_application};
use crate::rig::Rig;

/// The events since calls were last taken, as in `c orders 3`.
fn summaries(application: &Application) -> Vec<String> {
    let show = |event: Value| {
        let [op, table] = [&event["op"], &event["source"]["table"]].map(|it| it.as_str().unwrap());
        format!("{op} {table} {}", event["key"]["id"])
    };
    application
        .take_calls()
        .iter()
        .flat_map(Call::events)
        .map(show)
        .collect()
}

#[test]
fn events_come_in_order_as_envelopes_through_a_schema_change_a_resync_and_a_teardown() {
    let (rig, application) = (Rig::new(SHOP).loaded(), shop_application());
    let hook = application.hook();
    rig.cycle(CHANGES);
    rig.cycle("ALTER TABLE orders ADD note jsonb; UPDATE orders SET note = '[1]', due = 'infinity' WHERE id = 3");
    rig.command(&["resync", "customers"]).succeeds();
    rig.run_once();
    rig.deliver(&hook, &[]).succeeds().says(&["not signed"]);

    let calls = application.state().calls.clone();
    assert_eq!(
        summaries(&application).join(", "),
        "r customers 1, r customers 2, r orders 1, r orders 2, d orders 2, d customers 2, \
         c customers 3, u orders 1, c orders 3, u orders 3, r customers 1, r customers 3"
    );
    let mut update = calls[1].events().remove(3);
    let source = update["source"].as_object_mut().unwrap();
    let [micros, millis] =
        ["ts_us", "ts_ms"].map(|it| source.remove(it).unwrap().as_i64().unwrap());
    assert!(micros / 1000 == millis && millis > 1_600_000_000_000);
    let order = |status| {
        json!({"id": 1, "customer_id": 1, "status": status, "total": "42.50", "due": "2031-05-20",
               "placed_at": "2031-05-06T07:08:09.123456"})
    };
    assert_eq!(
        update,
        json!({"op": "u", "key": {"id": 1}, "before": order("new"), "after": order("paid"),
               "source": {"schema": "public", "table": "orders", "lsn": 8}})
    );
    assert_eq!(
        calls[2].events()[0]["exact"],
        json!({"due": {"postgresql": "infinity"}})
    );
    assert_eq!(application.row("orders", "3")["note"], json!([1]));
    assert_eq!(
        ["content-type", "webhook-signature"].map(|it| calls[0].header(it)),
        ["application/json", ""]
    );
    rig.assert_delivered(&application, &["customers", "orders"]);

    // Another URL has a position of its own, and another query must say which it means.
    let other = shop_application();
    rig.deliver(&other.hook(), &["--from", "now"]).succeeds();
    rig.cycle("DELETE FROM orders WHERE id = 3");
    rig.deliver(&format!("{hook}?tenant=2"), &[])
        .fails(2, &["another query", "--name 127-0-0-1-"]);
    for application in [&application, &other] {
        rig.deliver(&application.hook(), &[]).succeeds();
        assert_eq!(summaries(application), ["d orders 3"]);
    }

    let foreign = rig.topic("subscriber-list");
    rig.kafka.create_topic(&foreign, 1, &[]);
    rig.kafka.produce(&foreign, b"someone", Some(b"else's"));
    rig.command(&["teardown", "--yes"]).succeeds();
    let left = rig
        .kafka
        .topics()
        .into_keys()
        .filter(|topic| topic.contains(&rig.name));
    assert_eq!(Vec::from_iter(left), [foreign]);
}

#[test]
fn a_kill_amid_a_cycle_or_a_load_repeats_only_its_last_batches_under_their_ids() {
    let rig = Rig::new(
        "CREATE TABLE item (id int PRIMARY KEY, n int); INSERT INTO item SELECT generate_series(1, 80), 0",
    );
    let (rig, application) = (
        rig.with("format = 'json'\nshape = 'flat'").loaded(),
        Application::start(),
    );
    let (hook, options) = (application.hook(), ["--batch-events", "1"]);
    let take_ids = || {
        let calls = application.take_calls();
        Vec::from_iter(
            calls
                .iter()
                .map(|call| call.header("webhook-id").to_owned()),
        )
    };
    let versions = |key: &str| application.state().versions[&("item".into(), key.into())].clone();

    // A step has 32 requests.
    assert!(rig.deliver_until(&application, &hook, &options, 40));
    let first = take_ids();
    rig.deliver(&hook, &options).succeeds();
    let second = take_ids();
    assert_eq!((&first[32..], second.len()), (&second[..8], 80 - 32));

    // The load after a gap goes on where it was, though the source has moved on.
    rig.cycle("UPDATE item SET n = 1; DELETE FROM item WHERE id > 78");
    rig.expire_cycles();
    assert!(rig.deliver_until(&application, &hook, &options, 40));
    let first = take_ids();
    rig.cycle("UPDATE item SET n = 2 WHERE id = 35");
    rig.deliver(&hook, &options)
        .succeeds()
        .says(&["going on with a load", "cannot be known"]);
    let second = take_ids();
    assert_eq!((&first[32..], second.len()), (&second[..8], 80 - 32 + 1));
    assert_eq!(versions("35"), [0, 1, 2].map(|n| json!({"id": 35, "n": n})));

    // After another gap it begins anew, since the topics may no longer have its rows.
    let reload = [&options[..], &["--reload"]].concat();
    assert!(rig.deliver_until(&application, &hook, &reload, 1));
    rig.cycle("UPDATE item SET n = 3 WHERE id = 35");
    rig.expire_cycles();
    application.take_calls();
    rig.deliver(&hook, &[]).succeeds();
    assert_eq!(summaries(&application).len(), 80);
    rig.assert_delivered(&application, &["item"]);
}

#[test]
fn a_refused_event_is_found_by_halving_and_waits_with_its_details() {
    let (rig, application) = (Rig::new(SHOP).loaded(), shop_application());
    let (hook, park) = (application.hook(), ["--on-refused", "park"]);

    // A receiver that refuses everything, as for a wrong signature, has no fault in any row.
    application.rule(|_| Some(answer(400, "bad signature")));
    rig.deliver(&hook, &park)
        .fails(1, &["refuses even a batch without events", "bad signature"]);

    application.refuses(r#""after":{"id":1,"name":"Harbour"#);
    rig.deliver(&hook, &park)
        .fails(1, &["2 parked rows", "not on the list"]);
    assert_eq!(
        ["customers", "orders"].map(|it| application.keys(it)),
        [["2"], ["2"]]
    );
    let calls = application.take_calls();
    let passed = calls.iter().filter(|call| !call.body.contains("Harbour"));
    assert_eq!(
        passed
            .flat_map(Call::events)
            .filter(|it| it["key"]["id"] == 2)
            .count(),
        2
    );

    rig.cycle("UPDATE customers SET name = 'Quay Café' WHERE id = 1");
    rig.deliver(&hook, &park).succeeds();
    assert_eq!(summaries(&application), ["u customers 1", "r orders 1"]);
    rig.assert_delivered(&application, &["customers", "orders"]);
}
