//! A row of a child by inheritance is published once: with the nearest published table.

use crate::rig::Rig;

const FAMILY: &str = "
    CREATE TABLE parcel (id int PRIMARY KEY, note text);
    CREATE TABLE crate (size int, PRIMARY KEY (id)) INHERITS (parcel);
    CREATE TABLE small_crate (PRIMARY KEY (id)) INHERITS (crate);";
const ROWS: &str = "INSERT INTO parcel VALUES (1); INSERT INTO crate VALUES (2); INSERT INTO small_crate VALUES (3);";

#[test]
fn a_pattern_publishes_each_row_with_its_own_table() {
    for method in ["snapshot", "tracker"] {
        let rig = Rig::new(&format!("{FAMILY} {ROWS}"));
        rig.set_tables(&format!("{{ name = 'public.*', method = '{method}' }}"));
        if method == "tracker" {
            rig.tracker("install");
        }
        rig.publishes(&["r parcel 1", "r crate 2", "r small_crate 3"]);
        rig.execute("UPDATE parcel SET note = 'new' WHERE id > 1; INSERT INTO crate VALUES (1)");
        rig.publishes(&["c crate 1", "u crate 2", "u small_crate 3"]);
        rig.execute("DELETE FROM ONLY parcel");
        rig.publishes(&["d parcel 1"]);
        rig.command(&["verify"]).succeeds();
    }
}

#[test]
fn a_child_that_is_not_published_goes_with_the_nearest_table_that_is() {
    let barrel = "CREATE TABLE barrel () INHERITS (parcel); INSERT INTO barrel VALUES (4)";
    let rig = Rig::new(&format!("{FAMILY} {ROWS} {barrel}")).with_tables("{ name = 'parcel' }");
    rig.publishes(&["r parcel 1", "r parcel 2", "r parcel 3", "r parcel 4"]);
    rig.set_tables("{ name = 'parcel' }, { name = 'crate' }");
    rig.publishes(&["d parcel 2", "d parcel 3", "r crate 2", "r crate 3"]);
    rig.execute("DELETE FROM barrel; INSERT INTO crate VALUES (5)");
    rig.publishes(&["d parcel 4", "c crate 5"]);
}

#[test]
fn a_target_of_the_same_definition_has_each_row_once_in_its_own_table() {
    let (source, target) = (
        Rig::new(&format!("{FAMILY} {ROWS}")).loaded(),
        Rig::new(FAMILY),
    );
    let tables = ["ONLY parcel", "ONLY crate", "ONLY small_crate"];
    source.apply(&target, &[]);
    target.assert_equals(&source, &tables);
    source.cycle(
        "UPDATE parcel SET note = 'new'; DELETE FROM ONLY crate; INSERT INTO parcel VALUES (2)",
    );
    source.apply(&target, &[]);
    target.assert_equals(&source, &tables);
}
