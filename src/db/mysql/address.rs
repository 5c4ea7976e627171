//! A `mysql://` or `mariadb://` URL, and the way in.

use std::fmt;
use std::path::{Path, PathBuf};

use mysql_async::{ClientIdentity, Conn, DriverError, IoError, OptsBuilder, SslOpts};
use openssl::{pkcs12::Pkcs12, pkey::PKey};

use super::dialect::{MARIADB, MYSQL, MySqlDialect};
use crate::config::{PasswordSource, RedactedUrl};
use crate::db::rowwise::login::{self, Login, UrlForm};
use crate::db::scheme;
use crate::error::{Error, Kind, Result, root_cause};

const URL: UrlForm = UrlForm {
    scheme: "mysql",
    port: 3306,
    password_variable: "MYSQL_PWD",
};
/// The protocol's limit. The server has its own.
const LARGEST_PACKET: usize = 1 << 30;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum TlsMode {
    Disabled,
    Preferred,
    Required,
    VerifyCa,
    VerifyIdentity,
}

#[derive(Clone)]
pub(crate) struct Address {
    pub(super) dialect: &'static MySqlDialect,
    pub(crate) login: Login,
    socket: Option<String>,
    tls: TlsMode,
    authorities: Option<PathBuf>,
    certificate: Option<PathBuf>,
    key: Option<PathBuf>,
}

pub(crate) fn redact(url: &str) -> Option<RedactedUrl> {
    login::redact(url, "set MYSQL_PWD, or source.password_file")
}

impl Address {
    pub(crate) fn parse(
        text: &str,
        password_source: Option<&PasswordSource>,
    ) -> Result<Self, String> {
        let login = URL.parse(text, password_source)?;
        if login.user.is_empty() {
            return Err(URL.refuse("it names no user"));
        }
        let is_mariadb = scheme(text).as_deref() == Some("mariadb");
        let mut address = Self {
            dialect: if is_mariadb { &MARIADB } else { &MYSQL },
            login: login.clone(),
            socket: None,
            tls: TlsMode::Preferred,
            authorities: None,
            certificate: None,
            key: None,
        };
        let mut mode = None;
        for (name, value) in login.parameters {
            match name.as_str() {
                "sslmode" => mode = Some(tls_mode(&value)?),
                "sslca" => address.authorities = Some(value.into()),
                "sslcert" => address.certificate = Some(value.into()),
                "sslkey" => address.key = Some(value.into()),
                "socket" => address.socket = Some(value),
                _ => {
                    return Err(
                        "it has an unknown parameter; it takes ssl-mode, ssl-ca, ssl-cert, \
                         ssl-key and socket"
                            .into(),
                    );
                }
            }
        }
        let default_mode = address.authorities.as_ref().map(|_| TlsMode::VerifyCa);
        address.tls = mode.or(default_mode).unwrap_or(TlsMode::Preferred);
        if address.authorities.is_some() && address.tls < TlsMode::VerifyCa {
            return Err(
                "ssl-ca has no effect in this ssl-mode; set VERIFY_CA or VERIFY_IDENTITY, \
                 or remove it"
                    .into(),
            );
        }
        if address.key.is_some() && address.certificate.is_none() {
            return Err("it has ssl-key without ssl-cert; name the certificate too".into());
        }
        Ok(address)
    }

    pub(super) async fn connect(&self) -> Result<Conn> {
        self.connect_for_packets_of(LARGEST_PACKET).await
    }

    pub(super) async fn connect_for_packets_of(&self, most_bytes: usize) -> Result<Conn> {
        let options = OptsBuilder::default()
            .ip_or_hostname(&self.login.host)
            .tcp_port(self.login.port)
            .socket(self.socket.as_ref())
            .prefer_socket(false)
            .user(Some(&self.login.user))
            .pass(self.login.read_password(&self.server()).await?)
            .db_name(Some(&self.login.database))
            // Clouds take their tokens in this way. Only a server that has proved itself gets one.
            .enable_cleartext_plugin(self.tls >= TlsMode::VerifyCa)
            .tcp_keepalive(Some(std::time::Duration::from_secs(30)))
            .max_allowed_packet(Some(most_bytes))
            // A statement that is kept would describe its columns as they once were.
            .stmt_cache_size(0);
        let connected = match Conn::new(options.clone().ssl_opts(self.tls_options()?)).await {
            Err(mysql_async::Error::Driver(DriverError::NoClientSslFlagFromServer))
                if self.tls == TlsMode::Preferred =>
            {
                Conn::new(options).await
            }
            connected => connected,
        };
        connected
            .inspect(|_| self.login.note_success())
            .map_err(|cause| self.refusal(&cause))
    }

    fn tls_options(&self) -> Result<Option<SslOpts>> {
        if self.tls == TlsMode::Disabled || self.socket.is_some() {
            return Ok(None);
        }
        let authorities = self.authorities.as_ref().map(|path| self.read_file(path));
        let authorities = authorities.transpose()?;
        let identity = self.certificate.as_ref().map(|path| self.identity(path));
        let options = SslOpts::default()
            .with_danger_accept_invalid_certs(self.tls < TlsMode::VerifyCa)
            .with_danger_skip_domain_validation(self.tls < TlsMode::VerifyIdentity)
            .with_disable_built_in_roots(authorities.is_some())
            .with_root_certs(authorities.into_iter().map(Into::into).collect())
            .with_client_identity(identity.transpose()?);
        Ok(Some(options))
    }

