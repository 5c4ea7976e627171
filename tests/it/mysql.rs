//! MariaDB, or MySQL under `make test MYSQL=mysql`: the shared promises, and what is particular to them.

mod commands;
mod methods;
mod migrations;
mod random_tables;
mod target;
mod types;

use crate::fixtures::passes_with;
use crate::rig::SOURCE_VARIABLE;

#[track_caller]
fn passes(modules: &[&str]) {
    // MySQL wants the columns of a foreign key to have the very types of those that they refer to.
    passes_with(SOURCE_VARIABLE, "mysql", modules, &["apply::", "references_may_be_composite_of_other_types"]);
}

#[test]
fn nothing_is_missed_and_all_is_in_order() {
    passes(&["nothing_missed::", "order::"]);
}

#[test]
fn nothing_comes_twice_and_a_lost_state_is_rebuilt() {
    passes(&["nothing_twice::", "recovery::"]);
}
