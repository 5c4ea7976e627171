//! JSON under `types = "debezium"`, beside what Debezium itself publishes for the same rows.

use std::fs;
use std::process::Command;

use serde_json::Value;

use crate::example::{Reader, project};
use crate::rig::Rig;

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
    fs::write(rig.path("peer.properties"), rig.expand(&connector)).unwrap();
    let topic = rig.expand("peer-{name}.public.sample");
    rig.kafka.create_topic(&topic, 1, &[]);
    let classpath = Command::new(project("scripts/servers.sh")).arg("debezium-classpath").output().unwrap().stdout;
    let mut worker = Command::new("java");
    worker
        .args(["-Xmx1g", "-Duser.timezone=UTC", "-cp", str::from_utf8(&classpath).unwrap().trim()])
        .arg("org.apache.kafka.connect.cli.ConnectStandalone")
        .arg(project("examples/connect/worker-json.properties"))
        .arg("peer.properties");
    Reader::of(&rig, &mut worker).wait_until(|_| rig.kafka.end(&topic) >= ours.len() as i64);

    let theirs = rig.records(&topic);
    assert_eq!((ours.len(), theirs.len()), (4, 4));
    for (ours, theirs) in ours.iter().zip(&theirs) {
        assert_eq!(ours.raw_key, theirs.raw_key);
        assert_eq!(names(&ours.value), names(&theirs.value));
        assert_eq!(names(&ours.value["source"]), names(&theirs.value["source"]));
        assert_eq!(names(&ours.value["after"]), names(&theirs.value["after"]));
        for column in names(&ours.value["after"]) {
            assert_eq!(ours.value["after"][column], theirs.value["after"][column], "{column} of {}", ours.key);
        }
    }
}
