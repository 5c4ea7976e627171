//! A hidden column stays hidden when it, or its table, gets another name.

use super::published;
use crate::rig::Rig;

fn no_new_name_shows_a_secret(rig: Rig) {
    for table in ["moved", "renamed", "replaced", "grown"] {
        rig.execute(&format!(
            "CREATE TABLE {table} (id int PRIMARY KEY, {table}_pin text, email text, password text)"
        ));
        rig.execute(&format!(
            "INSERT INTO {table} VALUES (1, 'pin', 'zq7-address', 'zq7-password')"
        ));
    }
    rig.configure("format = 'json'\nmask_key = 'key'\non_table_error = 'hold'");
    let pattern = "{ name = '*', exclude = ['password'], hash = ['email'] }";
    rig.set_tables(&format!(
        "{pattern}, {{ name = 'moved', exclude = ['moved_pin'] }}"
    ));
    rig.run_once();

    for statement in [
        "ALTER TABLE moved RENAME TO archive",
        "ALTER TABLE renamed RENAME COLUMN email TO address",
        "ALTER TABLE replaced RENAME COLUMN password TO old_password",
        "ALTER TABLE replaced ADD password text",
        "ALTER TABLE grown ADD size int DEFAULT 1",
    ] {
        rig.execute(statement);
    }
    rig.set_tables(&format!("{pattern}, {{ name = 'archive', key = ['id'] }}"));
    let advice = [
        "list moved_pin under",
        "list address under",
        "list old_password under",
    ];
    rig.run_fails(1, &advice);
    assert_eq!(rig.history().split_off(4), ["u grown 1"]);
    let problems = rig.report(&["check"], 2)["problems"].to_string();
    assert!(
        advice.iter().all(|fact| problems.contains(fact)),
        "{problems}"
    );

    rig.set_tables(&format!(
        "{pattern}, {{ name = 'renamed', hash = ['address'] }}, {{ name = 'replaced', exclude = ['old_password'] }},
         {{ name = 'arch*', reveal = ['moved_pin'] }}"
    ));
    rig.publishes(&["r archive 1", "u renamed 1"]);
    let everything = format!("{:?}", published(&rig));
    assert!(!everything.contains("zq7"), "{everything}");
}

#[test]
fn in_postgres() {
    no_new_name_shows_a_secret(Rig::postgres(""));
}

#[test]
fn in_mysql() {
    no_new_name_shows_a_secret(Rig::mysql(""));
}
