//! Reports how an HTTP API differs from the topics.

use std::sync::Arc;

use super::{Difference, KeyReport, Options, Report, TableReport};
use crate::apply::Request;
use crate::apply::http::{Destination, Finding, Reconciled, reconcile};
use crate::error::{Result, some_of};
use crate::observe::Observer;

pub(crate) fn run(
    destination: Destination,
    choice: &Request,
    observer: &Arc<Observer>,
    options: &Options,
) -> Result<Report> {
    let Reconciled {
        tables: found,
        unread,
        is_behind,
        has_parked_rows,
    } = reconcile(destination, choice, options.wait, observer)?;
    let mut tables = Vec::new();
    for table in found {
        let mut report = TableReport {
            table: table.table.to_string(),
            topic: table.topic,
            rows: table.rows,
            in_flight: table.in_flight,
            missing: table.unlisted.missing,
            extra: table.unlisted.extra,
            differing: table.unlisted.differing,
            ..TableReport::default()
        };
        for (key, finding) in table.findings {
            let (count, difference, columns) = match finding {
                Finding::Missing => (&mut report.missing, Difference::Missing, Vec::new()),
                Finding::Extra => (&mut report.extra, Difference::Extra, Vec::new()),
                Finding::Differing(fields) => {
                    (&mut report.differing, Difference::Differing, fields)
                }
            };
            *count += 1;
            if report.keys.len() < options.limit {
                report.keys.push(KeyReport {
                    difference,
                    key: serde_json::from_str(&key).unwrap_or_else(|_| key.as_str().into()),
                    columns,
                });
            }
        }
        tables.push(report);
    }
    let ok = tables.iter().all(|table| table.differences() == 0);
    let remedy = if is_behind {
        "the target lacks cycles that have ended, or has another --name, so these may only be \
         their changes; `strandline apply --once` applies them"
    } else if has_parked_rows {
        "the target has refused rows, so these may be among them; `strandline parked` lists those"
    } else {
        "to repair the target, run `strandline apply --reload --table TABLE`"
    };
    let mut advice = Vec::from_iter((!ok).then(|| remedy.to_owned()));
    if !unread.is_empty() {
        advice.push(format!(
            "not compared, for lack of `get`: {}",
            some_of(&unread)
        ));
    }
    advice
        .push("only keys that the topics have, or have a tombstone of, were looked up".to_owned());
    Ok(Report {
        ok,
        confirmed: ok || !is_behind,
        tables,
        topics: Vec::new(),
        advice,
    })
}
