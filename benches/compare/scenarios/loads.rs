//! Work on every row of the orders.

use crate::connector::Connector;
use crate::database::Database;
use crate::debezium::{self, Format};
use crate::lab::{Lab, ORDERS};
use crate::report::Target::{AtLeast, AtMost};
use crate::report::Work;
use crate::usage::{median_of_five, median_of_three};
use crate::{Result, expect, floors, mq_bridge, relay, workload};

pub fn beside_floors(lab: &mut Lab) -> Result {
    let copy = lab.copy_baseline()?;
    let producer = median_of_three(|| floors::copy_into_producer(lab))?;
    lab.report.run(
        "orders",
        Work::Load,
        "COPY into a bare producer",
        lab.rows,
        producer,
    );
    let load = lab.load_baseline()?;
    lab.report
        .ratio("initial load / COPY", load, copy, Some(AtMost(3.0)));
    lab.report.ratio(
        "initial load / COPY into a bare producer",
        load,
        producer,
        Some(AtMost(1.4)),
    );
    // Any limit has a load read to its end before it is sent, and this one is never reached.
    let limit = format!("max_transaction_events = {}", 2 * lab.rows);
    let unstreamed = median_of_three(|| {
        Connector::new(lab, ORDERS)?
            .with_kafka(&limit)?
            .cycle(lab.rows)
    })?;
    lab.report.ratio(
        "load that is sent after its read / initial load",
        unstreamed,
        load,
        Some(AtLeast(1.15)),
    );
    Ok(())
}

pub fn partitions(lab: &mut Lab) -> Result {
    let load = lab.load_baseline()?;
    for count in [6, 60] {
        let setting = format!("partitions = {count}");
        let connector = || Connector::new(lab, ORDERS)?.with_kafka(&setting);
        let spread = median_of_three(|| connector()?.cycle(lab.rows))?;
        let by = format!("Strandline, {setting}");
        lab.report.run("orders", Work::Load, &by, lab.rows, spread);
        let name = format!("load to {count} partitions / initial load");
        lab.report.ratio(&name, spread, load, Some(AtMost(1.5)));
    }
    Ok(())
}

pub fn slices(lab: &mut Lab) -> Result {
    let load = lab.load_baseline()?;
    let sliced = median_of_three(|| {
        Connector::reading(lab, &lab.database.url, "load_slice = '1s'", ORDERS)?.cycle(lab.rows)
    })?;
    lab.report.run(
        "orders",
        Work::Load,
        "Strandline, slices of 1 s",
        lab.rows,
        sliced,
    );
    lab.report.ratio(
        "load in slices of 1 s / initial load",
        sliced,
        load,
        Some(AtMost(1.5)),
    );
    lab.report.memory("load in slices", sliced);
    Ok(())
}

/// A few cores are busy with one connection, so each is slowed down.
pub fn connections(lab: &mut Lab) -> Result {
    const BYTES_A_SECOND: f64 = 15e6;
    lab.need_orders()?;
    let source = relay::slowed(&lab.database.url, BYTES_A_SECOND)?;
    let mut load = |connections: u32| -> Result<_> {
        let usage = Connector::reading(
            lab,
            &source,
            &format!("connections = {connections}"),
            ORDERS,
        )?
        .cycle(lab.rows)?;
        lab.report.run(
            "orders, 15 MB/s each",
            Work::Load,
            &format!("Strandline, connections = {connections}"),
            lab.rows,
            usage,
        );
        Ok(usage)
    };
    let (one, four) = (load(1)?, load(4)?);
    lab.report
        .ratio("slow source, 1 connection / 4", one, four, None);
    lab.report.memory("4 connections", four);
    Ok(())
}

pub fn beside_debezium(lab: &mut Lab) -> Result {
    let (peer, load) = (lab.debezium_baseline()?, lab.load_baseline()?);
    lab.report.ratio(
        "Debezium, JSON / initial load",
        peer,
        load,
        Some(AtLeast(10.0)),
    );
    Ok(())
}

pub fn beside_debezium_in_avro(lab: &mut Lab) -> Result {
    let load = lab.load_baseline()?;
    let peer = median_of_three(|| debezium::initial_load(lab, Format::Avro))?;
    lab.report
        .run("orders", Work::Load, "Debezium, Avro", lab.rows, peer);
    lab.report
        .ratio("Debezium, Avro / initial load", peer, load, None);
    Ok(())
}

