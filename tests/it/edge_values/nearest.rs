//! Values that are published as the nearest ordinary one: what readers, commands and targets make of them.

use serde_json::{Value, json};

use crate::fixtures::{OUTBOX_ENTRY, find};
use crate::rig::Rig;

const EXACT: &str = "__strandline.exact";
const EXACT_BEFORE: &str = "__strandline.exact.before";
const OFFER: &str =
    "CREATE TABLE offer (id int PRIMARY KEY, until timestamptz, slots int[], code bpchar);";
const RATE: &str =
    "CREATE TABLE rate (until date PRIMARY KEY, cents int, changed timestamptz DEFAULT now());";

#[test]
fn readers_get_the_ordinary_value_and_every_command_sees_the_true_one() {
    let rig = Rig::postgres(&format!(
        "{OFFER} INSERT INTO offer VALUES (1, 'infinity', '[0:1]={{6,7}}', 'a  '), (2, '2031-05-06Z', '{{6}}', 'a')"
    ));
    let copy = Rig::postgres("");
    rig.run_once();
    let events = rig.events();
    let [near, ordinary] = ["r offer 1", "r offer 2"].map(|summary| find(&events, summary));
    assert_eq!(
        *near.after(),
        json!({"id": 1, "until": "9999-12-31T23:59:59.999999Z", "slots": [6, 7], "code": "a  "})
    );
    let exact =
        r#"{"until":{"postgresql":"infinity"},"slots":{"postgresql":"[0:1]={\"6\",\"7\"}"}}"#;
    assert_eq!(near.record.headers[EXACT], exact);
    assert!(ordinary.record.headers.is_empty());

    rig.apply(&copy, &[]);
    copy.assert_equals(&rig, &["offer"]);
    let flatten = "UPDATE offer SET until = '9999-12-31 23:59:59.999999Z', slots = '{6,7}', code = 'a' WHERE id = 1";
    let differing = |arguments: &[&str]| -> Value {
        let report = rig
            .command(&[&["verify", "--json", "--wait", "0s"], arguments].concat())
            .json_lines()
            .remove(0);
        report["tables"][0]["keys"][0]["columns"].clone()
    };
    copy.execute(flatten);
    assert_eq!(
        differing(&["--target", &copy.owner_url()]),
        json!(["until", "slots", "code"])
    );
    rig.execute(flatten);
    assert_eq!(differing(&[]), json!(["until", "slots", "code"]));
    let shown = rig.command(&["diff"]).stdout;
    assert!(
        shown.contains(r#"until: "infinity" -> "9999-12-31T23:59:59.999999Z""#),
        "{shown}"
    );

    rig.publishes(&["u offer 1"]);
    let headers = rig.events().pop().unwrap().record.headers;
    assert_eq!(
        Vec::from_iter(headers),
        [(EXACT_BEFORE.to_owned(), exact.to_owned())]
    );
}

#[test]
fn the_true_value_follows_its_column_through_every_setting() {
    let rig = Rig::postgres(
        "CREATE TABLE offer (id int PRIMARY KEY, private date, seen date, hashed date, until date);
         INSERT INTO offer VALUES (1, '-infinity', 'infinity', 'infinity', 'infinity')",
    );
    rig.configure("mask_key = 'a key of enough length for any use'");
    let entry = |more: &str| {
        rig.set_tables(&format!(
            "{{ name = 'offer', hash = ['hashed'], ignore = ['seen']{more} }}"
        ))
    };
    entry("");
    rig.run_once();

    entry(", exclude = ['private']");
    rig.execute("ALTER TABLE offer ADD note text; UPDATE offer SET seen = '9999-12-31'");
    rig.remove_state_dir();
    rig.publishes(&[]);

    rig.execute("UPDATE offer SET hashed = '9999-12-31'");
    rig.publishes(&["u offer 1"]);
    let headers = rig.events().pop().unwrap().record.headers;
    assert_eq!(
        headers[EXACT_BEFORE],
        r#"{"seen":{"postgresql":"infinity"},"until":{"postgresql":"infinity"}}"#
    );
    assert_eq!(headers[EXACT], r#"{"until":{"postgresql":"infinity"}}"#);
}

#[test]
fn two_keys_that_are_published_as_one_never_merge() {
    let rig = Rig::postgres(&format!(
        "{RATE} INSERT INTO rate VALUES ('infinity', 1), ('2031-05-06', 2), ('2031-05-07', 3)"
    ));
    let entry = |method: &str| rig.set_tables(&format!("{{ name = 'rate', {method} }}"));
    let refuses = || {
        rig.run_fails(
            1,
            &[
                "public.rate",
                "two rows have the key",
                "9999-12-31",
                "as_text",
            ],
        )
    };
    let add_twin = "INSERT INTO rate VALUES ('9999-12-31', 9);";
    let remove_twin = "DELETE FROM rate WHERE until = '9999-12-31';";

    // The count of rows stays as it was.
    rig.run_once();
    rig.execute(&format!("{add_twin} DELETE FROM rate WHERE cents = 3"));
    refuses();
    rig.execute(remove_twin);

    entry("method = 'timestamp', modified = 'changed', sweep = 'never'");
    rig.execute("UPDATE rate SET changed = '2001-01-01'");
    rig.run_once();
    rig.execute(add_twin);
    refuses();
    rig.execute(remove_twin);

    // The tracker names a key that has no row, and that is published as another row's is.
    entry("method = 'tracker', sweep = 'never'");
    rig.tracker("install");
    rig.run_once();
    rig.execute(&[add_twin, remove_twin].concat());
    rig.publishes(&[]);
}

#[test]
fn a_key_that_moves_behind_its_published_form_takes_its_details_along() {
    let tables =
        format!("{RATE} CREATE TABLE fee (id int PRIMARY KEY, rate date REFERENCES rate);");
    let rig = Rig::postgres(&format!(
        "{tables} INSERT INTO rate VALUES ('9999-12-31', 1); INSERT INTO fee VALUES (1, '9999-12-31')"
    ));
    let copy = Rig::postgres(&tables);
    rig.run_once();
    rig.apply(&copy, &[]);
    rig.execute(
        "WITH moved AS (UPDATE rate SET until = 'infinity') UPDATE fee SET rate = 'infinity'",
    );
    rig.publishes(&["u rate 9999-12-31", "u fee 1"]);
    rig.apply(&copy, &[]);
    copy.assert_equals(&rig, &["rate", "fee"]);
}

#[test]
fn a_column_that_cannot_hold_the_true_value_gets_the_published_one() {
    let table = |columns: &str| format!("CREATE TABLE visit (id int PRIMARY KEY, {columns});");
    let rig =
        Rig::postgres(&table("at timestamp, until timestamp")).with("time_precision = 'millis'");
    rig.cycle("INSERT INTO visit VALUES (1, '2031-05-06 07:08:09.123999', 'infinity')");
    let coarse = Rig::postgres(&table("at timestamp(3), until timestamp(3)"));
    rig.apply(&coarse, &[]);
    assert_eq!(
        coarse.dump("visit"),
        [r#"(1,"2031-05-06 07:08:09.123",infinity)"#]
    );
}

#[test]
fn two_way_sync_exchanges_true_values() {
    let tables = format!("{RATE} {OFFER}");
    let [source, peer] = [(); 2].map(|()| Rig::postgres(&tables));
    source.configure(&format!(
        "source.url = '{}'\npeer.url = '{}'",
        source.owner_url(),
        peer.owner_url()
    ));
    source.configure("peer.conflict = 'source'");
    source.execute(
        "INSERT INTO rate VALUES ('infinity', 1), ('-infinity', 2); INSERT INTO offer VALUES (1, 'infinity', '{6}')",
    );
    source.run_once();
    peer.assert_equals(&source, &["rate", "offer"]);

    source.execute("UPDATE offer SET slots = '[0:0]={6}'; DELETE FROM rate WHERE cents = 2");
    peer.execute(
        "UPDATE offer SET until = '9999-12-31 23:59:59.999999Z'; UPDATE rate SET until = '9999-12-31' WHERE cents = 1",
    );
    source.run_once();
    source.run_once();
    peer.assert_equals(&source, &["rate", "offer"]);
    assert_eq!(
        source.dump("offer"),
        [r#"(1,"9999-12-31 23:59:59.999999+00",[0:0]={6},)"#]
    );
    assert_eq!(source.column("SELECT until FROM rate"), ["9999-12-31"]);
    assert_eq!(source.run_once().events(), 0);
}

#[test]
fn an_outbox_event_has_the_true_payload_in_its_header() {
    let rig = Rig::postgres(
        "CREATE TABLE outbox (id text PRIMARY KEY, seq serial, aggregatetype text, aggregateid text, payload int[]);
         GRANT DELETE ON outbox TO {name};
         INSERT INTO outbox VALUES ('a', 1, '{name}', 'b', '[0:0]={6}')",
    );
    rig.set_tables(OUTBOX_ENTRY);
    rig.run_once();
    let record = rig.records("outbox.event.{name}").remove(0);
    assert_eq!(record.value, json!([6]));
    assert_eq!(
        record.headers[EXACT],
        r#"{"payload":{"postgresql":"[0:0]={\"6\"}"}}"#
    );
}
