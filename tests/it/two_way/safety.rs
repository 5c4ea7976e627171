//! What holds the sync, or a row of it.

use super::{Pair, TABLES};
use crate::rig::Rig;

on_both!(
    a_side_that_has_gone_back_in_time_waits_until_one_is_trusted,
    a_refused_row_waits_with_its_details_and_is_recorded_once,
    max_deletes_guards_both_sides,
    check_names_what_differs_or_is_not_granted,
    a_pause_a_resync_and_a_migration_lose_no_edit,
);

fn a_side_that_has_gone_back_in_time_waits_until_one_is_trusted(pair: Pair) {
    let pair = pair.loaded();
    let Pair { source, peer } = &pair;
    let ledger = if peer.is_postgres() {
        "strandline.applied"
    } else {
        "strandline_applied"
    };
    let restore = format!(
        "DELETE FROM contact WHERE id > 4; DELETE FROM {ledger}; \
         INSERT INTO {ledger} SELECT * FROM backup"
    );
    for (restored, side, trusted, ids) in [
        (peer, "peer", "source", "1 2 3 4 5"),
        (source, "source", "source", "1 2 3 4"),
        (source, "source", "peer", "1 2 3 4 5"),
    ] {
        restored.execute("DROP TABLE IF EXISTS backup");
        restored.execute(&format!("CREATE TABLE backup AS SELECT * FROM {ledger}"));
        peer.execute(
            "DELETE FROM contact WHERE id = 5; INSERT INTO contact (id, note) VALUES (5, 5); \
             UPDATE contact SET phone = phone + 1",
        );
        source.run_once();
        restored.execute(&restore);
        let before = pair.rows();
        source.run_fails(
            1,
            &[
                &format!("the {side} has gone back in time"),
                "strandline trust source",
            ],
        );
        assert_eq!(pair.rows(), before);
        source.command(&["trust", trusted]).succeeds();
        source.run_once();
        assert_eq!(pair.rows()[0], pair.rows()[1]);
        assert_eq!(
            peer.column("SELECT id FROM contact ORDER BY id").join(" "),
            ids
        );
    }
    pair.settles_in(0);
    assert!(
        pair.conflict_summaries()
            .iter()
            .any(|it| it.starts_with(r#"delete {"id":5}"#)),
        "{:?}",
        pair.conflicts()
    );

    let other = if peer.is_postgres() {
        Rig::postgres(TABLES)
    } else {
        Rig::mysql(TABLES)
    };
    source.configure(&format!("peer.url = '{}'", other.owner_url()));
    source.run_fails(1, &["the peer is another database"]);
    assert_eq!(source.value("SELECT count(*) FROM contact"), "5");
}

fn a_refused_row_waits_with_its_details_and_is_recorded_once(pair: Pair) {
    let pair = pair.loaded();
    let Pair { source, peer } = &pair;
    source.execute(
        "INSERT INTO contact (id, email) VALUES (5, 'desk'), (7, 'door'); \
         INSERT INTO visit VALUES (1, 5, NULL), (2, 7, NULL)",
    );
    peer.execute("INSERT INTO contact (id, email) VALUES (6, 'desk')");
    source.run_fails(1, &["contact is stuck"]);
    source.run_fails(1, &["contact is stuck"]);
    assert_eq!(peer.column("SELECT contact FROM visit"), ["7"]);
    assert_eq!(
        pair.conflict_summaries(),
        [r#"refused {"id":5}"#, r#"refused {"id":6}"#]
    );
    assert!(
        pair.conflicts()[0]["cause"]
            .as_str()
            .unwrap()
            .contains("email")
    );
    peer.execute("UPDATE contact SET email = 'dock' WHERE id = 6");
    pair.settles_in(1);
    assert_eq!(
        peer.column("SELECT contact FROM visit ORDER BY id"),
        ["5", "7"]
    );

    if peer.is_postgres() {
        peer.execute(
            "ALTER TABLE contact DROP CONSTRAINT contact_email_key, \
             ADD UNIQUE (email) DEFERRABLE",
        );
    }
    source.execute(
        "UPDATE contact SET email = NULL WHERE id = 5; \
         UPDATE contact SET email = 'desk' WHERE id = 6; \
         UPDATE contact SET email = 'dock' WHERE id = 5",
    );
    pair.settles_in(1);
    assert_eq!(
        pair.conflicts().len(),
        2,
        "rows that swap a unique value go in together"
    );
}

fn max_deletes_guards_both_sides(pair: Pair) {
    pair.set_tables("max_deletes = 1", "max_deletes = 1");
    let pair = pair.loaded();
    for (side, other, below, left) in [
        (&pair.source, &pair.peer, 3, "4"),
        (&pair.peer, &pair.source, 5, "2"),
    ] {
        side.execute(&format!("DELETE FROM contact WHERE id < {below}"));
        pair.source.run_fails(1, &["more than max_deletes = 1"]);
        assert_eq!(other.value("SELECT count(*) FROM contact"), left);
        pair.source
            .command(&["allow-deletes", "contact"])
            .succeeds();
        pair.source.run_once();
    }
    assert_eq!(pair.source.value("SELECT count(*) FROM contact"), "0");
}

fn check_names_what_differs_or_is_not_granted(pair: Pair) {
    let Pair { source, peer } = &pair;
    peer.execute("ALTER TABLE contact DROP note, ADD note text");
    source.run_fails(1, &["column note", "until the two sides are alike"]);
    source.configure(&format!("peer.url = '{}'", peer.reader_url()));
    let report = source.command(&["check"]).fails(1, &[]).stdout;
    assert!(
        report.contains("column note")
            && report.contains("writes to the peer; run GRANT INSERT, UPDATE, DELETE ON"),
        "{report}"
    );

    source.configure(&format!("peer.url = '{}'", source.owner_url()));
    source.run_fails(2, &["lead to one database"]);
    let other_kind = if source.is_postgres() {
        "mysql"
    } else {
        "postgres"
    };
    source.configure(&format!(
        "peer.url = '{other_kind}://nobody@127.0.0.1:1/none'"
    ));
    source.run_fails(2, &["both sides must be PostgreSQL, or both MySQL"]);
}

fn a_pause_a_resync_and_a_migration_lose_no_edit(pair: Pair) {
    let pair = pair.loaded();
    let Pair { source, peer } = &pair;
    source.command(&["pause", "contact"]).succeeds();
    source.execute("UPDATE contact SET phone = 1, stock = 1 WHERE id = 1");
    peer.execute(
        "UPDATE contact SET address = 1, stock = 2 WHERE id = 1; \
         DELETE FROM contact WHERE id = 4",
    );
    let before = pair.rows();
    source.run_once();
    assert_eq!(pair.rows(), before);

    source.command(&["resume", "contact"]).succeeds();
    source.command(&["resync", "contact"]).succeeds();
    source.run_once();
    for side in [source, peer] {
        side.execute("ALTER TABLE contact ADD fax int DEFAULT 5");
        side.execute("CREATE TABLE tag (id int PRIMARY KEY, changed timestamp(6) NULL)");
    }
    source.configure("table = [{ name = 'public.*', modified = 'changed' }]");
    peer.execute("UPDATE contact SET fax = 6 WHERE id = 2; INSERT INTO tag VALUES (1, NULL)");
    source.run_once();
    for side in [source, peer] {
        let rows = side
            .column("SELECT concat_ws(' ', phone, address, stock, fax) FROM contact ORDER BY id");
        assert_eq!(rows, ["1 1 3.00 5", "0 0 0.00 6", "0 0 0.00 5"]);
        assert_eq!(side.column("SELECT id FROM tag"), ["1"]);
    }
    // The sides never agreed on a value in the new column.
    assert_eq!(pair.conflict_summaries(), [r#"update {"id":2} fax peer"#]);
    source.command(&["verify"]).succeeds();
}

#[test]
fn waiting_rows_are_limited_by_their_size() {
    let pair = Pair::new(Rig::postgres);
    let Pair { source, peer } = &pair;
    source.execute("ALTER TABLE contact ADD photo text");
    peer.execute("ALTER TABLE contact ADD photo text CONSTRAINT small CHECK (length(photo) < 100)");
    source.execute(
        "INSERT INTO contact (id, photo) SELECT n, repeat('x', 200000) \
         FROM generate_series(1, 180) n",
    );
    source.run_fails(
        1,
        &[
            "more than 32 MiB of rows wait for the peer",
            "contact",
            "small",
        ],
    );
    peer.execute("ALTER TABLE contact DROP CONSTRAINT small");
    source.run_once();
    assert_eq!(
        peer.value("SELECT count(*) FROM contact WHERE length(photo) = 200000"),
        "180"
    );
}

#[test]
fn a_bad_row_is_no_delete_and_is_not_overwritten() {
    let pair = Pair::new(Rig::postgres).loaded();
    let Pair { source, peer } = &pair;
    source.configure(
        "on_bad_row = 'dead-letter'\ntable = [{ name = 'contact', modified = 'changed' }]",
    );
    peer.execute("UPDATE contact SET stock = 'NaN' WHERE id = 1");
    source.run_once();
    source.execute("UPDATE contact SET phone = 1");
    source.run_fails(1, &["contact is stuck"]);
    assert_eq!(
        peer.column("SELECT phone FROM contact ORDER BY id"),
        ["0", "1", "1", "1"]
    );
    assert_eq!(pair.conflict_summaries(), [r#"refused {"id":1}"#]);
    peer.execute("UPDATE contact SET stock = 7 WHERE id = 1");
    pair.settles_in(1);
    assert_eq!(
        source.value("SELECT phone + stock FROM contact WHERE id = 1"),
        "8.00"
    );
}
