//! Asks the database for its catalog, and has it plan each statement that a cycle would run.

use std::collections::BTreeSet;

use super::{Report, ServerStatus, cost, tables};
use crate::capture;
use crate::config::{Config, ident};
use crate::cycle::planning::holds::Holds;
use crate::cycle::planning::{description, entries};
use crate::error::{Kind, Result};
use crate::plan::catalog::Catalog;
use crate::plan::document::{Document, End};
use crate::plan::needs::{ColumnRole, MethodColumn};
use crate::plan::{Plan, Table, TableEntry};
use crate::source::advice::{Database, DryRun, LogAccess};

pub(super) fn check(
    database: Result<Box<dyn Database>>,
    config: &Config,
    report: &mut Report,
) -> Option<Plan> {
    let mut database = report.or_note(database)?;
    let facts = database.facts();
    report.warnings.extend(facts.caveat.map(str::to_owned));
    let problems = report.problems.len();
    let warnings = report.warnings.len();
    let mut answers = false;
    let plan = Holds::default().retry(config, |_| {
        // An attempt that gave way to the application leaves nothing in the report.
        report.problems.truncate(problems);
        report.warnings.truncate(warnings);
        let dry_run = database.begin_dry_run()?;
        answers = true;
        DatabaseCheck {
            config,
            dry_run,
            report,
        }
        .run()
    });
    report.servers.push(ServerStatus {
        server: facts.product,
        address: facts.address,
        answers,
    });
    report.or_note(plan)
}

struct DatabaseCheck<'a> {
    config: &'a Config,
    dry_run: Box<dyn DryRun + 'a>,
    report: &'a mut Report,
}

