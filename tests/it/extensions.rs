//! Types from outside `pg_catalog`: off the `search_path`, under domains, and with delimiters of their own.

use serde_json::json;
use xxhash_rust::xxh3::xxh3_64;

use crate::fixtures::find;
use crate::rig::Rig;

const EXTENSIONS: &str = "
    CREATE SCHEMA ext;
    CREATE EXTENSION ltree SCHEMA ext;
    CREATE EXTENSION citext SCHEMA ext;
    CREATE DOMAIN ext.path AS ext.ltree;
    CREATE TYPE mood AS ENUM ('a', 'b');
    CREATE DOMAIN temper AS mood;";

fn tracked(key: &str) -> Rig {
    let rig = Rig::new(&format!(
        "{EXTENSIONS} CREATE TABLE node (id {key}, mood mood DEFAULT 'a', note text, PRIMARY KEY (id, mood));
         INSERT INTO node (id) VALUES ('a'), ('b')"
    ));
    rig.with_tables("{ name = 'node', method = 'tracker', sweep = 'never' }")
}

#[track_caller]
fn follows_without_a_sweep(rig: &Rig) {
    rig.execute("UPDATE node SET note = concat(note, '.') WHERE id::text = 'a'");
    let audit = rig.run_once();
    assert_eq!(
        (audit.changes("node"), &audit.table("node")["swept"]),
        ([0, 1, 0], &json!(false))
    );
}

#[test]
fn a_tracker_follows_keys_of_any_type() {
    for key in ["ext.ltree", "ext.path", "ext.citext", "temper"] {
        let rig = tracked(key);
        rig.tracker("install");
        rig.run_once();
        follows_without_a_sweep(&rig);
        rig.cycle("DELETE FROM node WHERE id::text = 'b'");
        assert_eq!(rig.verify().len(), 4, "{key}");
    }
}

#[test]
fn a_flag_is_compared_as_its_type_compares() {
    for (kind, pending) in [("ext.citext", "A"), ("ext.ltree", "a"), ("temper", "a")] {
        let rig = Rig::new(&format!(
            "{EXTENSIONS} CREATE TABLE node (id int PRIMARY KEY, state {kind});
             GRANT UPDATE (state) ON node TO {{name}}; INSERT INTO node VALUES (1, 'b')"
        ));
        let flag = "{ column = 'state', pending = 'a', done = 'b' }";
        rig.set_tables(&format!(
            "{{ name = 'node', method = 'flag', flag = {flag}, sweep = 'never' }}"
        ));
        rig.run_once();
        rig.execute(&format!("INSERT INTO node VALUES (2, '{pending}')"));
        rig.publishes(&["c node 2"]);
        assert_eq!(rig.column("SELECT state FROM node"), ["b", "b"], "{kind}");
    }
}

#[test]
fn an_outbox_takes_ids_of_any_type() {
    for kind in ["ext.ltree", "ext.citext", "temper"] {
        let rig = Rig::new(&format!(
            "{EXTENSIONS} CREATE TABLE outbox (id {kind} PRIMARY KEY, aggregatetype text, aggregateid text, payload text);
             GRANT DELETE ON outbox TO {{name}}; INSERT INTO outbox VALUES ('a', '{{name}}', '1', 'x')"
        ));
        rig.set_tables("{ name = 'outbox', method = 'outbox', order_by = 'id' }");
        rig.crash_at("before-acknowledge");
        rig.run_once();
        assert_eq!(
            (
                rig.records("outbox.event.{name}").len(),
                rig.dump("outbox").len()
            ),
            (1, 0),
            "{kind}"
        );
    }
}

fn function(rig: &Rig) -> String {
    rig.value("SELECT proname FROM pg_proc WHERE pronamespace = 'strandline'::regnamespace")
}

fn install_under(rig: &Rig, path: &str) {
    let url = format!("{}?options=-csearch_path%3D{path}", rig.owner_url());
    rig.command(&["tracker", "install", "--url", &url])
        .succeeds();
}

#[test]
fn the_installers_search_path_does_not_name_the_function() {
    let rig = tracked("ext.citext");
    let names = ["public", "ext,public", "ext"].map(|path| {
        rig.tracker("remove");
        install_under(&rig, path);
        function(&rig)
    });
    assert_eq!([&names[1], &names[2]], [&names[0]; 2]);
    rig.run_once();
    follows_without_a_sweep(&rig);
}

#[test]
fn a_function_that_was_named_under_another_search_path_is_recognised_and_kept() {
    let rig = tracked("ext.citext");
    let script = rig
        .command(&["tracker", "install", "--sql"])
        .succeeds()
        .stdout;
    let hash = |id: &str, mood: &str| {
        format!(
            "{:016x}",
            xxh3_64(format!("public.node\0id\0{id}\0mood\0{mood}").as_bytes())
        )
    };
    let (usual, other) = (hash("ext.citext", "mood"), hash("citext", "public.mood"));
    // A trigger's name ends as its function's does.
    rig.execute(
        &script
            .replace(&usual, &other)
            .replace(&usual[8..], &other[8..]),
    );
    assert!(function(&rig).ends_with(&other));
    rig.run_once();
    follows_without_a_sweep(&rig);
    rig.tracker("install");
    assert!(function(&rig).ends_with(&other));
}

#[test]
fn another_search_path_for_the_reader_gives_no_event_and_keeps_the_tracker() {
    let rig = tracked("ext.citext");
    rig.tracker("install");
    rig.run_once();
    rig.execute("ALTER ROLE {name} SET search_path = ext");
    rig.publishes(&[]);
    follows_without_a_sweep(&rig);
}

/// Text whose arrays are separated by colons, as PostGIS's are.
const SHAPE: &str = "
    CREATE TYPE shape;
    CREATE FUNCTION shape_in(cstring) RETURNS shape LANGUAGE internal IMMUTABLE STRICT AS 'textin';
    CREATE FUNCTION shape_out(shape) RETURNS cstring LANGUAGE internal IMMUTABLE STRICT AS 'textout';
    CREATE TYPE shape (INPUT = shape_in, OUTPUT = shape_out, LIKE = text, DELIMITER = ':');
    CREATE DOMAIN outline AS shape;
    CREATE TABLE plot (id int PRIMARY KEY, item shape[], outlines outline[]);";

fn plots() -> Rig {
    Rig::new(&format!(
        r#"{SHAPE} INSERT INTO plot VALUES (1, '{{a:b}}', '{{"c:d":e,f:NULL:"NULL"}}'), (2, '{{}}', NULL)"#
    ))
}

#[test]
fn an_array_with_a_delimiter_of_its_own_keeps_its_items() {
    let rig = plots().loaded();
    let events = rig.events();
    let expected = json!({"id": 1, "item": ["a", "b"], "outlines": ["c:d", "e,f", null, "NULL"]});
    assert_eq!(*find(&events, "r plot 1").after(), expected);
    assert_eq!(
        *find(&events, "r plot 2").after(),
        json!({"id": 2, "item": [], "outlines": null})
    );
    rig.execute("UPDATE plot SET item = '{{a:b}:{c:d}}' WHERE id = 2");
    rig.run_fails(1, &["public.plot", "item", "dimension"]);
}

#[test]
fn apply_writes_an_array_with_its_type_s_own_delimiter() {
    let (source, target) = (plots().loaded(), Rig::new(SHAPE));
    source.apply(&target, &[]);
    source.cycle("UPDATE plot SET item = '{x:y}'");
    source.apply(&target, &[]);
    target.assert_equals(&source, &["plot"]);
}
