//! JSON, flat records, MariaDB and two-way sync, each as a release left it with work to do.

use super::fixture::registry::StandIn;
use super::fixture::samples::{FLAT, JSON, MARIADB, Sample, Stage, TWO_WAY, TWO_WAY_MARIADB};
use super::fixture::topics::{self, Topic};
use super::fixture::{Folder, database, state_dir};
use crate::rig::{Event, Servers, mysql};

/// Those that have samples.
const RELEASES: [&str; 1] = ["0.2.0"];

struct Restored {
    stage: Stage,
    registry: StandIn,
    folder: Folder,
}

impl Restored {
    fn new(release: &str, sample: Sample) -> Self {
        let folder = Folder::of(release).of_sample(sample);
        let registry = StandIn::serve(folder.read_json("schemas.json"));
        let stage = Stage::new(
            sample,
            Servers {
                registry: registry.url.clone(),
                ..Servers::from_env()
            },
        );
        stage.rig.configure(&folder.read("strandline.toml"));
        let mut topics: Vec<Topic> = folder.read_json("topics.json");
        topics::move_to_cluster(&mut topics, &database::cluster(&stage.second));
        let ids = topics::restore(&stage.rig, &topics);
        stage
            .source()
            .execute(&ids.replace_in(&folder.read("source.sql")));
        let mut second = ids.replace_in(&folder.read("second.sql"));
        if stage.mysql.is_some() && !mysql::is_mariadb() {
            second = second.replace("utf8mb4_nopad_bin", "utf8mb4_0900_bin");
        }
        stage.second.connect().execute(&second);
        state_dir::restore(
            &stage.rig.state_dir(),
            &folder.read_json("state.json"),
            &ids,
        );
        Self {
            stage,
            registry,
            folder,
        }
    }

    /// One run publishes just these events, each given as its operation, table and id. Returns the log.
    #[track_caller]
    fn publishes(&self, expected: &[&str]) -> String {
        let rig = &self.stage.rig;
        let known = rig.events().len();
        let log = rig.run_once().log;
        let summary = |event: &Event| {
            let (_, table) = event.table.split_once('.').unwrap();
            format!("{} {table} {}", event.op, event.record.key["id"])
        };
        assert_eq!(
            rig.events()[known..]
                .iter()
                .map(summary)
                .collect::<Vec<_>>(),
            expected,
            "{log}"
        );
        log
    }

    #[track_caller]
    fn carries_on(&self, pending: &[&str]) {
        let log = self.publishes(pending);
        assert!(
            !log.contains("rebuilding") && !log.contains("replaying"),
            "the mirror was not opened whole: {log}"
        );
        assert_eq!(
            self.registry.schemas(),
            self.folder.read_json("schemas.json"),
            "a schema has changed"
        );
    }

    /// The topics alone know every row as it was published.
    #[track_caller]
    fn rebuilds_its_mirror(&self) {
        let Stage { rig, .. } = &self.stage;
        rig.remove_state_dir();
        self.stage
            .source()
            .execute("UPDATE orders SET note = 'later' WHERE id = 1");
        self.publishes(&["u orders 1"]);
        let update = rig.verify_history().pop().unwrap();
        let changed = update
            .after()
            .as_object()
            .unwrap()
            .iter()
            .filter(|(column, new)| update.before()[column] != **new);
        assert_eq!(
            changed.map(|(column, _)| column).collect::<Vec<_>>(),
            ["note"]
        );
    }

    #[track_caller]
    fn assert_both_databases_agree(&self) {
        for query in [
            "SELECT id, note, price, placed, at, bytes FROM orders ORDER BY id",
            "SELECT * FROM line ORDER BY id",
        ] {
            assert_eq!(
                self.stage.second.rows(query),
                self.stage.source().rows(query)
            );
        }
        assert_eq!(
            self.stage
                .second
                .column("SELECT note FROM orders WHERE id < 4 ORDER BY id"),
            ["later", "published", "pending"]
        );
    }
}

fn goes_on_with_its_target(sample: Sample) {
    for release in RELEASES {
        let restored = Restored::new(release, sample);
        let Stage { rig, second, .. } = &restored.stage;
        restored.carries_on(&["u orders 3"]);
        restored.rebuilds_its_mirror();
        // The target lacks one recorded cycle of two events, and the two new ones. A reload would count every row.
        assert_eq!(rig.apply(second, &[]), [3, 4]);
        rig.command(&["verify", "--target", &second.owner_url()])
            .succeeds();
        restored.assert_both_databases_agree();
    }
}

fn finishes_its_exchange(sample: Sample) {
    for release in RELEASES {
        let restored = Restored::new(release, sample);
        let Stage { rig, second, .. } = &restored.stage;
        restored.carries_on(&["u line 1", "u orders 3"]);
        restored.rebuilds_its_mirror();
        restored.assert_both_databases_agree();
        assert_eq!(
            second.value("SELECT amount FROM line WHERE id = 1"),
            "105",
            "the journal's addition counts once"
        );
        assert_eq!(
            rig.records("{name}.conflict").len(),
            1,
            "only the recorded conflict"
        );
    }
}

#[test]
fn json_goes_on() {
    goes_on_with_its_target(JSON);
}

#[test]
fn flat_records_go_on() {
    goes_on_with_its_target(FLAT);
}

#[test]
fn mariadb_goes_on() {
    goes_on_with_its_target(MARIADB);
}

#[test]
fn two_way_sync_goes_on() {
    finishes_its_exchange(TWO_WAY);
}

#[test]
fn two_way_sync_goes_on_in_mariadb() {
    finishes_its_exchange(TWO_WAY_MARIADB);
}
