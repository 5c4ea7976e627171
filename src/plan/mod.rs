//! The plan: what the configuration means for one state of the catalog. Pure.
//!
//! Invariant: a plan without problems can be read and published as it stands. Every missing table, column,
//! key and privilege is found here, by name, before a row is read.

mod assemble;
pub(crate) mod catalog;
pub(crate) mod column;
pub(crate) mod dialect;
mod draft;
mod equality;
mod fingerprint;
mod lag;
pub(crate) mod layers;
pub(crate) mod needs;
mod outbox;
mod references;
mod table;
pub(crate) mod two_way;

use std::collections::BTreeMap;

use crate::config::{Config, OnTableError, TableConfig, TableName};
use crate::delta::reference::{Constraints, Reference, Unique};
use crate::error::{Error, Kind, Result};
use crate::observe::lag::{Lags, Reason};
use catalog::Catalog;
pub(crate) use column::Column;
use draft::Draft;
use lag::Guard;
use needs::Needs;
pub(crate) use outbox::Outbox;
pub(crate) use table::{Output, Schema, Table};

/// One `[[table]]`, from the file or from a row of `config_table`.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct TableEntry {
    pub(crate) settings: TableConfig,
    pub(crate) needs: Needs,
    /// The configuration table, if the entry is one of its rows.
    pub(crate) row_of: Option<TableName>,
}

impl TableEntry {
    /// A wrong row names itself, and holds cycles instead of ending the process: SQL alone can put it right.
    pub(crate) fn in_entry(&self, mut error: Error) -> Error {
        match &self.row_of {
            Some(table) if matches!(error.kind, Kind::Config | Kind::Fatal) => {
                error.kind = Kind::Held;
                error.about(format!("the row {} of {table}", self.settings.name))
            }
            _ => error,
        }
    }

    /// An error of one of the tables that it selects.
    pub(crate) fn in_table(&self, table: &TableName, error: Error) -> Error {
        // The application may have waited for another table than the one that was being read.
        if error.kind == Kind::GaveWay && !error.tables.is_empty() {
            return error;
        }
        self.in_entry(error.about(table)).caused_by([table])
    }
}

#[derive(Debug, Default)]
pub(crate) struct Plan {
    /// The mirrored tables that go on, by name.
    pub(crate) tables: Vec<Table>,
    pub(crate) outboxes: Vec<Outbox>,
    pub(crate) references: Vec<Reference>,
    pub(crate) unique: Vec<Unique>,
    /// The tables that are left out of this cycle, and why.
    pub(crate) lagging: Lags,
    pub(crate) guards: Vec<Guard>,
    pub(crate) problems: Vec<Error>,
    /// The tables that are the subject of a problem, each with its first.
    pub(crate) refused: BTreeMap<TableName, String>,
    /// One of the problems is that a read would take too many locks, so none may even be rehearsed.
    pub(crate) lacks_locks: bool,
    pub(crate) warnings: Vec<String>,
    /// Foreign keys that the order of events cannot follow, each with the reason.
    pub(crate) unordered: Vec<String>,
}

impl Plan {
    /// With all tables, and every problem.
    pub(crate) fn new(config: &Config, entries: &[TableEntry], catalog: &Catalog) -> Self {
        Self::without(config, entries, catalog, &Lags::new())
    }

    /// Without the tables in `lags`, those that `on_table_error` holds, and all that must wait with them.
    pub(crate) fn around(config: &Config, entries: &[TableEntry], catalog: &Catalog, mut lags: Lags) -> Result<Self> {
        loop {
            let plan = Self::without(config, entries, catalog, &lags);
            let is_holdable =
                |problem: &Error| config.on_table_error == OnTableError::Hold && !problem.tables.is_empty();
            if plan.problems.is_empty() || !plan.problems.iter().all(is_holdable) {
                return plan.sound();
            }
            // A refused header also gives its details problems, but those only have to wait.
            let is_refused = |label: &String| plan.refused.keys().any(|table| table.to_string() == *label);
            for problem in &plan.problems {
                let at_fault = problem.tables.iter().filter(|label| plan.refused.is_empty() || is_refused(label));
                for (label, lag) in at_fault.map(|label| Reason::Held.for_table(label, problem)) {
                    lags.entry(label).or_insert(lag);
                }
            }
        }
    }

