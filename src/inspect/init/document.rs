//! Proposes a document for a root: its details, and the headers of both. Pure.

use crate::config::{TableName, ident};
use crate::error::{Kind, Result};
use crate::plan::catalog::{Catalog, ForeignKey, Relation};

pub(super) struct Proposal {
    pub(super) root: TableName,
    pub(super) entries: Vec<Include>,
}

/// An entry of `include`. It has its other keys only where they are needed.
pub(super) struct Include {
    pub(super) path: String,
    pub(super) schema: Option<String>,
    pub(super) field: Option<String>,
    pub(super) via: Option<Vec<String>>,
    pub(super) is_many: Option<bool>,
}

/// A reference, as it is followed from one of its tables.
struct Step<'a> {
    key: &'a ForeignKey,
    to: &'a Relation,
    is_many: bool,
}

/// `published` says whether the file has the table. Only such tables are included.
pub(super) fn propose(
    catalog: &Catalog,
    root: &TableName,
    published: &dyn Fn(&Relation) -> bool,
) -> Result<Proposal> {
    let refuse = |cause| Kind::Config.error(format!("--document {root}: {cause}"));
    let mut relations = catalog.relations.iter();
    let Some(relation) = relations.find(|it| it.name() == *root && published(it)) else {
        return Err(refuse(
            "it is not among the tables; correct the name, or --table",
        ));
    };
    let mut entries = Vec::new();
    for (step, entry) in includes(catalog, relation, "", published) {
        let path = entry.field.as_deref().map_or(entry.path.clone(), ident);
        entries.push(entry);
        if step.is_many {
            let within = includes(catalog, step.to, &format!("{path}."), published).into_iter();
            let headers = within.filter(|(inner, _)| !inner.is_many && inner.key != step.key);
            entries.extend(headers.map(|(_, entry)| entry));
        }
    }
    if entries.is_empty() {
        return Err(refuse(
            "no foreign key joins it to another of the tables; write the [[document]] yourself, \
             with `references`",
        ));
    }
    let root = root.clone();
    Ok(Proposal { root, entries })
}

/// An entry for each reference to or from a table.
fn includes<'a>(
    catalog: &'a Catalog,
    around: &Relation,
    prefix: &str,
    published: &dyn Fn(&Relation) -> bool,
) -> Vec<(Step<'a>, Include)> {
    let steps = || steps(catalog, around, published);
    let mut taken = Vec::from_iter(around.attributes.iter().map(|it| it.name.clone()));
    let include = |step: Step<'a>| {
        let to_it = || steps().filter(|other| other.to.id == step.to.id);
        let is_ambiguous = to_it().count() > 1;
        let columns = step.key.from.join("_");
        let mut field = match step.is_many {
            _ if !is_ambiguous => step.to.table.clone(),
            true => format!("{}_by_{columns}", step.to.table),
            false => columns.strip_suffix("_id").unwrap_or(&columns).to_owned(),
        };
        while taken.contains(&field) {
            field += "_row";
        }
        taken.push(field.clone());
        let goes_both_ways = to_it().filter(|it| it.key.from == step.key.from).count() > 1;
        let entry = Include {
            path: format!("{prefix}{}", ident(&step.to.table)),
            schema: (step.to.schema != around.schema).then(|| ident(&step.to.schema)),
            field: (field != step.to.table).then_some(field),
            via: is_ambiguous.then(|| step.key.from.iter().map(|it| ident(it)).collect()),
            is_many: goes_both_ways.then_some(step.is_many),
        };
        (step, entry)
    };
    steps().map(include).collect()
}

/// Headers come first. A partition's reference stands for its parent's.
fn steps<'a>(
    catalog: &'a Catalog,
    around: &Relation,
    published: &dyn Fn(&Relation) -> bool,
) -> impl Iterator<Item = Step<'a>> {
    let table = |id| {
        let mut relations = catalog.relations.iter();
        relations.find(|it| (it.id == id || it.has_partition(id)) && published(it))
    };
    let mut steps: Vec<Step> = Vec::new();
    for is_many in [false, true] {
        for key in catalog.foreign_keys.iter().filter(|it| !it.is_temporal) {
            let [near, far] = match is_many {
                true => [key.header, key.detail],
                false => [key.detail, key.header],
            };
            if (near == around.id || around.has_partition(near))
                && let Some(to) = table(far)
                && !steps
                    .iter()
                    .any(|it| (it.to.id, &it.key.from, it.is_many) == (to.id, &key.from, is_many))
            {
                steps.push(Step { key, to, is_many });
            }
        }
    }
    steps.into_iter()
}
