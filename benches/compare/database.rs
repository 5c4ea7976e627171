//! A database that exists as long as its value does.

use std::cell::RefCell;
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Write};
use std::path::Path;

use futures_util::TryStreamExt;
use postgres::{Client, NoTls};
use reqwest::Url;

use crate::Result;

pub struct Database {
    server: Url,
    pub name: String,
    pub url: Url,
    pub client: RefCell<Client>,
}

impl Database {
    /// `name` is one of ours, and needs no quotes.
    pub fn create(server: &Url, name: String) -> Result<Self> {
        connect(server)?.batch_execute(&format!("CREATE DATABASE {name}"))?;
        let mut url = server.clone();
        url.set_path(&name);
        let client = RefCell::new(connect(&url)?);
        Ok(Self {
            server: server.clone(),
            name,
            url,
            client,
        })
    }

    pub fn execute(&self, sql: &str) -> Result {
        Ok(self.client.borrow_mut().batch_execute(sql)?)
    }

    /// Runs one statement, and returns how many rows it wrote.
    pub fn write(&self, sql: &str) -> Result<u64> {
        Ok(self.client.borrow_mut().execute(sql, &[])?)
    }

    pub fn text(&self, expression: &str) -> Result<String> {
        let query = format!("SELECT ({expression})::text");
        Ok(self
            .client
            .borrow_mut()
            .query_one(&query, &[])?
            .try_get(0)?)
    }

    /// `format` is one of COPY's.
    pub fn dump(&self, table: &str, format: &str, path: &Path) -> Result {
        let mut client = self.client.borrow_mut();
        let mut rows = client.copy_out(&format!("COPY {table} TO STDOUT (FORMAT {format})"))?;
        let mut file = BufWriter::new(File::create(path)?);
        io::copy(&mut rows, &mut file)?;
        Ok(file.flush()?)
    }

    /// Loads a binary dump, and returns the number of its rows.
    pub fn restore(&self, table: &str, path: &Path) -> Result<u64> {
        let mut client = self.client.borrow_mut();
        let mut rows = client.copy_in(&format!("COPY {table} FROM STDIN (FORMAT binary)"))?;
        io::copy(
            &mut BufReader::with_capacity(1 << 16, File::open(path)?),
            &mut rows,
        )?;
        Ok(rows.finish()?)
    }

    /// Hands each row of a binary COPY to `take`, and returns their number.
    ///
    /// The blocking client enters its runtime once a row, which would slow the floors down.
    pub fn copy(&self, source: &str, mut take: impl FnMut(&[u8]) -> Result) -> Result<u64> {
        const HEADER_BYTES: usize = 19;
        const TRAILER: [u8; 2] = [0xff, 0xff];
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        runtime.block_on(async {
            let (client, connection) = tokio_postgres::connect(self.url.as_str(), NoTls).await?;
            tokio::spawn(connection);
            let statement = format!("COPY {source} TO STDOUT (FORMAT binary)");
            let mut messages = std::pin::pin!(client.copy_out(&statement).await?);
            let mut rows = 0;
            while let Some(message) = messages.try_next().await? {
                let row = &message[if rows == 0 { HEADER_BYTES } else { 0 }..];
                if row != TRAILER {
                    take(row)?;
                    rows += 1;
                }
            }
            Ok(rows)
        })
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        let statement = format!("DROP DATABASE {} WITH (FORCE)", self.name);
        let dropped = connect(&self.server).and_then(|mut client| client.batch_execute(&statement));
        if let Err(error) = dropped {
            eprintln!(
                "warning: the database {} is left behind: {error}",
                self.name
            );
        }
    }
}

fn connect(url: &Url) -> Result<Client, postgres::Error> {
    Client::connect(url.as_str(), NoTls)
}
