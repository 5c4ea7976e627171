//! What planning asks of a kind of database. Every answer is pure.

use super::Table;
use super::catalog::{Catalog, Relation};
use super::column::{AvroType, Conversion, DataType};
use crate::config::{TableName, Types};
use crate::error::Result;
use crate::event::source_block::SourceBlock;

pub(crate) trait Dialect: std::fmt::Debug + Sync {
    /// The database's name in messages, such as `PostgreSQL`.
    fn product(&self) -> &'static str;
    /// Whether the table is the database's own, or ours, so that no pattern selects it.
    fn is_internal(&self, table: &TableName) -> bool;
    /// Every type has an Avro type. What has no Avro counterpart is published in its text form.
    fn avro_type(&self, data_type: &DataType, conversion: &Conversion) -> AvroType;
    fn source_block(&self, _types: Types) -> SourceBlock {
        SourceBlock::Usual
    }
    /// Refuses a read of these relations if its locks could make the application fail.
    fn check_locks(&self, catalog: &Catalog, relations: &[&Relation]) -> Result<()>;
    /// Refuses a table that this database would not let us read truly.
    fn check(&self, _table: &Table, _catalog: &Catalog) -> Result<()> {
        Ok(())
    }
    /// The state of a table's triggers.
    fn tracker(&self, connector: &str, table: &Table, catalog: &Catalog) -> Tracker;
    /// Whether the table's rows can change with no trace in the log, as by a foreign key's action.
    fn log_can_be_bypassed(&self, _table: &Table, _catalog: &Catalog) -> bool {
        true
    }
    /// What keeps the log from serving these tables, where the catalog shows that.
    fn log_warnings(&self, _tables: &[&Table], _catalog: &Catalog) -> Vec<String> {
        Vec::new()
    }
    /// How the table's published values may differ from what the application reads.
    fn caveat(&self, _table: &Table, _catalog: &Catalog) -> Option<String> {
        None
    }
    /// The statement that a message asks an administrator to run.
    fn statement(&self, remedy: Remedy) -> String;
}

impl PartialEq for dyn Dialect {
    fn eq(&self, other: &Self) -> bool {
        self.product() == other.product()
    }
}

#[derive(Debug)]
pub(crate) struct Tracker {
    /// Where the triggers record keys.
    pub(crate) table: TableName,
    /// The trigger function, whose name also marks this table's rows in the tracker.
    pub(crate) function: String,
    /// We may read and delete the tracker's rows.
    pub(crate) usable: bool,
    /// The table has all its triggers.
    pub(crate) triggered: bool,
    /// Rows can change without firing them, as by a foreign key's action.
    pub(crate) can_be_bypassed: bool,
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Remedy<'a> {
    Grant {
        privilege: Privilege<'a>,
        table: &'a TableName,
        role: &'a str,
    },
    BypassRowSecurity {
        role: &'a str,
    },
    AddUniqueIndex {
        table: &'a Table,
    },
    GiveSnapshots {
        table: &'a TableName,
    },
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Privilege<'a> {
    UseSchema,
    Select,
    SelectColumn(&'a str),
    UpdateColumn(&'a str),
    Delete,
}
