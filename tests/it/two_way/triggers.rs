//! Triggers have run where the edit was made, and do not run again on our writes. Foreign keys hold
//! all the same, and act in the tables that are not synced.

use super::Pair;
use super::keys::obey;
use crate::rig::Rig;

on_both!(
    guarded_triggers_count_each_edit_once,
    a_trigger_that_comes_later_stops_only_its_table,
    a_delete_does_to_unsynced_details_what_the_sides_own_would,
    a_delete_waits_if_unsynced_details_lead_to_a_synced_row,
    the_stamp_of_our_own_write_is_not_the_latest_edit,
);

/// `body` is the same for both servers, but for `SET`.
pub(super) fn add_trigger(side: &Rig, name: &str, moment: &str, body: &str) {
    side.execute(&if side.is_postgres() {
        let body = body.replace("SET NEW", "NEW");
        format!(
            "CREATE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql
                 AS $$BEGIN {body}; RETURN NEW; END$$;
             CREATE TRIGGER {name} {moment} FOR EACH ROW WHEN (1 = 1 OR 2 = 2)
                 EXECUTE FUNCTION {name}()"
        )
    } else {
        format!("CREATE TRIGGER {name} {moment} FOR EACH ROW BEGIN\n{body}; -- it's all\nEND")
    });
}

/// A visit costs 100 and is logged. A contact has its author in `address`, and a version in `phone`.
pub(super) fn add_business(pair: &Pair) {
    for (side, author) in [(&pair.source, 11), (&pair.peer, 22)] {
        side.execute("CREATE TABLE audit (visit int, what text)");
        let charge = "UPDATE contact SET stock = stock + 100 WHERE id = NEW.contact";
        add_trigger(side, "charge", "AFTER INSERT ON visit", charge);
        let log = "INSERT INTO audit VALUES (NEW.id, 'it''s new')";
        add_trigger(side, "log", "AFTER INSERT ON visit", log);
        let sign = format!("SET NEW.address = {author}");
        add_trigger(side, "author", "BEFORE INSERT ON contact", &sign);
        let count = "SET NEW.phone = OLD.phone + 1";
        add_trigger(side, "revision", "BEFORE UPDATE ON contact", count);
    }
}

fn do_business(pair: &Pair) {
    let Pair { source, peer } = pair;
    source.execute("INSERT INTO contact (id) VALUES (1)");
    peer.execute("INSERT INTO contact (id) VALUES (2)");
    pair.settles_in(1);
    source.execute("INSERT INTO visit VALUES (7, 1, NULL)");
    peer.execute("INSERT INTO visit VALUES (8, 2, NULL)");
    pair.settles_in(1);
    assert_eq!(
        peer.column("SELECT concat_ws(' ', stock, address, phone) FROM contact ORDER BY id"),
        ["100.00 11 1", "100.00 22 1"]
    );
    let entries = [source, peer].map(|it| it.column("SELECT concat(visit, what) FROM audit"));
    assert_eq!(entries, [["7it's new"], ["8it's new"]]);
    assert_eq!(pair.conflicts().len(), 0);
}

/// The connector then has a role that cannot turn triggers off.
fn without_superuser(pair: &Pair) {
    for (side, key) in [(&pair.source, "source.url"), (&pair.peer, "peer.url")] {
        if side.is_postgres() {
            let url = side.reader_url();
            let role = url["postgres://".len()..].split([':', '@']).next().unwrap();
            side.execute(&format!(
                "GRANT ALL ON contact, visit TO {role}; GRANT CREATE ON DATABASE {{name}} TO {role}"
            ));
            pair.source.configure(&format!("{key} = '{url}'"));
        }
    }
}

fn guarded_triggers_count_each_edit_once(pair: Pair) {
    add_business(&pair);
    without_superuser(&pair);
    let facts = ["charge", "log", "author", "revision", "would run again"];
    pair.source.run_fails(2, &facts);
    let report = pair.source.command(&["check"]).fails(2, &[]).stdout;
    assert!(!report.contains("stamp_contact_UPDATE BEFORE"), "{report}");
    obey(&pair, &report);
    do_business(&pair);
}

#[test]
fn a_role_that_may_turn_triggers_off_needs_no_guard() {
    let pair = Pair::new(Rig::postgres);
    add_business(&pair);
    pair.source.command(&["check"]).succeeds();
    do_business(&pair);
}

