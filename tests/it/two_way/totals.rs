//! Totals that triggers keep add up after both sides have changed one of their details.

use super::Pair;
use super::keys::obey;
use super::triggers::add_trigger;
use crate::rig::Rig;

on_both!(totals_add_up_after_both_sides_change_a_line);

/// A visit's `total` is recomputed from its lines, and its contact's `stock` follows by differences.
/// So does the `sold` of a product, to which a line refers by a column that is not the key.
fn add_shop(pair: &Pair) {
    for side in [&pair.source, &pair.peer] {
        side.execute(
            "ALTER TABLE visit ADD total int NOT NULL DEFAULT 0;
             CREATE TABLE product (id int PRIMARY KEY, code varchar(9) NOT NULL UNIQUE,
                 sold int NOT NULL DEFAULT 0, changed timestamp(6) NULL DEFAULT current_timestamp(6));
             CREATE TABLE line (id int PRIMARY KEY, visit int NOT NULL, product varchar(9) NOT NULL,
                 quantity int NOT NULL, price int NOT NULL, changed timestamp(6) NULL DEFAULT current_timestamp(6),
                 FOREIGN KEY (visit) REFERENCES visit (id), FOREIGN KEY (product) REFERENCES product (code));
             CREATE TABLE audit (line int)",
        );
        let sell = |sign, row| {
            format!(
                "UPDATE visit SET total = (SELECT coalesce(sum(quantity * price), 0) FROM line
                     WHERE visit = {row}.visit) WHERE id = {row}.visit;
                 UPDATE product SET sold = sold {sign} {row}.quantity, changed = current_timestamp(6)
                     WHERE code = {row}.product;
                 INSERT INTO audit VALUES ({row}.id)"
            )
        };
        let (add, take) = (sell('+', "NEW"), sell('-', "OLD"));
        let charge = |by| format!("UPDATE contact SET stock = stock + {by} WHERE id = OLD.contact");
        let stamp = "SET NEW.changed = current_timestamp(6)";
        add_trigger(side, "stamp_line", "BEFORE UPDATE ON line", stamp);
        add_trigger(side, "add_line", "AFTER INSERT ON line", &add);
        add_trigger(
            side,
            "edit_line",
            "AFTER UPDATE ON line",
            &format!("{take}; {add}"),
        );
        add_trigger(side, "drop_line", "AFTER DELETE ON line", &take);
        let difference = charge("NEW.total - OLD.total");
        add_trigger(side, "edit_visit", "AFTER UPDATE ON visit", &difference);
        let opening = "UPDATE contact SET stock = stock + NEW.total WHERE id = NEW.contact";
        add_trigger(side, "add_visit", "AFTER INSERT ON visit", opening);
        add_trigger(
            side,
            "drop_visit",
            "AFTER DELETE ON visit",
            &charge("0 - OLD.total"),
        );
    }
    pair.source.configure(
        "table = [{ name = 'contact', modified = 'changed', additive = ['stock'] },
                  { name = 'visit', modified = 'changed', additive = ['total'] },
                  { name = 'product', modified = 'changed', additive = ['sold'] },
                  { name = 'line', modified = 'changed' }]",
    );
    obey(pair, &pair.source.command(&["check"]).stdout);
}

/// `lines` has each line's id and amount.
#[track_caller]
fn assert_adds_up(pair: &Pair, lines: &str) {
    assert_adds_up_on(&pair.source, lines);
    assert_adds_up_on(&pair.peer, lines);
}

#[track_caller]
fn assert_adds_up_on(side: &Rig, lines: &str) {
    let stored = side.column("SELECT concat(id, '=', quantity * price) FROM line ORDER BY id");
    assert_eq!(stored.join(" "), lines);
    for (header, total, details) in [
        (
            "visit",
            "total",
            "quantity * price), 0) FROM line WHERE visit = h.id",
        ),
        (
            "product",
            "sold",
            "quantity), 0) FROM line WHERE product = h.code",
        ),
        (
            "contact",
            "stock",
            "total), 0) FROM visit WHERE contact = h.id",
        ),
    ] {
        let error = format!("{total} - (SELECT coalesce(sum({details})");
        let wrong = format!("SELECT concat(id, ': ', {error}) FROM {header} h WHERE {error} <> 0");
        assert_eq!(side.column(&wrong), [""; 0], "{header}");
    }
}

