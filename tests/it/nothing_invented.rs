//! A read that fails, or only looks complete, never becomes deletes.

use crate::rig::relay::{Line, Relay};
use crate::rig::{Case, Database, Rig, matrix, series};

/// Makes `change`, and an update of parcel 2, at the last moment before a cycle locks `relation`.
/// The cycle must show the state before both, or the state after them.
#[track_caller]
pub fn shows_before_or_after(rig: Rig, relation: &str, change: &str, effects: &[(char, i32)]) {
    let rig = rig
        .with_tables(&format!("{{ name = '{relation}', key = ['id'] }}"))
        .loaded();
    rig.execute("UPDATE parcel SET note = 'before the snapshot' WHERE id = 1");
    let point = if rig.is_mysql() {
        "before-locks"
    } else {
        "after-snapshot"
    };
    let racing = rig.run_once_until(point);
    rig.execute(&format!(
        "UPDATE parcel SET note = 'after the snapshot' WHERE id = 2; {change}"
    ));
    let mut changes = rig.changes_of(&racing.finish_from(point).audit());

    let before = [format!("u {relation} 1")];
    let mut after: Vec<_> = ([('u', 1), ('u', 2)].iter().chain(effects))
        .map(|(op, id)| format!("{op} {relation} {id}"))
        .collect();
    after.sort_unstable();
    changes.sort_unstable();
    assert!(
        changes == before || changes == after,
        "no snapshot looked like {changes:?}"
    );

    rig.run_once();
    assert_eq!(rig.verify().len(), 3 + after.len());
}

const KEPT: &str = "CREATE TABLE kept (id int PRIMARY KEY, note varchar(99));";
const PLAIN_PARCELS: &str = "CREATE TABLE parcel (id int PRIMARY KEY, note varchar(99)); INSERT INTO parcel (id) VALUES (1), (2), (3);";

matrix!(a_table_that_is_truncated_and_filled_again_gives_no_deletes: postgres, mysql, sqlserver, flat);
fn a_table_that_is_truncated_and_filled_again_gives_no_deletes(case: Case) {
    let change = "INSERT INTO kept SELECT * FROM parcel; TRUNCATE TABLE parcel; INSERT INTO parcel SELECT * FROM kept";
    shows_before_or_after(
        case.rig(&format!("{PLAIN_PARCELS} {KEPT}")),
        "parcel",
        change,
        &[],
    );
}

matrix!(a_swap_with_a_table_that_was_empty_gives_no_deletes: postgres, mysql, sqlserver);
fn a_swap_with_a_table_that_was_empty_gives_no_deletes(case: Case) {
    let change = format!(
        "INSERT INTO kept SELECT * FROM parcel; {}; {}",
        case.database.rename("parcel", "retired"),
        case.database.rename("kept", "parcel")
    );
    shows_before_or_after(
        case.rig(&format!("{PLAIN_PARCELS} {KEPT}")),
        "parcel",
        &change,
        &[],
    );
}

matrix!(a_connection_lost_in_the_middle_of_a_read_publishes_nothing: postgres, mysql, sqlserver);
fn a_connection_lost_in_the_middle_of_a_read_publishes_nothing(case: Case) {
    let rig = case.parcels_and(&format!(
        "INSERT INTO parcel (id) SELECT n FROM {};
         CREATE TABLE padding (filler varchar(8000)); INSERT INTO padding VALUES ('')",
        series(4, 3000)
    ));
    rig.execute("CREATE VIEW shown AS SELECT id, note, filler FROM parcel, padding");
    let rig = rig.with_tables("{ name = 'shown', key = ['id'] }").loaded();
    let (host, port) = rig.host_and_port();
    let relay = Relay::to(&format!("{host}:{port}"));
    rig.configure(&format!(
        "source.url = '{}'",
        rig.reader_url_at(&relay.address.to_string())
    ));
    // Far more bytes than the sockets hold, so the server is still sending when the line is cut.
    rig.execute(&format!(
        "UPDATE padding SET filler = '{}'",
        "x".repeat(8000)
    ));

    let mut connector = rig.launch(&["run"]).pause_at("mid-read").spawn();
    connector.wait_at("mid-read");
    relay.set(Line::Cut);
    relay.set(Line::Open);
    connector.advance("mid-read", "before-snapshot");
    assert_eq!(
        rig.records("{name}.transaction").len(),
        2,
        "only the load has a BEGIN and an END"
    );

    rig.execute("UPDATE padding SET filler = ''; UPDATE parcel SET note = 'new' WHERE id = 1");
    connector.advance("before-snapshot", "cycle-end");
    connector.stop();
    assert_eq!(rig.history()[3000..], ["u shown 1"]);
}

