//! A table whose key of two columns is not in the order of insertion, so that every row is sorted.

use super::targets::{Source, compare};
use crate::connector::Connector;
use crate::database::Database;
use crate::lab::Lab;
use crate::mysql::MySql;
use crate::report::Target::AtMost;
use crate::report::Work;
use crate::usage::{Usage, median_of_five, median_of_three};
use crate::{Result, expect, floors};

const LINES: &str = "CREATE TABLE line (
    shop int, number bigint, buyer int NOT NULL, token varchar(36) NOT NULL,
    stage varchar(20) NOT NULL, amount decimal(12, 2) NOT NULL, remark varchar(200),
    due date NOT NULL, PRIMARY KEY (shop, number))";
const ENTRY: &str = "[[table]]\nname = 'line'";
const UPDATE: &str = "UPDATE line SET amount = amount + 1, stage = 'sent'";

fn rows(lab: &Lab) -> u64 {
    lab.rows / 5
}

fn empty(lab: &Lab) -> Result<Database> {
    let database = lab.another_database()?;
    database.execute(LINES)?;
    Ok(database)
}

fn filled(lab: &Lab) -> Result<Database> {
    let database = empty(lab)?;
    database.execute(&format!(
        "INSERT INTO line
         SELECT n * 7919 % 1009, n * 6151 % 1000003, n % 120011, md5('line' || n), 'open',
                n * 37 % 1500000 * 0.01, 'ring twice at ' || md5('remark' || n),
                date '2020-01-01' + (n % 999)::int
         FROM generate_series(1::bigint, {}) n",
        rows(lab)
    ))?;
    database.execute("VACUUM ANALYZE line")?;
    Ok(database)
}

pub fn reading(lab: &mut Lab) -> Result {
    let (database, rows) = (filled(lab)?, rows(lab));
    let load = |source: &Database, settings: &str| {
        Connector::reading(lab, &source.url, "", settings)?.cycle(rows)
    };
    let copy = floors::copy(lab, &database, &["line"], rows)?;
    let one_way = median_of_five(|| load(&database, ENTRY))?;
    let two_way = median_of_three(|| {
        let (source, peer) = (filled(lab)?, filled(lab)?);
        let url = toml::Value::from(peer.url.as_str());
        let settings = format!("peer = {{ url = {url}, conflict = 'source' }}\n{ENTRY}");
        load(&source, &settings)
    })?;
    let source = Source::publishing(lab, database, rows)?;
    let tail = median_of_five(|| source.connector.run(&["tail", "--once"]))?;
    let verify = median_of_five(|| source.connector.run(&["verify"]))?;

    let (copy, one_way) = (("COPY alone", copy), ("initial load", one_way));
    lab.report.run("lines", Work::Read, copy.0, rows, copy.1);
    for (work, (name, run), (floors_name, floor), limit) in [
        (Work::Load, one_way, copy, 3.0),
        (Work::Load, ("two-way, first cycle", two_way), copy, 8.0),
        (Work::Read, ("tail --once", tail), one_way, 1.0),
        (Work::Read, ("verify", verify), one_way, 1.0),
    ] {
        lab.report.run("lines", work, name, rows, run);
        let name = format!("lines: {name} / {floors_name}");
        lab.report.ratio(&name, run, floor, Some(AtMost(limit)));
    }
    Ok(())
}

pub fn to_postgres(lab: &mut Lab) -> Result {
    let (workload, rows) = ("lines on PostgreSQL", rows(lab));
    let mut source = Source::publishing(lab, filled(lab)?, rows)?;
    let directory = lab.directory()?;
    let dump = directory.path().join("lines");
    source.database.dump("line", "binary", &dump)?;

    let copy = median_of_three(|| {
        let twin = empty(lab)?;
        let copy = || expect("copied rows", twin.restore("line", &dump)?, rows);
        lab.meter.inside(copy)
    })?;
    let mut targets = Vec::new();
    let apply = median_of_three(|| {
        let target = empty(lab)?;
        let usage = source.apply(&target.url);
        targets.push(target);
        usage
    })?;
    let runs = [("apply of a load", apply), ("COPY FROM", copy)];
    compare(lab, (workload, rows), runs, 1.5);

    // Rows that `apply` has written lie in another order than those of a dump.
    let update = median_of_three(|| {
        let twin = empty(lab)?;
        source.apply(&twin.url)?;
        let update = || expect("rows", twin.write(UPDATE)?, rows);
        lab.meter.inside(update)
    })?;
    source.publish(UPDATE)?;
    let apply = median_of_three(|| {
        let target = targets.pop().ok_or("no target is left")?;
        source.apply_and_verify(&target.url)
    })?;
    compare(lab, (workload, rows), updates(apply, update), 2.5);
    Ok(())
}

pub fn to_mysql(lab: &mut Lab) -> Result {
    let (workload, rows) = ("lines on MariaDB", rows(lab));
    let mut source = Source::publishing(lab, filled(lab)?, rows)?;
    let (target, twin) = (MySql::create()?, MySql::create()?);
    target.write(LINES)?;
    twin.write(LINES)?;

    let directory = lab.directory()?;
    let dump = directory.path().join("lines");
    source.database.dump("line", "text", &dump)?;
    let load_data = || expect("loaded rows", twin.load_data("line", &dump)?, rows);
    let load_data = lab.meter.inside(load_data)?;
    let apply = source.apply(&target.url)?;
    let runs = [("apply of a load", apply), ("LOAD DATA", load_data)];
    compare(lab, (workload, rows), runs, 2.5);

    let update = || expect("rows", twin.write(UPDATE)?, rows);
    let update = lab.meter.inside(update)?;
    source.publish(UPDATE)?;
    let apply = source.apply_and_verify(&target.url)?;
    compare(lab, (workload, rows), updates(apply, update), 6.0);
    lab.report.memory("apply of updates to MariaDB", apply);
    Ok(())
}

fn updates(apply: Usage, update: Usage) -> [(&'static str, Usage); 2] {
    [("apply of updates", apply), ("one UPDATE", update)]
}
