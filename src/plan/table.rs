//! One table, ready to be read and published: its columns, schemas and fingerprint.

use std::sync::Arc;
use std::time::Duration;

use super::TableEntry;
use super::agreement::{Offer, Terms};
use super::catalog::Relation;
use super::column::{Column, DataType};
use super::dialect::Tracker;
use super::document::{Document, Search};
use super::fingerprint::Fingerprint;
use crate::config::{Deletes, Side, TableConfig, TableName};
use crate::delta::merge::Rule;
use crate::delta::reference::Fields;
use crate::error::Error;
use crate::event::ignored::IgnoredWithin;
use crate::event::json::Decoder;
use crate::event::key;
use crate::event::layout::Layout;
use crate::event::row::{Identity, RowBuilder};
use crate::event::wire::RowForm;

/// An Avro schema, with the subject that it is registered under.
#[derive(Debug)]
pub(crate) struct Schema {
    pub(crate) subject: String,
    pub(crate) text: String,
    pub(crate) hash: u64,
    pub(crate) layout: Arc<Layout>,
}

/// How a detail finds its header's partition.
#[derive(Debug)]
pub(crate) struct Route {
    pub(crate) header: TableName,
    /// The positions in the detail's key that hold the header's key.
    pub(crate) key_fields: Vec<usize>,
}

#[derive(Debug)]
pub(crate) struct Table {
    pub(crate) name: TableName,
    /// The name as users write it, and as headers, counts, checkpoints and the mirror have it.
    pub(crate) label: String,
    pub(crate) entry: TableEntry,
    pub(crate) row: RowFormat,
    pub(crate) source: TableSource,
    pub(crate) output: Output,
    pub(crate) related: Related,
    /// How its rows are made, if they are documents.
    pub(crate) document: Option<Box<Document>>,
    /// `None` without a peer.
    pub(super) offer: Option<Arc<Offer>>,
    pub(super) terms: Option<Terms>,
}

/// What a row is made of. For the diff, and for whoever writes or reads its bytes.
#[derive(Debug)]
pub(crate) struct RowFormat {
    pub(crate) columns: Vec<Column>,
    pub(crate) identity: Identity,
    /// The fields whose change alone is no event.
    pub(crate) ignored: Vec<usize>,
    pub(crate) ignored_within: Vec<IgnoredWithin>,
    /// With a peer: the fields that, in the place of a column that has gone, are that column.
    pub(crate) renamable: Vec<usize>,
}

impl RowFormat {
    pub(super) fn new(columns: Vec<Column>, identity: Identity) -> Self {
        Self {
            columns,
            identity,
            ignored: Vec::new(),
            ignored_within: Vec::new(),
            renamable: Vec::new(),
        }
    }

    pub(super) fn key_fields(&self) -> &[usize] {
        match &self.identity {
            Identity::Columns(fields) => fields,
            Identity::WholeRow => &[],
        }
    }
}

/// Where the rows come from. For the methods and the database.
#[derive(Debug)]
pub(crate) struct TableSource {
    /// `None` for a query. Its members are those whose rows this table publishes.
    pub(crate) relation: Option<Relation>,
    /// Some children by inheritance are published by themselves, so a read must leave them out.
    pub(crate) has_children_apart: bool,
    /// The type of the column that the method works with.
    pub(crate) method_type: Option<Arc<DataType>>,
    pub(crate) tracker: Option<Tracker>,
    /// Under `log`: rows can change with no trace in it.
    pub(crate) log_can_be_bypassed: bool,
    /// A unique index covers the key.
    pub(crate) unique: bool,
    /// Rows change only by a write or with the fingerprint, and we may ask which were written.
    pub(crate) plain: bool,
    /// Today's fingerprint, and those from before the table gained its newest partitions. Each
    /// differs whenever published rows may have changed without being written.
    pub(crate) fingerprints: Vec<Fingerprint>,
}

/// Where the events go. For publishing and recovery.
#[derive(Debug)]
pub(crate) struct Output {
    pub(crate) topic: String,
    pub(crate) key: Schema,
    pub(crate) value: Schema,
    pub(crate) rows: RowForm,
    /// The number of partitions of its stream, if it is in one.
    pub(crate) stream: Option<i32>,
    pub(crate) route: Option<Route>,
    /// A row can change its key by moving to another header.
    pub(crate) movable: bool,
}

/// What a table shares with its headers and its details. For deciding when to read.
#[derive(Debug, Default)]
pub(crate) struct Related {
    /// The longest `every` among the related tables.
    pub(crate) every: Option<Duration>,
    /// The same for all tables that are related, directly or not.
    pub(crate) family: usize,
    pub(crate) referenced: bool,
}

impl Table {
    pub(crate) fn settings(&self) -> &TableConfig {
        &self.entry.settings
    }

