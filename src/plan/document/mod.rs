//! A document is one more table. Its row is its root's, with a further field for each included
//! table. Pure.
//!
//! Invariant: a document is planned only if all its members are, and it holds no value that the
//! member's own settings hide.
//!
//! `joins` finds by which columns the members meet, and `build` gives them their types.

mod build;
mod joins;

use std::collections::{BTreeMap, BTreeSet};

use super::assemble::Assembler;
use super::choice::Chosen;
use super::draft::Draft;
use super::needs::Needs;
use super::references::Links;
use super::{Plan, Table, TableEntry};
use crate::config::{Config, DocumentConfig, TableConfig, TableName};
use crate::error::Kind;
use crate::event::layout::Layout;
use crate::observe::lag::{LagReason, Lags};
use joins::Outline;

/// A table at one place in a document.
#[derive(Debug)]
pub(crate) struct Member {
    /// The table, with just the columns that the document needs. Its key begins with `link`.
    pub(crate) reader: Table,
    /// The reader's fields that the document shows.
    pub(crate) embedded: Vec<usize>,
    /// Those, and then a field for each of `nested`.
    pub(crate) record: Layout,
    /// The reader's fields of the table's own key; none for whole rows.
    pub(crate) order: Vec<usize>,
    /// By which the row around it finds a row. The root's is its key.
    pub(crate) link: End,
    pub(crate) nested: Vec<Nested>,
}

#[derive(Debug)]
pub(crate) struct Nested {
    pub(crate) member: Member,
    /// The member is a detail, and not a header that is looked up.
    pub(crate) is_many: bool,
    /// The fields of the row around it that `member.link` must equal.
    pub(crate) outer: End,
    pub(crate) likeness: Likeness,
}

/// How to tell that the two ends of a join are equal.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Likeness {
    Bytes,
    /// As the database compares values of the header's columns.
    AsHeader,
    /// The types are unlike, so by their texts.
    Text,
}

/// The columns of one table in a join.
#[derive(Debug)]
pub(crate) struct End {
    /// The reader's.
    pub(crate) fields: Vec<usize>,
    /// Those fields, as a key.
    pub(crate) layout: Layout,
    pub(crate) search: Search,
}

/// What it costs to find the rows that have some values at an end.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Search {
    Indexed,
    Scan,
    /// The server would compare them otherwise than the join does, so all rows must be read.
    Impossible,
}

impl Member {
    /// Itself and all within it.
    pub(crate) fn all(&self) -> Vec<&Self> {
        let nested = self.nested.iter().flat_map(|it| it.member.all());
        [self].into_iter().chain(nested).collect()
    }

    /// Each end by which its rows are searched.
    pub(crate) fn ends(&self) -> impl Iterator<Item = &End> {
        let outer = self.nested.iter().map(|it| &it.outer);
        [&self.link].into_iter().chain(outer)
    }
}

#[derive(Debug)]
pub(crate) struct Document {
    pub(crate) root: Member,
    /// A member can change in a way that its events do not show.
    pub(crate) is_blind: bool,
}

impl Plan {
    /// The positions of the tables that a document is made of. None for any other table.
    pub(crate) fn members_of(&self, table: &Table) -> BTreeSet<usize> {
        let members = table.document.iter().flat_map(|it| it.root.all());
        let position = |member: &Member| self.position(&member.reader.name);
        members.filter_map(position).collect()
    }
}

/// A private table is read only for the documents' sake.
pub(super) fn drop_unused(config: &Config, chosen: &mut Vec<Chosen>, plan: &mut Plan) {
    let members = BTreeSet::from_iter(config.document_members());
    chosen.retain(|table| {
        let is_unused = table.entry.settings.is_private() && !members.contains(&table.name);
        if is_unused && table.written.is_private() && table.written.name.exact().is_some() {
            let cause = "it has publish = false and is in no document, so it is not read";
            plan.warnings.push(format!("{}: {cause}", table.name));
        }
        !is_unused
    });
}

