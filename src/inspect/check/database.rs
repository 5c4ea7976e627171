//! Asks PostgreSQL for the catalog, and has it plan each statement that a cycle would run.

use std::time::Duration;

use tokio_postgres::types::Type;

use super::{Report, tables};
use crate::config::{Config, Method, ident};
use crate::db::postgres::catalog;
use crate::db::postgres::database::Database;
use crate::db::postgres::session::Session;
use crate::db::postgres::sql::Statements;
use crate::error::{Kind, Result};
use crate::plan::{Entry, Plan, Table};
use crate::source::{Read, Rows, SnapshotInfo, Source};

/// Whether some index's `WHERE` names the column. `$1` is the table, and `$2` the column.
const HAS_PARTIAL_INDEX: &str = "
    SELECT to_json(EXISTS (
        SELECT FROM pg_index
        JOIN pg_depend ON (classid, objid, refobjid) = ('pg_class'::regclass, indexrelid, indrelid)
        JOIN pg_attribute ON (attrelid, attnum) = (indrelid, refobjsubid)
        WHERE indrelid = $1 AND attname = $2::name AND indisvalid AND indpred IS NOT NULL))::text";

/// The plan as it will be once the privileges are granted.
pub(super) fn check(config: &Config, timeout: Duration, report: &mut Report) -> Option<Plan> {
    let mut database = report.or_note(Database::new(&config.source, timeout))?;
    let moment = database.begin();
    let moment = report.greeted("PostgreSQL", database.address(), moment)?;
    let plan = examine(config, &mut database, &moment, report);
    database.abandon();
    report.or_note(plan)
}

fn examine(config: &Config, database: &mut Database, moment: &SnapshotInfo, report: &mut Report) -> Result<Plan> {
    database.session()?.script("SAVEPOINT attempt")?;
    if let Some(query) = &config.source.ready {
        let ready = database.is_ready(query);
        if survive(database.session()?, ready, report)? == Some(false) {
            report.warnings.push("source.ready is not true now, so cycles are skipped until it is".to_owned());
        }
    }
    let session = database.session()?;
    let all = survive(session, catalog::entries(session, config), report)?.unwrap_or_else(|| Entry::of_file(config));
    let mut entries = Vec::new();
    for entry in all {
        // One wrong query or zone would fail the whole catalog's read, so each is tried alone first.
        let describe = || catalog::read(session, &config.name, std::slice::from_ref(&entry));
        let can_fail = entry.settings.query.is_some()
            || matches!(entry.settings.method, Method::Timestamp { timezone: Some(_), .. });
        if !can_fail || survive(session, describe(), report)?.is_some() {
            entries.push(entry);
        }
    }
    let catalog = catalog::read(session, &config.name, &entries)?;
    let (permitted, plan) = tables::plan(config, &entries, catalog, report);
    if plan.tables.is_empty()
        && plan.outboxes.is_empty()
        && report.problems.is_empty()
        && config.source.config_table.is_none()
    {
        report.problem(
            Kind::Config.error("no table matches any [[table]]; correct the `name`, or the database in source.url"),
        );
    }
    for table in plan.tables.iter().chain(&plan.outboxes) {
        let writes = !matches!(table.settings().method, Method::Snapshot | Method::Timestamp { .. });
        if writes && moment.standby {
            report.problem(Kind::Config.error(format!(
                "{}: method {} writes to the database, and this is a standby; connect to the primary, or use snapshot or timestamp",
                table.name,
                table.settings().method.name()
            )));
        } else if permitted.contains(&table.name) && !plan.lacks_locks {
            let rehearsed = rehearse(session, table, moment);
            survive(session, rehearsed.map_err(|error| table.entry.in_entry(error.about(&table.name))), report)?;
        }
        report.warnings.extend(missing_index(session, table)?);
    }
    Ok(plan)
}

/// Notes a failure, and makes the transaction usable again. It also lets go of the attempt's locks.
fn survive<T>(session: &Session, outcome: Result<T>, report: &mut Report) -> Result<Option<T>> {
    let value = match outcome {
        Err(error) if error.kind == Kind::Database => return Err(error),
        Err(error) if error.kind == Kind::Conflict => {
            report.warnings.push(format!("not checked: {error}"));
            None
        }
        outcome => report.or_note(outcome),
    };
    session.script("ROLLBACK TO attempt").map(|_| value)
}

/// Finds a wrong `where`, time zone or flag value, and a privilege that only those need.
fn rehearse(session: &Session, table: &Table, moment: &SnapshotInfo) -> Result<()> {
    let statements = Statements { table, zone: &moment.zone };
    if let Some(filter) = statements.check_filter() {
        session.query(&filter, &[]).map_err(|error| error.about("`where`"))?;
    }
    let rows = match table.settings().method {
        Method::Snapshot | Method::Tracker { .. } => Rows::All,
        Method::Timestamp { .. } => Rows::StampedSince(moment.clock),
        Method::Flag { .. } => Rows::Pending,
        Method::Outbox { .. } => Rows::Oldest(1),
    };
    let read = statements.read(Read::Images { rows: &rows, expected: None });
    session.query(&format!("SELECT FROM ({read}) t LIMIT 0"), &[])?;
    if rows == Rows::Pending {
        session
            .query(&format!("EXPLAIN {}", statements.acknowledge()), &[(&Vec::<String>::new(), Type::TEXT_ARRAY)])?;
    }
    Ok(())
}

fn missing_index(session: &Session, table: &Table) -> Result<Option<String>> {
    let (role, column) = match &table.settings().method {
        Method::Timestamp { modified, .. } => ("stamp", modified),
        Method::Flag { column, .. } => ("flag", column),
        Method::Snapshot | Method::Tracker { .. } | Method::Outbox { .. } => return Ok(None),
    };
    let Some(relation) = table.source.relation.as_ref().filter(|relation| relation.is_stored()) else {
        return Ok(None);
    };
    let is_indexed = relation.attributes.iter().any(|attribute| attribute.name == *column && attribute.indexed)
        || (role == "flag" && session.json(HAS_PARTIAL_INDEX, &[(&relation.oid, Type::OID), (column, Type::TEXT)])?);
    // PostgreSQL cannot build a partitioned table's index concurrently.
    let manner = if relation.members.len() == 1 { " CONCURRENTLY" } else { "" };
    Ok((!is_indexed).then(|| {
        format!(
            "{}: its {role} {} has no index, so each cycle scans the table; run CREATE INDEX{manner} ON {} ({})",
            table.name,
            ident(column),
            table.name.sql(),
            postgres_protocol::escape::escape_identifier(column)
        )
    }))
}
