//! A value is never changed in silence: two that the database tells apart give different records, and a copy is exact.

pub mod driver;
mod nearest;
mod postgres;

use self::driver::{COLUMNS_A_KEY, Trial};
use self::postgres::{Mapping, OWN_TYPES};
use crate::rig::{Rig, Servers, shop};

/// Every type of the server's catalog, in a database of this encoding.
fn with_every_type(method: &str, settings: &str, encoding: &str, check: impl FnOnce(&Trial)) {
    let options = format!("ENCODING '{encoding}' LC_COLLATE 'C' LC_CTYPE 'C' TEMPLATE template0");
    let [source, copy] =
        [(); 2].map(|()| Rig::with_database_options(Servers::from_env(), &options, OWN_TYPES));
    source.configure(settings);
    let mapping = Mapping {
        is_debezium: settings.contains("debezium"),
        is_in_millis: settings.contains("millis"),
    };
    let samples = postgres::samples(
        &source,
        mapping,
        &mut fastrand::Rng::with_seed(shop::seed()),
    );
    let trial = Trial {
        source: &source,
        copy: &copy,
        samples: &samples,
        method,
        columns_a_table: 80,
        columns_a_key: 2 * COLUMNS_A_KEY,
        // As the type's output function writes it. A cast to text would take blanks off.
        exactly: |column, _| column.to_owned(),
    };
    check(&trial);
}

fn every_type_is_exact(method: &str, settings: &str, encoding: &str) {
    with_every_type(method, settings, encoding, |trial| {
        trial.run();
        if settings.is_empty() {
            trial.assert_promised_forms();
        }
    });
}

#[test]
fn in_mysql_unless_it_is_refused() {
    with_every_type("snapshot", "", "UTF8", |trial| {
        trial.run_across(&Rig::mysql(""), |value, _| value.contains("'-0'::\"float"));
    });
}

#[test]
fn in_each_direction_of_two_way_sync() {
    with_every_type("snapshot", "", "UTF8", |trial| trial.run_two_way());
}

#[test]
fn in_avro_envelopes_by_snapshot() {
    every_type_is_exact("snapshot", "", "UTF8");
}

#[test]
fn in_flat_json_of_milliseconds_by_timestamp() {
    every_type_is_exact(
        "timestamp",
        "format = 'json'\nshape = 'flat'\ntime_precision = 'millis'",
        "UTF8",
    );
}

#[test]
fn in_flat_avro_of_debeziums_types_by_tracker_from_an_odd_encoding() {
    every_type_is_exact("tracker", "shape = 'flat'\ntypes = 'debezium'", "WIN1252");
}

#[test]
fn in_json_envelopes_of_debeziums_types_and_milliseconds_by_flag() {
    every_type_is_exact(
        "flag",
        "format = 'json'\ntypes = 'debezium'\ntime_precision = 'millis'",
        "UTF8",
    );
}
