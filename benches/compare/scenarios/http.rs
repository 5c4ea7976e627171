//! Delivery over HTTP, beside a bare client that makes the same requests of the same receiver.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::extract::DefaultBodyLimit;
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use reqwest::Method;
use tokio::runtime::{Builder, Runtime};

use crate::connector::Connector;
use crate::lab::{Lab, ORDERS, unique_name};
use crate::report::Target::AtLeast;
use crate::report::Work;
use crate::usage::{Usage, median_of_three};
use crate::{Result, expect, workload};

const SECRET: &str = "[target]\nsecret = 'whsec_YmVuY2htYXJrLWJlbmNobWFyay1iZW5jaG1hcms='";
const CONCURRENCY: usize = 8;
const DELAY: Duration = Duration::from_millis(20);
/// At 400 requests a second, each run takes 15 seconds.
const ROUTED_ROWS: u64 = 6000;

/// Either the rate or the share of a bare client's is to be met, so the target is on the better one.
pub fn webhook(lab: &mut Lab) -> Result {
    lab.need_orders()?;
    let mut connector = Connector::new(lab, &format!("{SECRET}\n{ORDERS}"))?;
    connector.cycle(lab.rows)?;
    let receiver = Receiver::start(Duration::ZERO, |body| body.matches(r#"{"op":"#).count())?;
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

/// Counts the rows that it is sent, on loopback.
struct Receiver {
    url: String,
    rows: Arc<AtomicU64>,
    /// The first body, and its rows.
    sample: Arc<Mutex<Option<(Bytes, u64)>>>,
    runtime: Runtime,
}

impl Receiver {
    fn start(delay: Duration, count: fn(&str) -> usize) -> Result<Self> {
        let runtime = Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()?;
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))?;
        let receiver = Self {
            url: format!("http://{}", listener.local_addr()?),
            rows: Arc::default(),
            sample: Arc::default(),
            runtime,
        };
        let (rows, sample) = (receiver.rows.clone(), receiver.sample.clone());
        let take = async move |body: Bytes| {
            let found = str::from_utf8(&body).map_or(0, count) as u64;
            rows.fetch_add(found, Relaxed);
            if let Ok(mut sample) = sample.lock() {
                sample.get_or_insert((body, found));
            }
            if !delay.is_zero() {
                tokio::time::sleep(delay).await;
            }
        };
        let routes = axum::Router::new()
            .fallback(take)
            .layer(DefaultBodyLimit::disable());
        receiver
            .runtime
            .spawn(axum::serve(listener, routes).into_future());
        Ok(receiver)
    }

    fn take_rows(&self) -> u64 {
        self.rows.swap(0, Relaxed)
    }

    /// Sends the first body again and again, until the receiver has had at least so many rows.
    fn bare_client(
        &self,
        lab: &Lab,
        method: Method,
        concurrency: usize,
        rows: u64,
    ) -> Result<Usage> {
        let sample = self.sample.lock().ok().and_then(|it| it.clone());
        let (body, rows_a_body) = sample.ok_or("the receiver has had no request")?;
        let requests = rows.div_ceil(rows_a_body);
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let client = reqwest::Client::builder().no_proxy().build()?;
        let send = async |_| {
            let request = client.request(method.clone(), &self.url).body(body.clone());
            request.send().await?.error_for_status()?.bytes().await
        };
        lab.meter.inside(|| {
            let answers = stream::iter(0..requests)
                .map(send)
                .buffer_unordered(concurrency);
            runtime.block_on(answers.try_for_each(|_| std::future::ready(Ok(()))))?;
            expect("rows", self.take_rows(), requests * rows_a_body)
        })
    }
}
