//! The BEGIN and END of a cycle, in the transaction topic.
//!
//! Invariant: a cycle has one of each if it has any event, however often it is interrupted.

use serde_json::{Value, json};

use crate::checkpoint::OpenCycle;
use crate::cycle::transaction::Transaction;
use crate::error::Result;
use crate::kafka::log::Record;
use crate::source::SnapshotInfo;

/// Sends BEGIN, unless this cycle, or the interrupted one that it continues, already has.
pub(super) fn begin(transaction: &mut Transaction, snapshot: &SnapshotInfo) -> Result<OpenCycle> {
    let head = &mut transaction.leader.checkpoint.head;
    if let Some(open) = &head.open {
        return Ok(open.clone());
    }
    head.cycle += 1;
    let open = OpenCycle {
        id: format!("{}:{}", head.cycle, head.lsn + 1),
        ..OpenCycle::default()
    };
    head.open = Some(open.clone());
    send(
        transaction,
        &json!({"status": "BEGIN", "id": open.id, "ts_ms": snapshot.clock / 1000}),
    )?;
    Ok(open)
}

/// Sends END, if the cycle has had events, and returns the cycle's id.
pub(super) fn end(
    transaction: &mut Transaction,
    snapshot: &SnapshotInfo,
) -> Result<Option<String>> {
    let Some(OpenCycle { id, counts }) = transaction.leader.checkpoint.head.open.take() else {
        return Ok(None);
    };
    let tables: Vec<_> = counts
        .iter()
        .map(|(table, count)| json!({"data_collection": table, "event_count": count}))
        .collect();
    let marker = json!({
        "status": "END",
        "id": id,
        "event_count": counts.values().sum::<i64>(),
        "data_collections": tables,
        "ts_ms": snapshot.clock / 1000,
    });
    send(transaction, &marker)?;
    Ok(Some(id))
}

fn send(
    Transaction {
        context, leader, ..
    }: &mut Transaction,
    marker: &Value,
) -> Result<()> {
    let key = leader
        .own_schemas
        .marker_key
        .encode(context, &json!({"id": marker["id"]}))?;
    let value = leader.own_schemas.marker.encode(context, marker)?;
    context.log.send(Record::new(
        &context.names.transaction,
        Some(&key),
        Some(&value),
    ))
}
