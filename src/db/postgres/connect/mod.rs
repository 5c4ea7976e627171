//! Connections to PostgreSQL, addressed and secured as libpq does it.
//!
//! Invariant: a connection is never weaker than its `sslmode` asks, and a parameter that cannot be
//! honoured is refused. tokio-postgres knows neither the verifying modes, nor `PG*` variables, nor
//! password files, so the connection string is read here and the driver gets one server at a time.

mod address;
mod conninfo;
mod error;
mod handshake;
mod parameters;
mod password;
mod replication;
#[cfg(test)]
mod tests;
mod tls;
mod tls_error;

use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio_postgres::config::SslMode;
use tokio_postgres::{Client, Config};

use address::Host;
pub(crate) use address::{Address, redact};
pub(crate) use error::ConnectError;
use error::{HostFailure, ServerFailure};
use handshake::TlsConnector;
pub(crate) use replication::{Replication, Socket};
use tls::Mode;

/// One attempt, at the one server that the settings name.
type Open<F> = fn(Config, TlsConnector) -> F;

impl Address {
    /// Opens a connection within `timeout`. A task on the current runtime drives it until the
    /// client is dropped. Passwords and certificates are read anew, so they can be rotated.
    pub(crate) async fn connect(&self, timeout: Duration) -> Result<Client, ConnectError> {
        self.connect_by(timeout, open).await
    }

    /// The same for a connection that can stream the log.
    pub(crate) async fn connect_for_replication(
        &self,
        timeout: Duration,
    ) -> Result<Replication, ConnectError> {
        self.connect_by(timeout, replication::open).await
    }

    /// An address for each of the servers.
    pub(crate) fn each_alone(&self) -> impl Iterator<Item = Self> {
        self.servers.iter().map(|server| Self {
            servers: vec![server.clone()],
            ..self.clone()
        })
    }

    async fn connect_by<T, F>(&self, timeout: Duration, open: Open<F>) -> Result<T, ConnectError>
    where
        F: Future<Output = Result<T, HostFailure>>,
    {
        // Each host gets a share, so that a silent one does not hide the next.
        let share = timeout / u32::try_from(self.servers.len()).unwrap_or(u32::MAX);
        let limit = self.connect_timeout.map_or(share, |limit| limit.min(share));
        let mut failures = Vec::new();
        for server in &self.servers {
            let attempt = tokio::time::timeout(limit, self.connect_to(server, open)).await;
            let failure = match attempt {
                Ok(Ok(client)) => {
                    self.has_logged_in.store(true, Ordering::Relaxed);
                    return Ok(client);
                }
                Ok(Err(failure)) => failure,
                Err(_) => HostFailure::timed_out(limit),
            };
            let server = self.describe(std::slice::from_ref(server));
            failures.push(ServerFailure { server, failure });
        }
        let has_logged_in = self.has_logged_in.load(Ordering::Relaxed);
        Err(ConnectError::new(failures, has_logged_in))
    }

    /// Asks the client's server to end its statement, over a connection secured as the client's is.
    pub(crate) async fn cancel(&self, client: &Client) -> Result<(), tokio_postgres::Error> {
        let tls = TlsConnector::new(&self.tls);
        client.cancel_token().cancel_query(tls).await
    }

    async fn connect_to<T, F>(&self, server: &Host, open: Open<F>) -> Result<T, HostFailure>
    where
        F: Future<Output = Result<T, HostFailure>>,
    {
        let mut config = self.driver.clone();
        server.apply(&mut config);
        let password = self.password.read(server, &self.database, self.user());
        if let Some(password) = password.await? {
            config.password(password);
        }
        // libpq never uses TLS on a Unix socket.
        let mode = if server.is_socket() {
            Mode::Disable
        } else {
            self.tls.mode
        };
        let (first_try, second_try) = match mode {
            Mode::Disable => (SslMode::Disable, None),
            Mode::Allow => (SslMode::Disable, Some(SslMode::Require)),
            Mode::Prefer => (SslMode::Prefer, Some(SslMode::Disable)),
            Mode::Require | Mode::VerifyCa | Mode::VerifyFull => (SslMode::Require, None),
        };
        let tls = TlsConnector::new(&self.tls);
        let failure = match open(config.ssl_mode(first_try).clone(), tls.clone()).await {
            Ok(client) => return Ok(client),
            Err(failure) => failure,
        };
        let tried_tls = tls.started.load(Ordering::Relaxed);
        let worth_another = if mode == Mode::Prefer {
            tried_tls && failure.is_by_access_rule()
        } else {
            failure.is_refusal()
        };
        let second_try = match second_try {
            Some(mode) if worth_another => mode,
            _ => return Err(failure),
        };
        let how = if tried_tls { "without TLS" } else { "with TLS" };
        let client = open(config.ssl_mode(second_try).clone(), tls)
            .await
            .map_err(|second| failure.clone().or(second, how))?;
        if tried_tls {
            tracing::warn!(
                "connected to {self} without TLS, as sslmode=prefer permits, after: {failure}. \
                 sslmode=require forbids this"
            );
        }
        Ok(client)
    }
}

async fn open(config: Config, tls: TlsConnector) -> Result<Client, HostFailure> {
    let opened = config.connect(tls).await;
    let (client, connection) = opened.map_err(|cause| HostFailure::from_driver(&cause))?;
    tokio::spawn(async move {
        // The client only learns that the connection closed; the reason ends up here.
        if let Err(cause) = connection.await {
            let cause = error::chain(&cause);
            tracing::warn!("lost the connection to PostgreSQL: {cause}");
        }
    });
    Ok(client)
}
