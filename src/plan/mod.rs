//! The plan: what the configuration means for one state of the catalog. Pure.
//!
//! Invariant: a plan without problems can be read and published as it stands. Every missing table,
//! column, key and privilege is found here, by name and in one pass, before a row is read.
//!
//! `choice` selects the tables, `draft` finds their columns and keys, `assemble` gives those types
//! and schemas, and `references` relates the tables to each other. With a peer, `agreement` gives
//! both sides' tables one form. `document` makes further tables of them.

pub(crate) mod agreement;
mod assemble;
pub(crate) mod catalog;
mod choice;
pub(crate) mod column;
mod common_type;
pub(crate) mod default_value;
pub(crate) mod dialect;
pub(crate) mod document;
mod draft;
mod equality;
mod fingerprint;
mod lag;
pub(crate) mod layers;
mod migration;
pub(crate) mod needs;
mod outbox;
mod problems;
mod references;
mod table;
#[cfg(test)]
mod tests;
pub(crate) mod two_way;
mod warnings;

use std::collections::BTreeMap;

use crate::config::{Config, OnTableError, Side, TableConfig, TableName};
use crate::delta::order;
use crate::delta::reference::{Constraints, Fields, Reference, Unique};
use crate::error::{Error, Kind, Result};
use crate::observe::lag::{LagReason, Lags};
use assemble::Assembler;
use catalog::Catalog;
pub(crate) use column::Column;
use document::Outlines;
use draft::Draft;
use lag::Guard;
use needs::Needs;
pub(crate) use outbox::Outbox;
use problems::Problems;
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
    /// A wrong row names itself, and only holds cycles, since SQL alone can put it right.
    pub(crate) fn in_entry(&self, mut error: Error) -> Error {
        match &self.row_of {
            Some(table) if matches!(error.kind, Kind::Config | Kind::Fatal) => {
                error.kind = Kind::Held;
                error.about(format!("the row {} of {table}", self.settings.name))
            }
            _ => error,
        }
    }

    /// The error as one of `table`, which the entry selects. No name is put in front twice.
    pub(crate) fn in_table(&self, table: &TableName, error: Error) -> Error {
        // The application may have waited for another table than the one that was being read.
        if error.kind == Kind::GaveWay && !error.tables.is_empty() {
            return error;
        }
        let label = table.to_string();
        if error.tables == [label.as_str()] && error.message.contains(&format!("{label}: ")) {
            return self.in_entry(error);
        }
        self.in_entry(error.about(table)).caused_by([label])
    }
}

#[derive(Debug, Default)]
pub(crate) struct Plan {
    /// The mirrored tables that go on, by the source's name for them.
    pub(crate) tables: Vec<Table>,
    pub(crate) outboxes: Vec<Outbox>,
    pub(crate) references: Vec<Reference>,
    pub(crate) unique: Vec<Unique>,
    /// The tables that are left out of this cycle, and why.
    pub(crate) lagging: Lags,
    pub(crate) guards: Vec<Guard>,
    pub(crate) problems: Problems,
    pub(crate) warnings: Vec<String>,
    /// Foreign keys that the order of events cannot follow, each with the reason.
    pub(crate) unordered: Vec<String>,
    /// A table is not as the configuration's agreement has it.
    pub(crate) is_beyond_agreement: bool,
}

impl Plan {
    /// With every problem, and with the tables that lack only a privilege.
    pub(crate) fn new(config: &Config, entries: &[TableEntry], catalog: &Catalog) -> Self {
        Self::without(config, entries, catalog, &Lags::new())
    }

    /// Without the tables in `lags`, those that `on_table_error` holds, and their details.
    pub(crate) fn around(
        config: &Config,
        entries: &[TableEntry],
        catalog: &Catalog,
        mut lags: Lags,
    ) -> Result<Self> {
        loop {
            let plan = Self::without(config, entries, catalog, &lags);
            let errors = &plan.problems.errors;
            let lagged = lags.len();
            if config.on_table_error == OnTableError::Hold
                && errors.iter().all(|it| !it.tables.is_empty())
            {
                for error in errors {
                    for table in &error.tables {
                        let (label, lag) = LagReason::Held.for_table(table, error);
                        lags.entry(label).or_insert(lag);
                    }
                }
            }
            if lags.len() == lagged {
                return plan.problems.check().map(|()| plan);
            }
        }
    }

