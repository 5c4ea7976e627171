//! `apply --history`.

use crate::rig::Rig;

const HISTORY: &[&str] = &["--history"];

#[test]
fn a_b_a_delete_a_gives_four_versions() {
    let source = Rig::new(
        "CREATE TABLE price (id int PRIMARY KEY, amount text); INSERT INTO price VALUES (1, 'A')",
    );
    let (target, mut instants) = (Rig::new(""), Vec::new());
    let set = |amount| format!("UPDATE price SET amount = '{amount}'");
    for change in [
        "",
        &set("B"),
        &set("A"),
        "DELETE FROM price",
        "INSERT INTO price VALUES (1, 'A')",
    ] {
        source.cycle(change);
        instants.push(source.value("SELECT now()"));
    }
    source.apply(&target, HISTORY);

    let versions = "
        SELECT concat_ws(' ', amount, is_current, valid_to = lead(valid_from) OVER (ORDER BY valid_from))
        FROM price_history ORDER BY valid_from";
    assert_eq!(target.column(versions), ["A f t", "B f t", "A f f", "A t"]);
    let as_of = |instant: &String| {
        target
            .column(&format!(
                "SELECT amount FROM price_history WHERE tstzrange(valid_from, valid_to) @> \
                 '{instant}'::timestamptz"
            ))
            .concat()
    };
    assert_eq!(
        instants.iter().map(as_of).collect::<Vec<_>>(),
        ["A", "B", "A", "", "A"]
    );

    // Neither running again, nor a resync, nor a reload is a change.
    let before = target.dump("price_history");
    assert_eq!(source.apply(&target, HISTORY), [0, 0]);
    source.command(&["resync", "price"]).succeeds();
    source.run_once();
    assert_eq!(source.apply(&target, HISTORY), [1, 1]);
    source.apply(&target, &["--history", "--reload"]);
    assert_eq!(target.dump("price_history"), before);
}

#[test]
fn a_key_that_is_twice_in_one_cycle_has_no_overlap_and_a_replica_can_stand_beside_the_history() {
    let (source, target) = (
        Rig::parcels().with("kafka.max_transaction_events = 2"),
        Rig::new(""),
    );
    source.execute("UPDATE parcel SET note = 'first'");
    source.crash_at("after-commit");
    source.cycle("UPDATE parcel SET note = 'second' WHERE id = 1");
    source.apply(&target, HISTORY);
    source.apply(&target, &[]);

    let notes = target.column("SELECT note FROM parcel_history WHERE id = 1 ORDER BY valid_from");
    assert_eq!(notes, ["parcel 1", "first", "second"]);
    let overlaps = "
        SELECT count(*) FROM parcel_history a JOIN parcel_history b ON a.id = b.id AND a.ctid < b.ctid
        WHERE tstzrange(a.valid_from, a.valid_to) && tstzrange(b.valid_from, b.valid_to)";
    assert_eq!(target.value(overlaps), "0");
    assert_eq!(
        target.dump("(SELECT id, note, changed FROM parcel_history WHERE is_current)"),
        source.dump("parcel")
    );
    target.assert_equals(&source, &["parcel"]);
}

#[test]
fn rows_without_a_key_have_versions_too_and_a_column_named_like_ours_is_kept() {
    let source =
        Rig::new("CREATE TABLE log AS SELECT 'x' AS valid_from FROM generate_series(1, 2)");
    let (source, target) = (
        source.with_tables("{ name = 'log', key = 'all' }").loaded(),
        Rig::new(""),
    );
    source.cycle("DELETE FROM log WHERE ctid = '(0,1)'");
    source.apply(&target, HISTORY);
    assert_eq!(
        target.dump("(SELECT source_valid_from, is_current FROM log_history)"),
        ["(x,f)", "(x,t)"]
    );
}