    fn without(config: &Config, entries: &[TableEntry], catalog: &Catalog, lags: &Lags) -> Self {
        let mut plan = Self::default();
        let chosen = draft::choose(entries, catalog, &mut plan);
        let edges = lag::edges(&chosen, catalog);
        plan.lagging = lag::spread(lags, &chosen, &edges);
        plan.problems.retain(|problem| problem.tables.iter().any(|label| !plan.lagging.contains_key(label)));
        let drafts = draft::drafts(config, &chosen, catalog, &mut plan);
        let relations: Vec<_> = drafts.iter().filter_map(|draft| draft.relation).collect();
        if let Err(problem) = catalog.dialect.check_locks(catalog, &relations) {
            plan.problems.push(problem);
            plan.lacks_locks = true;
        }
        let (outboxes, mut drafts): (Vec<_>, _) = drafts.into_iter().partition(|draft| draft.entry.needs.is_outbox);
        let links = references::links(&drafts, catalog, &mut plan);
        references::route_streams(&mut drafts, &links, &mut plan.problems);
        plan.tables = plan.assemble(config, catalog, &drafts);
        plan.outboxes = plan.assemble(config, catalog, &outboxes).into_iter().map(|table| Outbox { table }).collect();
        references::resolve(&links, &mut plan);
        plan.guards = lag::guards(&plan, &edges);
        plan.check_topics();
        plan.warnings.extend(plan.tables.iter().filter_map(tracker_warning));
        plan.warnings.extend(plan.tables.iter().filter_map(write_count_warning));
        plan.warnings.extend(plan.tables.iter().filter_map(|table| caveat(table, catalog)));
        plan
    }

    fn assemble(&mut self, config: &Config, catalog: &Catalog, drafts: &[Draft]) -> Vec<Table> {
        let mut tables = Vec::new();
        for draft in drafts {
            match assemble::table(config, catalog, draft) {
                Ok(table) => tables.push(table),
                Err(causes) => causes.into_iter().for_each(|cause| self.refuse(draft.entry, &draft.name, cause)),
            }
        }
        tables
    }

    fn refuse(&mut self, entry: &TableEntry, table: &TableName, cause: Error) {
        self.refused.entry(table.clone()).or_insert_with(|| cause.message.clone());
        self.problems.push(entry.in_table(table, cause));
    }

    /// The plan, or all of its problems as one error.
    pub(crate) fn sound(self) -> Result<Self> {
        let Some(worst) = self.problems.iter().min_by_key(|problem| problem.kind.is_transient()) else {
            return Ok(self);
        };
        Err(worst.kind.error(self.problems.iter().map(Error::to_string).collect::<Vec<_>>().join("\n")))
    }

    /// The mirrored tables, and then those of the outboxes.
    pub(crate) fn all_tables(&self) -> impl Iterator<Item = &Table> {
        self.tables.iter().chain(self.outboxes.iter().map(|outbox| &outbox.table))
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
        let mut unfit = Vec::new();
        for table in &self.tables {
            let topic = &table.output.topic;
            let cause = match taken.insert(topic.replace('.', "_"), table) {
                Some(other) if other.output.stream.is_none() || table.output.stream.is_none() => {
                    format!("collides with that of {}", other.name)
                }
                _ if topic.len() > 249 => "is longer than Kafka's 249 characters".to_owned(),
                _ => continue,
            };
            let cause = Kind::Config.error(format!("its topic {topic} {cause}; give it another with `topic`"));
            unfit.push((table.entry.clone(), table.name.clone(), cause));
        }
        for (entry, table, cause) in unfit {
            self.refuse(&entry, &table, cause);
        }
    }
}

fn caveat(table: &Table, catalog: &Catalog) -> Option<String> {
    Some(format!("{}: {}", table.name, catalog.dialect.caveat(table, catalog)?))
}

fn write_count_warning(table: &Table) -> Option<String> {
    let is_counted = table.source.relation.as_ref().is_some_and(|relation| relation.is_stored());
    (table.entry.needs.write_counts && !is_counted).then(|| {
        format!("{}: the server counts no writes to it, so it is read in every cycle; remove `skip_quiet`", table.name)
    })
}

fn tracker_warning(table: &Table) -> Option<String> {
    let tracker = table.source.tracker.as_ref()?;
    let cause = match (tracker.triggered, tracker.usable) {
        (true, true) => return None,
        (false, _) => "its tracker trigger is missing, disabled or out of date".to_owned(),
        (true, false) => {
            format!("the tracker table {} is missing, or we may not read and delete its rows", tracker.table)
        }
    };
    Some(format!("{}: {cause}, so every cycle sweeps it; run `strandline tracker install`", table.name))
}
