//! The files in `connector-config/sqlserver` work unchanged, by the commands that they give.

use std::fs;

use crate::rig::{Launch, Rig};

const SCHEMA: &str = include_str!("../../connector-config/sqlserver/schema.sql");
const SETTINGS: &str = include_str!("../../connector-config/sqlserver/update-flag.toml");

/// The command with this verb from the file's comment, for one cycle.
fn documented(verb: &str, source: &Rig, target: &Rig) -> Launch {
    let mut commands = SETTINGS
        .lines()
        .filter_map(|line| line.strip_prefix("#   strandline "));
    let command = commands.find(|it| it.starts_with(verb)).unwrap();
    let command = command.replace("\"$TARGET_URL\"", &target.owner_url());
    source
        .launch(&Vec::from_iter(command.split(' ').chain(["--once"])))
        .env("CONNECTOR_NAME", &source.name)
        .env("DATABASE_URL", &source.reader_url())
        .env("KAFKA_BROKERS", &source.servers.kafka)
        .env("REGISTRY_URL", &source.servers.registry)
}

fn copies_each_row_once_through_kills(source: &Rig, target: &Rig) {
    source.execute("GRANT UPDATE (UPDATE_FLAG) ON TBL_SOURCE TO {name}");
    fs::write(source.path("update-flag.toml"), SETTINGS).unwrap();
    let succeed = |verb| documented(verb, source, target).spawn().finish().succeeds();
    let crash = |verb, point| {
        let launch = documented(verb, source, target).kill_at(point);
        launch.spawn().finish().crashed();
    };
    let pending = || source.column("SELECT id FROM TBL_SOURCE WHERE UPDATE_FLAG = 'N'");
    let copy = || target.rows("SELECT id, recipient, freight FROM TBL_TARGET ORDER BY id");
    let original = || source.rows("SELECT id, consignee, freight FROM TBL_SOURCE ORDER BY id");

    for published in [0, 2] {
        source.execute(
            "INSERT INTO TBL_SOURCE (consignee, freight)
             VALUES (N'Pier Kiosk', 12.3456), (N'Ωmega', NULL)",
        );
        crash("run", "before-commit");
        assert_eq!(source.visible_events().len(), published);
        assert_eq!(pending().len(), 2);
        crash("run", "after-commit");
        assert_eq!((source.events().len(), pending().len()), (published + 2, 2));
        succeed("run");
        assert_eq!((source.events().len(), pending().len()), (published + 2, 0));
        crash("apply", "before-commit");
        assert_eq!(copy().len(), published);
        succeed("apply");
        assert_eq!(copy(), original());
    }

    source.execute("UPDATE TBL_SOURCE SET freight = 7, UPDATE_FLAG = 'N' WHERE id = 2");
    succeed("run");
    succeed("apply");
    assert_eq!(copy(), original());
    let flags = source.column("SELECT UPDATE_FLAG FROM TBL_SOURCE");
    assert_eq!(flags, ["Y"; 4]);
}

#[test]
fn the_update_flag_copies_a_table_to_another_database() {
    copies_each_row_once_through_kills(&Rig::sqlserver(SCHEMA), &Rig::sqlserver(SCHEMA));
}

#[test]
fn the_update_flag_copies_a_table_within_its_database() {
    let rig = Rig::sqlserver(SCHEMA);
    copies_each_row_once_through_kills(&rig, &rig);
}
