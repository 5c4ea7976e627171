//! The databases. Each folder holds all that is particular to one: its driver, its catalog, its SQL and its advice.
//! The files beside them are what they share.
//!
//! Invariant: this file alone chooses a back end. Everything else sees only the traits of `source` and `target`.

mod avro_types;
mod calendar;
mod mysql;
mod password;
mod postgres;
mod rowwise;
mod sqlserver;
mod text;
mod watch;
mod write;

use std::mem::discriminant;
use std::time::Duration;

use crate::config::{Config, PasswordSource, RedactedUrl, Side, SourceConfig};
use crate::error::{Kind, Result};
use crate::source::advice::Database;
use crate::target::{Partner, Settings, Target};
use mysql::{MySql, MySqlTarget};
use postgres::database::Postgres;
use postgres::write::PostgresTarget;
use sqlserver::{SqlServer, SqlServerTarget};

/// It logs the servers' messages, which can quote a value.
pub(crate) const TALKATIVE_LIBRARY: &str = "mssql_tds";

enum Address {
    Postgres(Box<postgres::connect::Address>),
    MySql(Box<mysql::Address>),
    SqlServer(Box<sqlserver::Address>),
}

impl Address {
    fn parse(url: &str, password: Option<&PasswordSource>, setting: &str) -> Result<Self> {
        let address = if mysql::is_named_by(url) {
            mysql::Address::parse(url, password).map(|address| Self::MySql(address.into()))
        } else if sqlserver::is_named_by(url) {
            sqlserver::Address::parse(url, password).map(|address| Self::SqlServer(address.into()))
        } else {
            let address = postgres::connect::Address::parse(&url.to_owned().into(), password);
            address.map(|address| Self::Postgres(address.into())).map_err(|cause| cause.to_string())
        };
        address.map_err(|cause| Kind::Config.error(cause).about(setting))
    }
}

/// A wrong URL is refused at once. The result connects when it is first used, and again after any failure.
///
/// Rows far larger than `max_event_bytes` are reported as bad without being fetched.
pub(crate) fn open_source(
    source: &SourceConfig,
    max_event_bytes: usize,
    timeout: Duration,
) -> Result<Box<dyn Database>> {
    Ok(match Address::parse(source.url.expose(), source.password.as_ref(), "source.url")? {
        Address::Postgres(address) => Box::new(Postgres::new(*address, source.connections, max_event_bytes, timeout)),
        Address::MySql(address) => Box::new(MySql::new(*address, source.connections, max_event_bytes, timeout)),
        Address::SqlServer(address) => Box::new(SqlServer::new(*address, source.connections, max_event_bytes, timeout)),
    })
}

/// A wrong URL is refused at once. Each call of the result connects anew.
pub(crate) fn target_opener(
    url: &str,
    password: Option<&PasswordSource>,
    settings: Settings,
    timeout: Duration,
) -> Result<impl Fn() -> Result<Box<dyn Target>> + use<>> {
    let address = Address::parse(url, password, "--target")?;
    Ok(move || -> Result<Box<dyn Target>> {
        Ok(match &address {
            Address::Postgres(address) => Box::new(PostgresTarget::open(address, timeout, settings.clone())?),
            Address::MySql(address) => Box::new(MySqlTarget::open(address, timeout, settings.clone())?),
            Address::SqlServer(address) => Box::new(SqlServerTarget::open(address, timeout, settings.clone())?),
        })
    })
}

/// For the side that `config` reads, which must be of the kind of the `other`. Each call of the result connects anew.
pub(crate) fn partner_opener(
    config: &Config,
    other: &Config,
    timeout: Duration,
) -> Result<impl Fn() -> Result<Box<dyn Partner>> + use<>> {
    let [address, others] = [config, other].map(|Config { source, side, .. }| {
        Address::parse(
            source.url.expose(),
            source.password.as_ref(),
            if *side == Side::Peer { "peer.url" } else { "source.url" },
        )
    });
    let unfit = || {
        Kind::Config
            .error("peer.url: both sides must be PostgreSQL, or both MySQL or MariaDB; correct it, or remove [peer]")
    };
    let address = address?;
    if discriminant(&address) != discriminant(&others?) || matches!(address, Address::SqlServer(_)) {
        return Err(unfit());
    }
    // No connector's name has a space, so this is no subscriber's position.
    let settings = Settings { connector: format!("{} two-way", config.name), ..Settings::default() };
    Ok(move || -> Result<Box<dyn Partner>> {
        match &address {
            Address::Postgres(address) => Ok(Box::new(PostgresTarget::open(address, timeout, settings.clone())?)),
            Address::MySql(address) => Ok(Box::new(MySqlTarget::open(address, timeout, settings.clone())?)),
            Address::SqlServer(_) => Err(unfit()),
        }
    })
}

/// What the database at `url` has in place of the schema `public`, if it has none.
pub(crate) fn default_schema(url: &str) -> Option<String> {
    if sqlserver::is_named_by(url) {
        return Some(sqlserver::DEFAULT_SCHEMA.to_owned());
    }
    mysql::is_named_by(url)
        .then(|| mysql::Address::parse(url, None).ok())
        .flatten()
        .map(|address| address.login.database)
}

/// The pattern for all tables of the database at `url`. MySQL's other schemas are other databases.
pub(crate) fn every_table(url: &str) -> &'static str {
    if mysql::is_named_by(url) { "public.*" } else { "*.*" }
}

/// A source's `url` without its passwords, or `None` if it has none. Its back end knows where they can stand.
pub(crate) fn redact(url: &str) -> Result<Option<RedactedUrl>> {
    if mysql::is_named_by(url) {
        return Ok(mysql::redact(url));
    }
    if sqlserver::is_named_by(url) {
        return Ok(sqlserver::redact(url));
    }
    postgres::connect::redact(url).map_err(|cause| Kind::Config.error(cause).about("source.url"))
}
