//! Joins the outcomes of a cycle's turns. Pure.

use crate::cycle::Outcome;

/// One report for a cycle's turns. The audit topic has a record for each.
pub(super) fn combine(mut first: Outcome, second: Outcome) -> Outcome {
    let audit = &mut first.audit;
    for more in second.audit.tables {
        // The plan may have changed between two turns.
        let Some(table) = audit.tables.iter_mut().find(|it| it.table == more.table) else {
            audit.tables.push(more);
            continue;
        };
        table.rows_read += more.rows_read;
        table.creates += more.creates;
        table.updates += more.updates;
        table.deletes += more.deletes;
        table.bad_rows += more.bad_rows;
        table.missed += more.missed;
        table.swept |= more.swept;
        table.duration_ms += more.duration_ms;
    }
    audit.events += second.audit.events;
    audit.duration_ms += second.audit.duration_ms;
    audit.ts_ms = second.audit.ts_ms;
    audit.cycle = second.audit.cycle.or(audit.cycle.take());
    audit.schema_changes.extend(second.audit.schema_changes);
    audit.lagging = second.audit.lagging;
    first.backlog |= second.backlog;
    first.read_time += second.read_time;
    for (family, rest) in second.rests {
        first.rests.entry(family).or_default().add(rest);
    }
    first
}
