//! Writes changes as one, although the server checks its constraints after each row.
//!
//! Invariant: no foreign key's action ever fires. Where one would, and where rows refer to each
//! other, the statements run with the server's checks off, and the rows that they touched are
//! checked afterwards.

use super::{RowServer, RowStep, TableSteps, referred_rows};
use crate::target::{RefusalKind, WriteResult, verdict};

/// When foreign keys are checked.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Checks {
    ByTheServer,
    AfterTheLast,
    /// The details' own events are still to come.
    AtCommit,
}

/// All or nothing. After a refusal, the changes are tried again in a way that avoids its kind.
pub(super) fn write_changes<S: RowServer>(
    server: &mut S,
    mut changes: Vec<TableSteps<S::Type>>,
) -> WriteResult {
    let mut checks = if would_act(server, &changes)? {
        Checks::AtCommit
    } else {
        Checks::ByTheServer
    };
    let steps = changes.iter().flat_map(|change| &change.steps);
    let updates = steps.filter(|step| matches!(step, RowStep::Update { .. }));
    let mut may_swap = updates.count() > 1;
    let mut first_refusal = None;
    loop {
        let attempt = server.all_or_nothing("attempt", &mut |server| match checks {
            Checks::ByTheServer => changes.iter().try_for_each(|it| it.carry_out(server)),
            _ => server.write_unchecked(&changes, checks),
        });
        let Err(refusal) = verdict(attempt)? else {
            return Ok(());
        };
        match refusal.kind {
            RefusalKind::Reference if checks == Checks::ByTheServer => {}
            RefusalKind::Collision if may_swap => {
                may_swap = false;
                let deletes: Vec<_> = changes
                    .iter_mut()
                    .map(TableSteps::split_off_deletes)
                    .collect();
                changes.splice(..0, deletes);
            }
            RefusalKind::Permanent => return Err(refusal.into()),
            _ => return Err(first_refusal.unwrap_or(refusal).into()),
        }
        first_refusal.get_or_insert(refusal);
        if checks == Checks::ByTheServer {
            checks = Checks::AfterTheLast;
        }
    }
}

/// Whether a foreign key's action would change a detail for one of these steps.
pub(crate) fn would_act<S: RowServer>(
    server: &mut S,
    changes: &[TableSteps<S::Type>],
) -> WriteResult<bool> {
    for TableSteps { table, steps, .. } in changes {
        if steps.iter().all(|step| step.old().is_none()) {
            continue;
        }
        for key in server.referrers(&table.name)? {
            let acts = |step: &&RowStep| match step.written() {
                Some(_) => key.acts_on_update,
                None => key.acts_on_delete,
            };
            for rows in referred_rows(table, &key, steps.iter().filter(acts))? {
                if server.holds(&format!("EXISTS (SELECT 1 FROM {rows})"))? {
                    return Ok(true);
                }
            }
        }
    }
    Ok(false)
}
