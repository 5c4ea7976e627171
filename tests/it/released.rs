//! What a release has stored opens whole, and what it has shown to programs is still shown.
//!
//! The fixtures were written by each release's own binary: see `tests/released/README.md`.

#[path = "../released/fixture/mod.rs"]
mod fixture;
mod samples;

use fixture::outputs::{self, Outputs};
use fixture::registry::{Schemas, StandIn};
use fixture::topics::{self, Bytes, Topic};
use fixture::{CONNECTOR, Folder, NewIds, database, state_dir};

use crate::fixtures::find;
use crate::rig::{Audit, Named, Rig, Servers};

const RELEASES: [&str; 2] = ["0.1.0", "0.2.0"];

/// What the recording left to do: a tracked update, a delete that was allowed, and a resync.
const PENDING: [&str; 3] = ["u orders 3", "d invoice 3", "r shelf 1"];

struct Restored {
    rig: Named,
    registry: StandIn,
    folder: Folder,
    ids: NewIds,
}

impl Restored {
    /// The source and the topics, with `alter` applied to each. There is no state directory yet.
    fn new(release: &str, alter: fn(&mut Topic)) -> Self {
        let folder = Folder::of(release);
        let registry = StandIn::serve(folder.read_json("schemas.json"));
        let rig = Named::new(
            Servers {
                registry: registry.url.clone(),
                ..Servers::from_env()
            },
            CONNECTOR,
        );
        rig.configure(&folder.read("strandline.toml"));
        rig.connect().execute(&folder.read("source.sql"));
        let mut topics: Vec<Topic> = folder.read_json("topics.json");
        topics::move_to_cluster(&mut topics, &database::cluster(&rig));
        topics.iter_mut().for_each(alter);
        let ids = topics::restore(&rig, &topics);
        Self {
            rig,
            registry,
            folder,
            ids,
        }
    }

    fn restore_state_dir(&self) {
        state_dir::restore(
            &self.rig.state_dir(),
            &self.folder.read_json("state.json"),
            &self.ids,
        );
    }

    fn restore_target(&self) -> Rig {
        let target = Rig::new("");
        target
            .connect()
            .execute(&self.ids.replace_in(&self.folder.read("target.sql")));
        target
    }

    /// The first cycle publishes what was pending and nothing else, under the recorded schemas.
    #[track_caller]
    fn carries_on(&self) -> Audit {
        let rig = &self.rig;
        let audit = rig.publishes(&PENDING);
        assert_eq!(find(&rig.events(), "u orders 3").before()["note"], "third");
        let outbox = rig.records("outbox.event.{name}");
        assert_eq!(
            outbox
                .iter()
                .map(|record| &record.headers["id"])
                .collect::<Vec<_>>(),
            ["published", "pending"]
        );
        assert_eq!(rig.value("SELECT count(*) FROM outbox"), "0");
        assert_eq!(
            rig.records("{name}.dead-letter").len(),
            1,
            "a bad row is reported once"
        );
        let recorded: Schemas = self.folder.read_json("schemas.json");
        let mut added = self.registry.schemas();
        // The audit record has gained fields since 0.1.0.
        added.retain(|id, text| !recorded.contains_key(id) && !text.contains("schema_changes"));
        assert_eq!(added, Schemas::new(), "a schema has changed");
        audit
    }
}

#[test]
fn the_checkpoint_and_the_topics_rebuild_the_mirror_and_the_targets_go_on() {
    for release in RELEASES {
        let restored = Restored::new(release, |_| ());
        let (rig, target) = (&restored.rig, restored.restore_target());
        let last = rig.events().pop().unwrap();
        let audit = restored.carries_on();
        assert_eq!(
            audit.cycle(),
            Some(format!("4:{}", last.lsn + 1).as_str()),
            "the numbers go on"
        );
        rig.publishes(&[]);
        rig.command(&["verify"]).succeeds();

        // They lack one recorded cycle, of one event, and the new one.
        assert_eq!(rig.apply(&target, &[]), [2, 4]);
        target.assert_equals(rig, &["order_line", "reading", "stock", "shelf"]);
        assert_eq!(
            target.column("SELECT note FROM orders ORDER BY id"),
            ["applied", "published", "pending"]
        );
        assert_eq!(target.column("SELECT id FROM invoice"), ["1"]);
        assert_eq!(rig.apply(&target, &["--history"]), [2, 4]);
        assert_eq!(
            target.column("SELECT note || ' ' || (valid_to IS NULL) FROM orders_history ORDER BY id, valid_from"),
            [
                "first false",
                "applied true",
                "second false",
                "published true",
                "third false",
                "pending true",
                "fourth false"
            ]
        );
    }
}

