//! Asks the database for its catalog, and has it plan each statement that a cycle would run.

use super::{Report, tables};
use crate::capture;
use crate::config::{Config, ident};
use crate::cycle::hold::Holds;
use crate::cycle::planner;
use crate::error::{Kind, Result};
use crate::plan::needs::ColumnRole;
use crate::plan::{Plan, Table, TableEntry};
use crate::source::advice::{Database, DryRun};

/// The plan as it will be once the privileges are granted.
pub(super) fn check(database: Result<Box<dyn Database>>, config: &Config, report: &mut Report) -> Option<Plan> {
    let mut database = report.or_note(database)?;
    report.warnings.extend(database.caveat().map(str::to_owned));
    let product = database.product();
    let address = database.address();
    let mut dry_run = report.greeted(product, address, database.begin_dry_run())?;
    let (problems, warnings) = (report.problems.len(), report.warnings.len());
    let mut holds = Holds::default();
    loop {
        match examine(config, dry_run.as_mut(), report) {
            Err(error) if error.kind == Kind::GaveWay && holds.add(&error) => drop(dry_run),
            plan => return report.or_note(plan),
        }
        report.problems.truncate(problems);
        report.warnings.truncate(warnings);
        dry_run = report.or_note(database.begin_dry_run())?;
    }
}

fn examine(config: &Config, dry_run: &mut dyn DryRun, report: &mut Report) -> Result<Plan> {
    if attempt(dry_run, report, |snapshot| planner::is_ready(snapshot, config))? == Some(false) {
        report.warnings.push("source.ready is not true now, so cycles are skipped until it is".to_owned());
    }
    let entries = describable_entries(config, dry_run, report)?;
    let catalog = dry_run.catalog(&config.name, &entries)?;
    report.warnings.extend(dry_run.omissions());
    let (permitted, plan) = tables::plan(config, &entries, catalog, report);
    let is_empty = plan.tables.is_empty() && plan.outboxes.is_empty();
    if is_empty && report.problems.is_empty() && config.source.config_table.is_none() {
        report.problem(
            Kind::Config.error("no table matches any [[table]]; correct the `name`, or the database in source.url"),
        );
    }
    for table in plan.all_tables() {
        if table.entry.needs.writes && dry_run.info().standby {
            report.problem(Kind::Config.error(format!(
                "{}: method {} writes to the database, and this is a standby; \
                 connect to the primary, or use snapshot or timestamp",
                table.name,
                table.settings().method.name()
            )));
        } else if permitted.contains(&table.name) && !plan.lacks_locks {
            attempt(dry_run, report, |dry_run| prepare_statements(dry_run, table))?;
        }
        report.warnings.extend(missing_index(dry_run, table)?);
    }
    Ok(plan)
}

/// One wrong query or zone would fail the whole catalog's read, so each is tried alone first.
fn describable_entries(config: &Config, dry_run: &mut dyn DryRun, report: &mut Report) -> Result<Vec<TableEntry>> {
    let all = attempt(dry_run, report, |snapshot| planner::entries(snapshot, config))?;
    let mut entries = Vec::new();
    for entry in all.unwrap_or_else(|| planner::file_entries(config)) {
        let can_fail = entry.settings.query.is_some() || entry.needs.zone().is_some();
        let alone = std::slice::from_ref(&entry);
        if !can_fail || attempt(dry_run, report, |snapshot| snapshot.catalog(&config.name, alone))?.is_some() {
            entries.push(entry);
        }
    }
    Ok(entries)
}

/// Notes a failure of `work`, and makes the snapshot usable again.
fn attempt<T>(
    dry_run: &mut dyn DryRun,
    report: &mut Report,
    work: impl FnOnce(&mut dyn DryRun) -> Result<T>,
) -> Result<Option<T>> {
    let value = match work(dry_run) {
        Err(error) if matches!(error.kind, Kind::Database | Kind::GaveWay) => return Err(error),
        Err(error) if error.kind == Kind::Conflict => {
            report.warnings.push(format!("not checked: {error}"));
            None
        }
        outcome => report.or_note(outcome),
    };
    dry_run.reset()?;
    Ok(value)
}

/// Finds a wrong `where`, time zone or flag value, and a privilege that only those need.
fn prepare_statements(dry_run: &mut dyn DryRun, table: &Table) -> Result<()> {
    let method = capture::method(table.settings());
    let rows = method.sample(dry_run.info().clock);
    let prepared = dry_run.prepare_statements(table, &rows, method.acknowledgement().as_ref());
    prepared.map_err(|error| table.entry.in_entry(error.about(&table.name)))
}

fn missing_index(dry_run: &mut dyn DryRun, table: &Table) -> Result<Option<String>> {
    let Some(column) = &table.entry.needs.column else { return Ok(None) };
    let role = match column.role {
        ColumnRole::Stamp { .. } => "stamp",
        ColumnRole::Flag => "flag",
        // An outbox is nearly empty.
        ColumnRole::Order => return Ok(None),
    };
    let Some(statement) = dry_run.missing_index(table, column)? else { return Ok(None) };
    let column = ident(&column.name);
    Ok(Some(format!(
        "{}: its {role} {column} has no index, so each cycle scans the table; run {statement}",
        table.name
    )))
}