#[test]
fn foreign_keys_hold_while_triggers_are_off() {
    let pair = Pair::new(Rig::postgres).loaded();
    let Pair { source, peer } = &pair;
    add_business(&pair);
    source.execute("INSERT INTO visit VALUES (7, 1, NULL); DELETE FROM contact WHERE id = 2");
    peer.execute("INSERT INTO visit VALUES (8, 2, NULL); DELETE FROM contact WHERE id = 1");
    pair.settles_in(3);
    let visits = "SELECT v.id FROM visit v JOIN contact c ON c.id = v.contact ORDER BY 1";
    assert_eq!(peer.column(visits), ["7", "8"]);

    peer.execute(
        "CREATE TABLE code (id int PRIMARY KEY); INSERT INTO code VALUES (5);
         ALTER TABLE contact ADD FOREIGN KEY (note) REFERENCES code NOT VALID",
    );
    source.execute("UPDATE contact SET note = id + 2 WHERE id > 2");
    source.execute("UPDATE contact SET email = 'a' WHERE id = 1");
    source.command(&["run", "--once"]);
    assert_eq!(
        peer.column("SELECT concat(note, email) FROM contact ORDER BY id"),
        ["-1a", "-2", "5", "-4"]
    );
}

#[test]
fn unsynced_details_follow_a_delete_while_triggers_are_off() {
    let pair = Pair::new(Rig::postgres);
    add_business(&pair);
    a_delete_does_to_unsynced_details_what_the_sides_own_would(pair);
}

fn the_stamp_of_our_own_write_is_not_the_latest_edit(pair: Pair) {
    let pair = pair.loaded();
    let Pair { source, peer } = &pair;
    // Each first edit of `note` is then stamped again, as the connector writes another column.
    peer.execute("UPDATE contact SET note = 1 WHERE id = 1");
    source.execute("UPDATE contact SET phone = 1 WHERE id = 1");
    peer.execute("UPDATE contact SET address = 1 WHERE id = 2");
    let mut process = source.run_once_until("after-read");
    source.execute("UPDATE contact SET note = 2 WHERE id = 1");
    source.execute("UPDATE contact SET note = 1 WHERE id = 2");
    process.advance("after-read", "after-peer-read");
    peer.execute("UPDATE contact SET note = 2 WHERE id = 2");
    process.finish_from("after-peer-read").succeeds();
    pair.settles_in(2);
    let notes = peer.column("SELECT note FROM contact WHERE id < 3 ORDER BY id");
    assert_eq!(notes, ["2", "2"]);
}

fn last_cause(pair: &Pair) -> String {
    pair.conflicts().last().unwrap().to_string()
}

fn a_trigger_that_comes_later_stops_only_its_table(pair: Pair) {
    without_superuser(&pair);
    let pair = pair.loaded();
    let Pair { source, peer } = &pair;
    source
        .execute("INSERT INTO visit VALUES (7, 1, NULL); UPDATE contact SET note = 0 WHERE id = 2");
    let process = source.run_once_until("after-read");
    let charge = "UPDATE contact SET stock = stock + 100 WHERE id = NEW.contact";
    add_trigger(peer, "charge", "AFTER INSERT ON visit", charge);
    process.finish_from("after-read");
    assert_eq!(peer.value("SELECT count(*) FROM visit"), "0");
    assert_eq!(peer.value("SELECT note FROM contact WHERE id = 2"), "0");
    assert!(last_cause(&pair).contains("charge"));

    obey(&pair, &source.command(&["check"]).fails(2, &[]).stdout);
    pair.settles_in(1);
    assert_eq!(peer.value("SELECT sum(stock) FROM contact"), "0.00");
}

