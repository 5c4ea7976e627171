//! A cycle under each method after one item in ten has changed, an outbox, and two-way sync.

use std::thread::sleep;
use std::time::{Duration, Instant};

use super::server::Product;
use super::site::{Site, TABLES};
use crate::connector::Connector;
use crate::kafka::TIMEOUT;
use crate::usage::Usage;
use crate::{Result, expect};

const EVERY: u64 = 10;

pub fn each(site: &mut Site) -> Result {
    let changed = site.origin.items / EVERY;
    let stamp = "modified = 'changed'";
    let flag = "flag = { column = 'sent', pending = 'N', done = 'Y' }";
    for (method, settings, column) in [
        ("snapshot", "", None),
        ("tracker", "", None),
        ("timestamp", stamp, Some("changed")),
        ("flag", flag, Some("sent")),
    ] {
        if let Some(column) = column {
            // What earlier updates have marked would be read again.
            site.server.execute(&format!(
                "UPDATE item SET changed = '2020-01-01', sent = 'Y' WHERE sent = 'N';
                 CREATE INDEX by_{column} ON item ({column})"
            ))?;
            site.server.settle("item")?;
        }
        let mut connector =
            site.connector(&format!("{TABLES}\nmethod = '{method}'\n{settings}"))?;
        if method == "tracker" {
            connector.run(&["tracker", "install"])?;
        }
        connector.cycle(site.origin.rows())?;
        let update = site.update(&site.server, EVERY)?;
        let floor = match method {
            "snapshot" => site.read(1)?,
            "flag" => update,
            _ => site.read(EVERY)?,
        };
        site.note(&format!("run, {method}"), connector.cycle(changed)?, floor);
        if method == "tracker" {
            connector.run(&["tracker", "remove"])?;
        }
        if let Some(column) = column {
            let table = if site.product == Product::Postgres {
                ""
            } else {
                "ON item"
            };
            site.server
                .execute(&format!("DROP INDEX by_{column} {table}"))?;
        }
    }
    match site.product {
        Product::Postgres => site
            .server
            .execute("CREATE PUBLICATION strandline FOR TABLE item")?,
        Product::Mysql => {}
        Product::Sqlserver => return Ok(()),
    }
    let usage = by_log(site)?;
    let floor = site.read(EVERY)?;
    site.note("run, log", usage, floor);
    Ok(())
}

/// From the update's commit to its last event. Only a resident connector reads the log.
fn by_log(site: &Site) -> Result<Usage> {
    let mut connector = site.loaded(&format!("interval = '1h'\n{TABLES}\nmethod = 'log'"))?;
    let process = connector.spawn(&["run"])?;
    // With that interval, only the first of these can have been found without the log.
    for _ in 0..3 {
        site.server
            .execute("UPDATE item SET version = version + 1 WHERE n = 1")?;
        await_events(site, &connector, 1)?;
        connector.topics.expect_rows(1)?;
    }
    site.update(&site.server, EVERY)?;
    let changed = site.origin.items / EVERY;
    let waited = site
        .lab
        .meter
        .inside(|| await_events(site, &connector, changed))?;
    connector.topics.expect_rows(changed)?;
    Ok(Usage {
        seconds: waited.seconds,
        ..process.terminate()?
    })
}

/// Waits until so many items' events have been committed since the last check.
fn await_events(site: &Site, connector: &Connector, events: u64) -> Result {
    let topic = format!("{}.{}.item", connector.topics.prefix, site.server.schema());
    let started = Instant::now();
    while connector.topics.committed_since_check(&topic)? < events {
        if started.elapsed() > TIMEOUT {
            return Err(format!("the log's events did not come\n{}", connector.log()).into());
        }
        sleep(Duration::from_millis(2));
    }
    Ok(())
}

/// As many events as there are items.
pub fn outbox(site: &mut Site) -> Result {
    let (server, events) = (&site.server, site.origin.items);
    server.execute(
        "CREATE TABLE outbox (id bigint PRIMARY KEY, aggregatetype varchar(20) NOT NULL,
             aggregateid varchar(20) NOT NULL, payload varchar(400))",
    )?;
    let fill = || {
        server.execute(
            "INSERT INTO outbox SELECT n, 'item', concat('', n),
                 concat('{\"item\": ', n, ', \"changed\": \"', changed, '\"}') FROM item ORDER BY n",
        )?;
        server.settle("outbox")
    };
    let left = || server.read("SELECT * FROM outbox");
    fill()?;
    let floor = site.lab.meter.inside(|| {
        expect("events", left()?, events)?;
        server.execute("DELETE FROM outbox")
    })?;
    server.execute("TRUNCATE TABLE outbox")?;
    fill()?;
    let settings =
        "[[table]]\nname = 'outbox'\nmethod = 'outbox'\norder_by = 'id'\ntopic = '{name}.events'";
    let usage = site.connector(settings)?.cycle(events)?;
    expect("events left", left()?, 0)?;
    server.execute("DROP TABLE outbox")?;
    site.note("run, outbox", usage, ("read, DELETE", floor));
    Ok(())
}

pub fn two_way(site: &mut Site) -> Result {
    if site.product == Product::Sqlserver {
        return Ok(());
    }
    let copy = || {
        site.origin
            .copy(site.lab, site.product)
            .map(|(side, _)| side)
    };
    let (source, peer) = (copy()?, copy()?);
    let url = toml::Value::from(peer.url().as_str());
    let settings = format!("peer = {{ url = {url}, conflict = 'source' }}\n{TABLES}");
    let mut connector = Connector::reading(site.lab, source.url(), "", &settings)?;
    let read = site.read(1)?;
    site.note(
        "two-way, equal sides",
        connector.cycle(site.origin.rows())?,
        read,
    );

    let update = site.update(&source, EVERY)?;
    let changed = site.origin.items / EVERY;
    site.note("two-way, updates", connector.cycle(changed)?, update);
    expect(
        "changed rows",
        peer.read("SELECT n FROM item WHERE version = 1")?,
        changed,
    )
}
