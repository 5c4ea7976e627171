//! While the connector waits for Kafka or for its next cycle, the application may do anything to a table.

use crate::fixtures::Method;
use crate::rig::{Case, matrix};

matrix!(a_migration_never_waits_for_a_read_that_has_ended:
    postgres(flag), mysql(snapshot, tracker), sqlserver(*), json(snapshot), flat(timestamp));
fn a_migration_never_waits_for_a_read_that_has_ended(case: Case, method: Method) {
    let rig = case.parcels_under(method, "never");
    rig.execute("UPDATE parcel SET note = 'new' WHERE id = 1");
    let mut application = rig.connect();
    application.execute(&case.database.lock_timeout(5));
    // These wait for every transaction that has read the table, and the connector is paused.
    let mut migrate = || {
        application
            .execute("ALTER TABLE parcel ADD spare int; ALTER TABLE parcel DROP COLUMN spare")
    };

    let mut connector = rig.run_once_until("after-read");
    migrate();
    for [from, to] in [
        ["after-read", "before-commit"],
        ["before-commit", "cycle-end"],
    ] {
        connector.advance(from, to);
        migrate();
    }
    assert_eq!(connector.finish_from("cycle-end").audit().events(), 1);
}