fn a_delete_does_to_unsynced_details_what_the_sides_own_would(pair: Pair) {
    let pair = pair.loaded();
    let Pair { source, peer } = &pair;
    for (table, action, contacts) in [
        ("memo", "CASCADE", "(1), (3), (4)"),
        ("lead_source", "SET NULL", "(2), (4)"),
        ("contract", "RESTRICT", "(3)"),
    ] {
        peer.execute(&format!(
            "CREATE TABLE {table} (
                 contact int, FOREIGN KEY (contact) REFERENCES contact (id) ON DELETE {action});
             INSERT INTO {table} VALUES {contacts}"
        ));
    }
    let of = |table| {
        peer.column(&format!(
            "SELECT coalesce(contact, 0) FROM {table} ORDER BY 1"
        ))
    };
    source.execute("DELETE FROM contact WHERE id < 4");
    (0..2).for_each(|_| drop(source.command(&["run", "--once"])));
    assert_eq!(source.column("SELECT id FROM contact"), ["4"]);
    assert_eq!(
        peer.column("SELECT id FROM contact ORDER BY id"),
        ["3", "4"]
    );
    assert_eq!([of("memo"), of("lead_source")], [["3", "4"], ["0", "4"]]);
    assert_eq!(pair.conflict_summaries(), [r#"refused {"id":3}"#]);
    let cause = last_cause(&pair);
    assert!(
        cause.contains("not synced") && cause.contains("contract"),
        "{cause}"
    );

    peer.execute("DELETE FROM contract");
    pair.settles_in(1);
    assert_eq!(of("memo"), ["4"]);
}

fn a_delete_waits_if_unsynced_details_lead_to_a_synced_row(pair: Pair) {
    let Pair { source, peer } = &pair;
    for side in [source, peer] {
        side.execute(
            "CREATE TABLE shipment (id int PRIMARY KEY, contact int, part_of int,
                 FOREIGN KEY (contact) REFERENCES contact (id) ON DELETE CASCADE,
                 FOREIGN KEY (part_of) REFERENCES shipment (id) ON DELETE CASCADE);
             CREATE TABLE parcel (id int PRIMARY KEY, shipment int, origin int, changed timestamp(6) NULL,
                 FOREIGN KEY (shipment) REFERENCES shipment (id) ON DELETE CASCADE,
                 FOREIGN KEY (origin) REFERENCES shipment (id) ON DELETE SET NULL)",
        );
    }
    source.configure(
        "table = [{ name = 'contact', modified = 'changed' }, { name = 'visit', modified = 'changed' },
                  { name = 'parcel', modified = 'changed' }]",
    );
    source.execute("INSERT INTO contact (id) VALUES (6), (7), (8), (9)");
    let pair = pair.loaded();
    let Pair { source, peer } = &pair;
    // Only the shipment of contact 4 leads to no parcel.
    peer.execute(
        "INSERT INTO shipment VALUES (1, 1, NULL), (2, 2, NULL), (3, 3, NULL), (4, 4, NULL), (5, NULL, 3);
         INSERT INTO parcel (id, shipment, origin) VALUES (1, 1, NULL), (2, NULL, 2), (3, 5, NULL)",
    );
    let parcels = peer.dump("parcel");
    source.execute("DELETE FROM contact WHERE id < 5");
    (0..2).for_each(|_| drop(source.command(&["run", "--once"])));
    assert_eq!(peer.dump("parcel"), parcels);
    let ids = |table| peer.column(&format!("SELECT id FROM {table} WHERE id < 6 ORDER BY id"));
    assert_eq!(ids("contact"), ["1", "2", "3"]);
    assert_eq!(ids("shipment"), ["1", "2", "3", "5"]);
    let conflicts = Vec::from_iter(pair.conflicts().iter().map(ToString::to_string));
    let names_it = |it: &&String| it.contains("not synced") && it.contains(".shipment");
    assert_eq!(
        conflicts.iter().filter(names_it).count(),
        3,
        "{conflicts:?}"
    );

    peer.execute("DELETE FROM parcel");
    pair.settles_in(1);
    assert_eq!([ids("contact").len(), ids("shipment").len()], [0, 0]);
}

#[test]
fn unsynced_details_lead_to_no_synced_row_while_triggers_are_off() {
    let pair = Pair::new(Rig::postgres);
    add_business(&pair);
    a_delete_waits_if_unsynced_details_lead_to_a_synced_row(pair);
}

