//! Why a connection failed, what to do about it, and whether waiting can help.

use std::collections::BTreeSet;
use std::error::Error;
use std::time::Duration;
use std::{fmt, io, iter};

use openssl::error::ErrorStack;
use tokio_postgres::error::{DbError, SqlState};

use super::tls_error;

/// No server of an address could be reached. Its `Display` is the whole message.
#[derive(Debug, Clone)]
pub(crate) struct ConnectError {
    failures: Vec<ServerFailure>,
    has_logged_in_before: bool,
}

#[derive(Debug, Clone)]
pub(super) struct ServerFailure {
    /// As `user@host:port/database`.
    pub(super) server: String,
    pub(super) failure: HostFailure,
}

impl ConnectError {
    pub(super) fn new(failures: Vec<ServerFailure>, has_logged_in_before: bool) -> Self {
        Self {
            failures,
            has_logged_in_before,
        }
    }

    /// Whether the same attempt may succeed later with nothing changed on our side.
    pub(crate) fn is_transient(&self) -> bool {
        // A password that is being rotated reaches the server and us at different times.
        let may_be_rotation = |failure: &HostFailure| {
            self.has_logged_in_before && matches!(failure.kind, Reason::Login | Reason::Local)
        };
        self.failures
            .iter()
            .any(|tried| tried.failure.is_transient() || may_be_rotation(&tried.failure))
    }
}

impl fmt::Display for ConnectError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut lead = "cannot connect to PostgreSQL";
        for ServerFailure { server, failure } in &self.failures {
            write!(f, "{lead} at {server}: {failure}; {}", failure.remedy)?;
            lead = ". Nor";
        }
        Ok(())
    }
}

impl Error for ConnectError {}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Reason {
    /// The server is away, silent or hung up.
    Outage,
    /// The server answered, and said not now.
    Busy,
    /// The server does not take us for this user.
    Login,
    /// The server said no for another reason.
    Refusal,
    /// The server answered that it has no TLS.
    NoTls,
    /// The two sides do not agree on TLS or authentication.
    Setup,
    /// A file or setting on our side is unusable.
    Local,
}

/// What went wrong with one server. It displays as its cause.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{cause}")]
pub(super) struct HostFailure {
    kind: Reason,
    cause: String,
    remedy: &'static str,
}

const UNREACHABLE: &str = "check the host and port, and that the server runs and can be reached";

impl HostFailure {
    fn new(kind: Reason, cause: String, remedy: &'static str) -> Self {
        Self {
            kind,
            cause,
            remedy,
        }
    }
    pub(super) fn local(cause: String, remedy: &'static str) -> Self {
        Self::new(Reason::Local, cause, remedy)
    }

    pub(super) fn no_password(cause: String) -> Self {
        Self::local(
            cause,
            "run it by hand as this user, and see that it prints the password alone",
        )
    }

    pub(super) fn timed_out(limit: Duration) -> Self {
        let cause = format!("no answer within {}", crate::error::show_duration(limit));
        Self::new(Reason::Outage, cause, UNREACHABLE)
    }

    pub(super) fn unreachable(cause: io::Error) -> Self {
        Self::new(Reason::Outage, chain(&cause), UNREACHABLE)
    }

    pub(super) fn from_driver(error: &tokio_postgres::Error) -> Self {
        if let Some(refusal) = error.as_db_error() {
            return Self::from_server(refusal);
        }
        if let Some(own) = find::<Self>(error) {
            return own.clone();
        }
        let (kind, remedy) = if let Some(remedy) = tls_error::remedy(error) {
            (Reason::Setup, remedy)
        } else if error.is_closed()
            || tls_error::is_hang_up(error)
            || find::<io::Error>(error).is_some()
        {
            (Reason::Outage, UNREACHABLE)
        } else {
            driver_objection(error)
        };
        Self::new(kind, chain(error), remedy)
    }

