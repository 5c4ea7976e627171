//! The BEGIN and END of a cycle, in the transaction topic.
//!
//! Invariant: a cycle has one of each if it has any event, however often it is interrupted.

use serde_json::{Value, json};

use crate::checkpoint::OpenCycle;
use crate::cycle::transaction::Transaction;
use crate::error::Result;
use crate::event::fixed::{TRANSACTION_KEY, TRANSACTION_VALUE};
use crate::kafka::log::Record;
use crate::source::SnapshotInfo;

/// For a private table's changes. The cycle can now be interrupted, but has no id or markers yet.
pub(super) fn open_in_silence<'t>(transaction: &'t mut Transaction) -> &'t OpenCycle {
    transaction
        .leader
        .checkpoint
        .head
        .open
        .get_or_insert_default()
}

/// Sends BEGIN, unless this cycle, or the interrupted one that it continues, already has.
pub(super) fn begin(transaction: &mut Transaction, snapshot: &SnapshotInfo) -> Result<OpenCycle> {
    let head = &mut transaction.leader.checkpoint.head;
    if let Some(open) = head.open.as_ref().filter(|open| !open.id.is_empty()) {
        return Ok(open.clone());
    }
    head.cycle += 1;
    let open = OpenCycle {
        id: format!("{}:{}", head.cycle, head.lsn + 1),
        ..OpenCycle::default()
    };
    head.open = Some(open.clone());
    let marker = json!({"status": "BEGIN", "id": open.id, "ts_ms": snapshot.clock / 1000});
    send(transaction, &marker)?;
    Ok(open)
}

/// Sends END, if the cycle has had events, and returns the cycle's id.
pub(super) fn end(
    transaction: &mut Transaction,
    snapshot: &SnapshotInfo,
) -> Result<Option<String>> {
    let open = transaction.leader.checkpoint.head.open.take();
    let Some(OpenCycle { id, counts }) = open.filter(|open| !open.id.is_empty()) else {
        return Ok(None);
    };
    let count = |(table, count)| json!({"data_collection": table, "event_count": count});
    let tables: Vec<_> = counts.iter().map(count).collect();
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

fn send(transaction: &mut Transaction, marker: &Value) -> Result<()> {
    let topic = transaction.context.names.transaction.clone();
    let id = json!({"id": marker["id"]});
    let key = transaction.encode(&format!("{topic}-key"), &TRANSACTION_KEY, &id)?;
    let value = transaction.encode(&format!("{topic}-value"), &TRANSACTION_VALUE, marker)?;
    transaction.send(Record::new(&topic, Some(&key), Some(&value)))
}
