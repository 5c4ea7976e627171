//! Rows that cannot be written, in numbers on both sides of each limit. The sizes are those of the
//! limits, and do not scale with `--rows`.
//!
//! Invariant: each case ends by taking the step that its message names, and counting the rows.

use crate::connector::Connector;
use crate::database::Database;
use crate::lab::Lab;
use crate::report::Work;
use crate::usage::Usage;
use crate::{Result, expect};

const ITEM: &str = "CREATE TABLE item (id int PRIMARY KEY, kg int, body text)";
const ACCEPT: &str = "ALTER TABLE item DROP CONSTRAINT light";
const HEADERS: u64 = 10_050;

struct Refused {
    name: &'static str,
    rows: u64,
    bytes: u64,
    constraint: &'static str,
}

impl Refused {
    const WIDE: Self = Self::new("1,500 refused rows of 200 kB", 1500, 200_000);
    /// These might pass together, so they are tried in one statement too.
    const COLLIDING: Self = Self {
        constraint: "UNIQUE (kg)",
        ..Self::new("1,500 colliding rows of 200 kB", 1500, 200_000)
    };
    const COLLIDING_UPDATES: Self = Self {
        name: "80 colliding updates of 200 kB",
        rows: 80,
        ..Self::COLLIDING
    };
    const MOST_PARKED: Self = Self::new("4,990 refused rows", 4990, 10);
    const MOST_WAITING: Self = Self::new("9,990 refused rows", 9990, 10);
    const MANY: Self = Self::new("200,000 refused rows", 200_000, 10);

    const fn new(name: &'static str, rows: u64, bytes: u64) -> Self {
        Self {
            name,
            rows,
            bytes,
            constraint: "CHECK (kg < 100)",
        }
    }

    /// A source without rows, and a database that would refuse them.
    fn databases(&self, lab: &Lab) -> Result<[Database; 2]> {
        let [source, other] = [lab.another_database()?, lab.another_database()?];
        source.execute(ITEM)?;
        let constraint = self.constraint;
        other.execute(&format!(
            "{ITEM}; ALTER TABLE item ADD CONSTRAINT light {constraint}"
        ))?;
        Ok([source, other])
    }

    fn insert(&self, source: &Database) -> Result {
        let Self { rows, bytes, .. } = self;
        source.execute(&format!(
            "INSERT INTO item SELECT n, 100, repeat('x', {bytes}) FROM generate_series(1, {rows}) n"
        ))
    }

    /// Runs the command twice while the rows are refused, and once when they no longer are.
    fn measure(
        &self,
        lab: &mut Lab,
        by: &str,
        (connector, arguments): (&Connector, &[&str]),
        receiver: &Database,
    ) -> Result {
        for step in ["first try", "second try"] {
            let usage = connector.run_to_failure(arguments, "light")?;
            report(lab, self.name, &format!("{by}, {step}"), self.rows, usage);
        }
        receiver.execute(ACCEPT)?;
        let usage = connector.run(arguments)?;
        expect("rows", count(receiver, "item")?, self.rows)?;
        report(lab, self.name, &format!("{by}, accepted"), self.rows, usage);
        Ok(())
    }
}

pub fn two_way(lab: &mut Lab) -> Result {
    for case in [Refused::WIDE, Refused::MOST_WAITING, Refused::MANY] {
        let [source, peer] = case.databases(lab)?;
        let connector = synced(lab, &source, &peer, &["item"])?;
        case.insert(&source)?;
        case.measure(lab, "two-way", (&connector, &["run", "--once"]), &peer)?;
    }
    // An update waits with both of its images, and these all fit in the queue.
    let case = Refused::COLLIDING_UPDATES;
    let [source, peer] = case.databases(lab)?;
    let connector = synced(lab, &source, &peer, &["item"])?;
    case.insert(&source)?;
    source.execute("UPDATE item SET kg = -id")?;
    connector.run(&["run", "--once"])?;
    source.execute("UPDATE item SET kg = 100")?;
    case.measure(lab, "two-way", (&connector, &["run", "--once"]), &peer)
}

pub fn parked(lab: &mut Lab) -> Result {
    for case in [
        Refused::WIDE,
        Refused::COLLIDING,
        Refused::MOST_PARKED,
        Refused::MOST_WAITING,
        Refused::MANY,
    ] {
        let [source, target] = case.databases(lab)?;
        case.insert(&source)?;
        let connector = Connector::reading(lab, &source.url, "", &tables(&["item"]))?;
        connector.run(&["run", "--once"])?;
        let url = target.url.as_str();
        let apply = ["apply", "--once", "--on-refused", "park", "--target", url];
        case.measure(lab, "apply", (&connector, &apply), &target)?;
    }
    Ok(())
}

/// Each side edits one half of the headers, and deletes the other half with its details.
pub fn contested(lab: &mut Lab) -> Result {
    let all = 2 * HEADERS;
    let sides = [lab.another_database()?, lab.another_database()?];
    for side in &sides {
        side.execute(&format!(
            "CREATE TABLE header (id int PRIMARY KEY, edits int);
             CREATE TABLE detail (id int PRIMARY KEY, header int REFERENCES header ON DELETE CASCADE);
             CREATE INDEX ON detail (header);
             INSERT INTO header SELECT n, 0 FROM generate_series(1, {all}) n;
             INSERT INTO detail SELECT id, id FROM header;
             ANALYZE"
        ))?;
    }
    let connector = synced(lab, &sides[0], &sides[1], &["header", "detail"])?;
    for (half, side) in sides.iter().enumerate() {
        side.execute(&format!(
            "DELETE FROM header WHERE id % 2 = {half}; UPDATE header SET edits = 1"
        ))?;
    }
    let usage = connector.run(&["run", "--once"])?;
    for side in &sides {
        expect("edits", count(side, "header WHERE edits = 1")?, all)?;
        expect("details", count(side, "detail")?, all)?;
    }
    let name = "10,050 edits of deleted headers on each side";
    report(lab, name, "two-way", 2 * all, usage);
    Ok(())
}

/// A connector that has had its first cycle.
fn synced(lab: &Lab, source: &Database, peer: &Database, names: &[&str]) -> Result<Connector> {
    let url = toml::Value::from(peer.url.as_str());
    let settings = format!(
        "peer = {{ url = {url}, conflict = 'source' }}\n{}",
        tables(names)
    );
    let connector = Connector::reading(lab, &source.url, "", &settings)?;
    connector.run(&["run", "--once"])?;
    Ok(connector)
}

fn tables(names: &[&str]) -> String {
    let entries = names
        .iter()
        .map(|name| format!("[[table]]\nname = 'public.{name}'\nmax_deletes = '100%'"));
    Vec::from_iter(entries).join("\n")
}

fn count(database: &Database, rows: &str) -> Result<u64> {
    Ok(database
        .text(&format!("SELECT count(*) FROM {rows}"))?
        .parse()?)
}

fn report(lab: &mut Lab, workload: &'static str, by: &str, rows: u64, usage: Usage) {
    lab.report.run(workload, Work::Backlog, by, rows, usage);
    lab.report.memory(&format!("{workload}, {by}"), usage);
}