    fn from_server(error: &DbError) -> Self {
        let code = error.code();
        let message = error.message();
        // PgBouncer gives one code, a connection exception, to everything that it refuses.
        let pooler_says =
            |phrase| *code == SqlState::PROTOCOL_VIOLATION && message.contains(phrase);
        let (kind, remedy) =
            if *code == SqlState::INVALID_PASSWORD || pooler_says("authentication failed") {
                (Reason::Login, "check the user and the password")
            } else if *code == SqlState::INVALID_AUTHORIZATION_SPECIFICATION
                || pooler_says("no such user")
                || pooler_says("SSL required")
            {
                (
                    Reason::Login,
                    "check the role, sslmode, sslcert and the server's pg_hba.conf",
                )
            } else if *code == SqlState::INVALID_CATALOG_NAME || pooler_says("no such database") {
                (Reason::Refusal, "check the database's name in the URL")
            } else if *code == SqlState::INSUFFICIENT_PRIVILEGE {
                (
                    Reason::Refusal,
                    "GRANT CONNECT on the database to this role",
                )
            } else if *code == SqlState::TOO_MANY_CONNECTIONS {
                (
                    Reason::Busy,
                    "wait for a free connection, or raise the limit",
                )
            } else if *code == SqlState::INTERNAL_ERROR {
                // Neon and Supavisor give this code to faults that pass, and to others.
                (
                    Reason::Busy,
                    "if this does not pass, check the URL and the service",
                )
            } else if ["08", "53", "57", "58"]
                .iter()
                .any(|class| code.code().starts_with(class))
                && !pooler_says("startup parameter")
            {
                (Reason::Busy, "wait until the server accepts connections")
            } else {
                (
                    Reason::Refusal,
                    "check the URL's parameters and the server's log",
                )
            };
        Self::new(kind, message.to_owned(), remedy)
    }

    fn is_transient(&self) -> bool {
        matches!(self.kind, Reason::Outage | Reason::Busy)
    }

    /// Only the server's own rule is a reason to give up encryption: a failed handshake or a wrong
    /// password is none. The file's name is never translated.
    pub(super) fn is_by_access_rule(&self) -> bool {
        self.kind == Reason::Login && self.cause.contains("pg_hba.conf")
    }

    pub(super) fn is_refusal(&self) -> bool {
        matches!(self.kind, Reason::Login | Reason::Refusal)
    }

    /// Joins the failures with and without TLS. Either may be the one that the user must act on.
    pub(super) fn or(self, second: Self, how: &str) -> Self {
        if self.cause == second.cause || second.kind == Reason::NoTls {
            return self;
        }
        let cause = format!("{self}; on a second try {how}: {second}");
        // A missing line in pg_hba.conf shares its code with an unknown role.
        let first_decides = self.is_transient() || second.is_by_access_rule();
        let deciding = if first_decides { self } else { second };
        Self { cause, ..deciding }
    }
}

/// The driver's own errors have no code and no public type, so only their words tell them apart.
fn driver_objection(error: &tokio_postgres::Error) -> (Reason, &'static str) {
    let objection = error.source().map(ToString::to_string).unwrap_or_default();
    if objection.contains("server does not support TLS") {
        (
            Reason::NoTls,
            "turn on `ssl` in the server, or lower sslmode if the network is trusted",
        )
    } else if objection.contains("password missing") {
        (
            Reason::Setup,
            "give a password in the URL, password_file, PGPASSWORD or ~/.pgpass",
        )
    } else if objection.contains("channel binding") {
        (
            Reason::Setup,
            "use TLS and a SCRAM password, or drop channel_binding=require",
        )
    } else {
        (
            Reason::Setup,
            "check that this is PostgreSQL, with password or certificate authentication",
        )
    }
}

/// The first of `error` and its sources that is a `T`.
pub(super) fn find<'a, T: Error + 'static>(error: &'a (dyn Error + 'static)) -> Option<&'a T> {
    sources(error).find_map(|source| source.downcast_ref())
}

fn sources<'a>(
    error: &'a (dyn Error + 'static),
) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    iter::successors(Some(error), |&error| error.source())
}

/// An error with all its sources, each said once, and OpenSSL's reasons without its file names.
pub(super) fn chain(error: &(dyn Error + 'static)) -> String {
    let mut text = String::new();
    for source in sources(error) {
        let part = source.to_string();
        if !text.contains(&part) {
            text += if text.is_empty() { "" } else { ": " };
            text += &part;
        }
        if let Some(stack) = source.downcast_ref::<ErrorStack>() {
            let reasons = BTreeSet::from_iter(stack.errors().iter().filter_map(|it| it.reason()));
            text = text.replace(&part, &Vec::from_iter(reasons).join(", "));
        }
    }
    text
}
