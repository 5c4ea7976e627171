//! The portable scenarios on MySQL or MariaDB. `mysql_servers::binlog` has those of its own.

use super::promises::{
    a_busy_shop_keeps_every_promise_through_kills, either_side_of_a_pair_wakes_the_cycle,
    keys_outlast_a_cycle_that_fails_and_a_table_that_is_held,
    many_keys_take_several_statements_and_too_many_a_sweep,
    the_log_wakes_the_cycle_and_other_tables_keep_their_interval,
};
use super::races::a_key_that_is_decoded_before_it_is_visible_is_kept;
use crate::rig::Case;

#[test]
fn the_log_wakes_the_cycle() {
    the_log_wakes_the_cycle_and_other_tables_keep_their_interval(Case::mysql());
}

#[test]
fn keys_outlast_a_cycle_that_fails() {
    keys_outlast_a_cycle_that_fails_and_a_table_that_is_held(Case::mysql());
}

#[test]
fn many_keys_take_several_statements() {
    many_keys_take_several_statements_and_too_many_a_sweep(Case::mysql());
}

#[test]
fn a_busy_shop_keeps_every_promise() {
    a_busy_shop_keeps_every_promise_through_kills(Case::mysql());
}

#[test]
fn either_side_of_a_pair_wakes_it() {
    either_side_of_a_pair_wakes_the_cycle(Case::mysql());
}

#[test]
fn a_key_from_after_the_snapshot_is_kept() {
    a_key_that_is_decoded_before_it_is_visible_is_kept(Case::mysql());
}