/// Leaves a private table only the columns that documents show, and those that they may join by.
/// That must not depend on which tables lag, so it goes by the catalog and not by the joins.
pub(super) fn narrow_private_tables(
    chosen: &[Chosen],
    drafts: &mut [Draft],
    assembler: &Assembler,
) {
    let Assembler { config, catalog } = assembler;
    for draft in drafts.iter_mut().filter(|it| it.settings().is_private()) {
        let places = config.documents.iter().flat_map(|it| it.root.all());
        let lists = places.filter(|it| it.table == *draft.name);
        let lists = Option::<Vec<_>>::from_iter(lists.map(|it| it.columns.as_ref()));
        let (Some(lists), Some(key)) = (lists, &draft.key) else {
            continue;
        };
        let mut needed = BTreeSet::from_iter(lists.into_iter().flatten().chain(key));
        let is_it = |id| {
            draft
                .relation
                .is_some_and(|it| it.members.iter().any(|it| it.id == id))
        };
        for key in &catalog.foreign_keys {
            needed.extend(key.from.iter().filter(|_| is_it(key.detail)));
            needed.extend(key.to.iter().filter(|_| is_it(key.header)));
        }
        needed.extend(
            draft
                .settings()
                .references
                .iter()
                .flat_map(|it| &it.columns),
        );
        let references = chosen.iter().flat_map(|it| &it.entry.settings.references);
        let to_it = references.filter(|it| it.table == *draft.name);
        needed.extend(to_it.flat_map(|it| it.to.iter().flatten()));
        draft.published.retain(|it| needed.contains(&it.name));
    }
}

/// Adds the documents that `lags` names, and those of which a member lags.
pub(super) fn add_lags(config: &Config, lags: &Lags, lagging: &mut Lags) {
    for document in &config.documents {
        let label = document.name.to_string();
        let mut members = document.root.tables().into_iter();
        if let Some(lag) = lags.get(&label) {
            lagging.insert(label, lag.clone());
        } else if let Some(member) = members.find(|it| lagging.contains_key(&it.to_string())) {
            let cause = format!("it includes {member}, which lags");
            lagging.extend([LagReason::Waiting.for_table(&label, cause)]);
        }
    }
}

/// The documents whose joins have been found.
pub(super) struct Outlines<'a>(Vec<(&'a DocumentConfig, Outline<'a>)>);

impl<'a> Outlines<'a> {
    pub(super) fn new(
        config: &'a Config,
        drafts: &[Draft],
        links: &Links,
        plan: &mut Plan,
    ) -> Self {
        let drafts = BTreeMap::from_iter(drafts.iter().map(|draft| (draft.name, draft)));
        let mut outlines = Vec::new();
        for document in &config.documents {
            let mut members = document.root.tables().into_iter();
            // The member's own problem has been noted, and the document only has to wait.
            if plan.lagging.contains_key(&document.name.to_string())
                || members.any(|it| plan.problems.by_table.contains_key(it))
            {
                continue;
            }
            let outline = if drafts.contains_key(&document.name) {
                let cause = "a published table has this name too; give the document another";
                Err(Kind::Config.error(cause))
            } else {
                Outline::of_root(&document.root, &drafts, links)
            };
            match outline {
                Ok(outline) => outlines.push((document, outline)),
                Err(cause) => plan
                    .problems
                    .add(&bare_entry(document), &document.name, cause),
            }
        }
        Self(outlines)
    }

    /// Call once the plan has the members.
    pub(super) fn add_to(self, plan: &mut Plan, assembler: &Assembler, drafts: &[Draft]) {
        for (document, outline) in &self.0 {
            let mut members = document.root.tables().into_iter();
            if members.any(|member: &TableName| plan.position(member).is_none()) {
                continue;
            }
            match build::document(assembler, drafts, plan, document, outline) {
                Ok((table, warnings)) => {
                    let about = |cause| format!("{}: {cause}", table.name);
                    plan.warnings.extend(warnings.into_iter().map(about));
                    let place = plan.tables.partition_point(|it| it.name < table.name);
                    plan.tables.insert(place, table);
                }
                Err(cause) => plan
                    .problems
                    .add(&bare_entry(document), &document.name, cause),
            }
        }
    }
}

fn bare_entry(document: &DocumentConfig) -> TableEntry {
    TableEntry {
        settings: TableConfig::bare(&document.name),
        needs: Needs::default(),
        row_of: None,
    }
}
