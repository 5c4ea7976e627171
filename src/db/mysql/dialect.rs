//! What planning asks of MySQL and MariaDB. Pure.

use super::catalog::Native;
use super::quote::{account, identifier, qualified};
use super::tracker;
use super::values::mapping::Mapping;
use super::values::types::MyType;
use super::write::{JOURNAL, POSITIONS};
use crate::config::{TableName, Types};
use crate::db::rowwise::SqlType;
use crate::db::rowwise::syntax::{add_unique_key, grant};
use crate::error::Result;
use crate::event::source_block::SourceBlock;
use crate::plan::Table;
use crate::plan::catalog::{Catalog, Relation};
use crate::plan::column::{AvroType, Conversion, DataType};
use crate::plan::dialect::{Dialect, Privilege, Remedy, Tracker};

#[derive(Debug)]
pub(super) struct MySqlDialect {
    pub(super) product: &'static str,
    /// Debezium's name for its connector.
    pub(super) kind: &'static str,
    block: SourceBlock,
}

pub(super) static MYSQL: MySqlDialect = MySqlDialect {
    product: "MySQL",
    kind: "mysql",
    block: SourceBlock::MySql,
};
pub(super) static MARIADB: MySqlDialect = MySqlDialect {
    product: "MariaDB",
    kind: "mariadb",
    block: SourceBlock::MariaDb,
};

impl Dialect for MySqlDialect {
    fn product(&self) -> &'static str {
        self.product
    }

    fn is_internal(&self, TableName { schema, table }: &TableName) -> bool {
        let is_the_servers =
            ["information_schema", "mysql", "performance_schema", "sys"].contains(&schema.as_str());
        is_the_servers || table == POSITIONS || table == JOURNAL || tracker::is_ours(table)
    }

    fn avro_type(&self, data_type: &DataType, conversion: &Conversion) -> AvroType {
        let my_type = MyType::of(data_type);
        Mapping::new(&my_type, conversion).avro_type(&my_type)
    }

    fn source_block(&self, types: Types) -> SourceBlock {
        if types == Types::Debezium {
            self.block
        } else {
            SourceBlock::Usual
        }
    }

    /// The server has room for any number.
    fn check_locks(&self, _: &Catalog, _: &[&Relation]) -> Result<()> {
        Ok(())
    }

    fn tracker(&self, connector: &str, table: &Table, catalog: &Catalog) -> Tracker {
        tracker::state(connector, table, catalog)
    }

    /// The log's reader names what cascades. Only `sql_log_bin = 0` gets past it, on purpose.
    fn log_can_be_bypassed(&self, _: &Table, _: &Catalog) -> bool {
        false
    }

    fn caveat(&self, table: &Table, catalog: &Catalog) -> Option<String> {
        let needs = &table.entry.needs;
        if needs.write_counts {
            return Some(
                "the server counts no writes for each table, so `skip_quiet` has no effect; \
                 remove it"
                    .to_owned(),
            );
        }
        if tracker::is_of_version_1(table) {
            let cause = "its tracker triggers are from an earlier release, and fail the \
                         application's writes if they fail";
            return Some(format!("{cause}; run `strandline tracker install`"));
        }
        if needs.tracker {
            let header = Native::of(catalog)
                .unpublished_headers
                .remove(&table.name)?;
            return Some(format!(
                "what cascades from {header} fires no trigger, and waits for a sweep; \
                 publish that table too"
            ));
        }
        needs.flag()?;
        let mut stamps = Native::of(catalog).moving_stamps;
        let column = stamps.remove(&table.name)?.pop()?;
        let privilege = Privilege::UpdateColumn(&column);
        let grant = grant::<MyType>(privilege, &table.name, &account(&catalog.role));
        Some(format!(
            "setting its flag moves the stamp in {}; to hold that still, run {grant}",
            identifier(&column)
        ))
    }

    fn statement(&self, remedy: Remedy) -> String {
        match remedy {
            Remedy::Grant {
                privilege,
                table,
                role,
            } => grant::<MyType>(privilege, table, &account(role)),
            // No table here has row-level security.
            Remedy::BypassRowSecurity { role } => format!("SHOW GRANTS FOR {}", account(role)),
            Remedy::GiveSnapshots { table } => {
                format!("ALTER TABLE {} ENGINE = InnoDB", qualified(table))
            }
            Remedy::AddUniqueIndex { table } => add_unique_key::<MyType>(table),
        }
    }
}
