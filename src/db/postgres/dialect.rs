//! What planning asks of PostgreSQL. Pure.

use super::catalog::Native;
use super::values::keys;
use super::values::types::{Mapping, PgType};
use super::{PRODUCT, locks, tracker, views};
use crate::config::{TableName, ident};
use crate::db::sql::list;
use crate::error::Result;
use crate::plan::Table;
use crate::plan::catalog::{Catalog, Relation};
use crate::plan::column::{AvroType, Conversion, DataType};
use crate::plan::dialect::{Dialect, Privilege, Remedy, Tracker};

#[derive(Debug)]
pub(super) struct PostgresDialect;

impl Dialect for PostgresDialect {
    fn product(&self) -> &'static str {
        PRODUCT
    }

    fn is_internal(&self, table: &TableName) -> bool {
        table.schema.starts_with("pg_")
            || ["information_schema", tracker::SCHEMA].contains(&table.schema.as_str())
    }

    fn avro_type(&self, data_type: &DataType, conversion: &Conversion) -> AvroType {
        let pg_type = PgType::of(data_type);
        let Mapping { codec, avro, .. } = Mapping::new(&pg_type, conversion);
        AvroType {
            schema: avro,
            loss: keys::loss(&codec, &pg_type),
            counterpart: None,
        }
    }

    fn check_locks(&self, catalog: &Catalog, relations: &[&Relation]) -> Result<()> {
        locks::check(catalog, relations)
    }

    fn tracker(&self, connector: &str, table: &Table, catalog: &Catalog) -> Tracker {
        tracker::state(connector, table, catalog)
    }

    /// Cascades are logged, and whatever writes no row changes the fingerprint.
    fn log_can_be_bypassed(&self, _: &Table, _: &Catalog) -> bool {
        false
    }

    fn log_warnings(&self, tables: &[&Table], catalog: &Catalog) -> Vec<String> {
        let survey = catalog.native.read().and_then(|native: Native| native.log);
        survey.map(|it| it.warnings(tables)).unwrap_or_default()
    }

    fn check(&self, table: &Table, catalog: &Catalog) -> Result<()> {
        views::check_zone(table, &catalog.zone)
    }

    /// The configuration writes names as PostgreSQL does, so they stand as they are shown.
    fn statement(&self, remedy: Remedy) -> String {
        match remedy {
            Remedy::Grant {
                privilege,
                table,
                role,
            } => {
                let granted = match privilege {
                    Privilege::UseSchema => format!("USAGE ON SCHEMA {}", ident(&table.schema)),
                    Privilege::Select => format!("SELECT ON {table}"),
                    Privilege::SelectColumn(column) => {
                        format!("SELECT ({}) ON {table}", ident(column))
                    }
                    Privilege::UpdateColumn(column) => {
                        format!("UPDATE ({}) ON {table}", ident(column))
                    }
                    Privilege::Delete => format!("DELETE ON {table}"),
                };
                format!("GRANT {granted} TO {}", ident(role))
            }
            Remedy::BypassRowSecurity { role } => format!("ALTER ROLE {} BYPASSRLS", ident(role)),
            Remedy::GiveSnapshots { table } => {
                format!("ALTER TABLE {table} SET ACCESS METHOD heap")
            }
            Remedy::AddUniqueIndex { table } => {
                let key = list(table.key_columns().map(|column| ident(&column.name)));
                format!("CREATE UNIQUE INDEX ON {} ({key})", table.name)
            }
        }
    }
}
