//! `apply` beside the target's own ways to write the same rows.

use reqwest::Url;

use crate::connector::Connector;
use crate::database::Database;
use crate::lab::Lab;
use crate::mysql::MySql;
use crate::report::Target::AtMost;
use crate::report::Work;
use crate::usage::Usage;
use crate::{Result, expect};

const LINES: &str = "CREATE TABLE line (
    shop int, number bigint, buyer int NOT NULL, token varchar(36) NOT NULL,
    stage varchar(20) NOT NULL, amount decimal(12, 2) NOT NULL, remark varchar(200),
    due date NOT NULL, PRIMARY KEY (shop, number))";
const UPDATE: &str = "UPDATE line SET amount = amount + 1, stage = 'sent'";
const SHOPS: &str = "
    CREATE TABLE shop (id int PRIMARY KEY, boss int);
    CREATE TABLE clerk (id int PRIMARY KEY, shop int, FOREIGN KEY (shop) REFERENCES shop (id));
    CREATE TABLE sale (id int PRIMARY KEY, clerk int, FOREIGN KEY (clerk) REFERENCES clerk (id));
    ALTER TABLE shop ADD FOREIGN KEY (boss) REFERENCES clerk (id)";

/// A database whose tables are all published.
struct Source {
    connector: Connector,
    database: Database,
}

impl Source {
    fn new(lab: &Lab, script: &str, rows: u64) -> Result<Self> {
        let database = lab.another_database()?;
        database.execute(script)?;
        let tables = "[[table]]\nname = 'public.*'";
        let mut connector = Connector::reading(lab, &database.url, "", tables)?;
        connector.cycle(rows)?;
        Ok(Self {
            connector,
            database,
        })
    }

    /// The key is not in the order of insertion.
    fn of_lines(lab: &Lab) -> Result<Self> {
        let script = format!(
            "{LINES}; INSERT INTO line
             SELECT n * 7919 % 1009, n * 6151 % 1000003, n % 120011, md5('line' || n), 'open',
                    n * 37 % 1500000 * 0.01, 'ring twice at ' || md5('remark' || n),
                    date '2020-01-01' + (n % 999)::int
             FROM generate_series(1::bigint, {}) n",
            lab.rows
        );
        Self::new(lab, &script, lab.rows)
    }

    fn apply(&self, target: &Url) -> Result<Usage> {
        self.connector
            .run(&["apply", "--once", "--target", target.as_str()])
    }

    fn apply_updates(&mut self, target: &Url) -> Result<Usage> {
        self.connector.cycle(self.database.write(UPDATE)?)?;
        let usage = self.apply(target)?;
        self.connector
            .run(&["verify", "--target", target.as_str()])?;
        Ok(usage)
    }
}

/// Reports two runs with their names, and the first as a multiple of the second.
fn compare(lab: &mut Lab, workload: &'static str, runs: [(&str, Usage); 2], limit: f64) {
    for (by, mut usage) in runs {
        // The meter knows only PostgreSQL's processes.
        usage
            .database_cpu_seconds
            .take_if(|_| workload.ends_with("MariaDB"));
        lab.report.run(workload, Work::Apply, by, lab.rows, usage);
    }
    let [(name, run), (floors_name, floor)] = runs;
    let name = format!("{workload}: {name} / {floors_name}");
    lab.report.ratio(&name, run, floor, Some(AtMost(limit)));
}

pub fn postgres_updates(lab: &mut Lab) -> Result {
    let mut source = Source::of_lines(lab)?;
    let (target, twin) = (lab.another_database()?, lab.another_database()?);
    for database in [&target, &twin] {
        database.execute(LINES)?;
        source.apply(&database.url)?;
    }
    let update = lab
        .meter
        .inside(|| expect("rows", twin.write(UPDATE)?, lab.rows))?;
    let apply = source.apply_updates(&target.url)?;
    let runs = [("apply of updates", apply), ("one UPDATE", update)];
    compare(lab, "lines on PostgreSQL", runs, 2.5);
    Ok(())
}

pub fn mysql(lab: &mut Lab) -> Result {
    let mut source = Source::of_lines(lab)?;
    let (target, twin) = (MySql::create()?, MySql::create()?);
    target.write(LINES)?;
    twin.write(LINES)?;

    let directory = lab.directory()?;
    let dump = directory.path().join("lines");
    source.database.dump("line", "text", &dump)?;
    let load_data = || expect("loaded rows", twin.load_data("line", &dump)?, lab.rows);
    let load_data = lab.meter.inside(load_data)?;
    let apply = source.apply(&target.url)?;
    let runs = [("apply of a load", apply), ("LOAD DATA", load_data)];
    compare(lab, "lines on MariaDB", runs, 2.5);

    let update = lab
        .meter
        .inside(|| expect("rows", twin.write(UPDATE)?, lab.rows))?;
    let apply = source.apply_updates(&target.url)?;
    let runs = [("apply of updates", apply), ("one UPDATE", update)];
    compare(lab, "lines on MariaDB", runs, 6.0);
    lab.report.memory("apply of updates to MariaDB", apply);
    Ok(())
}

pub fn ring(lab: &mut Lab) -> Result {
    let applied = |boss: &str| -> Result<[Usage; 2]> {
        let script = format!(
            "{SHOPS}; INSERT INTO shop VALUES (1, NULL); INSERT INTO clerk VALUES (1, 1);
             UPDATE shop SET boss = {boss}; INSERT INTO sale SELECT generate_series(1, {}), 1",
            lab.rows
        );
        let source = Source::new(lab, &script, lab.rows + 2)?;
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
            workload,
            [("apply with a ring", with), ("apply without", without)],
            1.5,
        );
    }
    Ok(())
}
