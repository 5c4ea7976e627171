//! SQL Server: the shared promises, and what is particular to it. `make test-sqlserver` runs them.

/// Of the matrix, only the cases on SQL Server are tests here.
macro_rules! case {
    (sqlserver, $test:item) => {
        #[test]
        $test
    };
    ($case:ident, $test:item) => {
        #[allow(dead_code)]
        $test
    };
}

#[allow(
    dead_code,
    unused_imports,
    unused_macros,
    reason = "it also serves the tests that are not shared"
)]
#[path = "../it/fixtures.rs"]
mod fixtures;
#[path = "../rig/mod.rs"]
mod rig;

#[path = "../it/documents"]
mod documents {
    mod joins;
    mod shop;
}
#[path = "../it/nothing_held.rs"]
mod nothing_held;
#[path = "../it/nothing_invented.rs"]
mod nothing_invented;
#[path = "../it/nothing_missed.rs"]
mod nothing_missed;
#[path = "../it/nothing_twice.rs"]
mod nothing_twice;
#[path = "../it/order.rs"]
mod order;
#[path = "../it/recovery.rs"]
mod recovery;

mod batches;
mod commands;
mod example;
mod methods;
mod target;
mod types;
mod unlike_target;