fn totals_add_up_after_both_sides_change_a_line(pair: Pair) {
    let Pair { source, peer } = &pair;
    add_shop(&pair);
    // The line n belongs to the visit n / 10. The sides begin equal, which is no dispute.
    let lines = [10, 11, 12, 13, 14, 15, 16, 17, 20, 30, 31, 40, 50];
    let lines = lines.map(|id| format!("({id}, {}, 'p', 2, 5)", id / 10));
    let insert = "INSERT INTO line (id, visit, product, quantity, price) VALUES";
    for side in [source, peer] {
        side.execute(&format!(
            "INSERT INTO contact (id) VALUES (1); INSERT INTO product (id, code) VALUES (1, 'p'), (2, 'q');
             INSERT INTO visit (id, contact) VALUES (1, 1), (2, 1), (3, 1), (4, 1), (5, 1); {insert} {}",
            lines.join(", ")
        ));
    }
    source.run_once();

    let set = |id, what| format!("UPDATE line SET {what} WHERE id = {id}");
    let delete = |id| format!("DELETE FROM line WHERE id = {id}");
    let cancel =
        |id| format!("DELETE FROM line WHERE visit = {id}; DELETE FROM visit WHERE id = {id}");
    let create = format!("{insert} (18, 1, 'p', 1, 9)");
    for (sources, peers) in [
        (set(10, "quantity = 3"), set(10, "quantity = 4")),
        (set(11, "quantity = 3"), set(11, "quantity = 3")),
        (set(12, "quantity = 3"), set(12, "price = 7")),
        (delete(13), delete(13)),
        (delete(14), set(14, "quantity = 5")),
        (set(15, "quantity = 6"), delete(15)),
        (set(16, "visit = 2, product = 'q'"), set(16, "quantity = 7")),
        (create.clone(), create),
        (cancel(3), set(30, "quantity = 8")),
        (cancel(4), cancel(4)),
        (set(50, "quantity = 9"), cancel(5)),
    ] {
        source.execute(&sources);
        peer.execute(&peers);
    }
    let audits = || [source, peer].map(|side| side.value("SELECT count(*) FROM audit"));
    let entries = audits();
    let process = source.run_once_until("after-read");
    process.kill_at("after-delivery");
    process.finish_from("after-read");
    source.command(&["run", "--once"]);
    pair.settles_in(1);
    let rest = "11=15 12=21 14=25 15=30 16=35 17=10 18=9 20=10 30=40 31=10 50=45";
    assert_adds_up(&pair, &format!("10=20 {rest}"));
    assert_eq!(audits(), entries);

    // Here neither side's triggers can be asked, until the audit is put right.
    source.execute(&set(10, "quantity = 1"));
    peer.execute(&set(10, "quantity = 2"));
    source.execute("DELETE FROM audit; ALTER TABLE audit ADD CONSTRAINT closed CHECK (line < 0)");
    peer.execute("ALTER TABLE audit RENAME TO archive");
    source.run_fails(1, &["what that does to its totals", "audit"]);
    peer.execute("ALTER TABLE archive RENAME TO audit");
    pair.settles_in(1);
    assert_adds_up(&pair, &format!("10=10 {rest}"));

    // The line 21 never reaches the peer, so its share of the totals must not either.
    source.execute("ALTER TABLE audit DROP CONSTRAINT closed");
    source.command(&["pause", "line"]).succeeds();
    source.execute(&format!("{insert} (21, 2, 'p', 1, 9)"));
    source.run_once();
    assert_adds_up_on(peer, &format!("10=10 {rest}"));
    source.execute(&cancel(2));
    peer.execute(&set(20, "quantity = 3"));
    source.command(&["resume", "line"]).succeeds();
    source.command(&["run", "--once"]);
    pair.settles_in(1);
    assert_adds_up(&pair, &format!("10=10 {rest}").replace("20=10", "20=15"));
}

#[test]
fn what_waits_for_a_paused_detail_keeps_its_other_details_and_its_allowed_deletes() {
    let pair = Pair::new(Rig::postgres);
    let Pair { source, peer } = &pair;
    for side in [source, peer] {
        side.execute("CREATE TABLE fee (id int PRIMARY KEY, contact int REFERENCES contact)");
    }
    source.configure(
        "table = [{ name = 'contact', modified = 'changed', additive = ['stock'] },
                  { name = 'visit', modified = 'changed' }, { name = 'fee', conflict = 'source' }]",
    );
    source.execute(
        "INSERT INTO contact (id) VALUES (1), (2), (3); INSERT INTO fee VALUES (1, 1);
         INSERT INTO visit (id, contact) SELECT generate_series(1, 12), 2",
    );
    source.run_once();
    source.command(&["pause", "fee"]).succeeds();
    source.execute(
        "INSERT INTO visit (id, contact) VALUES (21, 1), (23, 3); UPDATE contact SET stock = 5 WHERE id = 1",
    );
    peer.execute("DELETE FROM contact WHERE id = 2");
    source.command(&["allow-deletes", "visit"]).succeeds();
    source.command(&["run", "--once"]);
    assert_eq!(peer.column("SELECT id FROM visit"), ["23"]);

    source.command(&["resume", "fee"]).succeeds();
    pair.settles_in(1);
    assert_eq!(peer.column("SELECT id FROM visit ORDER BY 1"), ["21", "23"]);
}

#[test]
fn a_purge_without_triggers_on_both_sides_moves_no_total() {
    let pair = Pair::new(Rig::postgres);
    add_shop(&pair);
    pair.source.execute(
        "INSERT INTO contact (id) VALUES (1); INSERT INTO product (id, code) VALUES (1, 'p');
         INSERT INTO visit (id, contact) VALUES (1, 1);
         INSERT INTO line VALUES (1, 1, 'p', 1, 30), (2, 1, 'p', 1, 70)",
    );
    pair.source.run_once();
    for side in [&pair.source, &pair.peer] {
        side.execute("SET session_replication_role = replica; DELETE FROM line WHERE id = 1");
    }
    pair.settles_in(1);
    assert_eq!(pair.peer.value("SELECT total FROM visit"), "100");
}
