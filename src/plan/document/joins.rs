//! Finds the one reference that joins each member of a document to the table around it. Pure.

use std::collections::{BTreeMap, BTreeSet};

use crate::config::{MemberConfig, TableName, ident};
use crate::error::{Error, Kind, Result};
use crate::plan::draft::Draft;
use crate::plan::references::Links;

/// A member and its join, by names.
pub(super) struct Outline<'a> {
    pub(super) config: &'a MemberConfig,
    /// The root's has its key as `own`.
    pub(super) join: Join,
    pub(super) nested: Vec<Outline<'a>>,
}

#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Join {
    pub(super) is_many: bool,
    /// The member's columns, and those of the table around it.
    pub(super) own: Vec<String>,
    pub(super) outer: Vec<String>,
}

type Drafts<'d> = BTreeMap<&'d TableName, &'d Draft<'d>>;

impl<'a> Outline<'a> {
    pub(super) fn of_root(root: &'a MemberConfig, drafts: &Drafts, links: &Links) -> Result<Self> {
        if let Some(table) = root.tables().iter().find(|it| !drafts.contains_key(**it)) {
            return Err(Kind::Config.error(format!(
                "there is no table {table} to include; correct the name, give a table of another \
                 schema its `schema`, or give a view a [[table]] of its own"
            )));
        }
        let Some(key) = drafts[&root.table].key.clone() else {
            return Err(Kind::Config.error(format!(
                "its root {} has key = \"all\", so no document would have a lasting key; name \
                 the key's columns",
                root.table
            )));
        };
        let join = Join {
            own: key,
            ..Join::default()
        };
        Self::new(root, join, links)
    }

    fn new(config: &'a MemberConfig, join: Join, links: &Links) -> Result<Self> {
        let within = |member| Self::new(member, Join::find(&config.table, member, links)?, links);
        Ok(Self {
            nested: Result::from_iter(config.nested.iter().map(within))?,
            config,
            join,
        })
    }
}

impl Join {
    fn find(outer: &TableName, member: &MemberConfig, links: &Links) -> Result<Self> {
        let mut joins = BTreeSet::new();
        for link in links {
            let mut add = |is_many, own: &[String], outer: &[String]| {
                let (own, outer) = (own.to_vec(), outer.to_vec());
                joins.insert(Self {
                    is_many,
                    own,
                    outer,
                })
            };
            if (&link.detail, &link.header) == (&member.table, outer) {
                add(true, &link.from, &link.to);
            }
            if (&link.detail, &link.header) == (outer, &member.table) {
                add(false, &link.to, &link.from);
            }
        }
        let is_meant = |join: &&Self| {
            let is_via = |via| BTreeSet::from_iter(via) == BTreeSet::from_iter(join.referring());
            member.via.as_ref().is_none_or(is_via)
                && member.is_many.is_none_or(|it| it == join.is_many)
        };
        match Vec::from_iter(joins.iter().filter(is_meant))[..] {
            [only] => Ok(only.clone()),
            _ => Err(unclear(outer, &member.table, &joins)),
        }
    }

    fn referring(&self) -> &[String] {
        if self.is_many { &self.own } else { &self.outer }
    }
}

fn unclear(outer: &TableName, table: &TableName, joins: &BTreeSet<Join>) -> Error {
    if joins.is_empty() {
        return Kind::Config.error(format!(
            "no foreign key joins {table} and {outer}; write the tables that lead to it before \
             it, as in \"order_lines.products\", or declare the key under `references`"
        ));
    }
    let keys = |join: &Join| {
        let via = Vec::from_iter(join.referring().iter().map(|it| ident(it)));
        let mut others = joins.iter().filter(|other| *other != join);
        if others.any(|other| other.referring() == join.referring()) {
            return format!("via = {via:?}, many = {}", join.is_many);
        }
        format!("via = {via:?}")
    };
    Kind::Config.error(format!(
        "its entry for {table} does not name one reference between it and {outer}; write the \
         entry as {{ table = \"…\", … }}, with {}",
        Vec::from_iter(joins.iter().map(keys)).join(", or ")
    ))
}
