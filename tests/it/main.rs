//! The connector as its users meet it: the binary, real PostgreSQL, real Kafka and a real registry.
//!
//! `make test` starts the servers. Modules are named for the promise or the capability they test.

/// Every case of the matrix is a test here, but for those on SQL Server.
macro_rules! case {
    (sqlserver, $test:item) => {
        #[allow(dead_code)]
        $test
    };
    ($case:ident, $test:item) => {
        #[test]
        $test
    };
}

mod fixtures;
#[path = "../rig/mod.rs"]
mod rig;

mod apply;
mod audit;
mod bad_input;
mod bad_rows;
mod batches;
mod command_line;
mod commands;
mod compose;
mod config_table;
mod connections;
mod debezium;
mod documents;
mod edge_values;
mod encodings;
mod examples;
mod extensions;
mod final_check;
mod flag;
mod forms;
mod getting_started;
mod give_way;
mod good_guest;
mod holding;
mod hosted;
mod http;
mod inheritance;
mod inspect;
mod keys;
mod large_rows;
mod layers;
mod leaks;
mod log;
mod migrations;
mod monitoring;
mod mysql;
mod mysql_servers;
mod mysql_values;
mod nothing_held;
mod nothing_invented;
mod nothing_missed;
mod nothing_twice;
mod operating;
mod order;
mod outbox;
mod pipeline;
mod races;
mod random_schemas;
mod recovery;
mod released;
mod schema_changes;
mod shaping;
mod shortcut;
mod size;
mod skip_quiet;
mod slices;
mod sources;
mod streams;
mod teardown;
mod timestamp;
mod tracker;
mod two_way;
mod values;
mod warm_standby;
mod wire_format;
