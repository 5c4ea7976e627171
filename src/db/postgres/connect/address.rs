//! Where to connect, and as whom: a connection string with its defaults filled in.

use std::fmt;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use tokio_postgres::Config;
use tokio_postgres::config::{ChannelBinding, SslNegotiation, TargetSessionAttrs};

use super::conninfo::{ConnectionString, ESCAPE_HINT};
use super::parameters::{Environment, Parameters};
use super::password::Password;
use super::tls::{Mode, Tls};
use crate::config::{PasswordSource, RedactedUrl, Secret};

const DEFAULT_PORT: u16 = 5432;
/// Debian's and Red Hat's place for the socket, then the upstream default.
const SOCKET_DIRECTORIES: [&str; 2] = ["/var/run/postgresql", "/tmp"];

// A peer that vanishes is noticed within a minute; the system's defaults take over two hours.
const KEEPALIVE_IDLE_SECONDS: u32 = 30;
const KEEPALIVE_INTERVAL_SECONDS: u32 = 10;
const KEEPALIVE_COUNT: u32 = 3;
const TCP_USER_TIMEOUT_MILLIS: u32 = 60_000;

/// A database and the way into it. Neither `Display` nor `Debug` shows a secret.
#[derive(Clone)]
pub(crate) struct Address {
    /// Never empty; tried in order.
    pub(super) servers: Vec<Host>,
    pub(super) database: String,
    pub(super) user: String,
    pub(super) password: Password,
    pub(super) tls: Tls,
    pub(super) connect_timeout: Option<Duration>,
    /// Everything but the server, the password and the TLS mode.
    pub(super) driver: Config,
    /// Some connection has been let in. All copies share it.
    pub(super) has_logged_in: Arc<AtomicBool>,
}

impl Address {
    /// Reads a libpq URL or `key=value` string. `password` goes before any other.
    pub(crate) fn parse(url: &Secret, password: Option<&PasswordSource>) -> Result<Self, String> {
        Self::parse_in(url.expose(), password, &|name| std::env::var(name).ok()).map_err(unusable)
    }

    pub(super) fn parse_in(
        url: &str,
        password: Option<&PasswordSource>,
        environment: Environment,
    ) -> Result<Self, String> {
        let parameters = Parameters::parse(url, environment)?;
        let home = environment("HOME").map(PathBuf::from);
        let user = parameters.get("user").map(str::to_owned);
        let user = user
            .or_else(|| environment("USER"))
            .or_else(|| environment("LOGNAME"))
            .ok_or("it names no user; write postgres://user@host/database, or set PGUSER")?;
        let database = parameters.get("dbname").unwrap_or(&user).to_owned();
        let tls = Tls::new(&parameters, home.as_deref())?;
        let mut driver = Config::new();
        driver.user(&user).dbname(&database);
        set_session(&mut driver, &parameters, tls.mode)?;
        set_keepalives(&mut driver, &parameters)?;
        let connect_timeout = parameters
            .number("connect_timeout")?
            .filter(|seconds| *seconds > 0);
        Ok(Self {
            servers: servers(&parameters)?,
            database,
            user,
            password: Password::new(password, &parameters, home.as_deref()),
            tls,
            connect_timeout: connect_timeout.map(|seconds| Duration::from_secs(seconds.into())),
            driver,
            has_logged_in: Arc::default(),
        })
    }

    pub(crate) fn user(&self) -> &str {
        &self.user
    }

    pub(super) fn describe(&self, servers: &[Host]) -> String {
        let servers: Vec<String> = servers.iter().map(Host::to_string).collect();
        format!("{}@{}/{}", self.user, servers.join(","), self.database)
    }
}

/// `url` without its passwords, or `None` if it has none.
pub(crate) fn redact(url: &str) -> Result<Option<RedactedUrl>, String> {
    let redacted = ConnectionString::parse(url)
        .map_err(unusable)?
        .without_secrets();
    Ok(redacted.map(|url| RedactedUrl {
        url,
        remedy: "set PGPASSWORD, or password_file",
    }))
}

fn unusable(cause: String) -> String {
    format!("the PostgreSQL URL cannot be used: {cause}")
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.describe(&self.servers))
    }
}

impl fmt::Debug for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Address({self})")
    }
}

#[derive(Clone)]
pub(super) struct Host {
    /// A name, an IP address or the directory of a Unix socket.
    host: String,
    /// Where to connect in place of looking `host` up.
    hostaddr: Option<IpAddr>,
    pub(super) port: u16,
}

impl Host {
    pub(super) fn is_socket(&self) -> bool {
        self.host.starts_with('/') && self.hostaddr.is_none()
    }

    /// The host as a password file names it.
    pub(super) fn is_called(&self, name: &str) -> bool {
        self.host == name || (name == "localhost" && SOCKET_DIRECTORIES.contains(&&*self.host))
    }

