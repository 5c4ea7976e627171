//! A database on any of the three servers, with that server's own ways to read and write rows.

use clap::ValueEnum;
use reqwest::Url;

use crate::Result;
use crate::database::Database;
use crate::lab::Lab;
use crate::mysql::MySql;
use crate::sqlserver::SqlServer;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Product {
    Postgres,
    Mysql,
    Sqlserver,
}

impl Product {
    fn spelling(self, of_each: [&'static str; 3]) -> &'static str {
        of_each[self as usize]
    }

    pub fn uuid(self) -> &'static str {
        self.spelling(["uuid", "char(36)", "uniqueidentifier"])
    }

    pub fn text(self) -> &'static str {
        self.spelling(["varchar", "varchar", "nvarchar"])
    }

    pub fn time(self) -> &'static str {
        self.spelling(["timestamp(6)", "datetime(6)", "datetime2(6)"])
    }

    pub fn now(self) -> &'static str {
        self.spelling(["localtimestamp", "now(6)", "sysdatetime()"])
    }
}

pub enum Server {
    Postgres(Box<Database>),
    MySql(Box<MySql>),
    Microsoft(Box<SqlServer>),
}

impl Server {
    pub fn create(lab: &Lab, product: Product) -> Result<Self> {
        Ok(match product {
            Product::Postgres => Self::Postgres(lab.another_database()?.into()),
            Product::Mysql => Self::MySql(MySql::create()?.into()),
            Product::Sqlserver => Self::Microsoft(SqlServer::create()?.into()),
        })
    }

    pub fn url(&self) -> &Url {
        match self {
            Self::Postgres(database) => &database.url,
            Self::MySql(database) => &database.url,
            Self::Microsoft(database) => &database.url,
        }
    }

    /// What the topics call the tables' schema.
    pub fn schema(&self) -> &str {
        match self {
            Self::Postgres(_) => "public",
            Self::MySql(database) => &database.name,
            Self::Microsoft(_) => "dbo",
        }
    }

    pub fn execute(&self, sql: &str) -> Result {
        match self {
            Self::Postgres(database) => database.execute(sql),
            Self::MySql(database) => database.write(sql).map(drop),
            Self::Microsoft(database) => database.stream(sql).map(drop),
        }
    }

    /// Fetches a query's rows, and counts them.
    pub fn read(&self, query: &str) -> Result<u64> {
        match self {
            Self::Postgres(database) => database.copy(&format!("({query})"), |_| Ok(())),
            Self::MySql(database) => database.stream(query),
            Self::Microsoft(database) => database.stream(query),
        }
    }

    /// Does what the server would do in the background, in the middle of some later run.
    pub fn settle(&self, table: &str) -> Result {
        match self {
            Self::Postgres(_) => self.execute(&format!("VACUUM ANALYZE {table}")),
            Self::MySql(_) => self.execute(&format!("ANALYZE TABLE {table}")),
            Self::Microsoft(_) => Ok(()),
        }
    }
}
