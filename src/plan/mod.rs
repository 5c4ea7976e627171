//! The plan: what the configuration means for one state of the catalog. Pure.
//!
//! Invariant: a plan without problems can be read and published as it stands. Every missing table, column,
//! key and privilege is found here, by name, before a row is read.

pub(crate) mod catalog;
mod draft;
mod equality;
mod fingerprint;
mod keys;
pub(crate) mod locks;
mod references;
mod table;
pub(crate) mod tracker;

use std::collections::BTreeMap;

use crate::config::{Config, Method, TableConfig, TableName};
use crate::delta::reference::{Constraints, Reference, Unique};
use crate::error::{Error, Kind, Result};
use catalog::Catalog;
use draft::Draft;
pub(crate) use draft::{OUTBOX_COLUMNS, is_internal};
pub(crate) use table::{Column, Table};

/// One `[[table]]`, from the file or from a row of `config_table`.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Entry {
    pub(crate) settings: TableConfig,
    /// The configuration table, if the entry is one of its rows.
    pub(crate) row_of: Option<TableName>,
}

impl Entry {
    pub(crate) fn of_file(config: &Config) -> Vec<Self> {
        config.tables.iter().map(|settings| Self { settings: settings.clone(), row_of: None }).collect()
    }

    /// A wrong row names itself, and holds cycles instead of ending the process: SQL alone can put it right.
    pub(crate) fn in_entry(&self, error: Error) -> Error {
        match &self.row_of {
            Some(table) if matches!(error.kind, Kind::Config | Kind::Fatal) => {
                Kind::Held.error(error).about(format!("the row {} of {table}", self.settings.name))
            }
            _ => error,
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Plan {
    /// The mirrored tables, by name.
    pub(crate) tables: Vec<Table>,
    pub(crate) outboxes: Vec<Table>,
    pub(crate) references: Vec<Reference>,
    pub(crate) unique: Vec<Unique>,
    pub(crate) problems: Vec<Error>,
    /// One of the problems is that a read would take too many locks, so none may even be rehearsed.
    pub(crate) lacks_locks: bool,
    pub(crate) warnings: Vec<String>,
    /// Foreign keys that the order of events cannot follow, each with the reason.
    pub(crate) unordered: Vec<String>,
}

impl Plan {
    pub(crate) fn new(config: &Config, entries: &[Entry], catalog: &Catalog) -> Self {
        let mut plan = Self::default();
        let drafts = draft::select(config, entries, catalog, &mut plan);
        if let Err(problem) = locks::check(catalog, &drafts) {
            plan.problems.push(problem);
            plan.lacks_locks = true;
        }
        let (outboxes, mut drafts): (Vec<_>, _) =
            drafts.into_iter().partition(|draft| matches!(draft.settings().method, Method::Outbox { .. }));
        let links = references::links(&drafts, catalog, &mut plan);
        references::route_streams(&mut drafts, &links, &mut plan.problems);
        let mut build = |drafts: &[Draft]| -> Vec<_> {
            let built = drafts.iter().map(|draft| {
                Table::new(config, catalog, draft).map_err(|error| plan.problems.push(draft.entry.in_entry(error)))
            });
            built.filter_map(Result::ok).collect()
        };
        (plan.tables, plan.outboxes) = (build(&drafts), build(&outboxes));
        references::resolve(&links, &mut plan);
        plan.check_topics();
        plan.warnings.extend(plan.tables.iter().filter_map(tracker::warning));
        plan
    }

    /// The plan, or all of its problems as one error.
    pub(crate) fn sound(self) -> Result<Self> {
        let Some(worst) = self.problems.iter().min_by_key(|problem| problem.kind.is_transient()) else {
            return Ok(self);
        };
        Err(worst.kind.error(self.problems.iter().map(Error::to_string).collect::<Vec<_>>().join("\n")))
    }

    pub(crate) fn constraints(&self) -> Constraints<'_> {
        Constraints { references: &self.references, unique: &self.unique }
    }

    pub(crate) fn position(&self, name: &TableName) -> Option<usize> {
        self.tables.binary_search_by(|table| table.name.cmp(name)).ok()
    }

    /// The mirrored tables by topic.
    pub(crate) fn topics(&self) -> BTreeMap<&str, Vec<&Table>> {
        let mut topics = BTreeMap::<_, Vec<_>>::new();
        self.tables.iter().for_each(|table| topics.entry(table.output.topic.as_str()).or_default().push(table));
        topics
    }

    fn check_topics(&mut self) {
        // Kafka refuses two topics whose names differ only in dots and underscores.
        let mut taken = BTreeMap::new();
        for table in &self.tables {
            let cause = match taken.insert(table.output.topic.replace('.', "_"), table) {
                Some(other) if other.output.stream.is_none() || table.output.stream.is_none() => {
                    format!("collides with that of {}", other.name)
                }
                _ if table.output.topic.len() > 249 => "is longer than Kafka's 249 characters".to_owned(),
                _ => continue,
            };
            let message =
                format!("{}: its topic {} {cause}; give it another with `topic`", table.name, table.output.topic);
            self.problems.push(table.entry.in_entry(Kind::Config.error(message)));
        }
    }
}
