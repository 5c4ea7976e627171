//! The disk under `state_dir` fills up. That delays events, and neither loses nor repeats one.

use crate::fixtures::PARCEL;
use crate::rig::Rig;
use crate::servers::Disk;

const REMEDY: [&str; 2] = ["state_dir", "free space"];

fn parcels_on(disk: &Disk) -> Rig {
    Rig::new(PARCEL).with(&format!("state_dir = '{}'", disk.path("state").display()))
}

/// The sizes are those of a write to the store's journal, of a file of its own, and of a read that spills.
#[test]
fn a_running_connector_waits_for_room() {
    let disk = Disk::new();
    let rig = parcels_on(&disk).loaded();
    let (mut connector, mut events) = (rig.start(), 3);
    for rows in [20, 250, 2000] {
        connector.pause_at("before-snapshot");
        connector.wait_at("before-snapshot");
        let logged = connector.log().len();
        disk.fill();
        rig.execute(&format!(
            "INSERT INTO parcel (note) SELECT repeat('x', 1000) FROM generate_series(1, {rows})"
        ));
        connector.resume("before-snapshot");
        connector.wait_until("the log names the remedy", |connector| {
            REMEDY
                .iter()
                .all(|fact| connector.log()[logged..].contains(fact))
        });
        // Further attempts meet the full disk in recovery.
        for _ in 0..3 {
            connector.pause_at("before-snapshot");
            connector.wait_at("before-snapshot");
            connector.resume("before-snapshot");
        }

        disk.make_room();
        rig.execute("UPDATE parcel SET note = note || '.' WHERE id = 1");
        connector.wait_for_fresh_cycle();
        events += rows + 1;
        assert_eq!(rig.verify().len(), events);
    }
    connector.stop();
    rig.settles();
}

#[test]
fn a_first_run_on_a_full_disk_names_it_and_a_later_one_is_whole() {
    let disk = Disk::new();
    let rig = parcels_on(&disk);
    disk.fill();
    rig.run_fails(1, &REMEDY);
    disk.make_room();
    rig.run_once();
    assert_eq!(rig.settles().len(), 3);
}