impl DatabaseCheck<'_> {
    fn run(mut self) -> Result<Plan> {
        let config = self.config;
        if self.attempt(|snapshot| description::is_ready(snapshot, config))? == Some(false) {
            let warning = "source.ready is not true now, so cycles are skipped until it is";
            self.report.warn(warning);
        }
        let entries = self.describable_entries()?;
        let catalog = self.dry_run.catalog(&config.name, &entries)?;
        self.report.warnings.extend(self.dry_run.omissions());
        let plan = Plan::new(config, &entries, &catalog);
        tables::check(&plan, catalog.dialect, self.report);
        self.estimate_costs(&plan, &catalog)?;
        let is_empty = plan.all_tables().next().is_none();
        if is_empty && self.report.problems.is_empty() && config.source.config_table.is_none() {
            let cause =
                "no table matches any [[table]]; correct the `name`, or the database in source.url";
            self.report.problem(Kind::Config.error(cause));
        }
        for table in plan.all_tables() {
            if let Some(document) = &table.document {
                self.check_joins(table, document)?;
            } else if table.entry.needs.writes && self.dry_run.info().standby {
                self.report.problem(Kind::Config.error(format!(
                    "{}: method {} writes to the database, and this is a standby; \
                     connect to the primary, or use snapshot or timestamp",
                    table.name,
                    table.settings().method.name()
                )));
            } else if plan.problems.allow_reading(table) {
                self.attempt(|dry_run| prepare_statements(dry_run, table))?;
            }
            self.check_index(table)?;
        }
        Ok(plan)
    }

    fn estimate_costs(&mut self, plan: &Plan, catalog: &Catalog) -> Result<()> {
        let with_log = self.tables_with_log(plan, catalog)?;
        let estimates = self.attempt(|dry_run| dry_run.estimates())?;
        for table in plan.all_tables() {
            let relation = table.source.relation.as_ref().zip(estimates.as_ref());
            let rows = relation.and_then(|(relation, all)| all.get(&relation.id).copied());
            let has_log = with_log.contains(&table.label);
            let cost = cost::of(table, self.dry_run.info(), has_log, rows);
            self.report.costs.insert(table.label.clone(), cost);
        }
        Ok(())
    }

    /// The labels of the tables that the log can serve. Any other that wants it gets a warning.
    fn tables_with_log(&mut self, plan: &Plan, catalog: &Catalog) -> Result<BTreeSet<String>> {
        let mut tables = Vec::from_iter(plan.tables.iter().filter(|it| it.entry.needs.log));
        // The plan has warned of what the catalog shows.
        tables.retain(|table| catalog.dialect.log_warnings(&[table], catalog).is_empty());
        let mut served = BTreeSet::new();
        if tables.is_empty() {
            return Ok(served);
        }
        if let Some(LogAccess::Denied(cause)) = self.dry_run.log_access()? {
            self.report
                .warn(format!("method log falls back on snapshot: {cause}"));
            return Ok(served);
        }
        let obstacles = self.attempt(|dry_run| dry_run.log_obstacles(&tables))?;
        for (table, obstacle) in tables.iter().zip(obstacles.unwrap_or_default()) {
            match obstacle {
                Some(cause) => self
                    .report
                    .warn(format!("{} is read by snapshot: {cause}", table.name)),
                None => {
                    served.insert(table.label.clone());
                    self.note_cascades(table);
                }
            }
        }
        Ok(served)
    }

    fn note_cascades(&mut self, table: &Table) {
        let headers = self.dry_run.unlogged_cascades(table);
        let headers = Vec::from_iter(headers.iter().map(ToString::to_string)).join(" or ");
        if !headers.is_empty() {
            self.report.warn(format!(
                "{}: cascades are not logged, so a delete or a new key in {headers} can cost a \
                 sweep of it; if that is frequent, drop the foreign key's action, and have the \
                 application write the details",
                table.name
            ));
        }
    }

    /// One wrong query or zone would fail the whole catalog's read, so each is tried alone first.
    fn describable_entries(&mut self) -> Result<Vec<TableEntry>> {
        let config = self.config;
        let all = self.attempt(|snapshot| entries::entries(snapshot, config))?;
        let mut entries = Vec::new();
        for entry in all.unwrap_or_else(|| entries::file_entries(config)) {
            let can_fail = entry.settings.query.is_some() || entry.needs.zone().is_some();
            let alone = std::slice::from_ref(&entry);
            let describe = |dry_run: &mut dyn DryRun| dry_run.catalog(&config.name, alone);
            if !can_fail || self.attempt(describe)?.is_some() {
                entries.push(entry);
            }
        }
        Ok(entries)
    }

    /// Notes a failure of `work`, and makes the snapshot usable again.
    fn attempt<T>(&mut self, work: impl FnOnce(&mut dyn DryRun) -> Result<T>) -> Result<Option<T>> {
        let value = match work(self.dry_run.as_mut()) {
            Err(error) if matches!(error.kind, Kind::Database | Kind::GaveWay) => {
                return Err(error);
            }
            outcome => self.report.or_note_unless_busy(outcome),
        };
        self.dry_run.reset()?;
        Ok(value)
    }

    fn check_joins(&mut self, table: &Table, document: &Document) -> Result<()> {
        for member in document.root.all() {
            let reader = &member.reader;
            for columns in member.ends().map(End::columns) {
                let lacks_index = columns.iter().all(|column| reader.lacks_index(column));
                let Some(first) = columns.first().filter(|_| lacks_index) else {
                    continue;
                };
                let column = MethodColumn {
                    name: (*first).to_owned(),
                    setting: "include",
                    role: ColumnRole::Order,
                };
                if let Some(statement) = self.dry_run.missing_index(reader, &column)? {
                    let warning = format!(
                        "{}: column {} of {} has no index, so a change to a document can scan \
                         that table; run {statement}",
                        table.name,
                        ident(first),
                        reader.name
                    );
                    if !self.report.warnings.contains(&warning) {
                        self.report.warnings.push(warning);
                    }
                }
            }
        }
        Ok(())
    }

    fn check_index(&mut self, table: &Table) -> Result<()> {
        let Some(column) = &table.entry.needs.column else {
            return Ok(());
        };
        let role = match column.role {
            ColumnRole::Stamp { .. } => "stamp",
            ColumnRole::Flag => "flag",
            // An outbox is nearly empty.
            ColumnRole::Order => return Ok(()),
        };
        if let Some(statement) = self.dry_run.missing_index(table, column)? {
            let column = format!("{}: its {role} {}", table.name, ident(&column.name));
            let warning =
                format!("{column} has no index, so each cycle scans the table; run {statement}");
            self.report.warnings.push(warning);
        }
        Ok(())
    }
}

/// Finds a wrong `where`, time zone or flag value, and a privilege that only those need.
fn prepare_statements(dry_run: &mut dyn DryRun, table: &Table) -> Result<()> {
    let method = capture::method(table.settings());
    let rows = method.sample(dry_run.info().clock);
    let prepared = dry_run.prepare_statements(table, &rows, method.acknowledgement().as_ref());
    prepared.map_err(|error| table.entry.in_entry(error.about(&table.name)))
}