matrix!(lost_access_is_an_error_and_not_an_empty_table: postgres, mysql, sqlserver);
fn lost_access_is_an_error_and_not_an_empty_table(case: Case) {
    let rig = case
        .parcels_and("")
        .with_tables("{ name = 'parcel' }")
        .loaded();
    // SQL Server hides the table, so its name may as well be a mistake in the configuration.
    let (granted, status, fact) = match case.database {
        Database::Postgres => ("parcel", 1, "GRANT SELECT"),
        Database::MySql => ("{name}db.*", 1, "GRANT the user SELECT"),
        Database::SqlServer => ("SCHEMA::dbo", 2, "grant SELECT on it"),
    };
    rig.execute(&format!("REVOKE SELECT ON {granted} FROM {{name}}"));
    rig.command(&["run", "--once", "--timeout", "2s"])
        .fails(status, &[fact]);
    rig.execute(&format!("GRANT SELECT ON {granted} TO {{name}}"));
    assert_eq!(rig.settles().len(), 3);
}

matrix!(rows_that_a_policy_hides_are_an_error_and_no_deletes: postgres);
fn rows_that_a_policy_hides_are_an_error_and_no_deletes(case: Case) {
    let rig = case.parcels();
    rig.execute("ALTER TABLE parcel ENABLE ROW LEVEL SECURITY");
    rig.run_gives_up(&["public.parcel", "row-level security"]);
    rig.execute("ALTER ROLE {name} BYPASSRLS");
    assert_eq!(rig.settles().len(), 3);
}

matrix!(a_named_table_that_is_dropped_gives_an_error_and_no_deletes: postgres, mysql, sqlserver);
fn a_named_table_that_is_dropped_gives_an_error_and_no_deletes(case: Case) {
    let rig = case
        .parcels_and("")
        .with_tables("{ name = 'parcel' }")
        .loaded();
    rig.execute(&case.database.rename("parcel", "aside"));
    rig.run_fails(2, &["public.parcel"]);
    rig.execute(&case.database.rename("aside", "parcel"));
    assert_eq!(rig.settles().len(), 3);
}

matrix!(one_failed_read_holds_back_every_table: postgres, mysql, sqlserver, json, flat);
fn one_failed_read_holds_back_every_table(case: Case) {
    let rig = case
        .parcels_and("CREATE VIEW paired AS SELECT id, (SELECT id FROM parcel WHERE id > 3) AS newcomer FROM parcel");
    let rig = rig
        .with_tables("{ name = 'parcel' }, { name = 'paired', key = ['id'] }")
        .loaded();
    rig.execute("INSERT INTO parcel (id) VALUES (4), (5)");
    rig.run_gives_up(&["public.paired", "more than"]);
    assert_eq!(rig.events().len(), 6);

    rig.execute("DELETE FROM parcel WHERE id = 4");
    rig.publishes(&[
        "c parcel 5",
        "c paired 5",
        "u paired 1",
        "u paired 2",
        "u paired 3",
    ]);
    rig.verify();
}

matrix!(max_deletes_holds_the_whole_cycle_until_the_rows_return: postgres, mysql, sqlserver);
fn max_deletes_holds_the_whole_cycle_until_the_rows_return(case: Case) {
    let rig = case
        .rig(PLAIN_PARCELS)
        .with_tables("{ name = 'parcel', max_deletes = '50%' }")
        .loaded();
    rig.execute("TRUNCATE TABLE parcel; INSERT INTO parcel (id) VALUES (4)");
    let mut connector = rig.start();
    connector.wait_for_log("allow-deletes");
    assert_eq!(rig.events().len(), 3);

    rig.execute("INSERT INTO parcel (id) VALUES (2), (3)");
    connector.wait_for_fresh_cycle();
    connector.stop().says(&["public.parcel", "max_deletes"]);
    assert_eq!(rig.history()[3..], ["d parcel 1", "c parcel 4"]);
    rig.verify();
}

matrix!(allow_deletes_passes_the_guard_once: postgres, sqlserver);
fn allow_deletes_passes_the_guard_once(case: Case) {
    let rig = case.parcels_and("INSERT INTO parcel (id) VALUES (4), (5), (6)");
    let rig = rig
        .with_tables("{ name = 'parcel', max_deletes = 1 }")
        .loaded();
    rig.execute("DELETE FROM parcel WHERE id = 1");
    rig.publishes(&["d parcel 1"]);

    rig.execute("DELETE FROM parcel WHERE id IN (2, 3)");
    rig.run_gives_up(&["public.parcel", "max_deletes", "allow-deletes"]);
    rig.command(&["allow-deletes", "parcel"]).succeeds();
    rig.publishes(&["d parcel 2", "d parcel 3"]);

    rig.execute("DELETE FROM parcel WHERE id IN (4, 5)");
    rig.remove_state_dir();
    let mut connector = rig.start();
    connector.wait_for_log("allow-deletes");
    rig.command(&["allow-deletes", "public.parcel"]).succeeds();
    connector.wait_until("the deletes pass", |_| rig.events().len() == 11);
    connector.stop();
    rig.verify();
}
