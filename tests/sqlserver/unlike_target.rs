//! A target whose keys, columns or constraints are not quite the source's.

use crate::rig::Rig;

const PARK: [&str; 2] = ["--on-refused", "park"];

#[test]
fn text_keys_that_are_one_number_in_the_target_are_refused() {
    let source = Rig::postgres("CREATE TABLE person (name text PRIMARY KEY, n int)");
    let target = Rig::sqlserver("CREATE TABLE person (name int PRIMARY KEY, n int)");
    source.cycle("INSERT INTO person VALUES ('1', 1)");
    source.apply(&target, &[]);
    source.cycle("INSERT INTO person VALUES ('01', 2)");
    for options in [&[][..], &["--reload"]] {
        source.try_apply(&target, options).fails(1, &["person"]);
        assert_eq!(target.dump("person"), ["1|1"]);
    }
}

#[test]
fn a_delete_is_parked_while_it_would_cascade_to_a_parked_detail() {
    let tables = "CREATE TABLE item (id int PRIMARY KEY, kg int);
         CREATE TABLE line (id int PRIMARY KEY, item int REFERENCES item (id) ON DELETE CASCADE)";
    let (source, target) = (Rig::postgres(tables), Rig::sqlserver(tables));
    target.execute("ALTER TABLE item ADD CONSTRAINT light CHECK (kg < 100)");
    source
        .cycle("INSERT INTO item VALUES (1, 100), (2, 2); INSERT INTO line VALUES (1, 1), (2, 2)");
    source
        .try_apply(&target, &PARK)
        .fails(1, &["2 parked rows"]);
    source.cycle(
        "UPDATE line SET item = 1; DELETE FROM item WHERE id = 2; INSERT INTO item VALUES (3, 3)",
    );
    source
        .try_apply(&target, &PARK)
        .fails(1, &["4 parked rows"]);
    assert_eq!(target.dump("item"), ["2|2", "3|3"]);
    assert_eq!(target.dump("line"), ["2|2"]);

    target.execute("ALTER TABLE item DROP CONSTRAINT light");
    source.apply(&target, &[]);
    assert_eq!(target.dump("item"), ["1|100", "3|3"]);
    assert_eq!(target.dump("line"), ["1|1", "2|1"]);
}
