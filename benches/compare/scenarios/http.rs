//! Delivery over HTTP, beside a bare client that makes the same requests of the same receiver.

use std::time::Duration;

use reqwest::Method;

use crate::connector::Connector;
use crate::lab::{Lab, ORDERS, unique_name};
use crate::receiver::{CONCURRENCY, Receiver, SECRET};
use crate::report::Target::AtLeast;
use crate::report::Work;
use crate::usage::median_of_three;
use crate::{Result, expect, workload};

const DELAY: Duration = Duration::from_millis(20);
/// At 400 requests a second, each run takes 15 seconds.
const ROUTED_ROWS: u64 = 6000;

/// Either the rate or the share of a bare client's is to be met, so the target is on the better one.
pub fn webhook(lab: &mut Lab) -> Result {
    lab.need_orders()?;
    let mut connector = Connector::new(lab, &format!("{SECRET}\n{ORDERS}"))?;
    connector.cycle(lab.rows)?;
    let receiver = Receiver::of_webhooks()?;
    let deliver = |options: &[&str]| {
        let name = unique_name();
        let command = [
            "apply",
            "--once",
            "--target",
            &receiver.url,
            "--name",
            &name,
        ];
        let usage = connector.run(&[&command, options].concat())?;
        expect("events", receiver.take_rows(), lab.rows)?;
        Ok(usage)
    };
    let (cycles, load) = (median_of_three(|| deliver(&[]))?, deliver(&["--reload"])?);
    let bare = median_of_three(|| receiver.bare_client(lab, Method::POST, 1, lab.rows))?;

    let (rows, report) = (lab.rows, &mut lab.report);
    report.run("orders", Work::Backlog, "bare webhook client", rows, bare);
    report.run("orders", Work::Backlog, "Strandline, webhook", rows, cycles);
    report.run(
        "orders",
        Work::Backlog,
        "Strandline, webhook, --reload",
        rows,
        load,
    );
    let (rate, share) = (rows as f64 / cycles.seconds, bare.seconds / cycles.seconds);
    report.figure(
        "webhook, events a second",
        rate,
        (share < 0.7).then_some(AtLeast(100_000.0)),
    );
    report.figure(
        "webhook, share of a bare client's rate",
        share,
        (share >= 0.7).then_some(AtLeast(0.7)),
    );
    report.memory("webhook", cycles);
    report.memory("webhook, --reload", load);
    Ok(())
}

pub fn routes(lab: &mut Lab) -> Result {
    workload::orders(&lab.database, "routed", ROUTED_ROWS)?;
    let settings = "[[table]]\nname = 'routed'\n[[route]]\ntable = 'routed'\n\
                    upsert = 'PUT /orders/{id}'\ndelete = 'DELETE /orders/{id}'";
    let mut connector = Connector::new(lab, settings)?;
    connector.cycle(ROUTED_ROWS)?;
    let receiver = Receiver::start(DELAY, |_| 1)?;
    let routed = connector.run(&["apply", "--once", "--target", &receiver.url])?;
    expect("requests", receiver.take_rows(), ROUTED_ROWS)?;
    let bare = receiver.bare_client(lab, Method::PUT, CONCURRENCY, ROUTED_ROWS)?;

    let report = &mut lab.report;
    report.run(
        "routed orders",
        Work::Backlog,
        "bare client",
        ROUTED_ROWS,
        bare,
    );
    report.run(
        "routed orders",
        Work::Backlog,
        "Strandline, routes",
        ROUTED_ROWS,
        routed,
    );
    let share = bare.seconds / routed.seconds;
    report.figure(
        "routes, share of a bare client's rate",
        share,
        Some(AtLeast(0.8)),
    );
    report.memory("routes", routed);
    lab.database.execute("DROP TABLE routed")
}
