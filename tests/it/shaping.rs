//! Choosing columns, rows and moments: `columns`, `exclude`, `ignore`, `hash`, `where`, `every`, `ready`.

use std::fs;

use openssl::hash::MessageDigest;
use openssl::pkey::PKey;
use openssl::sign::Signer;
use serde_json::json;

use crate::fixtures::{Method, PARCEL, files_in, find, for_each_method};
use crate::rig::{Rig, shop};

const PEOPLE: &str = "
    CREATE TABLE person (id int PRIMARY KEY, email text, pin text, seen int, born date);
    INSERT INTO person VALUES (1, 'zq7-address', 'zq7-pin', 0, '2000-01-02'), (2, NULL, NULL, 0, NULL);";

fn people(settings: &str) -> Rig {
    Rig::new(PEOPLE)
        .with("mask_key = 'zq7-mask'")
        .with_tables(&format!("{{ name = 'person', {settings} }}"))
}

fn hmac(key: &str, text: &str) -> String {
    let key = PKey::hmac(key.as_bytes()).unwrap();
    let mut signer = Signer::new(MessageDigest::sha256(), &key).unwrap();
    hex::encode(signer.sign_oneshot_to_vec(text.as_bytes()).unwrap())
}

/// Every secret in these tests starts with `zq7`.
#[track_caller]
fn assert_no_secret(rig: &Rig, output: &str) {
    let records = rig.kafka.read(|topic| topic.contains(&rig.name));
    let in_kafka = records
        .into_iter()
        .flat_map(|record| [record.key, record.value])
        .flatten();
    let on_disk = files_in(&rig.state_dir())
        .into_iter()
        .map(|file| fs::read(file).unwrap());
    for bytes in in_kafka.chain(on_disk).chain([output.into()]) {
        let text = String::from_utf8_lossy(&bytes);
        assert!(!text.contains("zq7"), "a secret is in {text:.2000}");
    }
}

#[test]
fn columns_that_are_left_out_give_no_events() {
    for settings in ["columns = ['seen']", "exclude = ['email', 'pin', 'born']"] {
        let rig = people(settings).loaded();
        rig.execute("UPDATE person SET pin = 'zq7-new'");
        let audit = rig.publishes(&[]);
        assert_eq!(
            *find(&rig.verify(), "r person 1").after(),
            json!({ "id": 1, "seen": 0 })
        );
        assert_no_secret(&rig, &audit.log);
    }
}

#[test]
fn an_ignored_column_travels_only_with_other_changes() {
    let rig = people("ignore = ['seen']").loaded();
    rig.execute("UPDATE person SET seen = 1");
    rig.publishes(&[]);
    rig.remove_state_dir();
    rig.execute("UPDATE person SET pin = 'new' WHERE id = 1");
    rig.publishes(&["u person 1"]);

    rig.set_tables("{ name = 'person' }");
    rig.publishes(&["u person 2"]);
    let events = rig.verify();
    let update = find(&events, "u person 1");
    assert_eq!([&update.before()["seen"], &update.after()["seen"]], [0, 1]);
}

#[test]
fn a_hashed_column_is_an_hmac_of_its_text() {
    let rig = people("hash = ['email', 'born'], exclude = ['pin']");
    let audit = rig.run_once();
    let events = rig.events();
    let row = find(&events, "r person 1").after();
    assert_eq!(
        [&row["email"], &row["born"]],
        [
            &hmac("zq7-mask", "zq7-address"),
            &hmac("zq7-mask", "2000-01-02")
        ]
    );
    assert!(find(&events, "r person 2").after()["email"].is_null());
    assert_no_secret(&rig, &format!("{audit:?}"));

    rig.publishes(&[]);
    rig.configure("mask_key = 'another'");
    rig.publishes(&["u person 1"]);
}

for_each_method!(a_hashed_key_is_followed_without_showing_it);
fn a_hashed_key_is_followed_without_showing_it(method: Method) {
    let rig = Rig::new(
        "CREATE TABLE person (email text PRIMARY KEY, seen int, changed timestamptz DEFAULT now(), synced boolean DEFAULT false);
         INSERT INTO person VALUES ('zq7-a'), ('zq7-b')",
    );
    rig.capture(&[("person", method)], "0s");
    rig.configure("mask_key = 'key'");
    rig.set_tables(
        &method
            .entry("person", "0s")
            .replacen('{', "{ hash = ['email'],", 1),
    );
    let load = rig.run_once();
    rig.execute(
        "UPDATE person SET seen = 1, changed = now(), synced = false; DELETE FROM person WHERE email = 'zq7-b'",
    );
    let cycle = rig.publishes(&[
        &format!("u person {}", hmac("key", "zq7-a")),
        &format!("d person {}", hmac("key", "zq7-b")),
    ]);
    assert_no_secret(&rig, &format!("{load:?} {cycle:?}"));
}

#[test]
fn errors_and_dead_letters_show_no_hidden_value() {
    let rig = people("key = ['email'], hash = ['email'], exclude = ['pin']");
    rig.execute("UPDATE person SET email = 'zq7-address'");
    let mut output = format!("{:?}", rig.run_fails(1, &["duplicate"]));
    rig.execute("DELETE FROM person WHERE id = 2; UPDATE person SET born = '0200-01-01 BC'");
    output += &format!("{:?}", rig.run_fails(1, &["born"]));
    rig.configure("on_bad_row = 'dead-letter'");
    output += &format!("{:?}", rig.run_once());
    assert_eq!(rig.records("{name}.dead-letter").len(), 1);

    // PostgreSQL quotes the value that it cannot cast.
    rig.set_tables("{ name = 'person', key = ['email'], hash = ['email'], exclude = ['pin'], where = 'pin::int > 0' }");
    output += &format!("{:?}", rig.run_gives_up(&["public.person"]));
    assert_no_secret(&rig, &output);
}

