//! A table of ten times the orders, on PostgreSQL or on MariaDB or MySQL.

use std::cell::Cell;
use std::time::{Duration, Instant};

use reqwest::Url;

use crate::database::Database;
use crate::kafka::TIMEOUT;
use crate::lab::Lab;
use crate::mysql::MySql;
use crate::usage::{Meter, thread_cpu_seconds};
use crate::{Result, workload};

pub const TABLE: &str = "large";
/// The table is so many copies of a smaller one. Copying is several times quicker than generating.
const COPIES: u64 = 100;

enum Kind {
    Postgres(Box<Database>),
    MySql(Box<MySql>),
}

pub struct Server {
    kind: Kind,
    pub rows: u64,
    meter: Meter,
    /// The process or thread that serves our connection.
    writer: u32,
    statements: Cell<u32>,
}

impl Server {
    pub fn postgres(lab: &Lab) -> Result<Self> {
        let (database, seeds) = (lab.another_database()?, lab.rows * 10 / COPIES);
        workload::orders(&database, "orders", seeds)?;
        workload::create_orders(&database, TABLE)?;
        let copies = workload::copies_of_orders(seeds, COPIES);
        workload::fill(&database, TABLE, &copies, "id")?;
        database.execute(&format!("CREATE PUBLICATION strandline FOR TABLE {TABLE}"))?;
        database.execute("CHECKPOINT")?;
        Ok(Self {
            writer: database.text("pg_backend_pid()")?.parse()?,
            kind: Kind::Postgres(database.into()),
            rows: seeds * COPIES,
            meter: lab.meter,
            statements: Cell::new(0),
        })
    }

    pub fn mysql(lab: &Lab) -> Result<Self> {
        let (database, seeds) = (MySql::create()?, lab.rows * 10 / COPIES);
        database.write("SET sql_log_bin = 0")?;
        database.create_orders(seeds)?;
        database.write(&format!(
            "CREATE TABLE {TABLE} LIKE orders; ALTER TABLE {TABLE} DROP KEY updated_at"
        ))?;
        for lap in 0..COPIES {
            database.write(&format!(
                "INSERT INTO {TABLE} SELECT id + {lap} * {seeds}, buyer_id, token, stage, amount,
                 settled, remark, due, placed_at, updated_at FROM orders ORDER BY id"
            ))?;
        }
        database.write(&format!("ANALYZE TABLE {TABLE}"))?;
        database.write("SET sql_log_bin = 1")?;
        let writer = database.number(if database.url.scheme() == "mariadb" {
            "SELECT TID FROM information_schema.PROCESSLIST WHERE ID = CONNECTION_ID()"
        } else {
            "SELECT THREAD_OS_ID FROM performance_schema.threads \
             WHERE PROCESSLIST_ID = CONNECTION_ID()"
        })?;
        Ok(Self {
            kind: Kind::MySql(database.into()),
            rows: seeds * COPIES,
            meter: Meter::of_mysql(writer),
            writer,
            statements: Cell::new(0),
        })
    }

    pub fn url(&self) -> &Url {
        match &self.kind {
            Kind::Postgres(database) => &database.url,
            Kind::MySql(database) => &database.url,
        }
    }

    pub fn schema(&self) -> &str {
        match &self.kind {
            Kind::Postgres(_) => "public",
            Kind::MySql(database) => &database.name,
        }
    }

    /// No number comes twice, since an update that changed nothing would be no event.
    pub fn next_statement(&self) -> u32 {
        self.statements.set(self.statements.get() + 1);
        self.statements.get()
    }

    pub fn execute(&self, sql: &str) -> Result {
        match &self.kind {
            Kind::Postgres(database) => database.execute(sql),
            Kind::MySql(database) => database.write(sql).map(drop),
        }
    }

    /// Whether the server is sending its log to a reader of our database.
    pub fn has_reader(&self) -> Result<bool> {
        let readers: u32 = match &self.kind {
            Kind::Postgres(database) => database
                .text(
                    "SELECT count(*) FROM pg_stat_replication JOIN pg_stat_activity a USING (pid)
                     WHERE a.datname = current_database() AND sent_lsn IS NOT NULL",
                )?
                .parse()?,
            // Debezium's reader names no database.
            Kind::MySql(database) => database.number(
                "SELECT count(*) FROM information_schema.PROCESSLIST
                 WHERE COMMAND LIKE 'Binlog Dump%' AND COALESCE(DB, DATABASE()) = DATABASE()",
            )?,
        };
        Ok(readers > 0)
    }

    /// MySQL notices that a reader has gone only when it has something to send.
    pub fn wait_for_no_reader(&self) -> Result {
        let started = Instant::now();
        while self.has_reader()? {
            if started.elapsed() > TIMEOUT {
                return Err("another program reads the server's log".into());
            }
            self.execute("UPDATE orders SET amount = amount + 1 WHERE id = 1")?;
            std::thread::sleep(Duration::from_millis(100));
        }
        Ok(())
    }

    /// Of the whole server, and of the part that serves our connection.
    pub fn cpu_seconds(&self) -> Result<[f64; 2]> {
        let both = self
            .meter
            .database_cpu()
            .zip(thread_cpu_seconds(self.writer));
        Ok(both.ok_or("the database must run on this machine")?.into())
    }
}
