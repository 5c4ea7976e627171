//! A delete and its cascade are one act.

use super::Pair;
use crate::rig::Rig;

on_both!(
    a_header_that_stays_keeps_all_that_went_with_it,
    a_header_that_waits_keeps_its_details_waiting,
    a_cascade_is_not_passed_on_before_its_header_is_missed,
    headers_are_restored_only_together_with_their_cascade,
);

/// Every contact has two visits, each visit a photo, and a call that outlives the contact.
fn with_details(pair: Pair, contact: &str) -> Pair {
    for side in [&pair.source, &pair.peer] {
        side.execute(
            "CREATE TABLE photo (id int PRIMARY KEY, visit int NOT NULL, size int, changed timestamp(6) NULL,
                 FOREIGN KEY (visit) REFERENCES visit (id) ON DELETE CASCADE);
             CREATE TABLE phoned (id int PRIMARY KEY, contact int, changed timestamp(6) NULL,
                 FOREIGN KEY (contact) REFERENCES contact (id) ON DELETE SET NULL)",
        );
    }
    pair.source.configure(&format!(
        "table = [{{ name = 'contact', modified = 'changed', {contact} }},
                  {{ name = 'visit', modified = 'changed' }}, {{ name = 'ph*', modified = 'changed' }}]"
    ));
    let contacts = Vec::from_iter((1..=20).map(|id| format!("({id})"))).join(", ");
    pair.source.execute(&format!(
        "INSERT INTO contact (id) VALUES {contacts};
         INSERT INTO visit (id, contact) SELECT 10 * id, id FROM contact UNION SELECT 10 * id + 1, id FROM contact;
         INSERT INTO photo (id, visit) SELECT id, id FROM visit;
         INSERT INTO phoned (id, contact) SELECT id, id FROM contact"
    ));
    pair.source.run_once();
    pair
}

/// The ids of a contact's visits, photos and calls.
fn details(side: &Rig, contact: usize) -> [Vec<String>; 3] {
    ["visit", "photo JOIN visit ON visit = visit.id", "phoned"].map(|from| {
        let table = from.split(' ').next().unwrap();
        side.column(&format!(
            "SELECT {table}.id FROM {from} WHERE contact = {contact} ORDER BY 1"
        ))
    })
}