    /// The driver takes a certificate and its key only as one archive.
    fn identity(&self, certificate: &Path) -> Result<ClientIdentity> {
        let chain = self.read_file(certificate)?;
        let key = self.read_file(self.key.as_deref().unwrap_or(certificate))?;
        let pack = || -> std::io::Result<Vec<u8>> {
            let mut certificates = crate::pem::certificates(&chain)?;
            let mut issuers = openssl::stack::Stack::new()?;
            certificates
                .drain(1..)
                .try_for_each(|issuer| issuers.push(issuer))?;
            let key = PKey::private_key_from_pem_passphrase(&key, b"")?;
            let mut archive = Pkcs12::builder();
            archive.cert(&certificates[0]).pkey(&key).ca(issuers);
            Ok(archive.build2("")?.to_der()?)
        };
        let remedy = "give ssl-cert and ssl-key a matching pair in PEM, without a passphrase";
        pack()
            .map(|archive| ClientIdentity::new(archive.into()))
            .map_err(|cause| self.cannot(Kind::Fatal, cause, remedy))
    }

    fn read_file(&self, path: &Path) -> Result<Vec<u8>> {
        let content = std::fs::read(path).map_err(|cause| format!("{}: {cause}", path.display()));
        content.map_err(|cause| self.cannot(Kind::Fatal, cause, "correct the path"))
    }

    fn refusal(&self, cause: &mysql_async::Error) -> Error {
        use mysql_async::Error::{Driver, Io, Server};
        let (kind, remedy) = match cause {
            Server(refusal) => match refusal.code {
                1045 | 1698 => (
                    self.login.unless_rotated(),
                    "check the user, its password and the hosts that it may come from",
                ),
                1044 | 1049 => (
                    Kind::Fatal,
                    "check the database's name, and GRANT the user SELECT on its tables",
                ),
                1130 | 1820 | 1862 | 3118 | 3159 | 4151 => {
                    (Kind::Fatal, "correct the account, or ssl-mode")
                }
                _ => (Kind::Database, "check the server"),
            },
            Driver(DriverError::NoClientSslFlagFromServer) => {
                (Kind::Fatal, "turn TLS on in the server, or lower ssl-mode")
            }
            Driver(DriverError::CleartextPluginDisabled) => {
                (Kind::Fatal, "set ssl-mode to VERIFY_CA or VERIFY_IDENTITY")
            }
            Driver(DriverError::UnknownAuthPlugin { .. }) => (
                Kind::Fatal,
                "give the user caching_sha2_password or mysql_native_password",
            ),
            Io(IoError::Tls(_)) if !self.login.has_succeeded() => (
                Kind::Fatal,
                "check ssl-ca, and that the server's certificate names this host",
            ),
            _ => (
                Kind::Database,
                "check the address, the server and the network",
            ),
        };
        self.cannot(kind, root_cause(cause), remedy)
    }

    fn cannot(&self, kind: Kind, cause: impl fmt::Display, remedy: &str) -> Error {
        login::cannot_connect(&self.server(), kind, cause, remedy)
    }

    /// Such as `MySQL at reader@db:3306/shop`.
    pub(super) fn server(&self) -> String {
        format!("{} at {self}", self.dialect.product)
    }
}

fn tls_mode(text: &str) -> Result<TlsMode, String> {
    Ok(
        match text.trim().to_ascii_uppercase().replace('-', "_").as_str() {
            "DISABLED" | "DISABLE" => TlsMode::Disabled,
            "PREFERRED" | "PREFER" => TlsMode::Preferred,
            "REQUIRED" | "REQUIRE" => TlsMode::Required,
            "VERIFY_CA" => TlsMode::VerifyCa,
            "VERIFY_IDENTITY" | "VERIFY_FULL" => TlsMode::VerifyIdentity,
            _ => {
                return Err(
                    "ssl-mode must be DISABLED, PREFERRED, REQUIRED, VERIFY_CA or VERIFY_IDENTITY"
                        .into(),
                );
            }
        },
    )
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Login { user, database, .. } = &self.login;
        match &self.socket {
            Some(socket) => write!(f, "{user}@{socket}/{database}"),
            None => self.login.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_is_read_as_people_write_it() {
        let address = Address::parse(
            " MariaDB://a%40b:p%2Fw@db.example/my%20shop?sslMode=verify-ca\n",
            None,
        )
        .unwrap();
        assert_eq!(address.server(), "MariaDB at a@b@db.example:3306/my shop");
        assert_eq!(address.login.password.unwrap().expose(), "p/w");
        assert!(address.tls == TlsMode::VerifyCa);
        assert_eq!(
            redact("mysql://me:hush@db/shop").unwrap().url,
            "mysql://me@db/shop"
        );
    }

    #[test]
    fn a_wrong_url_is_refused_without_its_password() {
        for (url, cause) in [
            ("mysql://me:hush@db", "names no database"),
            ("mysql://db/shop", "names no user"),
            ("mysql://me:hush/x@db/shop", "percent-encoded"),
            ("mysql://me:1?hush@db/shop", "percent-encoded"),
            ("mysql://me@db/shop?hush", "unknown parameter"),
            ("mysql://me:hush@db/shop?ssl-mode=yes", "VERIFY_CA"),
            (
                "mysql://me:hush@db/shop?ssl-mode=required&ssl-ca=ca.pem",
                "no effect",
            ),
        ] {
            let message = Address::parse(url, None).err().unwrap();
            assert!(
                message.contains(cause) && !message.contains("hush"),
                "{url}: {message}"
            );
        }
    }
}
