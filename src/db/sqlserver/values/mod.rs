//! SQL Server's types, and their values on the way to Avro and to SQL. Pure.

mod codec;
pub(super) mod mapping;
pub(super) mod moment;
pub(super) mod original;
pub(super) mod spelling;
pub(super) mod types;

pub(super) use mssql_tds::datatypes::column_values::ColumnValues as Value;
