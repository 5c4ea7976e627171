//! `apply` into SQL Server, and from it into the other two.

#[path = "../it/apply/portable.rs"]
mod portable;

use portable::{applies_and_verifies, copied};

use crate::rig::{Case, Rig};
use crate::types::{sample_table, with_samples};

#[test]
fn every_type_goes_into_all_three_databases_and_comes_back() {
    let source = with_samples().loaded();
    let (postgres, mysql) = (Rig::postgres(""), Rig::mysql(""));
    applies_and_verifies(&source, &Rig::sqlserver(""), &[]);
    applies_and_verifies(&source, &postgres, &["--schema", "dbo=public"]);
    applies_and_verifies(&source, &mysql, &[]);
    let some = "SELECT concat_ws(' ', amount, old, instant) FROM sample WHERE id = 1";
    assert_eq!(
        postgres.value(some),
        "922337203685477.5807 1753-01-01 00:00:00.997 2024-02-29 04:32:03.5+00"
    );
    assert_eq!(
        mysql.value(some),
        "922337203685477.5807 1753-01-01 00:00:00.997000 2024-02-29 04:32:03.500000"
    );

    // Those two keep an instant, and not its offset.
    source.execute("UPDATE sample SET instant = SWITCHOFFSET(instant, '+00:00')");
    for from in [postgres.loaded(), mysql.loaded()] {
        let target = Rig::sqlserver(&sample_table().replace("sql_variant", "money"));
        applies_and_verifies(
            &from,
            &target,
            &["--schema", "{name}db=dbo"][..if from.is_mysql() { 2 } else { 0 }],
        );
        target.assert_equals(&source, &["sample"]);
    }
}

#[test]
fn a_value_that_the_column_would_round_or_cut_is_refused() {
    let source = Rig::postgres(
        "CREATE TABLE item (id int PRIMARY KEY, price numeric(6,3), at timestamp, code text, kg float8, word text);
         INSERT INTO item VALUES (1, 1.005, '2024-01-01 00:00:00.001', 'ab', 1.23456789, 'ab ')",
    );
    let source = source.loaded();
    for column in [
        "price decimal(5,2)",
        "at datetime",
        "at date",
        "code varchar(1)",
        "kg real",
        "word varchar(2)",
    ] {
        let target = Rig::sqlserver(&format!("CREATE TABLE item (id int PRIMARY KEY, {column})"));
        source
            .try_apply(&target, &[])
            .fails(1, &["refuses", "offset 0"]);
        assert_eq!(target.value("SELECT count(*) FROM item"), "0");
    }
    source.cycle("UPDATE item SET kg = 'NaN'");
    source.try_apply(&Rig::sqlserver(""), &[]).fails(1, &["kg"]);
}

#[test]
fn two_tables_keep_their_identities_and_go_on_from_them() {
    let tables =
        "CREATE TABLE dock (id int IDENTITY PRIMARY KEY, code varchar(9) UNIQUE, version rowversion, twice AS id * 2);
                  CREATE TABLE berth (id int IDENTITY PRIMARY KEY, dock int REFERENCES dock)";
    let source = Rig::postgres(
        "CREATE TABLE dock (id int PRIMARY KEY, code text); CREATE TABLE berth (id int PRIMARY KEY, dock int REFERENCES dock ON UPDATE CASCADE);
         INSERT INTO dock VALUES (70, 'north'); INSERT INTO berth VALUES (70, 70)",
    );
    let (source, target) = (source.loaded(), Rig::sqlserver(tables));
    applies_and_verifies(&source, &target, &[]);
    assert_eq!(
        [
            target.value("SELECT twice FROM dock"),
            target.dump("berth").concat()
        ],
        ["140", "70|70"]
    );
    source.cycle("UPDATE dock SET code = 'south'");
    source.cycle("UPDATE dock SET id = 80");
    applies_and_verifies(&source, &target, &[]);
    assert_eq!(target.dump("berth"), ["70|80"]);

    assert_eq!(
        target.value("INSERT INTO dock (code) VALUES ('east'); SELECT max(id) FROM dock"),
        "81"
    );
    source.cycle("INSERT INTO dock VALUES (44, 'East')");
    source
        .try_apply(&target, &[])
        .fails(1, &["binary collation"]);
    assert_eq!(target.value("SELECT count(*) FROM dock"), "2");
    source
        .try_apply(&target, &["--as-replica"])
        .fails(2, &["disable those"]);
}

#[test]
fn an_error_that_ends_the_transaction_leaves_nothing_of_the_cycle() {
    let (source, target) = copied(
        Case::sqlserver(),
        "CREATE TABLE pallet (id int PRIMARY KEY)",
        "INSERT INTO pallet VALUES (1)",
    );
    target.execute(
        "CREATE TRIGGER veto ON pallet AFTER INSERT AS IF EXISTS (SELECT 1 FROM inserted WHERE id \
         = 4) ROLLBACK",
    );
    source.cycle("INSERT INTO pallet VALUES (2), (3), (4), (5)");
    source.try_apply(&target, &[]).fails(1, &["pallet"]);
    assert_eq!(target.dump("pallet"), ["1"]);
}

/// Babelfish has neither `NOCHECK` nor properties on a key, so there only the definitions are tested.
#[test]
fn foreign_keys_that_were_set_aside_are_as_they_were_and_let_no_new_orphan_in() {
    let source = Rig::postgres(
        "CREATE TABLE dock (id int PRIMARY KEY); INSERT INTO dock VALUES (1), (2);
         CREATE TABLE berth (id int PRIMARY KEY, dock int REFERENCES dock ON DELETE CASCADE);
         INSERT INTO berth VALUES (1, 1), (2, 2)",
    );
    let target = Rig::sqlserver(
        "CREATE TABLE dock (id int PRIMARY KEY); INSERT INTO dock VALUES (1);
         CREATE TABLE berth (id int PRIMARY KEY, dock int,
                             CONSTRAINT berth_dock FOREIGN KEY (dock) REFERENCES dock ON DELETE CASCADE);
         CREATE TABLE crane (id int PRIMARY KEY, dock int,
                             CONSTRAINT crane_dock FOREIGN KEY (dock) REFERENCES dock);
         INSERT INTO crane VALUES (1, 1), (2, NULL)",
    );
    if !target.is_babelfish() {
        target.execute(
            "EXEC sp_addextendedproperty 'MS_Description', 'Where it lies',
                  'SCHEMA', 'dbo', 'TABLE', 'berth', 'CONSTRAINT', 'berth_dock';
             ALTER TABLE crane NOCHECK CONSTRAINT crane_dock; INSERT INTO crane VALUES (3, 99);
             ALTER TABLE crane WITH NOCHECK CHECK CONSTRAINT crane_dock",
        );
    }
    let keys = || {
        target.rows(
            "SELECT k.name, k.delete_referential_action, k.is_disabled, k.is_not_trusted, p.name
             FROM sys.foreign_keys k LEFT JOIN sys.extended_properties p ON p.major_id = k.object_id
             ORDER BY k.name",
        )
    };
    let (source, before) = (source.loaded(), keys());
    assert_eq!(before.len(), 2);
    applies_and_verifies(&source, &target, &[]);
    assert_eq!(keys(), before);
    source.cycle("DELETE FROM dock WHERE id = 2");
    applies_and_verifies(&source, &target, &[]);
    assert_eq!(keys(), before);

    source.cycle("DELETE FROM dock WHERE id = 1");
    source.try_apply(&target, &[]).fails(1, &["crane_dock"]);
    assert_eq!(target.dump("dock"), ["1"]);
    assert_eq!(keys(), before);
}
