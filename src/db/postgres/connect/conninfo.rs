//! The syntax of libpq's two forms of connection string: a URL, and `key=value` pairs.
//!
//! Invariant: a string is cut in one way, whether it is used to connect or shown without its
//! password. No message quotes the string: a password with a bare `/` or space turns up in other
//! parts.

use percent_encoding::percent_decode_str;

pub(super) const ESCAPE_HINT: &str =
    "in a URL, write `@`, `/`, `?` and `%` in a password as %40, %2F, %3F and %25";

const SECRET_KEYS: [&str; 2] = ["password", "sslpassword"];

/// A parsed connection string. It has no `Debug`, since it holds passwords.
pub(super) struct ConnectionString {
    /// In the order written. A later pair overrides an earlier one.
    pairs: Vec<Pair>,
    /// The same string in the same form, less the pairs that are secret.
    redacted: String,
}

/// One parameter, decoded.
pub(super) struct Pair {
    pub(super) key: String,
    pub(super) value: String,
}

impl Pair {
    fn decoded(key: &str, value: &str) -> Result<Self, String> {
        let key = decoded(key)?;
        let value = decoded(value)?;
        Ok(Self { key, value })
    }

    fn is_secret(&self) -> bool {
        SECRET_KEYS.contains(&self.key.as_str())
    }

    fn quoted(&self) -> String {
        let value = self.value.replace('\\', r"\\").replace('\'', r"\'");
        format!("{}='{value}'", self.key)
    }
}

impl ConnectionString {
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if text.contains('\0') {
            return Err("it holds a NUL character; remove it".to_owned());
        }
        match text
            .split_once("://")
            .filter(|(scheme, _)| !scheme.contains('='))
        {
            Some((scheme, rest)) => Self::from_url(scheme, rest),
            None => Self::from_keywords(text),
        }
    }

    pub(super) fn pairs(&self) -> &[Pair] {
        &self.pairs
    }

    /// `None` if it holds no secret.
    pub(super) fn without_secrets(self) -> Option<String> {
        let has_secret = self.pairs.iter().any(Pair::is_secret);
        has_secret.then_some(self.redacted)
    }

    fn from_keywords(text: &str) -> Result<Self, String> {
        let pairs = keyword_pairs(text)?;
        let public = pairs.iter().filter(|pair| !pair.is_secret());
        let redacted = Vec::from_iter(public.map(Pair::quoted)).join(" ");
        Ok(Self { pairs, redacted })
    }

    /// `url` is `user:password@host:port,host:port/dbname?key=value&…`, every part optional.
    fn from_url(scheme: &str, url: &str) -> Result<Self, String> {
        if !matches!(scheme.to_lowercase().as_str(), "postgres" | "postgresql") {
            return Err("a URL must begin with postgres:// or postgresql://".to_owned());
        }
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
            return Err(format!(
                "it has an `@` that does not end the password; {ESCAPE_HINT}"
            ));
        }

        let (hosts, ports): (Vec<_>, Vec<_>) = servers.split(',').map(host_and_port).unzip();
        let hosts = hosts.join(",");
        let ports = ports.join(",");
        let parts = [
            ("user", user),
            ("password", password),
            ("host", &hosts),
            ("port", &ports),
            ("dbname", database),
        ];
        let mut pairs = Vec::new();
        for (key, value) in parts.into_iter().filter(|(_, value)| !value.is_empty()) {
            pairs.push(Pair::decoded(key, value)?);
        }
        let mut public = Vec::new();
        for written in query.split('&').filter(|written| !written.is_empty()) {
            let pair = query_pair(written)?;
            if !pair.is_secret() {
                public.push(written);
            }
            pairs.push(pair);
        }

        let at = if credentials.is_empty() { "" } else { "@" };
        let question_mark = if public.is_empty() { "" } else { "?" };
        let query = public.join("&");
        let redacted = format!("{scheme}://{user}{at}{location}{question_mark}{query}");
        Ok(Self { pairs, redacted })
    }
}

/// `key=value key='a value'`, where a backslash escapes the next character.
fn keyword_pairs(mut rest: &str) -> Result<Vec<Pair>, String> {
    let mut pairs = Vec::new();
    while !rest.is_empty() {
        let (key, after) = rest
            .split_once('=')
            .filter(|(key, _)| !key.trim_end().contains(char::is_whitespace))
            .ok_or(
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
        let key = key.trim_end().to_owned();
        pairs.push(Pair { key, value });
        rest = characters.as_str().trim_start();
    }
    Ok(pairs)
}

fn query_pair(written: &str) -> Result<Pair, String> {
    let (key, value) = match written.split_once('=') {
        // libpq takes JDBC's form too.
        Some(("ssl", "true")) => ("sslmode", "require"),
        Some(pair) => pair,
        None => return Err(format!("a parameter after `?` has no `=`; {ESCAPE_HINT}")),
    };
    Pair::decoded(key, value)
}

fn host_and_port(server: &str) -> (&str, &str) {
    match server
        .strip_prefix('[')
        .and_then(|rest| rest.split_once(']'))
    {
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