    pub(crate) fn skips_deletes(&self) -> bool {
        self.settings().deletes == Deletes::Skip
    }

    /// Whether each statement sees the table's latest rows, and keeps writers out meanwhile.
    pub(crate) fn lacks_snapshots(&self) -> bool {
        let storage = self.source.relation.as_ref().map(|it| &it.storage);
        storage.is_some_and(|it| it.engine_without_snapshots.is_some())
    }

    /// The error as one of this table.
    pub(crate) fn at_fault(&self, error: Error) -> Error {
        self.entry.in_table(&self.name, error)
    }

    /// The positions of the key's columns; none for whole rows.
    pub(crate) fn key_fields(&self) -> &[usize] {
        self.row.key_fields()
    }

    /// The fields by which a statement names one row: those of the key, or an outbox's `id` alone.
    pub(crate) fn naming_fields(&self) -> &[usize] {
        if self.entry.needs.is_outbox {
            &[0]
        } else {
            self.key_fields()
        }
    }

    pub(crate) fn key_columns(&self) -> impl Iterator<Item = &Column> {
        self.key_fields()
            .iter()
            .map(|&field| &self.row.columns[field])
    }

    /// Whether a counter may give out its keys on either side of a two-way connector.
    pub(crate) fn has_numbered_key(&self) -> bool {
        self.terms.iter().any(Terms::has_numbered_key)
    }

    /// The table that the database has with these keys: of a document, its root.
    pub(crate) fn stored(&self) -> &Self {
        self.document.as_ref().map_or(self, |it| &it.root.reader)
    }

    /// Whether some index begins with the column.
    pub(crate) fn has_index(&self, column: &str) -> bool {
        let mut attributes = self.source.relation.iter().flat_map(|it| &it.attributes);
        attributes.any(|it| it.name == column && it.indexed)
    }

    /// Whether the table is stored here, and no index begins with the column.
    pub(crate) fn lacks_index(&self, column: &str) -> bool {
        let stored = self.source.relation.iter().filter(|it| it.is_stored());
        let mut attributes = stored.flat_map(|it| &it.attributes);
        attributes.any(|it| it.name == column && !it.indexed)
    }

    /// Whether the server may have to scan a table to find a few of these rows by their keys.
    pub(crate) fn is_searched_by_scan(&self) -> bool {
        match &self.document {
            Some(document) => {
                let mut ends = document.root.all().into_iter().flat_map(|it| it.ends());
                ends.any(|end| end.search != Search::Indexed)
            }
            None => self.key_columns().all(|it| self.lacks_index(&it.name)),
        }
    }

    /// The position of a column by this side's name for it, which its settings have too. Layouts
    /// have the source's names.
    pub(crate) fn field(&self, column: &str) -> Option<usize> {
        self.row.columns.iter().position(|it| it.name == column)
    }

    /// The key's layout or the row's with this side's names, for writing to it.
    pub(crate) fn own_layout(&self, schema: &Schema) -> Layout {
        let names = &self.settings().sync.names;
        let mut layout = Layout::clone(&schema.layout);
        for field in &mut layout.fields {
            field.column = names.own_column(&field.column).to_owned();
        }
        layout
    }

    /// For comparing two versions of a row. It settles no conflict.
    pub(crate) fn comparison(&self) -> Rule<'_> {
        let settings = self.settings();
        let additive = settings.sync.additive.iter();
        Rule {
            layout: &self.output.value.layout,
            ignored: &self.row.ignored,
            modified: settings.modified().and_then(|it| self.field(it)),
            additive: additive.filter_map(|it| self.field(it)).collect(),
            giver: Side::Source,
            conflict: None,
        }
    }

    /// `None` unless all of the columns are published.
    pub(super) fn positions(&self, columns: &[String]) -> Option<Vec<usize>> {
        columns.iter().map(|it| self.field(it)).collect()
    }

    /// `table` is this table's position in the plan.
    pub(super) fn fields(&self, table: usize, positions: Vec<usize>) -> Fields {
        Fields {
            table,
            layout: self.output.value.layout.clone(),
            positions,
        }
    }

    pub(crate) fn row_builder(&self) -> RowBuilder<'_> {
        RowBuilder::new(&self.output.value.layout, &self.row.identity)
    }

    /// A sort key as JSON, for messages.
    pub(crate) fn show_key(&self, sort_key: &[u8]) -> String {
        let Schema { layout, text, .. } = &self.output.key;
        let mut datum = Vec::new();
        let converted = key::to_avro(&mut datum, layout, sort_key);
        let shown = converted.and_then(|()| Decoder::new(text)?.decode(&datum));
        shown.map_or_else(|| hex::encode(sort_key), |json| json.to_string())
    }
}
