//! References between the planned tables: the catalog's foreign keys, and the configured ones.

use std::collections::{BTreeMap, BTreeSet};

use petgraph::unionfind::UnionFind;

use super::catalog::{Catalog, Relation, RelationId};
use super::draft::Draft;
use super::{Plan, Problems, Table, equality};
use crate::config::{Config, ReferenceConfig, TableName, ident};
use crate::delta::reference::{Equality, Fields, Reference};
use crate::error::{Kind, Result};

/// A reference by names, its columns in the order of the header's key if they are that key.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Link {
    pub(super) detail: TableName,
    pub(super) header: TableName,
    pub(super) from: Vec<String>,
    pub(super) to: Vec<String>,
    /// `None` for a reference that only the configuration has.
    actions: Option<KeyActions>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct KeyActions {
    acts_on_update: bool,
    clears_on_delete: bool,
}

pub(super) type Links = BTreeSet<Link>;

impl Link {
    fn new(detail: &Draft, from: &[String], header: &Draft, to: &[String]) -> Self {
        let key = header.key.as_deref().unwrap_or_default();
        let mut pairs: Vec<_> = from.iter().cloned().zip(to.iter().cloned()).collect();
        pairs.sort_by_key(|(_, to)| (key.iter().position(|it| it == to), to.clone()));
        let (from, to) = pairs.into_iter().unzip();
        Self {
            detail: detail.name.clone(),
            header: header.name.clone(),
            from,
            to,
            actions: None,
        }
    }
}

fn describe(detail: &TableName, from: &[String], header: &dyn std::fmt::Display) -> String {
    let columns: Vec<_> = from.iter().map(|column| ident(column)).collect();
    format!("{detail} ({}) refers to {header}", columns.join(", "))
}

/// The tables by relation. A partition's id stands for its published parent.
pub(super) fn by_relation<'a, T: Copy>(
    tables: impl Iterator<Item = (Option<&'a Relation>, T)>,
) -> BTreeMap<RelationId, T> {
    let mut by_id = BTreeMap::new();
    let mut own_ids = Vec::new();
    for (relation, table) in tables {
        let Some(relation) = relation else { continue };
        if !relation.has_children() {
            by_id.extend(relation.members.iter().map(|it| (it.id, table)));
        }
        own_ids.push((relation.id, table));
    }
    by_id.extend(own_ids);
    by_id
}

pub(super) fn links(drafts: &[Draft], catalog: &Catalog, plan: &mut Plan) -> Links {
    let by_id = by_relation(drafts.iter().map(|draft| (draft.relation, draft)));
    let mut links = Links::new();
    for key in &catalog.foreign_keys {
        let Some(detail) = by_id.get(&key.detail) else {
            continue;
        };
        let Some(header) = by_id.get(&key.header) else {
            let described = describe(detail.name, &key.from, &key.header_name);
            if !detail.settings().is_private() {
                plan.unordered.push(described + ", which is not published");
            }
            continue;
        };
        if key.is_temporal {
            let described = describe(detail.name, &key.from, header.name);
            plan.warnings
                .push(described + " by a period, which the order of events does not follow");
            continue;
        }
        let mut link = Link::new(detail, &key.from, header, &key.to);
        link.actions = Some(KeyActions {
            acts_on_update: key.acts_on_update,
            clears_on_delete: key.clears_on_delete,
        });
        links.insert(link);
    }
    for detail in drafts {
        for reference in &detail.settings().references {
            let header = drafts.iter().find(|it| *it.name == reference.table);
            // The header's own problem has been noted, and the detail only has to wait.
            if header.is_none() && plan.problems.by_table.contains_key(&reference.table) {
                continue;
            }
            match configured(detail, reference, header) {
                Ok(link) => _ = links.insert(link),
                Err(cause) => plan.problems.add(detail.entry, detail.name, cause),
            }
        }
    }
    links
}

fn configured(detail: &Draft, written: &ReferenceConfig, header: Option<&Draft>) -> Result<Link> {
    let ReferenceConfig { columns, table, to } = written;
    let wrong = |cause| Err(Kind::Config.error(format!("`references` names {table}, {cause}")));
    let Some(header) = header else {
        return wrong("which is not published; add a [[table]] for it");
    };
    let to = to.as_ref().or(header.key.as_ref());
    let Some(to) = to.filter(|to| to.len() == columns.len()) else {
        return wrong(
            "whose key has another number of columns; name the columns referred to with `to`",
        );
    };
    for column in columns {
        detail.attribute(column, "references")?;
    }
    for column in to {
        let found = header.attribute(column, "references");
        found.map_err(|error| error.about(table))?;
    }
    Ok(Link::new(detail, columns, header, to))
}

/// In a stream of several partitions, adds each detail's reference to the header to its key.
pub(super) fn route_streams(
    config: &Config,
    drafts: &mut [Draft],
    links: &Links,
    problems: &mut Problems,
) {
    let keys: BTreeMap<_, _> = drafts.iter().map(|it| (it.name, it.key.clone())).collect();
    for draft in drafts {
        let Some(stream) = draft.stream else { continue };
        let first = stream.tables[0].exact();
        let header = match first.map(|name| config.table_configured_as(name)) {
            Some(header) if stream.partitions > 1 && header != draft.name => header,
            _ => continue,
        };
        // The header's own problem has been noted, and the detail only has to wait.
        if !keys.contains_key(header) && problems.by_table.contains_key(header) {
            continue;
        }
        // Views and queries declare nothing NOT NULL; there a NULL stops the cycle, as in any key.
        let declares = draft.relation.is_some_and(Relation::is_table);
        let is_usable = |column: &String| {
            let mut published = draft.published.iter();
            published.any(|it| it.name == *column && (it.not_null || !declares))
        };
        let link = links.iter().find(|link| {
            (&link.detail, &link.header) == (draft.name, header)
                && keys.get(header).and_then(Option::as_ref) == Some(&link.to)
                && link.from.iter().all(is_usable)
        });
        let (Some(link), Some(key)) = (link, &mut draft.key) else {
            let cause = format!(
                "the stream {} has several partitions, so the table needs a key and a published \
                 NOT NULL reference to the key of {header}; add one with `references`, take the \
                 table out of the stream, or set partitions = 1",
                stream.topic
            );
            problems.add(draft.entry, draft.name, Kind::Config.error(cause));
            continue;
        };
        let mut added = link.from.clone();
        added.retain(|column| !key.contains(column));
        draft.movable = !added.is_empty();
        key.extend(added);
        draft.route = Some((header.clone(), link.from.clone()));
    }
}