    fn without(config: &Config, entries: &[TableEntry], catalog: &Catalog, lags: &Lags) -> Self {
        let mut plan = Self::default();
        let mut chosen = choice::choose(config, entries, catalog, &mut plan);
        document::drop_unused(config, &mut chosen, &mut plan);
        let referrals = lag::referrals(&chosen, catalog);
        plan.lagging = lag::spread(config, lags, &chosen, &referrals);
        document::add_lags(config, lags, &mut plan.lagging);
        let goes_on = |label: &String| !plan.lagging.contains_key(label);
        let errors = &mut plan.problems.errors;
        errors.retain(|error| error.tables.is_empty() || error.tables.iter().any(goes_on));

        let assembler = Assembler { config, catalog };
        let mut drafts = Vec::new();
        for table in chosen.iter().filter(|it| goes_on(&it.name.to_string())) {
            match Draft::new(config, table) {
                Ok(mut draft) if draft.problems.is_empty() => {
                    assembler.agree(&mut draft);
                    drafts.push(draft);
                }
                // This gives no table, but finds the draft's other problems.
                Ok(draft) => _ = assembler.table(&draft, &mut plan.problems),
                Err(cause) => plan.problems.add(&table.entry, &table.name, cause),
            }
            plan.warnings.extend(warnings::of_entry(table));
        }
        draft::set_children_apart(&mut drafts, &chosen);
        let relations: Vec<_> = drafts.iter().filter_map(|draft| draft.relation).collect();
        if let Err(problem) = catalog.dialect.check_locks(catalog, &relations) {
            plan.problems.errors.push(problem);
            plan.problems.lacks_locks = true;
        }

        let (outboxes, mut drafts): (Vec<_>, _) =
            drafts.into_iter().partition(|it| it.entry.needs.is_outbox);
        let links = references::links(&drafts, catalog, &mut plan);
        references::route_streams(config, &mut drafts, &links, &mut plan.problems);
        let outlines = Outlines::new(config, &drafts, &links, &mut plan);
        document::narrow_private_tables(&chosen, &mut drafts, &assembler);
        let mut assemble = |draft| assembler.table(draft, &mut plan.problems);
        plan.tables = drafts.iter().filter_map(&mut assemble).collect();
        let outboxes = outboxes.iter().filter_map(assemble);
        plan.outboxes = outboxes.map(|table| Outbox { table }).collect();
        outlines.add_to(&mut plan, &assembler, &drafts);
        plan.is_beyond_agreement = plan.tables.iter().any(|table| {
            let is_known =
                |offer| agreement::Agreement::of(config).knows(config.side, &table.label, offer);
            !table.offer.iter().all(is_known)
        });
        references::resolve(&links, &mut plan);
        plan.guards = lag::guards(&plan, &referrals);
        plan.check_topics();
        plan.warnings
            .extend(warnings::of_tables(&plan.tables, catalog));
        let logged = Vec::from_iter(plan.tables.iter().filter(|it| it.entry.needs.log));
        if !logged.is_empty() {
            plan.warnings
                .extend(catalog.dialect.log_warnings(&logged, catalog));
        }
        if config.side == Side::Source {
            let lone = plan.tables.iter().filter_map(warnings::of_lone_columns);
            plan.warnings.extend(lone);
        }
        plan
    }

    /// The mirrored tables, and then those of the outboxes.
    pub(crate) fn all_tables(&self) -> impl Iterator<Item = &Table> {
        let of_outboxes = self.outboxes.iter().map(|outbox| &outbox.table);
        self.tables.iter().chain(of_outboxes)
    }

    /// The positions of the mirrored tables, headers before their details.
    pub(crate) fn publishing_order(&self) -> Vec<usize> {
        order::groups(self.tables.len(), &self.references).concat()
    }

    pub(crate) fn constraints(&self) -> Constraints<'_> {
        Constraints {
            references: &self.references,
            unique: &self.unique,
        }
    }

    pub(crate) fn position(&self, name: &TableName) -> Option<usize> {
        // The peer's own names need not be in order.
        let in_order = self.tables.binary_search_by(|it| it.name.cmp(name)).ok();
        in_order.or_else(|| self.tables.iter().position(|it| it.name == *name))
    }

    /// The mirrored tables by topic.
    pub(crate) fn topics(&self) -> BTreeMap<&str, Vec<&Table>> {
        let mut topics = BTreeMap::<&str, Vec<_>>::new();
        for table in &self.tables {
            topics.entry(&table.output.topic).or_default().push(table);
        }
        topics
    }

    /// `None` unless the table is planned and publishes all of the columns.
    fn fields(&self, name: &TableName, columns: &[String]) -> Option<Fields> {
        let table = self.position(name)?;
        let positions = self.tables[table].positions(columns)?;
        Some(self.tables[table].fields(table, positions))
    }

    fn check_topics(&mut self) {
        // Kafka refuses two topics whose names differ only in dots and underscores.
        let mut taken = BTreeMap::new();
        // Of two tables, the later is blamed. So one that cannot be read takes no other down.
        let mut tables = Vec::from_iter(&self.tables);
        tables.sort_by_key(|table| !self.problems.allow_reading(table));
        for table in tables {
            let topic = &table.output.topic;
            let cause = match taken.insert(topic.replace('.', "_"), table) {
                Some(other) if other.output.stream.is_none() || table.output.stream.is_none() => {
                    format!("collides with that of {}", other.name)
                }
                _ if topic.len() > 249 => "is longer than Kafka's 249 characters".to_owned(),
                _ => continue,
            };
            let cause = format!("its topic {topic} {cause}; give it another with `topic`");
            self.problems
                .add(&table.entry, &table.name, Kind::Config.error(cause));
        }
    }
}
