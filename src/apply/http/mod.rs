//! An HTTP server as a sink: a webhook, or an existing API with a route for each table.
//!
//! Invariant: the position passes a row only once the server has accepted it, or it is parked. A
//! request's id follows from all that it says, so a repeat has the same id and no other request does.

mod answer;
mod client;
mod destination;
mod reconcile;
mod route;
mod routes;
mod schedule;
mod sign_in;
mod store;
mod webhook;

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use super::mutation::Mutation;
use super::position::Position;
use super::sink::{LoadVerdict, OpenSink, Sink};
use super::stepwise::{Outlet, Owners, Parcel};
use crate::config::TableName;
use crate::error::{Error, Kind, Result};
use crate::observe::Observer;
use crate::source::Stamp;
use crate::target::queue::{Answer, Reason};
use crate::target::{Contents, TableMapping, Verdict};
use client::Client;
pub(crate) use destination::{Destination, Pace};
pub(crate) use reconcile::{Finding, Reconciled, reconcile};
use routes::Routes;
use store::{Claim, Store};
pub(crate) use store::{is_subscribers_topic, parked_rows};
use webhook::Webhook;

/// Is called before rows are sent and while they are, and fails if they no longer should be.
type Guard<'a> = &'a mut dyn FnMut() -> Result<()>;

enum Style {
    Webhook(Webhook),
    Routes(Routes),
}

struct HttpSink {
    store: Store,
    client: Client,
    style: Style,
}

pub(crate) fn opener(destination: Destination, observer: &Arc<Observer>) -> OpenSink {
    tracing::info!(
        name = destination.name,
        "delivering to {}",
        destination.origin
    );
    if destination.config.routes.is_empty() && destination.signing_keys.is_empty() {
        tracing::warn!(
            "the webhook's requests are not signed, so the receiver cannot tell them from forged \
             ones; set `secret` under [target]"
        );
    }
    let (destination, observer) = (Rc::new(destination), observer.clone());
    let claim = Rc::new(Claim::new());
    Box::new(move || {
        let style = if destination.config.routes.is_empty() {
            Style::Webhook(Webhook::new(&destination))
        } else {
            Style::Routes(Routes::new(&destination))
        };
        Ok(Box::new(HttpSink {
            client: Client::new(&destination, &observer)?,
            store: Store::take(&destination, &claim)?,
            style,
        }))
    })
}

fn only_stepwise() -> Error {
    Kind::Fatal.error("an HTTP target takes no transaction")
}

impl Sink for HttpSink {
    fn position(&mut self) -> Result<Position> {
        Ok(self.store.position().clone())
    }

    fn begin(&mut self, _: &Position, _: &BTreeSet<TableName>) -> Result<()> {
        self.store.check_held()
    }

    fn write(&mut self, _: &[&Mutation]) -> Result<Answer> {
        Err(only_stepwise())
    }

    fn load(&mut self, _: &[&dyn Contents], _: bool, _: Stamp) -> Result<LoadVerdict> {
        Err(only_stepwise())
    }

    fn advance(&mut self, position: &Position, _: &[&TableMapping]) -> Result<Verdict> {
        self.store.save(position).map(Ok)
    }

    fn outlet(&mut self) -> Option<&mut dyn Outlet> {
        Some(self)
    }

    fn wants_old_rows(&self) -> bool {
        true
    }
}

impl Outlet for HttpSink {
    fn send(&mut self, rows: &[&Parcel], owners: &mut Owners) -> Result<Vec<Option<Reason>>> {
        self.store.check_held()?;
        let epoch = self.store.position().connector.clone();
        let guard = &mut || self.store.check_held();
        match &mut self.style {
            Style::Webhook(webhook) => webhook.send(&mut self.client, &epoch, rows, guard),
            Style::Routes(routes) => routes.send(&mut self.client, &epoch, rows, owners, guard),
        }
    }

    fn shared_places(&mut self, row: &Mutation) -> Result<[Option<u64>; 2]> {
        match &mut self.style {
            Style::Webhook(_) => Ok([None; 2]),
            Style::Routes(routes) => routes.shared_places(row),
        }
    }

    fn step_rows(&self) -> usize {
        match &self.style {
            Style::Webhook(webhook) => webhook.step_rows(),
            Style::Routes(routes) => routes.step_rows(),
        }
    }

    fn tables(&self) -> Option<Vec<TableName>> {
        match &self.style {
            Style::Webhook(_) => None,
            Style::Routes(routes) => Some(routes.tables()),
        }
    }

    fn check(&mut self, tables: &[&TableMapping]) -> Result<()> {
        match &self.style {
            Style::Webhook(_) => Ok(()),
            Style::Routes(routes) => routes.check(tables),
        }
    }
}