/// Turns links into references between fields.
pub(super) fn resolve(links: &Links, plan: &mut Plan) {
    for link in links {
        if plan.position(&link.detail).is_none() || plan.position(&link.header).is_none() {
            continue;
        }
        let described = describe(&link.detail, &link.from, &link.header);
        let from = plan.fields(&link.detail, &link.from);
        let Some((from, to)) = from.zip(plan.fields(&link.header, &link.to)) else {
            plan.unordered
                .push(described + ", but not all of those columns are published");
            continue;
        };
        let detail = &plan.tables[from.table];
        let header = &plan.tables[to.table];
        let reference = join(&plan.tables, from, to, link.actions);
        if header.settings().is_private() && !detail.settings().is_private() {
            plan.unordered
                .push(format!("{described}, which is not published"));
        } else if let Some(cause) = &reference.uncovered
            && !detail.settings().is_private()
        {
            plan.unordered.push(format!("{described}, but {cause}"));
        }
        let routed_by = detail.output.route.as_ref().map(|route| &route.header);
        if routed_by == Some(&link.header) && reference.to_key && !reference.is_exact() {
            let problem = detail.entry.in_entry(Kind::Config.error(format!(
                "{described} through types whose equal values can differ in their bytes, so a \
                 row could miss its header's partition; give both sides one exact type, or set \
                 partitions = 1"
            )));
            plan.problems.errors.push(problem.caused_by([&link.detail]));
        }
        if detail.skips_deletes() && !header.skips_deletes() {
            plan.unordered
                .push(described + ", but only the details have deletes = \"skip\"");
        }
        plan.references.push(reference);
    }
    plan.unique = equality::unique_fields(&plan.tables, &plan.references);
    relate(plan);
}

/// Finds the families of related tables, and gives each its longest `every`.
fn relate(plan: &mut Plan) {
    let mut families = UnionFind::new(plan.tables.len());
    for (document, table) in plan.tables.iter().enumerate() {
        for member in plan.members_of(table) {
            families.union(document, member);
        }
    }
    let tables = &mut plan.tables;
    for Reference { detail, header, .. } in &plan.references {
        tables[header.table].related.referenced |= !tables[detail.table].settings().is_private();
        families.union(detail.table, header.table);
    }
    let mut longest = vec![None; tables.len()];
    for (table, family) in tables.iter_mut().zip(families.into_labeling()) {
        table.related.family = family;
        longest[family] = table.settings().every.max(longest[family]);
    }
    for table in tables {
        table.related.every = longest[table.related.family];
    }
}

/// The fields that can change with no event. A generated one changes with those that it is made of.
fn unwatched(table: &Table) -> Vec<usize> {
    let settings = table.settings();
    let is_listed = |field: &usize| {
        let name = &table.row.columns[*field].name;
        settings.ignore.contains(name) || settings.modified() == Some(name)
    };
    let ignored = table.row.ignored.iter().copied();
    ignored.filter(is_listed).collect()
}

fn join(tables: &[Table], from: Fields, to: Fields, actions: Option<KeyActions>) -> Reference {
    let detail = &tables[from.table];
    let header = &tables[to.table];
    let has_hash = |end: &Fields| end.positions.iter().any(|&it| end.layout.fields[it].hashed);
    let is_among =
        |end: &Fields, fields: &[usize]| fields.iter().any(|it| end.positions.contains(it));
    let uncovered = if has_hash(&from) || has_hash(&to) {
        Some("a column is hashed")
    } else if detail.lacks_snapshots() || header.lacks_snapshots() {
        Some("a table has no snapshots")
    } else if is_among(&from, &unwatched(detail)) || is_among(&to, &unwatched(header)) {
        Some("`ignore` lists a column")
    } else if header.settings().filter.is_some() {
        Some("`where` may leave a header out")
    } else {
        None
    };
    let equality_of = |(&ours, &field): (&usize, &usize)| {
        let our_type = &detail.row.columns[ours].data_type;
        let their_type = &header.row.columns[field].data_type;
        if equality::is_exact_between(detail, ours, header, field) {
            Equality::Bytes
        } else if actions.is_some() || our_type.name == their_type.name {
            let table = to.table;
            Equality::Like { table, field }
        } else {
            Equality::Text
        }
    };
    let pairs = from.positions.iter().zip(&to.positions);
    Reference {
        equality: pairs.map(equality_of).collect(),
        to_key: header.key_fields() == to.positions,
        in_detail_key: is_among(&from, detail.key_fields()),
        acts_on_update: actions.is_some_and(|it| it.acts_on_update),
        clears_on_delete: actions.is_some_and(|it| it.clears_on_delete),
        uncovered: uncovered.map(str::to_owned),
        detail: from,
        header: to,
    }
}
