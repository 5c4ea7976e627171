//! Turns what is said of the peer's tables into the source's names, and back. Pure.

use super::ledger::on;
use crate::config::{Config, Side, TableName};
use crate::error::{Error, Kind};
use crate::observe::lag::{Lag, Lags};
use crate::plan::{Plan, two_way};

/// Holds go by the source's names.
pub(super) fn in_sources_names(config: &Config, mut error: Error) -> Error {
    for label in &mut error.tables {
        *label = relabel(label, |name| config.published_name(name));
    }
    error
}

/// The tables that lag, by the peer's names.
pub(super) fn peers_lags(config: &Config, sources_plan: &Plan) -> Lags {
    let renamed =
        |(label, lag): (&String, &Lag)| (relabel(label, |name| config.own_name(name)), lag.clone());
    sources_plan.lagging.iter().map(renamed).collect()
}

/// A table that the peer lacks may be on its way, as in a migration.
pub(super) fn unlike(error: Error) -> Error {
    let error = on(Side::Peer, error);
    match error.kind {
        Kind::Config => two_way::must_be_alike(&error.message).caused_by(error.tables),
        _ => error,
    }
}

/// The label by which one side knows the other's table.
pub(super) fn relabel(label: &str, rename: impl Fn(&TableName) -> TableName) -> String {
    let name = label.parse();
    name.map_or_else(|_| label.to_owned(), |name| rename(&name).to_string())
}
