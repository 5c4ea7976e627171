//! No value of MySQL's or MariaDB's is changed in silence, and no tracker trigger fails a write.

mod nearest;
mod samples;
mod target;
mod tracker;

use self::samples::Mapping;
use crate::edge_values::driver::{COLUMNS_A_KEY, Trial};
use crate::rig::{Rig, shop};

/// It stores what a strict session refuses.
const LAX: &str = "SET sql_mode = 'ALLOW_INVALID_DATES';";

/// Every type and every character set of the server's catalog.
fn with_every_type(method: &str, settings: &str, check: impl FnOnce(&Trial)) {
    let source = Rig::mysql(LAX).with(settings);
    let mapping = Mapping {
        is_debezium: settings.contains("debezium"),
        is_in_millis: settings.contains("millis"),
    };
    let trial = Trial {
        source: &source,
        copy: &Rig::mysql(LAX),
        samples: &samples::all(
            &source,
            mapping,
            &mut fastrand::Rng::with_seed(shop::seed()),
        ),
        method,
        columns_a_table: 120,
        columns_a_key: COLUMNS_A_KEY,
        exactly: samples::exactly,
    };
    check(&trial);
}

fn every_type_is_exact(method: &str, settings: &str) {
    with_every_type(method, settings, |trial| {
        trial.run();
        if settings.is_empty() {
            trial.assert_promised_forms();
        }
    });
}

#[test]
fn in_postgresql_unless_it_is_refused() {
    with_every_type("snapshot", "", |trial| {
        trial.run_across(&Rig::postgres(""), |value, copy| {
            let is_labels_number = ["0", "1", "3"].contains(&value) && ["", "a"].contains(&copy);
            let is_character = value.starts_with('_') && !copy.contains('?');
            value.contains("0000-00-00") || is_labels_number || is_character
        });
    });
}

#[test]
fn in_each_direction_of_two_way_sync() {
    with_every_type("snapshot", "", |trial| trial.run_two_way());
}

#[test]
fn in_avro_envelopes_by_tracker() {
    every_type_is_exact("tracker", "");
}

#[test]
fn in_flat_json_by_flag() {
    every_type_is_exact("flag", "format = 'json'\nshape = 'flat'");
}

#[test]
fn in_flat_avro_of_debeziums_types_by_snapshot() {
    every_type_is_exact("snapshot", "shape = 'flat'\ntypes = 'debezium'");
}

#[test]
fn in_json_envelopes_of_debeziums_types_and_milliseconds_by_timestamp() {
    every_type_is_exact(
        "timestamp",
        "format = 'json'\ntypes = 'debezium'\ntime_precision = 'millis'",
    );
}
