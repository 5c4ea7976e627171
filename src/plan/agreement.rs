//! The one form in which both sides of a two-way connector publish a table. Pure.
//!
//! Invariant: a side's [`Offer`] depends on that side alone, and the form on the two offers alone.
//! So plans that were made from each other's current offers give equal rows equal images, which one
//! mirror can stand for. The form has the columns that both have, in the source's names and order.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use super::Plan;
use super::column::{AvroType, DataType};
use super::common_type::CommonType;
use crate::config::{Config, Side};

/// What the sides offered when they were last compared. It is empty without a peer.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Agreement {
    /// The source's offers and the peer's, by label.
    offers: [BTreeMap<String, Arc<Offer>>; 2],
}

/// A table as its side would publish it alone, under the source's names.
#[derive(Debug, PartialEq)]
pub(crate) struct Offer {
    pub(super) key: Vec<String>,
    /// A counter gives out the keys, or may do so.
    pub(super) has_numbered_key: bool,
    pub(super) columns: Vec<OfferedColumn>,
}

#[derive(Debug, PartialEq)]
pub(super) struct OfferedColumn {
    pub(super) name: String,
    pub(super) data_type: Arc<DataType>,
    pub(super) published: AvroType,
    pub(super) default: Option<String>,
    pub(super) may_be_replacement: bool,
}

impl Agreement {
    /// The one under which this configuration is planned.
    pub(crate) fn of(config: &Config) -> Arc<Self> {
        static NONE: LazyLock<Arc<Agreement>> = LazyLock::new(Arc::default);
        let given = config.agreement.clone().and_then(|it| it.0.downcast().ok());
        given.unwrap_or_else(|| NONE.clone())
    }

    /// Takes the source's plan and the peer's, whatever agreement they were made under.
    pub(crate) fn between(plans: [&Plan; 2]) -> Self {
        let offers = plans.map(|plan| {
            let offers = plan.tables.iter().map(|it| (&it.label, it.offer.clone()));
            let offers = offers.filter_map(|(label, offer)| Some((label.clone(), offer?)));
            offers.collect()
        });
        Self { offers }
    }

    /// Whether the other side was planned with this offer in mind.
    pub(super) fn knows(&self, side: Side, label: &str, offer: &Arc<Offer>) -> bool {
        self.offers[side as usize].get(label) == Some(offer)
    }

    /// `None` if the other side offers no such table.
    pub(super) fn terms(&self, side: Side, label: &str, own: &Arc<Offer>) -> Option<Terms> {
        let other = self.offers[side.other() as usize].get(label)?;
        let (source, peer) = match side {
            Side::Source => (own.clone(), other.clone()),
            Side::Peer => (other.clone(), own.clone()),
        };
        Some(Terms { source, peer })
    }
}

impl Offer {
    fn place(&self, column: &str) -> Option<usize> {
        self.columns.iter().position(|it| it.name == column)
    }

    fn column(&self, name: &str) -> Option<&OfferedColumn> {
        self.columns.get(self.place(name)?)
    }
}

/// Both sides' offers of one table. Columns go by the source's names.
#[derive(Debug, Clone)]
pub(super) struct Terms {
    source: Arc<Offer>,
    peer: Arc<Offer>,
}

impl Terms {
    fn offer(&self, side: Side) -> &Offer {
        match side {
            Side::Source => &self.source,
            Side::Peer => &self.peer,
        }
    }

    pub(super) fn has_numbered_key(&self) -> bool {
        self.source.has_numbered_key || self.peer.has_numbered_key
    }

    pub(super) fn is_shared(&self, column: &str) -> bool {
        self.source.place(column).is_some() && self.peer.place(column).is_some()
    }

    /// The columns that only one side has, each with that side.
    pub(super) fn lone_columns(&self) -> impl Iterator<Item = (&str, Side)> {
        let of = |side| {
            self.offer(side)
                .columns
                .iter()
                .map(move |it| (&*it.name, side))
        };
        let all = Side::BOTH.into_iter().flat_map(of);
        all.filter(|(column, _)| !self.is_shared(column))
    }

    pub(super) fn default_on(&self, side: Side, column: &str) -> Option<&str> {
        self.offer(side).column(column)?.default.as_deref()
    }

    /// Whether neither side can have added the column in place of one that it dropped.
    pub(super) fn is_no_replacement(&self, column: &str) -> bool {
        let mut columns = Side::BOTH.iter().map(|it| self.offer(*it).column(column));
        columns.all(|column| column.is_some_and(|it| !it.may_be_replacement))
    }

    /// Sorts the columns of a row.
    pub(super) fn place(&self, column: &str) -> usize {
        self.source.place(column).unwrap_or(usize::MAX)
    }

    /// Sorts the columns of a key.
    pub(super) fn place_in_key(&self, column: &str) -> Option<usize> {
        self.source.key.iter().position(|it| it == column)
    }

    /// `None` where each side keeps its own type, be they alike or not.
    pub(super) fn common_type(&self, column: &str) -> Option<CommonType> {
        CommonType::of(self.source.column(column)?, self.peer.column(column)?)
    }
}
