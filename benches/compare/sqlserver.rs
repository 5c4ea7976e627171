//! A database of SQL Server's that exists as long as its value does.

use std::cell::RefCell;

use mssql_tds::connection::client_context::ClientContext;
use mssql_tds::connection::tds_client::{ResultSet, TdsClient};
use mssql_tds::connection_provider::tds_connection_provider::TdsConnectionProvider;
use mssql_tds::core::EncryptionSetting;
use percent_encoding::percent_decode_str;
use reqwest::Url;
use tokio::runtime::Runtime;

use crate::Result;
use crate::lab::{unique_name, variable};

const STATISTICS_SECONDS: u32 = 180;

pub struct SqlServer {
    name: String,
    pub url: Url,
    client: RefCell<TdsClient>,
    runtime: Runtime,
}

impl SqlServer {
    /// The connection is encrypted if the connector's is.
    pub fn create() -> Result<Self> {
        let mut url = Url::parse(&variable("STRANDLINE_TEST_SQLSERVER")?)?;
        let source = format!(
            "tcp:{},{}",
            url.host_str().unwrap_or_default(),
            url.port().unwrap_or(1433)
        );
        let mut context = ClientContext::with_data_source(&source);
        context.user_name = url.username().into();
        context.password = percent_decode_str(url.password().unwrap_or_default())
            .decode_utf8()?
            .into();
        let is_plain = url
            .query_pairs()
            .any(|(name, value)| name == "encrypt" && value == "false");
        context.encryption_options.mode = match is_plain {
            true => EncryptionSetting::PreferOff,
            false => EncryptionSetting::Required,
        };
        context.encryption_options.trust_server_certificate = true;
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let client = runtime
            .block_on(TdsConnectionProvider {}.create_client(context, &source, None))?
            .into();
        let name = unique_name();
        url.set_path(&name);
        let database = Self {
            name: name.clone(),
            url,
            client,
            runtime,
        };
        database.stream(&format!("CREATE DATABASE {name}"))?;
        database.stream(&format!(
            "IF (SELECT snapshot_isolation_state FROM sys.databases WHERE name = '{name}') = 0
                 EXEC ('ALTER DATABASE {name} SET ALLOW_SNAPSHOT_ISOLATION ON')"
        ))?;
        database.stream(&format!("USE {name}"))?;
        Ok(database)
    }

    /// Runs a batch, and counts the rows of its first result.
    pub fn stream(&self, sql: &str) -> Result<u64> {
        let mut client = self.client.borrow_mut();
        self.runtime.block_on(async {
            let mut rows = 0;
            client.execute(sql.to_owned(), ()).await?;
            while client.on_rows() && client.next_row().await?.is_some() {
                rows += 1;
            }
            client.close_query().await?;
            Ok(rows)
        })
    }

    /// The columns of `workload::orders`, with values of the same sizes.
    pub fn create_orders(&self, rows: u64) -> Result {
        let digits = "(VALUES (0), (1), (2), (3), (4), (5), (6), (7), (8), (9))";
        self.stream(&format!(
            "SELECT CAST(a.d + 10 * b.d + 100 * c.d AS bigint) AS n INTO thousand FROM {digits} a (d), {digits} b (d), {digits} c (d);
             CREATE TABLE orders (
                 id bigint PRIMARY KEY, buyer_id int NOT NULL, token uniqueidentifier NOT NULL, stage varchar(20) NOT NULL,
                 amount decimal(12, 2) NOT NULL, settled bit NOT NULL, remark varchar(200), due date NOT NULL,
                 placed_at datetime2(6) NOT NULL, updated_at datetime2(6) NOT NULL)"
        ))?;
        for before in (0..rows).step_by(1_000_000) {
            self.stream(&format!(
                "INSERT INTO orders
                 SELECT n, n * 6151 % 120011, NEWID(),
                        CASE n % 4 WHEN 0 THEN 'open' WHEN 1 THEN 'packed' WHEN 2 THEN 'sent' ELSE 'refunded' END,
                        n * 37 % 1500000 * 0.01, CASE WHEN n % 7 < 3 THEN 1 ELSE 0 END,
                        CASE WHEN n % 10 >= 2 THEN 'ring twice at ' + CAST(NEWID() AS varchar(36)) END, placed, placed, placed
                 FROM (SELECT n, DATEADD(second, CAST(3 * n AS int), CAST('2020-09-13' AS datetime2(6))) AS placed
                       FROM (SELECT {before} + 1 + 1000 * a.n + b.n AS n FROM thousand a, thousand b) numbers
                       WHERE n <= {rows}) seeds
                 ORDER BY n"
            ))?;
        }
        // A server may count a table's rows in the background.
        for _ in 0..STATISTICS_SECONDS {
            if self.stream(
                "SELECT 1 FROM sys.partitions WHERE object_id = OBJECT_ID('orders') AND [rows] > 0",
            )? > 0
            {
                return Ok(());
            }
            std::thread::sleep(std::time::Duration::from_secs(1));
        }
        Err("the server has no statistics of the orders".into())
    }
}

impl Drop for SqlServer {
    fn drop(&mut self) {
        if let Err(error) = self
            .stream("USE master")
            .and_then(|_| self.stream(&format!("DROP DATABASE {}", self.name)))
        {
            eprintln!(
                "warning: the database {} is left behind: {error}",
                self.name
            );
        }
    }
}
