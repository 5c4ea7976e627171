//! The databases. Each folder holds all that is particular to one: its driver, its catalog, its SQL
//! and its advice. `rowwise`, `write` and the files beside them are what the databases share.
//!
//! Invariant: [`BACKENDS`] alone chooses a back end. Others see only the traits of the seams.

mod avro_types;
mod calendar;
mod catalogs;
mod kept;
mod mysql;
mod patience;
mod pending;
mod postgres;
mod rowwise;
mod sql;
mod sqlserver;
mod text;
mod trigger_body;
mod watch;
mod write;

use std::time::Duration;

use crate::config::{Config, PasswordSource, RedactedUrl, Side, SourceConfig};
use crate::error::{Kind, Result};
use crate::source::advice::Database;
use crate::target::{Partner, Settings, Target};

/// This library logs the servers' messages, which can quote a value.
pub(crate) const TALKATIVE_LIBRARY: &str = "mssql_tds";

const UNFIT_PEER: &str = "peer.url: both sides must be PostgreSQL, or both MySQL or MariaDB; \
                          correct it, or remove [peer]";

const BACKENDS: [&Backend; 3] = [&postgres::BACKEND, &mysql::BACKEND, &sqlserver::BACKEND];

/// Reads a URL. The error is a cause that does not quote the URL.
type Parse = fn(&str, Option<&PasswordSource>) -> Result<Box<dyn Endpoint>, String>;

/// One kind of database. Each function takes a URL.
struct Backend {
    /// In lower case.
    schemes: &'static [&'static str],
    parse: Parse,
    redact: fn(&str) -> Result<Option<RedactedUrl>, String>,
    default_schema: fn(&str) -> Option<String>,
    every_table: &'static str,
    has_two_way: bool,
}

/// The database that a URL names.
trait Endpoint {
    /// The result connects when it is first used.
    fn source(&self, limits: Limits) -> Box<dyn Database>;
    fn target(&self, timeout: Duration, settings: Settings) -> Result<Box<dyn Target>>;
    /// Only asked of a back end that [`Backend::has_two_way`].
    fn partner(&self, _: Duration, _: Settings) -> Result<Box<dyn Partner>> {
        Err(Kind::Config.error(UNFIT_PEER))
    }
}

#[derive(Clone)]
struct Limits {
    connections: usize,
    max_event_bytes: usize,
    /// Only two-way sync needs to know what sequences fill, which is dear to ask.
    describes_sequences: bool,
    timeout: Duration,
    publication: String,
}

/// In lower case. `None` for PostgreSQL's `key=value` form, in which a value may hold `://`.
fn scheme(url: &str) -> Option<String> {
    let (scheme, _) = url.trim().split_once("://")?;
    (!scheme.contains('=')).then(|| scheme.to_ascii_lowercase())
}

/// The error does not quote the scheme, since what passes for one may be a part of a password.
fn backend(url: &str) -> Result<&'static Backend, String> {
    let Some(scheme) = scheme(url) else {
        return Ok(&postgres::BACKEND);
    };
    let mut known = Vec::new();
    for backend in BACKENDS {
        if backend.schemes.contains(&scheme.as_str()) {
            return Ok(backend);
        }
        known.extend(backend.schemes.iter().map(|scheme| format!("{scheme}://")));
    }
    let known = known.join(", ");
    Err(format!(
        "its scheme is unknown; a URL must begin with one of {known}"
    ))
}

fn parse(
    url: &str,
    password: Option<&PasswordSource>,
    setting: &str,
) -> Result<(&'static Backend, Box<dyn Endpoint>)> {
    let parsed = backend(url).and_then(|backend| Ok((backend, (backend.parse)(url, password)?)));
    parsed.map_err(|cause| Kind::Config.error(cause).about(setting))
}

/// A wrong URL is refused at once. The result connects at its first use, and after any failure.
///
/// Rows far larger than `max_event_bytes` are reported as bad without being fetched.
pub(crate) fn open_source(
    source: &SourceConfig,
    max_event_bytes: usize,
    describes_sequences: bool,
    timeout: Duration,
) -> Result<Box<dyn Database>> {
    let limits = Limits {
        connections: source.connections,
        max_event_bytes,
        describes_sequences,
        timeout,
        publication: source.publication.clone(),
    };
    let (_, endpoint) = parse(source.url.expose(), source.password.as_ref(), "source.url")?;
    Ok(endpoint.source(limits))
}

/// A wrong URL is refused at once. Each call of the result connects anew.
pub(crate) fn target_opener(
    url: &str,
    password: Option<&PasswordSource>,
    settings: Settings,
    timeout: Duration,
) -> Result<impl Fn() -> Result<Box<dyn Target>> + use<>> {
    let (_, endpoint) = parse(url, password, "--target")?;
    Ok(move || endpoint.target(timeout, settings.clone()))
}

/// For the side that `config` reads, which must be of the `other`'s kind. Each call connects anew.
pub(crate) fn partner_opener(
    config: &Config,
    other: &Config,
    timeout: Duration,
) -> Result<impl Fn() -> Result<Box<dyn Partner>> + use<>> {
    let parse_side = |Config { source, side, .. }: &Config| {
        let setting = if *side == Side::Peer {
            "peer.url"
        } else {
            "source.url"
        };
        parse(source.url.expose(), source.password.as_ref(), setting)
    };
    let (backend, endpoint) = parse_side(config)?;
    let (other_backend, _) = parse_side(other)?;
    if !backend.has_two_way || backend.schemes != other_backend.schemes {
        return Err(Kind::Config.error(UNFIT_PEER));
    }
    // No connector's name has a space, so this is no subscriber's position.
    let settings = Settings {
        connector: format!("{} two-way", config.name),
        ..Settings::default()
    };
    Ok(move || endpoint.partner(timeout, settings.clone()))
}

/// What the database at `url` has in place of the schema `public`, if it has none.
pub(crate) fn default_schema(url: &str) -> Option<String> {
    (backend(url).ok()?.default_schema)(url)
}

/// The pattern for all tables of the database at `url`.
pub(crate) fn every_table(url: &str) -> &'static str {
    backend(url).map_or("*.*", |backend| backend.every_table)
}

/// A source's `url` without its passwords, or `None` if it has none.
pub(crate) fn redact(url: &str) -> Result<Option<RedactedUrl>> {
    let redacted = backend(url).and_then(|backend| (backend.redact)(url));
    redacted.map_err(|cause| Kind::Config.error(cause).about("source.url"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_scheme_chooses_the_back_end() {
        for (url, first_scheme) in [
            ("postgresql://db/shop", "postgres"),
            ("host=db password=a://b", "postgres"),
            (" MariaDB://me@db/shop", "mysql"),
            ("mssql://me@db/shop", "sqlserver"),
        ] {
            assert_eq!(backend(url).unwrap().schemes[0], first_scheme, "{url}");
        }
    }

    #[test]
    fn an_unknown_scheme_is_refused_with_the_known_ones() {
        let error = parse("hush://me:hush@db/shop", None, "source.url")
            .err()
            .unwrap();
        assert_eq!(error.kind, Kind::Config);
        assert_eq!(
            error.message,
            "source.url: its scheme is unknown; a URL must begin with one of postgres://, \
             postgresql://, mysql://, mariadb://, sqlserver://, mssql://"
        );
    }
}
