//! What planning asks of SQL Server. Pure.

use super::catalog::Native;
use super::quote::{identifier, qualified};
use super::values::mapping::Mapping;
use super::values::types::{Family, MsType};
use super::write::POSITIONS;
use super::{PRODUCT, tracker};
use crate::config::{TableName, Types, ident};
use crate::db::rowwise::tracker::is_tracker;
use crate::db::rowwise::{SqlType, list};
use crate::error::Result;
use crate::event::source_block::SourceBlock;
use crate::plan::Table;
use crate::plan::catalog::{Catalog, Relation};
use crate::plan::column::{AvroType, Conversion, DataType};
use crate::plan::dialect::{Dialect, Privilege, Remedy, Tracker};

#[derive(Debug)]
pub(super) struct SqlServerDialect;

pub(super) static DIALECT: SqlServerDialect = SqlServerDialect;

impl Dialect for SqlServerDialect {
    fn product(&self) -> &'static str {
        PRODUCT
    }

    fn is_internal(&self, TableName { schema, table }: &TableName) -> bool {
        schema == "sys" || table == "sysdiagrams" || table == POSITIONS || is_tracker(table)
    }

    fn avro_type(&self, data_type: &DataType, conversion: &Conversion) -> AvroType {
        let ms_type = MsType::of(data_type);
        Mapping::new(&ms_type, conversion).avro_type(&ms_type)
    }

    fn source_block(&self, types: Types) -> SourceBlock {
        if types == Types::Debezium { SourceBlock::SqlServer } else { SourceBlock::Usual }
    }

    /// A read holds no lock beyond its statement.
    fn check_locks(&self, _: &Catalog, _: &[&Relation]) -> Result<()> {
        Ok(())
    }

    fn tracker(&self, connector: &str, table: &Table, catalog: &Catalog) -> Tracker {
        tracker::state(connector, table, catalog)
    }

    fn caveat(&self, table: &Table, catalog: &Catalog) -> Option<String> {
        let needs = &table.entry.needs;
        let masked = Native::of(catalog).masked.remove(&table.name).unwrap_or_default();
        let published = || table.row.columns.iter();
        if let Some(column) = published().find(|column| masked.contains(&column.name)) {
            let (column, user) = (ident(&column.name), identifier(&catalog.role));
            return Some(format!(
                "the server masks column {column}, and it is published so; exclude it, or run GRANT UNMASK TO {user}"
            ));
        }
        if needs.write_counts {
            return Some(
                "the server counts no writes for plain users, so `skip_quiet` has no effect; remove it".to_owned(),
            );
        }
        if needs.flag().is_none() {
            return (needs.never_sweeps && (needs.tracker || needs.column.is_some())).then(|| {
                "with sweep = \"never\", nothing finds what a bulk load or a long transaction hides from its method"
                    .to_owned()
            });
        }
        let version = published().find(|column| MsType::of(&column.data_type).family == Family::Version)?;
        Some(format!(
            "setting its flag moves {}, which the next sweep publishes; exclude that column",
            ident(&version.name)
        ))
    }

    fn statement(&self, remedy: Remedy) -> String {
        match remedy {
            Remedy::Grant { privilege, table, role } => {
                let (granted, column) = match privilege {
                    Privilege::UseSchema | Privilege::Select => ("SELECT", None),
                    Privilege::SelectColumn(column) => ("SELECT", Some(column)),
                    Privilege::UpdateColumn(column) => ("UPDATE", Some(column)),
                    Privilege::Delete => ("DELETE", None),
                };
                let column = column.map(|column| format!(" ({})", identifier(column))).unwrap_or_default();
                format!("GRANT {granted}{column} ON {} TO {}", qualified(table), identifier(role))
            }
            // Nobody is exempt from a policy.
            Remedy::BypassRowSecurity { .. } => "ALTER SECURITY POLICY <its policy> WITH (STATE = OFF)".to_owned(),
            Remedy::GiveSnapshots { .. } => "ALTER DATABASE CURRENT SET ALLOW_SNAPSHOT_ISOLATION ON".to_owned(),
            Remedy::AddUniqueIndex { table } => {
                let key = list(table.key_columns().map(|column| identifier(&column.name)));
                format!("ALTER TABLE {} ADD UNIQUE ({key})", qualified(&table.name))
            }
        }
    }
}
