//! The parameters of a connection string, and the variables that fill in what it leaves out.
//!
//! Invariant: a parameter is honoured or refused, never ignored, and no message quotes a value.

use std::collections::BTreeMap;

use super::conninfo::{ConnectionString, Pair};

/// Looks up an environment variable.
pub(super) type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

/// Every parameter that is understood, with its variable.
const KNOWN: &[(&str, Option<&str>)] = &[
    ("host", Some("PGHOST")),
    ("hostaddr", Some("PGHOSTADDR")),
    ("port", Some("PGPORT")),
    ("dbname", Some("PGDATABASE")),
    ("user", Some("PGUSER")),
    ("password", Some("PGPASSWORD")),
    ("passfile", Some("PGPASSFILE")),
    ("options", Some("PGOPTIONS")),
    ("application_name", Some("PGAPPNAME")),
    ("fallback_application_name", None),
    ("connect_timeout", Some("PGCONNECT_TIMEOUT")),
    ("client_encoding", None),
    ("keepalives", None),
    ("keepalives_idle", None),
    ("keepalives_interval", None),
    ("keepalives_count", None),
    ("tcp_user_timeout", None),
    ("target_session_attrs", Some("PGTARGETSESSIONATTRS")),
    ("channel_binding", Some("PGCHANNELBINDING")),
    ("gssencmode", Some("PGGSSENCMODE")),
    ("sslmode", Some("PGSSLMODE")),
    ("sslnegotiation", Some("PGSSLNEGOTIATION")),
    ("sslrootcert", Some("PGSSLROOTCERT")),
    ("sslcrl", Some("PGSSLCRL")),
    ("sslcert", Some("PGSSLCERT")),
    ("sslkey", Some("PGSSLKEY")),
    ("sslpassword", None),
    ("sslsni", Some("PGSSLSNI")),
    ("ssl_min_protocol_version", Some("PGSSLMINPROTOCOLVERSION")),
];

/// Ignoring these would reach another server than libpq does, or reach it with fewer checks.
const UNSUPPORTED: &[(&str, &str)] = &[
    ("service", "PGSERVICE"),
    ("require_auth", "PGREQUIREAUTH"),
    ("requirepeer", "PGREQUIREPEER"),
    ("requiressl", "PGREQUIRESSL"),
    ("sslcertmode", "PGSSLCERTMODE"),
    ("sslcrldir", "PGSSLCRLDIR"),
];

/// The parameters of one connection string. It has no `Debug`, since it holds passwords.
pub(super) struct Parameters(BTreeMap<&'static str, String>);

impl Parameters {
    pub(super) fn parse(text: &str, environment: Environment) -> Result<Self, String> {
        let mut parameters = BTreeMap::new();
        for Pair { key, value } in ConnectionString::parse(text)?.pairs() {
            parameters.insert(known(key)?, value.clone());
        }
        for (key, variable) in KNOWN {
            if let Some(value) = variable.and_then(environment) {
                parameters.entry(*key).or_insert(value);
            }
        }
        let is_set = |variable| environment(variable).is_some_and(|value| !value.is_empty());
        match UNSUPPORTED.iter().find(|(_, variable)| is_set(variable)) {
            Some((_, variable)) => Err(format!(
                "the variable {variable} is not supported; unset it"
            )),
            None => Ok(Self(parameters)),
        }
    }

    /// An empty value means the default.
    pub(super) fn get(&self, key: &str) -> Option<&str> {
        self.0
            .get(key)
            .map(String::as_str)
            .filter(|value| !value.is_empty())
    }

    pub(super) fn number(&self, key: &str) -> Result<Option<u32>, String> {
        let number = self.get(key).map(|text| text.trim().parse()).transpose();
        number.map_err(|_| format!("{key} must be a whole number, 0 or more"))
    }

    pub(super) fn choice<T: Copy>(
        &self,
        key: &str,
        choices: &[(&str, T)],
    ) -> Result<Option<T>, String> {
        let Some(text) = self.get(key) else {
            return Ok(None);
        };
        let choice = choices
            .iter()
            .find(|(name, _)| name.eq_ignore_ascii_case(text.trim()));
        choice.map(|(_, value)| Some(*value)).ok_or_else(|| {
            let names: Vec<&str> = choices.iter().map(|(name, _)| *name).collect();
            format!("{key} must be one of: {}", names.join(", "))
        })
    }
}

fn known(key: &str) -> Result<&'static str, String> {
    let names = || KNOWN.iter().map(|(name, _)| *name);
    if let Some(name) = names().find(|name| *name == key) {
        return Ok(name);
    }
    if UNSUPPORTED.iter().any(|(name, _)| *name == key) {
        return Err(format!("the parameter {key} is not supported; remove it"));
    }
    let distance = |name: &&str| strsim::damerau_levenshtein(&key.to_lowercase(), name);
    match names()
        .min_by_key(distance)
        .filter(|name| distance(name) <= 2)
    {
        Some(name) => Err(format!("it has an unknown parameter; did you mean {name}?")),
        None => Err(format!(
            "it has an unknown parameter; use only {}",
            names().collect::<Vec<_>>().join(", ")
        )),
    }
}
