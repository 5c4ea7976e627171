//! A request for a held table is met at once.

use crate::rig::Rig;

fn holding() -> Rig {
    let rig = Rig::postgres(
        "CREATE TABLE fee (id int PRIMARY KEY, sum numeric(8,2)); INSERT INTO fee VALUES (1, 1)",
    );
    rig.with("on_table_error = 'hold'\nformat = 'json'")
        .loaded()
}

#[test]
fn also_if_it_comes_while_the_table_is_being_tried() {
    let rig = holding();
    rig.execute("ALTER TABLE fee ALTER sum TYPE numeric(8,3)");
    let attempt = rig.run_once_until("after-read");
    rig.command(&["resync", "fee", "--accept-schema"])
        .succeeds();
    let audit = attempt.finish_from("after-read").audit();
    assert_eq!(rig.changes_of(&audit), ["r fee 1"]);
    assert!(!audit.log.contains("--accept-schema"), "{}", audit.log);
}

#[test]
fn also_in_a_long_pause_between_cycles() {
    let rig = holding()
        .with("interval = '1h'")
        .with_tables("{ name = 'fee', max_deletes = 0 }");
    rig.execute("DELETE FROM fee");
    let mut connector = rig.start();
    connector.wait_for_log("public.fee is held");
    rig.command(&["allow-deletes", "fee"]).succeeds();
    connector.wait_for_log("public.fee no longer lags");
    connector.wait_for_log("published");
    assert_eq!(rig.history(), ["r fee 1", "d fee 1"]);
}
