//! Random editors on both sides, and a kill at each failpoint.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64};
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use serde_json::Value;

use super::Pair;
use crate::rig::{Rig, Session, shop};

const POINTS: [&str; 11] = [
    "before-snapshot",
    "after-snapshot",
    "mid-read",
    "after-table",
    "after-read",
    "after-peer-read",
    "before-delivery",
    "after-delivery",
    "before-commit",
    "after-commit",
    "before-acknowledge",
];

on_both!(every_edit_is_kept_added_or_recorded_once);

/// What one side's editor has done to the contacts 1 to 4, which are never deleted.
#[derive(Default)]
struct Edits {
    /// The column that only it edits.
    own: [i64; 4],
    stock: [i64; 4],
}

/// The table `edit` gets each note that it writes, with the one that it overwrites.
fn edit(
    mut session: Session,
    own: &str,
    mut rng: Rng,
    notes: &AtomicI64,
    is_stopped: &AtomicBool,
) -> Edits {
    let mut edits = Edits::default();
    while !is_stopped.load(Relaxed) {
        thread::sleep(Duration::from_millis(rng.u64(10..40)));
        let (row, visit, other) = (rng.usize(..4), rng.u32(..6), rng.u32(1..9));
        let contact = format!("WHERE id = {}", row + 1);
        let mut commits = |sql: String| {
            // Editors collide over constraints and locks, as applications do.
            let collided = |state: &str| {
                assert!(
                    state.starts_with("23") || state.starts_with("40"),
                    "{state} in {sql}"
                )
            };
            session
                .try_rows(&sql)
                .inspect_err(|error| collided(&error.state))
                .ok()
        };
        match rng.u8(..9) {
            0..2 => {
                let now = commits(format!("SELECT {own} FROM contact {contact}")).unwrap();
                assert_eq!(
                    now,
                    [[Some(edits.own[row].to_string())]],
                    "an edit was undone"
                );
                edits.own[row] ^= i64::from(
                    commits(format!("UPDATE contact SET {own} = 1 - {own} {contact}")).is_some(),
                );
            }
            2 => {
                let change = rng.i64(-5..9);
                edits.stock[row] += commits(format!(
                    "UPDATE contact SET stock = stock + {change} {contact}"
                ))
                .map_or(0, |_| change);
            }
            3 => {
                let note = notes.fetch_add(1, Relaxed);
                commits(format!(
                    "INSERT INTO edit SELECT note, {note} FROM contact {contact} FOR UPDATE; \
                     UPDATE contact SET note = {note} {contact}"
                ));
            }
            4 => _ = commits(format!("INSERT INTO contact (id) VALUES ({other})")),
            5 => _ = commits(format!("DELETE FROM contact WHERE id = {other} AND id > 4")),
            6 => _ = commits(format!("INSERT INTO visit VALUES ({visit}, {other}, NULL)")),
            7 => {
                _ = commits(format!(
                    "UPDATE visit SET contact = {other} WHERE id = {visit}"
                ))
            }
            _ => _ = commits(format!("DELETE FROM visit WHERE id = {visit}")),
        }
    }
    edits
}

/// Each kill comes after a delivery, to one side or the other, so that there is something to
/// finish.
fn kill_everywhere(rig: &Rig, rng: &mut Rng) {
    for point in POINTS {
        let mut process = rig.launch(&["run"]).pause_at("after-delivery").spawn();
        process.wait_at("after-delivery");
        if rng.bool() {
            process.advance("after-delivery", "before-delivery");
            process.advance("before-delivery", "after-delivery");
        }
        process.kill_at(point);
        process.finish_from("after-delivery").crashed();
        if rng.u8(..4) == 0 {
            rig.remove_state_dir();
        }
    }
}

/// Stops the editors, also if the test fails.
struct Stop<'a>(&'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

fn every_edit_is_kept_added_or_recorded_once(pair: Pair) {
    let pair = pair.loaded();
    let sides = [&pair.source, &pair.peer];
    sides
        .iter()
        .for_each(|side| side.execute("CREATE TABLE edit (replaced int, written int)"));
    let mut rng = Rng::with_seed(shop::seed());
    let (notes, is_stopped) = (&AtomicI64::new(1), &AtomicBool::new(false));
    let [sales, finance] = thread::scope(|scope| {
        let stop = Stop(is_stopped);
        let editors = [(sides[0], "phone"), (sides[1], "address")].map(|(side, own)| {
            let (login, rng) = (side.login(), rng.fork());
            scope.spawn(move || edit(login.connect().unwrap(), own, rng, notes, is_stopped))
        });
        kill_everywhere(&pair.source, &mut rng);
        drop(stop);
        editors.map(|editor| editor.join().unwrap())
    });
    pair.settles_in(3);

    let expected = |row: usize| {
        format!(
            "{} {} {}.00",
            sales.own[row],
            finance.own[row],
            sales.stock[row] + finance.stock[row]
        )
    };
    let rows = pair.source.column(
        "SELECT concat_ws(' ', phone, address, stock) FROM contact WHERE id < 5 ORDER BY id",
    );
    assert_eq!(rows, [0, 1, 2, 3].map(expected));

    let lost_note = |conflict: &Value| {
        let loser = conflict[if conflict["winner"] == "source" {
            "peer"
        } else {
            "source"
        }]
        .as_str()
        .unwrap();
        serde_json::from_str::<Value>(loser).unwrap()["note"].to_string()
    };
    let conflicts = pair.conflicts();
    let lost = Vec::from_iter(
        conflicts
            .iter()
            .filter(|it| it["columns"].as_array().unwrap().contains(&"note".into()))
            .map(lost_note),
    );
    assert!(!lost.is_empty(), "the editors never collided");
    let on_either = |query| BTreeSet::from_iter(sides.iter().flat_map(|side| side.column(query)));
    let not_lost =
        on_either("SELECT replaced FROM edit UNION SELECT note FROM contact WHERE id < 5");
    for note in on_either("SELECT written FROM edit") {
        let records = lost.iter().filter(|lost| **lost == note).count();
        assert!(
            records == 1 || (records == 0 && not_lost.contains(&note)),
            "note {note} has {records} records"
        );
    }
}