#[test]
fn a_change_of_settings_publishes_just_the_rows_whose_image_changes() {
    let rig = people("exclude = ['pin']").loaded();
    let steps: [(&str, &[&str]); 6] = [
        ("exclude = []", &["u person 1"]),
        ("exclude = ['born']", &[]),
        ("hash = ['email']", &["u person 1"]),
        ("as_text = ['email']", &["u person 1"]),
        ("where = 'id > 1'", &["d person 1"]),
        ("where = 'true'", &["c person 1"]),
    ];
    for (settings, expected) in steps {
        rig.set_tables(&format!("{{ name = 'person', {settings} }}"));
        rig.publishes(expected);
    }
    let events = rig.events();
    rig.assert_folds_to_source(&events);
    let masked = events
        .iter()
        .find(|event| event.after()["email"] == hmac("zq7-mask", "zq7-address"));
    assert!(
        masked.unwrap().before()["email"].is_null(),
        "the clear value is published again"
    );
}

for_each_method!(a_row_that_leaves_the_filter_is_a_delete);
fn a_row_that_leaves_the_filter_is_a_delete(method: Method) {
    let rig = Rig::parcels_under(method, "never");
    let filter = r#"{ where = "note LIKE 'parcel%' OR id = 0 -- a comment","#;
    rig.set_tables(&method.entry("parcel", "never").replacen('{', filter, 1));
    rig.publishes(&[]);
    rig.execute("UPDATE parcel SET note = 'letter' WHERE id = 1; UPDATE parcel SET note = NULL WHERE id = 2");
    rig.execute("INSERT INTO parcel (id, note) VALUES (4, 'letter')");
    rig.publishes(&["d parcel 1", "d parcel 2"]);
    rig.execute("UPDATE parcel SET note = 'parcel 4' WHERE id = 4");
    rig.publishes(&["c parcel 4"]);
    rig.verify();
}

#[test]
fn every_slows_a_table_and_those_related_to_it() {
    let rig = Rig::new(&format!("{} {PARCEL}", shop::SCHEMA));
    let tables = |every| {
        format!(
            "{{ name = 'customer', every = '{every}' }}, {{ name = 'orders' }}, {{ name = 'parcel' }}"
        )
    };
    let rig = rig.with_tables(&tables("1h")).loaded();
    rig.execute(
        "INSERT INTO customer VALUES (11, 'new'); INSERT INTO orders VALUES (21, 11, 'new');
         DELETE FROM parcel WHERE id = 1",
    );
    rig.publishes(&["d parcel 1"]);
    rig.set_tables(&tables("1ms"));
    rig.publishes(&["c customer 11", "c orders 21"]);
    rig.verify();
}

#[test]
fn ready_is_asked_inside_the_snapshot() {
    let rig = Rig::new(&format!(
        "{PARCEL} CREATE TABLE batch AS SELECT false AS loading"
    ));
    let rig = rig
        .with("source.ready = 'SELECT NOT loading FROM batch'")
        .with_tables("{ name = 'parcel' }")
        .loaded();
    for point in ["after-snapshot", "before-snapshot"] {
        let cycle = rig.run_once_until(point);
        rig.execute("UPDATE batch SET loading = true; DELETE FROM parcel");
        assert_eq!(cycle.finish_from(point).audit().events(), 0, "{point}");
        rig.execute("INSERT INTO parcel SELECT n, 'parcel ' || n, '2020-01-01' FROM generate_series(1, 3) n; UPDATE batch SET loading = false");
    }
    rig.execute("UPDATE parcel SET note = 'new' WHERE id = 2; DELETE FROM parcel WHERE id = 3");
    rig.publishes(&["u parcel 2", "d parcel 3"]);
    rig.verify();
}

#[test]
fn a_ready_query_that_gives_no_boolean_is_named() {
    let rig = Rig::new(PARCEL);
    for query in [
        "SELECT note FROM parcel WHERE id = 1",
        "SELECT done FROM nowhere",
    ] {
        rig.configure(&format!("source.ready = '{query}'"));
        rig.run_fails(2, &["ready"]);
    }
    assert!(rig.events().is_empty());
}

#[test]
fn a_resync_erases_excluded_and_hashed_values_from_the_state_directory() {
    let holds_secret = |rig: &Rig| {
        let mut files = files_in(&rig.state_dir())
            .into_iter()
            .map(|file| fs::read(file).unwrap());
        files.any(|bytes| bytes.windows(3).any(|window| window == b"zq7"))
    };
    // The small table stays in the store's journal, and the large one goes to its sorted files.
    for (rows, crash) in [(3, false), (8000, true)] {
        let rig = people("ignore = []");
        rig.execute(&format!(
            "INSERT INTO person SELECT n, 'zq7-' || n, 'zq7-pin' FROM generate_series(3, {rows}) n"
        ));
        rig.run_once();
        assert!(holds_secret(&rig));

        rig.set_tables("{ name = 'person', exclude = ['pin'], hash = ['email'] }");
        if crash {
            rig.command(&["resync", "person"]).succeeds();
            rig.crash_at("after-commit");
        } else {
            rig.follow_advice(
                &rig.command(&["run", "--once"])
                    .succeeds()
                    .says(&["values of email, pin"])
                    .stderr,
            );
        }
        rig.run_once();
        assert!(!holds_secret(&rig), "{rows} rows");

        rig.execute("DELETE FROM person WHERE id = 3");
        let audit = rig.run_once();
        assert_eq!(
            (audit.changes("person"), audit.log.as_str()),
            ([0, 0, 1], "")
        );
    }
}
