//! What planning asks of SQL Server. Pure.

use super::catalog::Native;
use super::quote::identifier;
use super::values::mapping::Mapping;
use super::values::types::{Family, MsType};
use super::write::POSITIONS;
use super::{PRODUCT, tracker};
use crate::config::{TableName, Types, ident};
use crate::db::rowwise::SqlType;
use crate::db::rowwise::syntax::{add_unique_key, grant};
use crate::db::rowwise::tracker::is_tracker;
use crate::error::{Kind, Result};
use crate::event::source_block::SourceBlock;
use crate::plan::Table;
use crate::plan::catalog::{Catalog, Relation};
use crate::plan::column::{AvroType, Conversion, DataType};
use crate::plan::dialect::{Dialect, Remedy, Tracker};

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
        if types == Types::Debezium {
            SourceBlock::SqlServer
        } else {
            SourceBlock::Usual
        }
    }

    /// A read holds no lock beyond its statement.
    fn check_locks(&self, _: &Catalog, _: &[&Relation]) -> Result<()> {
        Ok(())
    }

    fn check(&self, table: &Table, catalog: &Catalog) -> Result<()> {
        let native = Native::of(catalog);
        let needs = &table.entry.needs;
        if native.memory_optimized.contains(&table.name) {
            return Err(Kind::Config.error(
                "it is memory-optimized, and the server lets no snapshot of other tables read \
                 it; leave it out",
            ));
        }
        let published = || table.row.columns.iter().map(|column| &column.name);
        let read = || published().chain(needs.column.iter().map(|column| &column.name));
        let is_read = |name: &str| read().any(|column| column == name);
        let hidden = native.hidden.get(&table.name);
        if let Some(refusal) = hidden.and_then(|hidden| hidden.refusal(is_read, &catalog.role)) {
            return Err(Kind::Fatal.error(refusal));
        }
        if needs.tracker || needs.is_outbox {
            check_key_can_be_named(table)?;
        }
        Ok(())
    }

    fn tracker(&self, connector: &str, table: &Table, catalog: &Catalog) -> Tracker {
        tracker::state(connector, table, catalog)
    }

    fn caveat(&self, table: &Table, catalog: &Catalog) -> Option<String> {
        let needs = &table.entry.needs;
        if needs.tracker && Native::of(catalog).brittle_triggers.contains(&table.name) {
            return Some(
                "its trigger is an earlier release's, and would fail the application's writes \
                 if a key column were renamed; run `strandline tracker install`"
                    .to_owned(),
            );
        }
        if needs.write_counts {
            return Some(
                "the server counts no writes for plain users, so `skip_quiet` has no effect; \
                 remove it"
                    .to_owned(),
            );
        }
        if needs.flag().is_none() {
            return (needs.never_sweeps && (needs.tracker || needs.column.is_some())).then(|| {
                "with sweep = \"never\", nothing may find what a bulk load or a long \
                 transaction hides from its method"
                    .to_owned()
            });
        }
        let mut columns = table.row.columns.iter();
        let version =
            columns.find(|column| MsType::of(&column.data_type).family == Family::Version)?;
        Some(format!(
            "setting its flag moves {}, which the next sweep publishes; exclude that column",
            ident(&version.name)
        ))
    }

    fn statement(&self, remedy: Remedy) -> String {
        match remedy {
            Remedy::Grant {
                privilege,
                table,
                role,
            } => grant::<MsType>(privilege, table, &identifier(role)),
            // Nobody is exempt from a policy.
            Remedy::BypassRowSecurity { .. } => {
                "ALTER SECURITY POLICY <its policy> WITH (STATE = OFF)".to_owned()
            }
            Remedy::GiveSnapshots { .. } => {
                "ALTER DATABASE CURRENT SET ALLOW_SNAPSHOT_ISOLATION ON".to_owned()
            }
            Remedy::AddUniqueIndex { table } => add_unique_key::<MsType>(table),
        }
    }
}

/// The tracker and an outbox's tokens keep a key as text, which loses a `sql_variant`'s type.
fn check_key_can_be_named(table: &Table) -> Result<()> {
    let fields = table.naming_fields().iter();
    let mut columns = fields.map(|&field| &table.row.columns[field]);
    let variant = columns.find(|it| MsType::of(&it.data_type).family == Family::Variant);
    let Some(column) = variant else { return Ok(()) };
    Err(Kind::Config.error(format!(
        "column {} is a sql_variant, by which its method cannot find a row; give it one type, \
         or use another method",
        ident(&column.name)
    )))
}
