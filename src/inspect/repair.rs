//! What `trust SIDE --table` would write: how the other side's tables differ from the trusted ones.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

use super::inspector::{Inspection, Inspector, Scope};
use crate::config::{Config, Side, TableName};
use crate::cycle::two_way::ledger::on;
use crate::delta::sort::Sorter;
use crate::error::{Error, Kind, Result};
use crate::event::avro::{put_bytes, take_bytes};
use crate::observe::Observer;
use crate::plan::{Table, two_way};
use crate::source::Source;

/// What one table of the untrusted side would get.
#[derive(Debug, Default, Serialize)]
pub(crate) struct Repair {
    pub(crate) table: String,
    pub(crate) creates: u64,
    pub(crate) updates: u64,
    pub(crate) deletes: u64,
}

/// Each array has the source's and then the peer's.
pub(crate) fn preview(
    [source, peer]: [Box<dyn Source>; 2],
    configs: [&Arc<Config>; 2],
    trusted: Side,
    tables: &BTreeSet<TableName>,
    timeout: Duration,
    observer: &Arc<Observer>,
) -> Result<Vec<Repair>> {
    let labels = BTreeSet::from_iter(tables.iter().map(ToString::to_string));
    let is_wanted = |table: &Table| labels.contains(&table.label);
    let look = |source, side: Side| {
        let mut inspector = Inspector::new(source, configs[side as usize], timeout, observer)?;
        inspector.replica.catch_up()?;
        let inspection = inspector.look(Scope::EveryRow(&is_wanted));
        let Some(inspection) = inspection.map_err(|error| on(side, error))? else {
            return Err(Kind::Held.error("source.ready is not true; try again when it is"));
        };
        if inspection.plan.tables.len() < labels.len() {
            let lags = Vec::from_iter(inspection.plan.lagging.values().map(ToString::to_string));
            let cause = "not all of these tables can be read; create or mend them first";
            let lines = [cause.to_owned()].into_iter().chain(lags);
            let error = Kind::Held.error(Vec::from_iter(lines).join("\n  "));
            return Err(on(side, error));
        }
        Ok((inspector, inspection))
    };
    let (inspector, source) = look(source, Side::Source)?;
    let (_peers_inspector, peer) = look(peer, Side::Peer)?;
    two_way::check_alike(&source.plan, &peer.plan)?;
    let compare = |table| {
        let rows = Sorter::new(inspector.replica.spill());
        compare([&source, &peer], table, trusted, rows)
    };
    (0..source.plan.tables.len()).map(compare).collect()
}

/// A side that has no change for a key has the row that the other side's change replaces.
fn compare(
    sides: [&Inspection; 2],
    index: usize,
    trusted: Side,
    mut changes: Sorter,
) -> Result<Repair> {
    for side in Side::BOTH {
        sides[side as usize].cycle.delta.each(index, |change| {
            let mut head = vec![u8::from(side == trusted)];
            put_bytes(&mut head, change.before.unwrap_or_default());
            changes.push(change.key, [&head, change.after.unwrap_or_default()])
        })?;
    }
    let table = &sides[0].plan.tables[index];
    let mut repair = Repair {
        table: table.label.clone(),
        ..Repair::default()
    };
    let mut sorted = changes.sorted()?;
    while let Some(key) = sorted.current().map(|(key, _)| key.to_vec()) {
        // The untrusted side's image and the trusted one's; empty where there is no row.
        let mut images = None;
        while let Some((_, record)) = sorted.current().filter(|(next, _)| *next == key) {
            let (&is_trusted, mut after) = record.split_first().ok_or_else(Error::changed_file)?;
            let before = take_bytes(&mut after).ok_or_else(Error::changed_file)?;
            let images = images.get_or_insert_with(|| [before.to_vec(), before.to_vec()]);
            images[usize::from(is_trusted)] = after.to_vec();
            sorted.advance()?;
        }
        let [held, wanted] = images.unwrap_or_default();
        match (held.is_empty(), wanted.is_empty()) {
            (true, true) => {}
            (true, false) => repair.creates += 1,
            (false, true) => repair.deletes += 1,
            (false, false) => {
                repair.updates += u64::from(table.comparison().differ(&held, &wanted))
            }
        }
    }
    Ok(repair)
}
