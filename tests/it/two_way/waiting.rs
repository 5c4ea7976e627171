//! People can see what waits and what was lost.

use super::{Pair, keys};

on_both!(
    a_waiting_row_is_shown_until_it_is_settled_or_withdrawn,
    two_new_rows_with_one_generated_key_wait_with_their_details,
    a_row_stops_waiting_once_its_side_is_no_longer_read,
);

fn a_waiting_row_is_shown_until_it_is_settled_or_withdrawn(pair: Pair) {
    let pair = pair.loaded();
    let Pair { source, peer } = &pair;
    let conflicts = || source.command(&["conflicts"]).succeeds().stdout;
    assert_eq!(conflicts(), "0 rows waiting\n\n0 edits lost\n");

    source.execute(
        "INSERT INTO contact (id, email) VALUES (5, 'desk'); INSERT INTO visit VALUES (1, 5, NULL);
         UPDATE contact SET note = 10 WHERE id = 1",
    );
    peer.execute(
        "INSERT INTO contact (id, email) VALUES (6, 'desk'); UPDATE contact SET note = 20 WHERE id = 1",
    );
    let words = ["contact is stuck", "email", "strandline conflicts"];
    source.run_fails(1, &words);
    source.command(&["status", "--check"]).fails(1, &words);
    let shown = conflicts();
    for part in [
        "3 rows waiting",
        r#"{"id":5}  the peer refuses it: "#,
        r#"{"id":6}  the source refuses it: "#,
        "correct the row on either side",
        r#"{"id":1}  it depends on another row"#,
        "1 edit lost",
        r#"the source's {"note":10}"#,
    ] {
        assert!(shown.contains(part), "{part} is not in {shown}");
    }

    // The peer then has no change left to deliver.
    peer.execute("DELETE FROM contact WHERE id = 6");
    pair.settles_in(1);
    source.command(&["status", "--check"]).succeeds();
    let shown = conflicts();
    assert!(
        shown.starts_with("0 rows waiting\n\n1 edit lost"),
        "{shown}"
    );
}

fn two_new_rows_with_one_generated_key_wait_with_their_details(pair: Pair) {
    let Pair { source, peer } = &pair;
    [source, peer].into_iter().for_each(keys::generate_keys);
    keys::obey(&pair, &source.command(&["check"]).fails(2, &[]).stdout);
    if !keys::has_sequences(source) {
        // Two databases of one MySQL server cannot count apart.
        source.run_fails(2, &["move one of the two databases"]);
        return;
    }
    let process = source.run_once_until("after-snapshot");
    for (side, note) in [(source, 1), (peer, 2)] {
        side.execute(&format!(
            "INSERT INTO contact (id, note) VALUES (-5, {note}); INSERT INTO visit VALUES (-{note}, -5, NULL)"
        ));
    }
    let before = pair.rows();
    process
        .finish_from("after-snapshot")
        .fails(1, &["the same generated key"]);
    source.run_fails(1, &["the same generated key"]);
    assert_eq!(pair.rows(), before);

    peer.execute(
        "INSERT INTO contact (id, note) VALUES (-6, 2); UPDATE visit SET contact = -6;
         DELETE FROM contact WHERE id = -5",
    );
    pair.settles_in(1);
    let owners = "SELECT concat(v.id, ' ', note) FROM visit v JOIN contact c ON c.id = contact ORDER BY note";
    assert_eq!(source.column(owners), ["-1 1", "-2 2"]);
}

fn a_row_stops_waiting_once_its_side_is_no_longer_read(pair: Pair) {
    let pair = pair.loaded();
    let Pair { source, peer } = &pair;
    source.execute("ALTER TABLE contact ADD CHECK (phone < 100)");
    peer.execute("UPDATE contact SET phone = 100 WHERE id = 1");
    source.run_fails(1, &["contact is stuck"]);
    pair.set_tables("direction = 'to-peer'", "direction = 'to-peer'");
    source.run_once();
    source.command(&["status", "--check"]).succeeds();
}
