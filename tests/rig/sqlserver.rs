//! The rig on SQL Server: a blocking client that gives text and integers, so other values must be cast.

use std::sync::LazyLock;
use std::thread;
use std::time::Duration;

use mssql_tds::connection::bulk_copy::{BulkCopy, BulkLoadRow};
use mssql_tds::connection::client_context::ClientContext;
use mssql_tds::connection::tds_client::{ResultSet, TdsClient};
use mssql_tds::connection_provider::tds_connection_provider::TdsConnectionProvider;
use mssql_tds::core::{EncryptionSetting, TdsResult};
use mssql_tds::datatypes::column_values::ColumnValues;
use mssql_tds::error::Error;
use mssql_tds::message::bulk_load::StreamingBulkLoadWriter;
use percent_encoding::percent_decode_str;
use regex_lite::Regex;
use reqwest::Url;
use tokio::runtime::Runtime;

use super::database::{Failure, Rows};
use super::{Database, PATIENCE, Rig};

/// Each with its detail, its columns, its header and theirs.
pub(super) const FOREIGN_KEYS: &str = "
    SELECT OBJECT_NAME(parent_object_id), STRING_AGG(COL_NAME(parent_object_id, parent_column_id), ','),
           OBJECT_NAME(referenced_object_id), STRING_AGG(COL_NAME(referenced_object_id, referenced_column_id), ',')
    FROM sys.foreign_key_columns GROUP BY constraint_object_id, parent_object_id, referenced_object_id";

/// The administrator's way into a database.
pub fn url(database: &str) -> Url {
    let url = std::env::var("STRANDLINE_TEST_SQLSERVER");
    let mut url: Url = url
        .expect("STRANDLINE_TEST_SQLSERVER is not set; run `make test-sqlserver`")
        .parse()
        .unwrap();
    url.set_path(database);
    url
}

pub use super::series;

pub(super) fn as_text(columns: &[String]) -> String {
    Vec::from_iter(
        columns
            .iter()
            .map(|name| format!("CAST([{}] AS nvarchar(max))", name.replace(']', "]]"))),
    )
    .join(", ")
}

fn administer(database: &str, statements: &[&str], name: &str) -> Result<(), String> {
    let mut client = Client::connect(database).ok_or("the server does not answer")?;
    statements.iter().try_for_each(|sql| {
        client
            .rows(&sql.replace("{name}", name))
            .map(drop)
            .map_err(|it| it.message)
    })
}

/// Babelfish fails statements on roles that run side by side.
static ONE_AT_A_TIME: std::sync::Mutex<()> = std::sync::Mutex::new(());

pub(super) fn create_database(name: &str) {
    let _turn = ONE_AT_A_TIME.lock();
    let on_the_server = [
        "CREATE DATABASE {name}",
        "IF (SELECT snapshot_isolation_state FROM sys.databases WHERE name = '{name}') = 0
             EXEC ('ALTER DATABASE {name} SET ALLOW_SNAPSHOT_ISOLATION ON')",
        "CREATE LOGIN {name} WITH PASSWORD = '{name}', CHECK_POLICY = OFF",
    ];
    administer("master", &on_the_server, name).unwrap();
    let in_the_database = [
        "CREATE USER {name} FOR LOGIN {name}",
        "GRANT SELECT ON SCHEMA::dbo TO {name}",
        // It shows a trigger only to those who may run it.
        "IF @@VERSION LIKE 'Babelfish%' EXEC ('GRANT EXECUTE ON SCHEMA::dbo TO {name}')",
        "IF OBJECT_ID('sys.security_predicates') IS NOT NULL EXEC ('GRANT VIEW DEFINITION TO {name}')",
    ];
    administer(name, &in_the_database, name).unwrap();
}

pub(super) fn drop_database(name: &str) -> Result<(), String> {
    let drop = || {
        let _turn = ONE_AT_A_TIME.lock();
        administer(
            "master",
            &["DROP DATABASE {name}", "DROP LOGIN {name}"],
            name,
        )
    };
    // The server takes a moment to notice that a connection has closed.
    drop().or_else(|_| {
        thread::sleep(Duration::from_secs(1));
        drop()
    })
}

pub struct Client {
    client: TdsClient,
    runtime: Runtime,
}

impl Client {
    pub(super) fn connect(database: &str) -> Option<Self> {
        let url = url(database);
        let source = format!("tcp:{},{}", url.host_str()?, url.port().unwrap_or(1433));
        let mut context = ClientContext::with_data_source(&source);
        context.user_name = url.username().into();
        context.password = percent_decode_str(url.password()?)
            .decode_utf8_lossy()
            .into();
        context.database = database.into();
        context.encryption_options.mode = EncryptionSetting::PreferOff;
        context.encryption_options.trust_server_certificate = true;
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .unwrap();
        let client = runtime
            .block_on(Box::pin(
                TdsConnectionProvider {}.create_client(context, &source, None),
            ))
            .ok()?;
        let mut client = Self { client, runtime };
        // Plain reads take locks here, so a test that reads beside its own open transaction would wait for ever.
        client
            .run(&Database::SqlServer.lock_timeout(PATIENCE.as_secs()))
            .ok()?;
        Some(client)
    }

