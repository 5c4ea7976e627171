//! `apply` to each kind of target.

use std::time::Duration;

use reqwest::Method;

use super::server::{Product, Server};
use super::site::{Site, TABLES};
use crate::lab::unique_name;
use crate::receiver::{CONCURRENCY, Receiver, SECRET};
use crate::scenarios::to_files;
use crate::usage::Usage;
use crate::{Result, expect};

const EVERY: u64 = 10;

/// From a database to another on the same server.
pub fn database(site: &mut Site) -> Result {
    let (rows, items) = (site.origin.rows(), site.origin.items);
    let mut connector = site.loaded(TABLES)?;
    let schema = site.server.schema().to_owned();
    let on = |target: &Server, command: &[&str]| {
        let schemas = format!("{schema}={}", target.schema());
        let target = ["--target", target.url().as_str(), "--schema", &schemas];
        Vec::from_iter([command, &target].concat().into_iter().map(str::to_owned))
    };
    for (option, table) in [("--history", "item_history"), ("--changes", "item__ct")] {
        let target = Server::create(site.lab, site.product)?;
        let usage = connector.run(&on(&target, &["apply", "--once", option]))?;
        site.note(&format!("apply {option}"), usage, site.load);
        expect(
            "written rows",
            target.read(&format!("SELECT n FROM {table}"))?,
            items,
        )?;
    }

    let target = site.origin.empty(site.lab, site.product)?;
    let (apply, verify) = (on(&target, &["apply", "--once"]), on(&target, &["verify"]));
    site.note("apply, load", connector.run(&apply)?, site.load);
    let (read, consume) = (site.read(1)?, site.consume(&connector, rows)?);
    let both = Usage {
        seconds: read.1.seconds + consume.1.seconds,
        ..read.1
    };
    site.note(
        "verify --target",
        connector.run(&verify)?,
        ("read all, consumer", both),
    );

    target.settle("item")?;
    site.server.settle("item")?;
    let update = site.update(&site.server, EVERY)?;
    connector.cycle(items / EVERY)?;
    site.note("apply, updates", connector.run(&apply)?, update);
    connector.run(&verify).map(drop)
}

/// The source makes no difference here, so it is always PostgreSQL.
pub fn files_and_http(site: &mut Site) -> Result {
    if site.product != Product::Postgres {
        return Ok(());
    }
    let rows = site.origin.rows();
    let connector = site.loaded(&format!("{SECRET}\n{TABLES}"))?;
    let consume = site.consume(&connector, rows)?;
    for format in ["avro", "jsonl"] {
        let usage = to_files(site.lab, &connector, format, rows)?;
        site.note_on("files".into(), &format!("apply, {format}"), usage, consume);
    }
    let receiver = Receiver::of_webhooks()?;
    let usage = connector.run(&["apply", "--once", "--target", &receiver.url])?;
    expect("events", receiver.take_rows(), rows)?;
    site.note_on("http".into(), "apply, webhook", usage, consume);
    routes(site)
}

/// Each row is a request, so only the changed ones are sent.
fn routes(site: &mut Site) -> Result {
    let path = site.origin.shape.path();
    let route =
        format!("[[route]]\ntable = 'item'\nupsert = 'PUT {path}'\ndelete = 'DELETE {path}'");
    let connector = site.loaded(&format!("{TABLES}\n{route}"))?;
    let (receiver, name) = (Receiver::start(Duration::ZERO, |_| 1)?, unique_name());
    let apply = [
        "apply",
        "--once",
        "--target",
        &receiver.url,
        "--name",
        &name,
        "--table",
        "item",
    ];
    connector.run(&[&apply[..], &["--from", "now"]].concat())?;
    let changed = site.origin.items / EVERY;
    site.update(&site.server, EVERY)?;
    connector.run(&["run", "--once"])?;
    let usage = connector.run(&apply)?;
    expect("requests", receiver.take_rows(), changed)?;
    let bare = receiver.bare_client(site.lab, Method::PUT, CONCURRENCY, changed)?;
    site.note_on("http".into(), "apply, routes", usage, ("client", bare));
    Ok(())
}
