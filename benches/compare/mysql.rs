//! A database of MariaDB's or MySQL's that exists as long as its value does.

use std::cell::RefCell;
use std::path::Path;

use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Opts, OptsBuilder, WhiteListFsHandler};
use reqwest::Url;
use tokio::runtime::Runtime;

use crate::Result;
use crate::lab::{unique_name, variable};

pub struct MySql {
    pub name: String,
    pub url: Url,
    connection: Connection,
}

pub struct Connection {
    inner: RefCell<Conn>,
    runtime: Runtime,
}

impl Connection {
    pub fn open(url: &Url) -> Result<Self> {
        Self::with(options(url)?)
    }

    fn with(options: OptsBuilder) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let inner = runtime.block_on(Conn::new(options))?;
        Ok(Self {
            inner: inner.into(),
            runtime,
        })
    }

    /// Returns how many rows the last statement wrote.
    pub fn write(&self, sql: &str) -> Result<u64> {
        let mut connection = self.inner.borrow_mut();
        self.runtime.block_on(connection.query_drop(sql))?;
        Ok(connection.affected_rows())
    }
}

fn options(url: &Url) -> Result<OptsBuilder> {
    let options = Opts::from_url(&url.as_str().replacen("mariadb:", "mysql:", 1))?;
    Ok(OptsBuilder::from_opts(options).prefer_socket(false))
}

impl MySql {
    pub fn create() -> Result<Self> {
        let mut url = Url::parse(&variable("STRANDLINE_TEST_MYSQL")?)?;
        let connection = Connection::open(&url)?;
        let name = unique_name();
        url.set_path(&name);
        let database = Self {
            name,
            url,
            connection,
        };
        database.write(&format!(
            "CREATE DATABASE {0} CHARACTER SET utf8mb4; USE {0}; SET time_zone = '+00:00'",
            database.name
        ))?;
        Ok(database)
    }

    pub fn write(&self, sql: &str) -> Result<u64> {
        self.connection.write(sql)
    }

    pub fn number(&self, query: &str) -> Result<u32> {
        let mut connection = self.connection.inner.borrow_mut();
        let number = self
            .connection
            .runtime
            .block_on(connection.query_first(query))?;
        Ok(number.ok_or("a query gave no row")?)
    }

    /// Streams a query through the binary protocol, and counts its rows.
    pub fn stream(&self, query: &str) -> Result<u64> {
        let mut connection = self.connection.inner.borrow_mut();
        Ok(self.connection.runtime.block_on(async {
            connection
                .exec_iter(query, ())
                .await?
                .reduce(0, |rows, _: mysql_async::Row| rows + 1)
                .await
        })?)
    }

    /// Loads lines of values with tabs between them. Takes `local_infile`, which MariaDB has on by
    /// default.
    pub fn load_data(&self, table: &str, path: &Path) -> Result<u64> {
        let files = WhiteListFsHandler::new([path.to_owned()]);
        let connection = Connection::with(options(&self.url)?.local_infile_handler(Some(files)))?;
        let file = mysql_async::Value::from(path.display().to_string()).as_sql(false);
        connection.write(&format!(
            "LOAD DATA LOCAL INFILE {file} INTO TABLE {table} CHARACTER SET utf8mb4"
        ))
    }

    /// The columns and values of `workload::orders`, with an index on the stamp.
    pub fn create_orders(&self, rows: u64) -> Result {
        let digits = "(SELECT 0 AS d UNION SELECT 1 UNION SELECT 2 UNION SELECT 3 UNION SELECT 4
                       UNION SELECT 5 UNION SELECT 6 UNION SELECT 7 UNION SELECT 8 UNION SELECT 9)";
        self.write(&format!(
            "CREATE TABLE thousand (n int PRIMARY KEY) SELECT 1 + a.d + 10 * b.d + 100 * c.d AS n FROM {digits} a, {digits} b, {digits} c;
             CREATE TABLE orders (
                 id bigint PRIMARY KEY, buyer_id int NOT NULL, token char(36) NOT NULL, stage varchar(20) NOT NULL,
                 amount decimal(12, 2) NOT NULL, settled boolean NOT NULL, remark varchar(200), due date NOT NULL,
                 placed_at timestamp(6) NOT NULL DEFAULT now(6), updated_at timestamp(6) NOT NULL DEFAULT now(6),
                 KEY (updated_at))"
        ))?;
        for before in (0..rows).step_by(1000) {
            self.write(&format!(
                "INSERT INTO orders
                 SELECT n, n * 6151 % 120011, INSERT(INSERT(INSERT(INSERT(digest, 21, 0, '-'), 17, 0, '-'), 13, 0, '-'), 9, 0, '-'),
                        ELT(n % 4 + 1, 'open', 'packed', 'sent', 'refunded'), n * 37 % 1500000 * 0.01, n % 7 < 3,
                        IF(n % 10 >= 2, CONCAT('ring twice at ', REVERSE(digest)), NULL),
                        DATE(placed) + INTERVAL 30 DAY, placed, placed + INTERVAL 1 HOUR
                 FROM (SELECT n, MD5(CONCAT('order', n)) AS digest, FROM_UNIXTIME(1600000000 + 3 * n) AS placed
                       FROM (SELECT {before} + n AS n FROM thousand) numbers WHERE n <= {rows}) seeds"
            ))?;
        }
        self.write("ANALYZE TABLE orders").map(drop)
    }
}

impl Drop for MySql {
    fn drop(&mut self) {
        if let Err(error) = self.write(&format!("DROP DATABASE {}", self.name)) {
            eprintln!(
                "warning: the database {} is left behind: {error}",
                self.name
            );
        }
    }
}
