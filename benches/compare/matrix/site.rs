//! The seeded tables at one size, and their copy on the server that is being measured.

use std::path::PathBuf;

use tempfile::TempDir;

use super::cells::Timing;
use super::server::{Product, Server};
use super::shape::Shape;
use crate::connector::Connector;
use crate::database::Database;
use crate::lab::Lab;
use crate::usage::Usage;
use crate::{Result, expect};

pub const TABLES: &str = "[[table]]\nname = 'owner'\n[[table]]\nname = 'item'";
const NAMES: [&str; 2] = ["owner", "item"];

/// What a floor is called, and what it took.
pub type Floor = (&'static str, Usage);

/// The rows as they were generated, in PostgreSQL and in dumps. Nothing changes them.
pub struct Origin<'a> {
    pub shape: &'a Shape,
    pub items: u64,
    database: Database,
    dumps: TempDir,
}

impl<'a> Origin<'a> {
    pub fn create(lab: &Lab, shape: &'a Shape, items: u64) -> Result<Self> {
        let origin = Self {
            shape,
            items,
            database: lab.another_database()?,
            dumps: lab.directory()?,
        };
        let database = &origin.database;
        database.execute(&shape.tables(Product::Postgres))?;
        database.execute(&format!(
            "SET session_replication_role = replica; {}",
            shape.rows(items)
        ))?;
        database.execute("VACUUM ANALYZE")?;
        for table in NAMES {
            for format in ["binary", "text"] {
                database.dump(table, format, &origin.dump(table, format))?;
            }
        }
        Ok(origin)
    }

    fn dump(&self, table: &str, format: &str) -> PathBuf {
        self.dumps.path().join(format!("{table}.{format}"))
    }

    /// Of both tables.
    pub fn rows(&self) -> u64 {
        self.items + Shape::owners(self.items)
    }

    /// A new database with the tables, which are empty.
    pub fn empty(&self, lab: &Lab, product: Product) -> Result<Server> {
        let server = Server::create(lab, product)?;
        server.execute(&self.shape.tables(product))?;
        Ok(server)
    }

    /// A new database with the rows, and what the server's own way to load them took.
    pub fn copy(&self, lab: &Lab, product: Product) -> Result<(Server, Floor)> {
        let server = self.empty(lab, product)?;
        let time = |load: &dyn Fn(&str) -> Result<u64>| {
            let loaded = || NAMES.into_iter().map(load).sum::<Result<_>>();
            lab.meter
                .inside(|| expect("loaded rows", loaded()?, self.rows()))
        };
        let floor = match &server {
            Server::Postgres(it) => (
                "COPY FROM",
                time(&|table| it.restore(table, &self.dump(table, "binary")))?,
            ),
            Server::MySql(it) => (
                "LOAD DATA",
                time(&|table| it.load_data(table, &self.dump(table, "text")))?,
            ),
            Server::Microsoft(_) => ("INSERT SELECT", self.fill_by_apply(lab, &server)?),
        };
        NAMES
            .into_iter()
            .try_for_each(|table| server.settle(table))?;
        Ok((server, floor))
    }

    /// SQL Server reads dumps only from its own disk. So `apply` brings the rows, and the server
    /// is timed as it inserts them again.
    fn fill_by_apply(&self, lab: &Lab, server: &Server) -> Result<Usage> {
        let mut connector = Connector::reading(lab, &self.database.url, "", TABLES)?;
        connector.cycle(self.rows())?;
        connector.run(&["apply", "--once", "--target", server.url().as_str()])?;
        server.execute("SELECT * INTO spare FROM item; TRUNCATE TABLE item")?;
        let insert = "INSERT INTO item SELECT * FROM spare ORDER BY n";
        let usage = lab.meter.inside(|| server.execute(insert))?;
        server.execute("DROP TABLE spare").map(|()| usage)
    }
}

pub struct Site<'a> {
    pub lab: &'a mut Lab,
    pub origin: &'a Origin<'a>,
    pub product: Product,
    pub server: Server,
    /// The server's own way to load the rows.
    pub load: Floor,
}

impl<'a> Site<'a> {
    pub fn create(lab: &'a mut Lab, origin: &'a Origin, product: Product) -> Result<Self> {
        let (server, load) = origin.copy(lab, product)?;
        Ok(Self {
            lab,
            origin,
            product,
            server,
            load,
        })
    }

    pub fn connector(&self, settings: &str) -> Result<Connector> {
        Connector::reading(self.lab, self.server.url(), "", settings)
    }

    /// A connector that has published both tables.
    pub fn loaded(&self, settings: &str) -> Result<Connector> {
        let mut connector = self.connector(settings)?;
        connector.cycle(self.origin.rows())?;
        Ok(connector)
    }

    /// The floor of whatever reads one item in `every`.
    pub fn read(&self, every: u64) -> Result<Floor> {
        let (name, query) = match every {
            1 => ("read all", "SELECT * FROM item".to_owned()),
            _ => (
                "read changed",
                format!("SELECT * FROM item WHERE n % {every} = 0"),
            ),
        };
        let read = || expect("rows", self.server.read(&query)?, self.origin.items / every);
        Ok((name, self.lab.meter.inside(read)?))
    }

    /// The floor of whatever reads all of a connector's topics.
    pub fn consume(&self, connector: &Connector, events: u64) -> Result<Floor> {
        let consume = || expect("events", connector.topics.consume_all()?, events);
        Ok(("consumer", self.lab.meter.inside(consume)?))
    }

    /// Changes one item in `every`, and marks it for every method.
    pub fn update(&self, server: &Server, every: u64) -> Result<Floor> {
        let update = format!(
            "UPDATE item SET version = version + 1, changed = {}, sent = 'N' WHERE n % {every} = 0",
            self.product.now()
        );
        Ok(("UPDATE", self.lab.meter.inside(|| server.execute(&update))?))
    }

    pub fn note(&mut self, work: &str, usage: Usage, floor: Floor) {
        let database = self.server.url().scheme();
        self.note_on(database.to_owned(), work, usage, floor);
    }

    pub fn note_on(&mut self, database: String, work: &str, usage: Usage, (name, floor): Floor) {
        let rows = self.origin.items;
        eprintln!(
            "  {database}, {rows} rows, {work}: {:.2} s; {name}: {:.2} s",
            usage.seconds, floor.seconds
        );
        let timing = Timing {
            rows,
            usage,
            floor_seconds: floor.seconds,
        };
        self.lab.report.matrix.add(database, work, name, timing);
    }
}