fn a_header_that_stays_keeps_all_that_went_with_it(pair: Pair) {
    let pair = with_details(pair, "");
    let sides = [&pair.source, &pair.peer];
    let mut contact = 0;
    for [deleter, editor] in [sides, [sides[1], sides[0]]] {
        for edit in [
            "UPDATE contact SET phone = 1 WHERE id = #",
            "UPDATE photo SET size = 1 WHERE id = #1",
            "INSERT INTO visit (id, contact) VALUES (#2, #)",
        ] {
            contact += 1;
            let other = contact + 10;
            editor.execute(&edit.replace('#', &contact.to_string()));
            let expected = details(editor, contact);
            assert!(expected.iter().all(|ids| !ids.is_empty()));
            deleter.execute(&format!(
                "DELETE FROM contact WHERE id IN ({contact}, {other})"
            ));
            pair.settles_in(1);
            for side in sides {
                assert_eq!(details(side, contact), expected, "{edit}");
                assert!(details(side, other).iter().all(Vec::is_empty), "{edit}");
            }
        }
    }
    assert_eq!(pair.source.value("SELECT count(*) FROM contact"), "14");
    assert_eq!(pair.source.value("SELECT sum(size) FROM photo"), "2");
    let conflicts = pair.conflict_summaries();
    assert!(
        conflicts.contains(&r#"delete {"id":11} peer"#.to_owned()),
        "{conflicts:?}"
    );
}

#[test]
fn diff_shows_the_rows_that_come_back_and_deletes_none_of_them() {
    let pair = with_details(Pair::new(Rig::postgres), "");
    pair.source.execute("DELETE FROM contact WHERE id = 1");
    pair.peer
        .execute("UPDATE contact SET phone = 1 WHERE id = 1");
    let shown = pair.source.command(&["diff"]).fails(3, &[]).stdout;
    assert!(shown.contains("to the source: 5 created"), "{shown}");
    assert!(!shown.contains("deleted"), "{shown}");
}

#[test]
fn a_delete_that_waits_for_a_paused_table_keeps_its_other_details() {
    let pair = with_details(Pair::new(Rig::postgres), "");
    let Pair { source, peer } = &pair;
    let expected = details(peer, 1);
    source.command(&["pause", "photo"]).succeeds();
    source.execute("DELETE FROM contact WHERE id = 1");
    source.run_once();
    assert_eq!(details(peer, 1), expected);
    peer.execute("UPDATE contact SET phone = 1 WHERE id = 1");
    // With all of its details left out, the edit alone must not bring the contact back.
    source.command(&["pause", "visit", "phoned"]).succeeds();
    source.run_once();
    source
        .command(&["resume", "photo", "visit", "phoned"])
        .succeeds();
    pair.settles_in(1);
    assert_eq!(details(source, 1), expected);
}

fn a_header_that_waits_keeps_its_details_waiting(pair: Pair) {
    let pair = with_details(pair, "");
    let Pair { source, peer } = &pair;
    let expected = details(peer, 1);
    source.execute("DELETE FROM contact WHERE id = 1");
    let editor = peer.begin("UPDATE contact SET phone = 1 WHERE id = 1");
    source.run_once();
    source.run_fails(1, &["contact is stuck"]);
    editor.commit();
    pair.settles_in(1);
    assert_eq!(details(source, 1), expected);
}

fn a_cascade_is_not_passed_on_before_its_header_is_missed(pair: Pair) {
    let pair = with_details(pair, "method = 'timestamp', sweep = '24h'");
    let Pair { source, peer } = &pair;
    pair.settles_in(1);
    let expected = [details(peer, 1), details(peer, 2)];
    for (deleter, editor, contact) in [(source, peer, 1), (peer, source, 2)] {
        deleter.execute(&format!("DELETE FROM contact WHERE id = {contact}"));
        editor.execute(&format!(
            "UPDATE contact SET phone = 1 WHERE id = {contact}"
        ));
    }
    pair.settles_in(1);
    assert_eq!([details(source, 1), details(source, 2)], expected);
}

fn headers_are_restored_only_together_with_their_cascade(pair: Pair) {
    let pair = with_details(pair, "");
    let Pair { source, peer } = &pair;
    // So the details lose less than half of their rows.
    source.execute(
        "INSERT INTO visit (id, contact) SELECT 1000 + id, 20 FROM visit;
         INSERT INTO photo (id, visit) SELECT id, id FROM visit WHERE id > 1000",
    );
    source.run_once();
    let all = |side| Vec::from_iter((1..=20).map(|contact| details(side, contact)));
    let expected = all(source);
    peer.execute("DELETE FROM contact WHERE id <= 12");
    let stderr = source
        .run_fails(1, &["contact has lost 12 of its 20 rows"])
        .stderr;
    let (_, command) = stderr.split_once("`strandline trust source ").unwrap();
    let (tables, _) = command.split_once('`').unwrap();
    assert_eq!(tables.matches("--table").count(), 4, "{tables}");

    let trust = |tables: &str| {
        let words = ["trust", "source", "--yes"].into_iter();
        let command = Vec::from_iter(words.chain(tables.split(' ')));
        source.command(&command).succeeds();
    };
    for too_few in ["--table contact", "--table visit --table phoned"] {
        trust(too_few);
        source.run_fails(1, &["cannot be restored without its details"]);
        assert_eq!(all(source), expected);
    }
    trust(tables);
    pair.settles_in(1);
    assert_eq!(all(source), expected);
    assert_eq!(all(peer), expected);
}

#[test]
fn more_edits_of_deleted_headers_than_may_wait_bring_them_back() {
    let pair = Pair::new(Rig::postgres);
    let Pair { source, peer } = &pair;
    pair.set_tables(
        "max_deletes = '100%', method = 'timestamp', sweep = '24h'",
        "max_deletes = '100%'",
    );
    for side in [source, peer] {
        side.execute("ALTER TABLE contact ADD story text DEFAULT repeat('x', 100000)");
    }
    // The old and new versions of each half are more than 32 MiB.
    source.execute(
        "INSERT INTO contact (id) SELECT generate_series(1, 360);
         INSERT INTO visit (id, contact) VALUES (1, 1), (2, 360)",
    );
    source.run_once();
    peer.execute("DELETE FROM contact WHERE id <= 180; UPDATE contact SET phone = 1");
    source.execute("DELETE FROM contact WHERE id > 180; UPDATE contact SET phone = 1");
    source.run_once();
    for side in [source, peer] {
        assert_eq!(side.value("SELECT sum(phone) FROM contact"), "360");
        assert_eq!(side.value("SELECT count(*) FROM visit"), "2");
    }
}

#[test]
fn a_header_that_stays_keeps_a_detail_that_spells_its_key_otherwise() {
    let pair = Pair::new(Rig::mysql);
    let Pair { source, peer } = &pair;
    for side in [source, peer] {
        side.execute(
            "CREATE TABLE land (code varchar(9) COLLATE utf8mb4_general_ci PRIMARY KEY, size int);
             CREATE TABLE town (id int PRIMARY KEY, land varchar(9) COLLATE utf8mb4_general_ci,
                 FOREIGN KEY (land) REFERENCES land (code) ON DELETE CASCADE);
             INSERT INTO land VALUES ('de', 0), ('fr', 0), ('it', 0);
             INSERT INTO town VALUES (1, 'DE'), (2, 'Fr'), (3, 'IT')",
        );
    }
    source.configure("peer.conflict = 'source'");
    source.configure(
        "table = [{ name = 'land', max_deletes = '100%' }, { name = 'town', max_deletes = '100%' }]",
    );
    source.run_once();
    source.execute("DELETE FROM land WHERE code IN ('de', 'it')");
    peer.execute("UPDATE land SET size = 1 WHERE code = 'de'");
    source.run_once();
    for side in [source, peer] {
        assert_eq!(
            side.column("SELECT land FROM town ORDER BY id"),
            ["DE", "Fr"]
        );
    }
}