/// A contact and a visit refer to each other, and the visit's trigger has no guard.
fn ring_waits_for_a_guard(enable: &str, body: &str, expected: &str) {
    let pair = Pair::new(Rig::postgres);
    let Pair { source, peer } = &pair;
    for side in [source, peer] {
        side.execute("ALTER TABLE contact ADD search int, ADD FOREIGN KEY (note) REFERENCES visit");
    }
    pair.set_tables("exclude = ['search']", "every = '0s'");
    peer.execute("CREATE TABLE audit (id int)");
    let log = "INSERT INTO audit VALUES (NEW.id)";
    add_trigger(peer, "log", "AFTER INSERT ON visit", log);
    add_trigger(peer, "own", "BEFORE INSERT ON contact", body);
    peer.execute(&format!("ALTER TABLE contact {enable} TRIGGER own"));
    source.run_once();
    source.execute(
        "INSERT INTO contact (id) VALUES (1); INSERT INTO visit VALUES (7, 1, NULL);
         UPDATE contact SET note = 7",
    );
    source.command(&["run", "--once"]);
    assert_eq!(peer.value("SELECT count(*) FROM contact"), "0");
    let cause = last_cause(&pair);
    assert!(cause.contains("the peer refuses it"), "{cause}");

    peer.execute(
        "DROP TRIGGER log ON visit; CREATE TRIGGER log AFTER INSERT ON visit FOR EACH ROW
         WHEN (current_setting('strandline.two_way', true) IS DISTINCT FROM 'on') EXECUTE FUNCTION log()",
    );
    pair.settles_in(1);
    let row = "SELECT concat_ws(' ', note, search) FROM contact";
    assert_eq!(peer.value(row), expected);
    assert_eq!(peer.value("SELECT count(*) FROM audit"), "0");
}

#[test]
fn a_ring_does_not_turn_off_a_trigger_that_fills_a_column() {
    ring_waits_for_a_guard("ENABLE", "SET NEW.search = NEW.id", "7 1");
}

#[test]
fn a_ring_does_not_turn_on_a_trigger_for_replicas() {
    ring_waits_for_a_guard("ENABLE REPLICA", "INSERT INTO audit VALUES (NEW.id)", "7");
}

#[test]
fn an_update_names_only_the_columns_that_have_changed() {
    let pair = Pair::new(Rig::postgres);
    let Pair { source, peer } = &pair;
    for side in [source, peer] {
        side.execute("ALTER TABLE contact ADD tags int[] DEFAULT '[0:1]={1,2}', ADD tagged int");
    }
    pair.set_tables("ignore = ['tagged']", "every = '0s'");
    add_trigger(
        peer,
        "tag",
        "BEFORE UPDATE OF tags ON contact",
        "SET NEW.tagged = 1",
    );
    let pair = pair.loaded();
    pair.source.execute(
        "UPDATE contact SET note = 0 WHERE id = 1; UPDATE contact SET tags = '{3}' WHERE id = 2",
    );
    pair.settles_in(1);
    let rows = "SELECT concat_ws(' ', note, tags, tagged) FROM contact WHERE id < 3 ORDER BY id";
    assert_eq!(pair.peer.column(rows), ["0 [0:1]={1,2}", "-2 {3} 1"]);
}

#[test]
fn a_trigger_that_fills_a_column_of_one_side_keeps_running() {
    let pair = Pair::new(Rig::postgres);
    let Pair { source, peer } = &pair;
    add_business(&pair);
    for side in [source, peer] {
        side.execute("ALTER TABLE contact ADD search int");
    }
    pair.set_tables("exclude = ['search']", "every = '0s'");
    add_trigger(
        peer,
        "indexed",
        "BEFORE INSERT ON contact",
        "SET NEW.search = NEW.id",
    );
    obey(&pair, &source.command(&["check"]).fails(2, &[]).stdout);
    do_business(&pair);
    assert_eq!(
        peer.column("SELECT search FROM contact ORDER BY id"),
        ["1", "2"]
    );
}

#[test]
fn what_a_mysql_user_may_not_see_is_not_taken_for_absent() {
    let pair = Pair::new(Rig::mysql).loaded();
    let Pair { source, peer } = &pair;
    source.configure(&format!("peer.url = '{}'", peer.reader_url()));
    peer.execute("GRANT INSERT, UPDATE, DELETE ON {name}db.* TO {name}");
    let refusal = source.run_fails(1, &["must see the triggers"]).stdout;
    let (_, grant) = refusal.split_once("; run ").unwrap();
    peer.execute(grant.split_once('"').unwrap().0);

    let contacts = peer.expand("{name}db.contact");
    source.execute(&format!(
        "CREATE TABLE contract (contact int, FOREIGN KEY (contact) REFERENCES {contacts} (id));
         INSERT INTO contract VALUES (1); DELETE FROM contact WHERE id = 1"
    ));
    source.command(&["run", "--once"]);
    source.execute("DROP TABLE contract");
    assert_eq!(peer.value("SELECT count(*) FROM contact"), "4");
    assert!(last_cause(&pair).contains("not synced"));
}
