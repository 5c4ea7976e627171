//! What the scenarios of `apply` to a database share, and a load that has a ring.

use reqwest::Url;

use crate::Result;
use crate::connector::Connector;
use crate::database::Database;
use crate::lab::Lab;
use crate::mysql::MySql;
use crate::report::Target::AtMost;
use crate::report::Work;
use crate::usage::Usage;

const SHOPS: &str = "
    CREATE TABLE shop (id int PRIMARY KEY, boss int);
    CREATE TABLE clerk (id int PRIMARY KEY, shop int, FOREIGN KEY (shop) REFERENCES shop (id));
    CREATE TABLE sale (id int PRIMARY KEY, clerk int, FOREIGN KEY (clerk) REFERENCES clerk (id));
    ALTER TABLE shop ADD FOREIGN KEY (boss) REFERENCES clerk (id)";

/// A database whose tables are all published.
pub(super) struct Source {
    pub(super) connector: Connector,
    pub(super) database: Database,
}

impl Source {
    pub(super) fn publishing(lab: &Lab, database: Database, rows: u64) -> Result<Self> {
        let tables = "[[table]]\nname = 'public.*'";
        let mut connector = Connector::reading(lab, &database.url, "", tables)?;
        connector.cycle(rows)?;
        Ok(Self {
            connector,
            database,
        })
    }

    pub(super) fn publish(&mut self, statement: &str) -> Result {
        let rows = self.database.write(statement)?;
        self.connector.cycle(rows).map(drop)
    }

    pub(super) fn apply(&self, target: &Url) -> Result<Usage> {
        self.connector
            .run(&["apply", "--once", "--target", target.as_str()])
    }

    /// Only `apply` is timed.
    pub(super) fn apply_and_verify(&self, target: &Url) -> Result<Usage> {
        let usage = self.apply(target)?;
        self.connector
            .run(&["verify", "--target", target.as_str()])?;
        Ok(usage)
    }
}

/// Reports two runs with their names, and the first as a multiple of the second.
pub(super) fn compare(
    lab: &mut Lab,
    (workload, rows): (&'static str, u64),
    runs: [(&str, Usage); 2],
    limit: f64,
) {
    for (by, mut usage) in runs {
        // The meter knows only PostgreSQL's processes.
        usage
            .database_cpu_seconds
            .take_if(|_| workload.ends_with("MariaDB"));
        lab.report.run(workload, Work::Apply, by, rows, usage);
    }
    let [(name, run), (floors_name, floor)] = runs;
    let name = format!("{workload}: {name} / {floors_name}");
    lab.report.ratio(&name, run, floor, Some(AtMost(limit)));
}

pub fn ring(lab: &mut Lab) -> Result {
    let rows = lab.rows / 5;
    let applied = |boss: &str| -> Result<[Usage; 2]> {
        let script = format!(
            "{SHOPS}; INSERT INTO shop VALUES (1, NULL); INSERT INTO clerk VALUES (1, 1);
             UPDATE shop SET boss = {boss}; INSERT INTO sale SELECT generate_series(1, {rows}), 1"
        );
        let database = lab.another_database()?;
        database.execute(&script)?;
        let source = Source::publishing(lab, database, rows + 2)?;
        let (postgres, mysql) = (lab.another_database()?, MySql::create()?);
        postgres.execute(SHOPS)?;
        mysql.write(SHOPS)?;
        Ok([source.apply(&postgres.url)?, source.apply(&mysql.url)?])
    };
    let pairs = applied("1")?.into_iter().zip(applied("NULL")?);
    for (workload, (with, without)) in ["sales on PostgreSQL", "sales on MariaDB"]
        .into_iter()
        .zip(pairs)
    {
        compare(
            lab,
            (workload, rows),
            [("apply with a ring", with), ("apply without", without)],
            1.5,
        );
    }
    Ok(())
}
