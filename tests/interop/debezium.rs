//! JSON under `types = "debezium"`, beside what Debezium itself publishes for the same rows.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use crate::example::{Reader, project};
use crate::rig::{Record, Rig, mysql};

/// The types for which `docs/migrating.md` lists no difference.
const SAMPLES: &str = include_str!("samples.sql");

fn names(object: &Value) -> Vec<&String> {
    object.as_object().unwrap().keys().collect()
}

#[test]
fn keys_values_and_the_envelopes_fields_are_debeziums() {
    let rig = Rig::new(SAMPLES).with("format = 'json'\ntypes = 'debezium'");
    rig.run_once();
    let ours = rig.records("{name}.public.sample");

    let (host, port) = rig.host_and_port();
    let login = rig.owner_config();
    let password = String::from_utf8_lossy(login.get_password().unwrap_or_default());
    let connector = format!(
        "name=peer
         connector.class=io.debezium.connector.postgresql.PostgresConnector
         plugin.name=pgoutput
         snapshot.mode=initial_only
         topic.prefix=peer-{{name}}
         database.hostname={host}
         database.port={port}
         database.dbname={{name}}
         database.user={}
         database.password={password}",
        login.get_user().unwrap()
    );
    let theirs = published_by_debezium(&rig, &connector, "", ours.len());
    assert_eq!((ours.len(), theirs.len()), (4, 4));
    assert_alike(&ours, &theirs);
}

#[test]
fn mysqls_keys_values_and_schemas_are_debeziums() {
    let rig =
        Rig::mysql(include_str!("samples-mysql.sql")).with("format = 'json'\ntypes = 'debezium'");
    rig.run_once();
    let ours = rig.records("{name}.public.sample");

    let (host, port) = rig.host_and_port();
    let login = mysql::url("");
    let connector = format!(
        "name=peer
         connector.class=io.debezium.connector.{}Connector
         snapshot.mode=initial_only
         topic.prefix=peer-{{name}}
         include.schema.changes=false
         schema.history.internal=io.debezium.relational.history.MemorySchemaHistory
         database.server.id=7
         database.include.list={{name}}db
         database.hostname={host}
         database.port={port}
         database.user={}
         database.password={}",
        if mysql::is_mariadb() {
            "mariadb.MariaDb"
        } else {
            "mysql.MySql"
        },
        login.username(),
        login.password().unwrap_or_default()
    );
    let with_schemas = "value.converter=org.apache.kafka.connect.json.JsonConverter\nvalue.converter.schemas.enable=true";
    let mut theirs = published_by_debezium(&rig, &connector, with_schemas, ours.len());
    let their_schema = theirs[0].value["schema"].clone();
    theirs
        .iter_mut()
        .for_each(|record| record.value = record.value["payload"].take());
    // `docs/migrating.md` lists this difference.
    assert_eq!(
        theirs[0].value["after"]["shape"]
            .as_object_mut()
            .unwrap()
            .remove("extensions"),
        Some(Value::Null)
    );
    assert_eq!((ours.len(), theirs.len()), (2, 2));
    assert_alike(&ours, &theirs);

    let in_avro = Rig::mysql(include_str!("samples-mysql.sql")).with("types = 'debezium'");
    in_avro.run_once();
    let our_schema = in_avro
        .registry
        .latest(&in_avro.topic("public.sample-value"));
    let field = |name: &str| {
        their_schema["fields"]
            .as_array()
            .unwrap()
            .iter()
            .find(|field| field["field"] == name)
            .unwrap()
    };
    for (ours, theirs) in [
        (&our_schema["fields"][0]["type"][1], field("before")),
        (&our_schema["fields"][2]["type"], field("source")),
    ] {
        let pairs = ours["fields"]
            .as_array()
            .unwrap()
            .iter()
            .zip(theirs["fields"].as_array().unwrap());
        let unlike = pairs
            .map(|(ours, theirs)| (as_in_connect(ours), outline(theirs)))
            .filter(|(ours, theirs)| ours != theirs);
        assert_eq!(Vec::from_iter(unlike), []);
    }
    assert_eq!(
        our_schema["fields"][2]["type"]["connect.name"],
        field("source")["name"]
    );
}

/// A field of Connect's: its name, type, class and parameters.
fn outline(field: &Value) -> Value {
    json!([
        field["field"],
        field["type"],
        field["name"],
        field["parameters"]
    ])
}

/// The same of an Avro field.
fn as_in_connect(field: &Value) -> Value {
    let avro = field["type"]
        .as_array()
        .and_then(|union| union.iter().find(|branch| *branch != "null"))
        .unwrap_or(&field["type"]);
    let wire = match avro["connect.type"]
        .as_str()
        .or(avro["type"].as_str())
        .or(avro.as_str())
        .unwrap()
    {
        "int" => "int32",
        "long" => "int64",
        "record" => "struct",
        other => other,
    };
    json!([
        field["name"],
        wire,
        avro["connect.name"],
        avro["connect.parameters"]
    ])
}

fn published_by_debezium(rig: &Rig, connector: &str, settings: &str, count: usize) -> Vec<Record> {
    fs::write(
        rig.path("peer.properties"),
        rig.expand(&format!("{connector}\n{settings}")),
    )
    .unwrap();
    let topic = rig.expand("peer-{name}.public.sample");
    rig.kafka.create_topic(&topic, 1, &[]);
    let classpath = Command::new(project("scripts/servers.sh"))
        .arg("debezium-classpath")
        .output()
        .unwrap()
        .stdout;
    let mut worker = Command::new("java");
    worker
        .args([
            "-Xmx1g",
            "-Duser.timezone=UTC",
            "-cp",
            str::from_utf8(&classpath).unwrap().trim(),
        ])
        .arg("org.apache.kafka.connect.cli.ConnectStandalone")
        .arg(project("examples/connect/worker-json.properties"))
        .arg("peer.properties");
    Reader::of(rig, &mut worker).wait_until(|_| rig.kafka.end(&topic) >= count as i64);

    rig.records(&topic)
}

#[track_caller]
fn assert_alike(ours: &[Record], theirs: &[Record]) {
    for (ours, theirs) in ours.iter().zip(theirs) {
        assert_eq!(ours.raw_key, theirs.raw_key);
        assert_eq!(names(&ours.value), names(&theirs.value));
        assert_eq!(names(&ours.value["source"]), names(&theirs.value["source"]));
        assert_eq!(names(&ours.value["after"]), names(&theirs.value["after"]));
        let differs =
            |column: &&String| ours.value["after"][column] != theirs.value["after"][column];
        let both = |column: &String| {
            json!([
                column,
                ours.value["after"][column],
                theirs.value["after"][column]
            ])
        };
        assert_eq!(
            Vec::from_iter(
                names(&ours.value["after"])
                    .into_iter()
                    .filter(differs)
                    .map(both)
            ),
            [Value::Null; 0]
        );
    }
}
