//! The HTTP listener: `/metrics`, `/healthz`, `/readyz` and `/status`.
//!
//! Invariant: an answer needs only the [`Observer`], never a server or the cycle's thread, so it
//! comes at once in any outage. The listener is not given the configuration, so it has no secret to
//! show.

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Instant;

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use axum::{Json, Router};

use super::health::{Health, Process, ReplicaRole, Service};
use super::{Observer, metrics};
use crate::error::{Kind, Result};

struct Pages {
    replica: Process,
    observer: Arc<Observer>,
}

impl Pages {
    fn health(&self) -> Health {
        Health::of(
            &self.replica,
            self.observer.status(),
            self.observer.rows(),
            Instant::now(),
        )
    }
}

/// Answers on a thread of its own until the process ends.
pub(crate) fn serve(address: SocketAddr, replica: Process, observer: Arc<Observer>) -> Result<()> {
    let setting = if replica.service == Service::Run {
        "http.listen"
    } else {
        "--listen or http.listen"
    };
    let failed = |cause| {
        Kind::Fatal.error(format!(
            "cannot listen on {address}: {cause}; set {setting} to a free address of this host"
        ))
    };
    let runtime = crate::runtime::new()?;
    let listener = TcpListener::bind(address).map_err(failed)?;
    listener.set_nonblocking(true).map_err(failed)?;
    let listener = runtime
        .block_on(async { tokio::net::TcpListener::from_std(listener) })
        .map_err(failed)?;
    tracing::info!(
        "listening on http://{}",
        listener.local_addr().map_err(failed)?
    );

    let routes = Router::new()
        .route("/metrics", get(metrics))
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(readiness))
        .route("/status", get(status))
        .fallback((
            StatusCode::NOT_FOUND,
            "the pages are /metrics, /healthz, /readyz and /status\n",
        ))
        .with_state(Arc::new(Pages { replica, observer }));
    std::thread::spawn(move || runtime.block_on(axum::serve(listener, routes).into_future()));
    Ok(())
}

async fn metrics(State(pages): State<Arc<Pages>>) -> impl IntoResponse {
    let page = pages
        .observer
        .counters()
        .page(&pages.health(), pages.replica.service);
    page.map(|page| ([(header::CONTENT_TYPE, metrics::CONTENT_TYPE)], page))
        .map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
}

async fn readiness(State(pages): State<Arc<Pages>>) -> (StatusCode, String) {
    match pages.health() {
        Health {
            cause: Some(cause), ..
        } => (StatusCode::SERVICE_UNAVAILABLE, cause + "\n"),
        Health {
            role: ReplicaRole::Standby,
            ..
        } => (StatusCode::OK, "standby\n".to_owned()),
        Health { lagging, .. } => {
            let lines: String = lagging.iter().map(|lag| format!("{lag}\n")).collect();
            (StatusCode::OK, format!("active\n{lines}"))
        }
    }
}

async fn status(State(pages): State<Arc<Pages>>) -> Json<Health> {
    Json(pages.health())
}