    pub(super) fn apply(&self, driver: &mut Config) {
        driver.host(&self.host).port(self.port);
        if let Some(address) = self.hostaddr {
            driver.hostaddr(address);
        }
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.host.contains(':') {
            return write!(f, "[{}]:{}", self.host, self.port);
        }
        write!(f, "{}:{}", self.host, self.port)
    }
}

fn servers(parameters: &Parameters) -> Result<Vec<Host>, String> {
    let list = |key| -> Vec<&str> {
        let items = parameters.get(key).into_iter().flat_map(|it| it.split(','));
        items.map(str::trim).collect()
    };
    let hosts = list("host");
    let addresses = list("hostaddr");
    let ports = list("port");
    let count = hosts.len().max(addresses.len()).max(1);
    let fits = |list: &[&str]| list.is_empty() || list.len() == count;
    if !(fits(&hosts) && fits(&addresses) && (fits(&ports) || ports.len() == 1)) {
        return Err(
            "host, hostaddr and port differ in length; give one of each for every server"
                .to_owned(),
        );
    }
    let server = |index: usize| {
        let item = |list: &[&'_ str], index: usize| {
            list.get(index)
                .filter(|item| !item.is_empty())
                .map(|item| (*item).to_owned())
        };
        let port = match item(&ports, if ports.len() == 1 { 0 } else { index }) {
            None => DEFAULT_PORT,
            Some(port) => port.parse().ok().filter(|port| *port > 0).ok_or_else(|| {
                format!("the port is not a number from 1 to 65535; {ESCAPE_HINT}")
            })?,
        };
        let address = item(&addresses, index);
        let hostaddr = address.as_deref().map(str::parse).transpose();
        Ok(Host {
            hostaddr: hostaddr
                .map_err(|_| "hostaddr must be an IP address; give a name as host")?,
            host: item(&hosts, index)
                .or(address)
                .unwrap_or_else(default_socket_directory),
            port,
        })
    };
    (0..count).map(server).collect()
}

fn default_socket_directory() -> String {
    let [packaged, upstream] = SOCKET_DIRECTORIES;
    let is_packaged = Path::new(packaged).is_dir();
    String::from(if is_packaged { packaged } else { upstream })
}

fn set_session(driver: &mut Config, parameters: &Parameters, mode: Mode) -> Result<(), String> {
    let name = parameters
        .get("application_name")
        .or(parameters.get("fallback_application_name"));
    driver.application_name(name.unwrap_or("strandline"));
    // Only the user's own: PgBouncer refuses a connection that sends any.
    if let Some(options) = parameters.get("options") {
        driver.options(options);
    }
    // These are accepted only with the values that describe what the driver does anyway.
    parameters.choice(
        "client_encoding",
        &[("UTF8", ()), ("UTF-8", ()), ("auto", ())],
    )?;
    parameters.choice("gssencmode", &[("disable", ()), ("prefer", ())])?;

    let targets = [
        ("any", TargetSessionAttrs::Any),
        ("read-write", TargetSessionAttrs::ReadWrite),
        ("read-only", TargetSessionAttrs::ReadOnly),
    ];
    if let Some(target) = parameters.choice("target_session_attrs", &targets)? {
        driver.target_session_attrs(target);
    }
    let bindings = [
        ("disable", ChannelBinding::Disable),
        ("prefer", ChannelBinding::Prefer),
        ("require", ChannelBinding::Require),
    ];
    if let Some(binding) = parameters.choice("channel_binding", &bindings)? {
        driver.channel_binding(binding);
    }
    if parameters.choice("sslnegotiation", &[("postgres", false), ("direct", true)])? == Some(true)
    {
        if mode < Mode::Require {
            return Err(
                "sslnegotiation=direct needs TLS; set sslmode=require or stricter".to_owned(),
            );
        }
        driver.ssl_negotiation(SslNegotiation::Direct);
    }
    Ok(())
}

fn set_keepalives(driver: &mut Config, parameters: &Parameters) -> Result<(), String> {
    // Zero asks for the system's default.
    let setting = |key, default| -> Result<Option<u32>, String> {
        Ok(Some(parameters.number(key)?.unwrap_or(default)).filter(|number| *number > 0))
    };
    driver.keepalives(parameters.number("keepalives")? != Some(0));
    if let Some(seconds) = setting("keepalives_idle", KEEPALIVE_IDLE_SECONDS)? {
        driver.keepalives_idle(Duration::from_secs(seconds.into()));
    }
    if let Some(seconds) = setting("keepalives_interval", KEEPALIVE_INTERVAL_SECONDS)? {
        driver.keepalives_interval(Duration::from_secs(seconds.into()));
    }
    if let Some(count) = setting("keepalives_count", KEEPALIVE_COUNT)? {
        driver.keepalives_retries(count);
    }
    if let Some(millis) = setting("tcp_user_timeout", TCP_USER_TIMEOUT_MILLIS)? {
        driver.tcp_user_timeout(Duration::from_millis(millis.into()));
    }
    Ok(())
}
