//! An HTTP server on loopback that counts the rows that it is sent.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::extract::DefaultBodyLimit;
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use reqwest::Method;
use tokio::runtime::{Builder, Runtime};

use crate::lab::Lab;
use crate::usage::Usage;
use crate::{Result, expect};

pub const SECRET: &str = "[target]\nsecret = 'whsec_YmVuY2htYXJrLWJlbmNobWFyay1iZW5jaG1hcms='";
/// That of `apply`, by default.
pub const CONCURRENCY: usize = 8;

pub struct Receiver {
    pub url: String,
    rows: Arc<AtomicU64>,
    /// The first body, and its rows.
    sample: Arc<Mutex<Option<(Bytes, u64)>>>,
    runtime: Runtime,
}

impl Receiver {
    pub fn of_webhooks() -> Result<Self> {
        Self::start(Duration::ZERO, |body| body.matches(r#"{"op":"#).count())
    }

    pub fn start(delay: Duration, count: fn(&str) -> usize) -> Result<Self> {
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

    pub fn take_rows(&self) -> u64 {
        self.rows.swap(0, Relaxed)
    }

    /// Sends the first body again and again, until the receiver has had at least so many rows.
    pub fn bare_client(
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
