//! Checks the business on both sides against what its users did. It reads only the databases and the
//! conflict topic.

use std::collections::BTreeSet;

use serde_json::Value;

use super::super::Pair;
use super::schema::{AUTHORS, TAGGED};
use super::traffic::{History, all, numbers};
use crate::rig::Rig;

const SHARED: [&str; 6] = [
    "id, tag, note, balance, created_by, version FROM customer",
    "id, tag, note, customer, amount FROM invoice",
    "id, tag, note, customer, total FROM sale",
    "id, tag, note, sale, product, quantity, amount FROM line",
    "code, note FROM product",
    "code, note FROM rate",
];

pub fn check(pair: &Pair, history: &History) {
    let Pair { source, peer } = pair;
    for rows in SHARED {
        let query = format!("SELECT {rows} ORDER BY 1");
        assert_eq!(source.rows(&query), peer.rows(&query), "{rows}");
    }
    check_headers(source, history);
    check_sums(source);
    for (side, rig) in [source, peer].into_iter().enumerate() {
        let others = format!(
            "tag % 2 = {side} AND coalesce(created_by, 0) <> {}",
            AUTHORS[side]
        );
        assert_eq!(
            source.column(&format!("SELECT tag FROM customer WHERE {others}")),
            [""; 0]
        );
        let sales = history
            .created
            .iter()
            .filter(|(_, it)| (it.table, it.side) == ("sale", side));
        let sales = Vec::from_iter(sales.map(|(tag, _)| tag.to_string()));
        assert_eq!(
            rig.column("SELECT tag FROM audit ORDER BY 1"),
            sales,
            "the audit"
        );
        let strays = "SELECT customer FROM memo WHERE customer NOT IN (SELECT id FROM customer)";
        assert_eq!(rig.column(strays), [""; 0], "memos without a customer");
    }
    check_losses(source, history, &pair.conflicts());
}

/// Each row has the header that its author gave it, and each header has its details.
fn check_headers(side: &Rig, history: &History) {
    let session = &mut side.connect();
    let tags = all(session, "tag");
    for (table, header) in TAGGED {
        let Some(header) = header else { continue };
        let query = format!(
            "SELECT d.tag, coalesce(h.tag, 0) FROM {table} d LEFT JOIN {header} h ON h.id = d.{header}"
        );
        for row in numbers(session, &query) {
            assert_eq!(
                history.created[&row[0]].header,
                Some(row[1]),
                "the header of {}",
                row[0]
            );
        }
    }
    for (tag, row) in history
        .created
        .iter()
        .filter(|(tag, _)| !tags.contains(tag))
    {
        assert!(
            history.deleted.contains(tag),
            "nobody deleted {} {tag}",
            row.table
        );
        let has_header = row.header.is_some_and(|header| tags.contains(&header));
        let is_missed = has_header && !history.given_up.contains(tag);
        assert!(
            !is_missed,
            "{} {tag} did not stay with its header",
            row.table
        );
    }
}

fn check_sums(side: &Rig) {
    for (header, sum, detail) in [
        ("customer", "balance", "invoice"),
        ("sale", "total", "line"),
    ] {
        let details =
            format!("SELECT coalesce(sum(amount), 0) FROM {detail} WHERE {header} = h.id");
        let wrong = format!("SELECT tag FROM {header} h WHERE {sum} <> ({details})");
        assert_eq!(side.column(&wrong), [""; 0], "{header}s with a wrong {sum}");
    }
}

/// An edit or a delete that did not hold has a record.
fn check_losses(side: &Rig, history: &History, conflicts: &[Value]) {
    let mut lost_notes = BTreeSet::new();
    let mut lost_deletes = BTreeSet::new();
    for conflict in conflicts {
        let Some(winner) = conflict["winner"].as_str() else {
            continue;
        };
        let loser = if winner == "source" { "peer" } else { "source" };
        let value = |version: &str, column: &str| {
            serde_json::from_str::<Value>(conflict[version].as_str()?).unwrap()[column].as_i64()
        };
        if conflict["kind"] == "delete" {
            lost_deletes.extend(value(winner, "tag"));
        } else if conflict["columns"]
            .as_array()
            .unwrap()
            .contains(&"note".into())
        {
            lost_notes.extend(value(loser, "note"));
        }
    }
    let session = &mut side.connect();
    let unaccounted =
        &(&(&history.notes - &all(session, "note")) - &history.superseded) - &lost_notes;
    assert_eq!(
        unaccounted,
        [].into(),
        "edits that were lost without a record"
    );
    let unaccounted = &(&history.deleted & &all(session, "tag")) - &lost_deletes;
    assert_eq!(
        unaccounted,
        [].into(),
        "deletes that were lost without a record"
    );
}