#[test]
fn a_registry_that_others_fill_needs_only_the_audit_schema_that_0_1_0_lacked() {
    let restored = Restored::new("0.1.0", |_| ());
    let rig = &restored.rig;
    rig.configure("registry.auto_register = false");
    assert!(
        !rig.report(&["status"], 0)["cycles"]
            .as_array()
            .unwrap()
            .is_empty(),
        "its audit records are still read"
    );
    rig.run_fails(1, &["{name}.audit-value", "strandline schemas"]);
    rig.command(&["schemas", "--out", "avro"]).succeeds();
    let subject = rig.topic("audit-value");
    rig.registry.register(
        &subject,
        &std::fs::read_to_string(rig.path(&format!("avro/{subject}.avsc"))).unwrap(),
    );
    restored.carries_on();
}

/// Turns a change topic's events into tombstones, at the same offsets.
fn erase_events(topic: &mut Topic) {
    if topic.name.contains(".public.") || topic.name.ends_with(".sales") {
        topic
            .records
            .iter_mut()
            .for_each(|record| record.value = None);
    }
}

#[test]
fn the_state_directory_is_opened_and_not_rebuilt() {
    for release in RELEASES {
        let restored = Restored::new(release, erase_events);
        // Kafka cannot give the rows back, so whatever the connector knows of them is from the directory.
        restored.restore_state_dir();
        restored.carries_on();
        restored.rig.remove_state_dir();
        restored
            .rig
            .run_fails(1, &["does not hold what was published"]);
    }
}

#[test]
fn the_trackers_triggers_are_trusted() {
    for release in RELEASES {
        let restored = Restored::new(release, |_| ());
        let (rig, entries) = (
            &restored.rig,
            "SELECT count(*) FROM strandline.{name}_tracker",
        );
        restored.restore_state_dir();
        assert_eq!(rig.value(entries), "1");
        let log = restored.carries_on().log;
        assert!(!log.contains("tracker"), "{log}");
        assert_eq!(rig.value(entries), "0");

        // With `sweep = "never"`, a table is swept only if its triggers are in doubt.
        rig.execute("UPDATE orders SET note = 'tracked' WHERE id = 1; DELETE FROM reading WHERE sensor = 'é'");
        let audit = rig.run_once();
        assert_eq!(
            [audit.changes("orders"), audit.changes("reading")],
            [[0, 1, 0], [0, 0, 1]]
        );
        assert_eq!(
            [
                &audit.table("orders")["swept"],
                &audit.table("reading")["swept"]
            ],
            [false, false]
        );

        rig.tracker("remove");
        assert_eq!(
            rig.value("SELECT count(*) FROM pg_proc WHERE proname LIKE 'strandline%'"),
            "0"
        );
    }
}

#[test]
fn the_recorded_checkpoint_has_every_kind_of_item() {
    for release in RELEASES {
        let topics: Vec<Topic> = Folder::of(release).read_json("topics.json");
        let state = topics
            .iter()
            .find(|topic| topic.name.ends_with(".state"))
            .unwrap();
        let kinds = state.records.iter().filter_map(|record| match &record.key {
            Some(Bytes::Text(key)) => key.split(' ').nth(1),
            _ => None,
        });
        assert_eq!(
            kinds.collect::<std::collections::BTreeSet<_>>(),
            ["head", "outbox", "request", "table", "topic"].into()
        );
    }
}

/// Additions are allowed, and a field that was null may have a value.
#[track_caller]
fn assert_nothing_is_lost(today: &Outputs, is_covered: fn(&str) -> bool) {
    for release in RELEASES {
        let released: Outputs = Folder::of(release).read_json("outputs.json");
        for (output, facts) in released.0.iter().filter(|(output, _)| is_covered(output)) {
            let now = today
                .0
                .get(output)
                .unwrap_or_else(|| panic!("there is no output of {output}"));
            let holds = |fact: &str| match fact.strip_suffix("null") {
                Some(field) => now.iter().any(|found| found.starts_with(field)),
                None => now.contains(fact),
            };
            let lost: Vec<_> = facts.iter().filter(|fact| !holds(fact)).collect();
            assert!(
                lost.is_empty(),
                "{output} has lost {lost:#?} since {release}, and now has {now:#?}"
            );
        }
    }
}

fn needs_listener(output: &str) -> bool {
    output.starts_with('/') || output == "health"
}

#[test]
fn every_command_keeps_its_json_fields() {
    assert_nothing_is_lost(&outputs::of_commands(), |output| !needs_listener(output));
}

#[test]
fn the_listener_keeps_its_fields_metrics_and_labels() {
    assert_nothing_is_lost(&outputs::of_listener(), needs_listener);
}