    /// The rows of the last result. A count of written rows is no result.
    fn run(&mut self, sql: &str) -> TdsResult<Rows> {
        self.runtime.block_on(Box::pin(async {
            let mut rows = Vec::new();
            self.client.execute(sql.to_owned(), ()).await?;
            while self.client.on_rows() || self.client.advance_to_rows().await? {
                rows.clear();
                while let Some(row) = self.client.next_row().await? {
                    rows.push(row.iter().map(text).collect());
                }
                if !self.client.advance_to_rows().await? {
                    break;
                }
            }
            self.client.close_query().await.map(|()| rows)
        }))
    }

    /// `GO` on a line of its own ends a batch.
    pub(super) fn rows(&mut self, sql: &str) -> Result<Rows, Failure> {
        let outcome = batches(sql).try_fold(Vec::new(), |_, batch| self.run(batch));
        outcome.map_err(|error| {
            let state = match &error {
                Error::SqlServerError { diagnostics } => match diagnostics.errors[0].number {
                    515 | 547 | 2601 | 2627 => "23000",
                    1205 | 1222 => "40001",
                    _ => "42000",
                },
                _ => "",
            };
            Failure {
                state: state.into(),
                message: error.to_string(),
            }
        })
    }

    /// What an application is told that each statement of a batch has written.
    fn counts(&mut self, sql: &str) -> Vec<u64> {
        use mssql_tds::connection::tds_client::StatementResult::{End, NoRows};
        self.runtime.block_on(Box::pin(async {
            let mut counts = Vec::new();
            let mut result = self.client.execute(sql.to_owned(), ()).await.unwrap();
            while !matches!(result, End) {
                counts.extend(if let NoRows { rows_affected } = result {
                    rows_affected
                } else {
                    None
                });
                result = self.client.advance().await.unwrap();
            }
            counts
        }))
    }
}

fn batches(sql: &str) -> impl Iterator<Item = &str> {
    static GO: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?m)^\s*GO\s*$").unwrap());
    GO.split(sql).filter(|batch| !batch.trim().is_empty())
}

fn text(value: &ColumnValues) -> Option<String> {
    Some(match value {
        ColumnValues::Null => return None,
        ColumnValues::String(text) => text.to_utf8_string(),
        ColumnValues::Bit(truth) => u8::from(*truth).to_string(),
        ColumnValues::Int(number) => number.to_string(),
        ColumnValues::BigInt(number) => number.to_string(),
        ColumnValues::Bytes(bytes) => hex::encode(bytes),
        other => format!("{other:?}"),
    })
}

struct Number(i32);

#[async_trait::async_trait]
impl BulkLoadRow for Number {
    async fn write_to_packet(
        &self,
        writer: &mut StreamingBulkLoadWriter<'_>,
        column: &mut usize,
    ) -> TdsResult<()> {
        *column += 1;
        writer
            .write_column_value(0, &ColumnValues::Int(self.0))
            .await
    }
}

impl Rig {
    /// Into a table of one `int`, as `bcp` does it.
    pub fn bulk_load(&self, table: &str, numbers: std::ops::Range<i32>) {
        let Client {
            mut client,
            runtime,
            ..
        } = Client::connect(&self.name).unwrap();
        runtime
            .block_on(Box::pin(
                BulkCopy::new(&mut client, table).write_to_server_zerocopy(numbers.map(Number)),
            ))
            .unwrap();
    }

    pub fn is_babelfish(&self) -> bool {
        self.is_sqlserver() && self.value("SELECT @@VERSION").starts_with("Babelfish")
    }

    /// Babelfish has no chains of ownership, so there a trigger needs the permissions of whoever fires it.
    pub fn let_reader_fire_triggers(&self) {
        if self.is_babelfish() {
            let trackers =
                self.column("SELECT name FROM sys.tables WHERE name LIKE 'strandline%tracker'");
            trackers
                .iter()
                .for_each(|table| self.execute(&format!("GRANT INSERT ON {table} TO {{name}}")));
        }
    }

    pub fn rows_affected(&self, sql: &str) -> Vec<u64> {
        Client::connect(&self.name).unwrap().counts(sql)
    }

    /// Every row as the driver has it.
    pub fn sqlserver_dump(&self, table: &str) -> Vec<String> {
        let line = |row: Vec<Option<String>>| {
            Vec::from_iter(row.into_iter().map(|it| it.unwrap_or("∅".into()))).join("|")
        };
        let mut lines: Vec<_> = self
            .rows(&format!("SELECT * FROM {table}"))
            .into_iter()
            .map(line)
            .collect();
        lines.sort();
        lines
    }
}
