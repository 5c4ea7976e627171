//! libpq's two forms of connection string, and the variables that fill in what they leave out.
//!
//! No message quotes the string: a password with a stray `/` or space turns up in other parts.

use std::collections::BTreeMap;

use percent_encoding::percent_decode_str;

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

pub(super) const ESCAPE_HINT: &str = "in a URL, write `@`, `/`, `?` and `%` in a password as %40, %2F, %3F and %25";

/// The parameters of one connection string. It has no `Debug`, since it holds passwords.
pub(super) struct Parameters(BTreeMap<&'static str, String>);

impl Parameters {
    pub(super) fn parse(text: &str, environment: Environment) -> Result<Self, String> {
        let text = text.trim();
        if text.contains('\0') {
            return Err("it holds a NUL character; remove it".to_owned());
        }
        let is_scheme = |scheme: &str| !scheme.contains('=');
        let pairs = match text.split_once("://").filter(|(scheme, _)| is_scheme(scheme)) {
            None => keyword_pairs(text)?,
            Some((scheme, rest)) => match scheme.to_lowercase().as_str() {
                "postgres" | "postgresql" => url_pairs(rest)?,
                _ => return Err("a URL must begin with postgres:// or postgresql://".to_owned()),
            },
        };
        let mut parameters = BTreeMap::new();
        for (key, value) in pairs {
            parameters.insert(known(&key)?, value);
        }
        for (key, variable) in KNOWN {
            if let Some(value) = variable.and_then(environment) {
                parameters.entry(*key).or_insert(value);
            }
        }
        let is_set = |variable| environment(variable).is_some_and(|value| !value.is_empty());
        match UNSUPPORTED.iter().find(|(_, variable)| is_set(variable)) {
            Some((_, variable)) => Err(format!("the variable {variable} is not supported; unset it")),
            None => Ok(Self(parameters)),
        }
    }

    /// An empty value means the default.
    pub(super) fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str).filter(|value| !value.is_empty())
    }

    pub(super) fn number(&self, key: &str) -> Result<Option<u32>, String> {
        let number = self.get(key).map(|text| text.trim().parse()).transpose();
        number.map_err(|_| format!("{key} must be a whole number, 0 or more"))
    }

    pub(super) fn choice<T: Copy>(&self, key: &str, choices: &[(&str, T)]) -> Result<Option<T>, String> {
        let Some(text) = self.get(key) else {
            return Ok(None);
        };
        let choice = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text.trim()));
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
    match names().min_by_key(distance).filter(|name| distance(name) <= 2) {
        Some(name) => Err(format!("it has an unknown parameter; did you mean {name}?")),
        None => Err(format!("it has an unknown parameter; use only {}", names().collect::<Vec<_>>().join(", "))),
    }
}

type Pairs = Vec<(String, String)>;

/// `key=value key='a value'`, where a backslash escapes the next character.
pub(crate) fn keyword_pairs(mut rest: &str) -> Result<Pairs, String> {
    let mut pairs = Vec::new();
    while !rest.is_empty() {
        let (key, after) =
            rest.split_once('=').filter(|(key, _)| !key.trim_end().contains(char::is_whitespace)).ok_or(
                "expected postgres://user@host:5432/database, or key=value pairs \
                 with single quotes around a value that has spaces",
            )?;
        let after = after.trim_start();
        let inside_quotes = after.strip_prefix('\'');
        let quoted = inside_quotes.is_some();
        let mut characters = inside_quotes.unwrap_or(after).chars();
        let mut value = String::new();
        loop {
            match characters.next() {
                Some('\\') => value.extend(characters.next()),
                Some('\'') if quoted => break,
                Some(space) if space.is_whitespace() && !quoted => break,
                Some(other) => value.push(other),
                None if quoted => return Err("a single quote is not closed; close it".to_owned()),
                None => break,
            }
        }
        pairs.push((key.trim_end().to_owned(), value));
        rest = characters.as_str().trim_start();
    }
    Ok(pairs)
}

/// `user:password@host:port,host:port/dbname?key=value&key=value`, every part optional.
fn url_pairs(url: &str) -> Result<Pairs, String> {
    // As in libpq a password may hold a bare `?`, while the query may hold an `@` after a `/`.
    let before_path = url.split('/').next().unwrap_or(url);
    let (credentials, rest) = match before_path.split_once('@') {
        Some((credentials, _)) => (credentials, &url[credentials.len() + 1..]),
        None => ("", url),
    };
    let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
    let (location, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (servers, database) = location.split_once('/').unwrap_or((location, ""));
    if location.contains('@') || user.contains('?') {
        return Err(format!("it has an `@` that does not end the password; {ESCAPE_HINT}"));
    }
    let (hosts, ports): (Vec<_>, Vec<_>) = servers.split(',').map(host_and_port).unzip();
    let (hosts, ports) = (hosts.join(","), ports.join(","));
    let parts = [("user", user), ("password", password), ("host", &hosts), ("port", &ports), ("dbname", database)];
    let mut pairs = Vec::new();
    for (key, value) in parts.into_iter().filter(|(_, value)| !value.is_empty()) {
        pairs.push((key.to_owned(), decoded(value)?));
    }
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        let (key, value) = match pair.split_once('=') {
            // libpq takes JDBC's spelling too.
            Some(("ssl", "true")) => ("sslmode", "require"),
            Some(pair) => pair,
            None => return Err(format!("a parameter after `?` has no `=`; {ESCAPE_HINT}")),
        };
        pairs.push((decoded(key)?, decoded(value)?));
    }
    Ok(pairs)
}

fn host_and_port(server: &str) -> (&str, &str) {
    match server.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        Some((ipv6, port)) => (ipv6, port.strip_prefix(':').unwrap_or(port)),
        None => server.split_once(':').unwrap_or((server, "")),
    }
}

fn decoded(text: &str) -> Result<String, String> {
    let is_escape = |after: &str| after.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
    let decoded = percent_decode_str(text).decode_utf8().ok();
    decoded
        .filter(|decoded| text.split('%').skip(1).all(is_escape) && !decoded.contains('\0'))
        .map(String::from)
        .ok_or_else(|| format!("it has a `%` that does not encode a character; {ESCAPE_HINT}"))
}