pub fn json(lab: &mut Lab) -> Result {
    let avro = lab.load_baseline()?;
    let peer = median_of_five(|| mq_bridge::load(lab))?;
    lab.report
        .run("orders", Work::Load, "mq-bridge, JSON", lab.rows, peer);
    for (shape, limit) in [("envelope", None), ("flat", Some(AtMost(1.3)))] {
        let settings = format!("format = 'json'\nshape = '{shape}'\n{ORDERS}");
        let load = median_of_five(|| Connector::new(lab, &settings)?.cycle(lab.rows))?;
        let (name, report) = (format!("JSON load, {shape}"), &mut lab.report);
        let by = format!("Strandline, JSON, {shape}");
        report.run("orders", Work::Load, &by, lab.rows, load);
        report.ratio(&format!("{name} / initial load"), load, avro, limit);
        report.ratio(
            &format!("{name} / mq-bridge"),
            load,
            peer,
            Some(AtMost(0.5)),
        );
        report.memory(&name, load);
    }
    Ok(())
}

pub fn rebuild(lab: &mut Lab) -> Result {
    let load = lab.load_baseline()?;
    let mut connector = lab.loaded_connector("")?;
    connector.lose_state()?;
    let rebuild = connector.cycle(0)?;
    lab.report
        .run("orders", Work::Rebuild, "Strandline", lab.rows, rebuild);
    lab.report
        .ratio("rebuild / initial load", rebuild, load, Some(AtMost(1.25)));
    Ok(())
}

pub fn readers(lab: &mut Lab) -> Result {
    let load = lab.load_baseline()?;
    let connector = lab.loaded_connector("")?;
    for command in [&["tail", "--once"][..], &["verify"]] {
        let usage = median_of_three(|| connector.run(command))?;
        let by = command.join(" ");
        lab.report.run("orders", Work::Read, &by, lab.rows, usage);
        let name = format!("{by} / initial load");
        lab.report.ratio(&name, usage, load, Some(AtMost(1.0)));
    }
    Ok(())
}

pub fn tenfold(lab: &mut Lab) -> Result {
    let load = lab.load_baseline()?;
    workload::tenfold_orders(&lab.database, "tenfold", lab.rows)?;
    let settings = ORDERS.replace("orders", "tenfold");
    let tenfold = Connector::new(lab, &settings)?.cycle(lab.rows * 10)?;
    lab.report.run(
        "orders x 10",
        Work::Load,
        "Strandline",
        lab.rows * 10,
        tenfold,
    );
    lab.report.ratio(
        "ten times the rows / initial load",
        tenfold,
        load,
        Some(AtMost(11.0)),
    );
    lab.report.memory("ten times the rows", tenfold);
    lab.database.execute("DROP TABLE tenfold")
}

/// Both fill the same empty table, with its primary key in place.
pub fn apply(lab: &mut Lab) -> Result {
    let connector = lab.loaded_connector("")?;
    let target = lab.another_database()?;
    workload::orders(&target, "orders", 0)?;

    let directory = lab.directory()?;
    let dump = directory.path().join("orders");
    lab.database.dump("orders", "binary", &dump)?;
    let copy = || expect("copied rows", target.restore("orders", &dump)?, lab.rows);
    let copy = lab.meter.inside(copy)?;
    lab.report
        .run("orders", Work::Apply, "COPY FROM", lab.rows, copy);

    target.execute("TRUNCATE orders")?;
    let apply = connector.run(&["apply", "--once", "--target", target.url.as_str()])?;
    if checksum(&target)? != checksum(&lab.database)? {
        return Err("the target's rows differ from the source's".into());
    }
    lab.report
        .run("orders", Work::Apply, "Strandline, apply", lab.rows, apply);
    lab.report
        .ratio("apply / COPY FROM", apply, copy, Some(AtMost(1.5)));
    lab.report.memory("apply", apply);
    Ok(())
}

fn checksum(database: &Database) -> Result<String> {
    database.text("SELECT (count(*), sum(hashtextextended(orders::text, 0))) FROM orders")
}
