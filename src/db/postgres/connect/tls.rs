//! TLS with libpq's meanings: the mode says whether to encrypt, and the chain is verified whenever
//! there is a root certificate. Only `verify-full` also checks the host's name.

use std::error::Error;
use std::fs;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use openssl::error::ErrorStack;
use openssl::pkey::PKey;
use openssl::ssl::{
    Ssl, SslContextBuilder, SslFiletype, SslMethod, SslMode, SslVerifyMode, SslVersion,
};
use openssl::x509::store::{X509Lookup, X509Store, X509StoreBuilder};
use openssl::x509::verify::{X509CheckFlags, X509VerifyFlags};

use super::error::HostFailure;
use super::parameters::Parameters;
use crate::config::Secret;
use crate::pem::certificates;

/// `sslmode`, from the weakest to the strictest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Mode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

const MODES: [(&str, Mode); 6] = [
    ("disable", Mode::Disable),
    ("allow", Mode::Allow),
    ("prefer", Mode::Prefer),
    ("require", Mode::Require),
    ("verify-ca", Mode::VerifyCa),
    ("verify-full", Mode::VerifyFull),
];

const VERSIONS: [(&str, SslVersion); 2] = [
    ("TLSv1.2", SslVersion::TLS1_2),
    ("TLSv1.3", SslVersion::TLS1_3),
];

#[derive(Clone)]
pub(super) struct Tls {
    pub(super) mode: Mode,
    system_roots: bool,
    roots: File,
    revoked: File,
    certificate: File,
    key: File,
    key_password: Secret,
    oldest_version: SslVersion,
    send_host_name: bool,
}

/// A file that a parameter names, or its default in `~/.postgresql`.
#[derive(Clone)]
struct File {
    parameter: &'static str,
    named: Option<PathBuf>,
    default: Option<PathBuf>,
}

impl File {
    /// A named file counts even if it is missing. libpq would go on without it, and check less.
    fn path(&self) -> Option<&Path> {
        self.named
            .as_deref()
            .or_else(|| self.default.as_deref().filter(|path| path.exists()))
    }

    /// Hands the file, if there is one, to `load`, and names it in any failure.
    fn load<T>(
        &self,
        remedy: &'static str,
        load: impl FnOnce(&Path, &[u8]) -> Result<T, Box<dyn Error>>,
    ) -> Result<Option<T>, HostFailure> {
        let loaded = self.path().map(|path| {
            let loaded = fs::read(path)
                .map_err(Box::from)
                .and_then(|content| load(path, &content));
            loaded.map_err(|cause| {
                let cause = super::error::chain(&*cause);
                HostFailure::local(
                    format!("{} {}: {cause}", self.parameter, path.display()),
                    remedy,
                )
            })
        });
        loaded.transpose()
    }
}

impl Tls {
    pub(super) fn new(parameters: &Parameters, home: Option<&Path>) -> Result<Self, String> {
        let system_roots = parameters.get("sslrootcert") == Some("system");
        let default_mode = if system_roots {
            Mode::VerifyFull
        } else {
            Mode::Prefer
        };
        let mode = parameters
            .choice("sslmode", &MODES)?
            .unwrap_or(default_mode);
        if system_roots && mode != Mode::VerifyFull {
            return Err(
                "anyone can get a certificate that sslrootcert=system trusts; \
                 set sslmode=verify-full"
                    .to_owned(),
            );
        }
        let file = |parameter, default| File {
            parameter,
            named: parameters.get(parameter).map(PathBuf::from),
            default: home.map(|home| home.join(".postgresql").join(default)),
        };
        let oldest_version = parameters.choice("ssl_min_protocol_version", &VERSIONS)?;
        Ok(Self {
            mode,
            system_roots,
            roots: file("sslrootcert", "root.crt"),
            revoked: file("sslcrl", "root.crl"),
            certificate: file("sslcert", "postgresql.crt"),
            key: file("sslkey", "postgresql.key"),
            key_password: String::from(parameters.get("sslpassword").unwrap_or("")).into(),
            oldest_version: oldest_version.unwrap_or(SslVersion::TLS1_2),
            send_host_name: parameters.number("sslsni")? != Some(0),
        })
    }

    /// Built from a bare context: `SslConnector` would parse the system's whole CA bundle, which
    /// takes longer than the rest of the connection.
    pub(super) fn session(&self, host: &str) -> Result<Ssl, HostFailure> {
        let mut builder = SslContextBuilder::new(SslMethod::tls_client())?;
        builder.set_min_proto_version(Some(self.oldest_version))?;
        builder.set_alpn_protos(b"\x0apostgresql")?;
        // An asynchronous write is retried from wherever its buffer has moved to.
        builder.set_mode(SslMode::ACCEPT_MOVING_WRITE_BUFFER | SslMode::ENABLE_PARTIAL_WRITE);
        builder.set_read_ahead(true);
        if let Some(store) = self.trusted()? {
            builder.set_cert_store(store);
            builder.set_verify(SslVerifyMode::PEER);
        }
        self.identify(&mut builder)?;

        let mut session = Ssl::new(&builder.build())?;
        let address = host.parse::<IpAddr>().ok();
        if self.send_host_name && address.is_none() {
            session.set_hostname(host)?;
        }
        if self.mode == Mode::VerifyFull {
            let expected = session.param_mut();
            expected.set_hostflags(X509CheckFlags::NO_PARTIAL_WILDCARDS);
            match address {
                Some(address) => expected.set_ip(address)?,
                None => expected.set_host(host)?,
            }
        }
        Ok(session)
    }

    /// The roots to verify with, and no others.
    fn trusted(&self) -> Result<Option<X509Store>, HostFailure> {
        let mut store = X509StoreBuilder::new()?;
        if self.system_roots {
            store.set_default_paths()?;
        } else if self.roots.path().is_some() {
            let remedy = "name a PEM file with the CA's certificate";
            self.roots.load(remedy, |_, pem| {
                let mut roots = certificates(pem)?.into_iter();
                Ok(roots.try_for_each(|root| store.add_cert(root))?)
            })?;
        } else if self.mode >= Mode::VerifyCa {
            return Err(HostFailure::local(
                "there is no root certificate to verify the server with".to_owned(),
                "set sslrootcert to the CA's PEM file, or to `system` for a public CA",
            ));
        } else {
            return Ok(None);
        }
        self.revoked
            .load("name a PEM file with the revocation list", |path, _| {
                let path = path.to_str().ok_or("the path is not UTF-8")?;
                store
                    .add_lookup(X509Lookup::file())?
                    .load_crl_file(path, SslFiletype::PEM)?;
                Ok(store.set_flags(X509VerifyFlags::CRL_CHECK | X509VerifyFlags::CRL_CHECK_ALL)?)
            })?;
        Ok(Some(store.build()))
    }

    /// Loads the client's certificate, if there is one, and its key.
    fn identify(&self, builder: &mut SslContextBuilder) -> Result<(), HostFailure> {
        let certificate =
            self.certificate
                .load("name a PEM file with the client's certificate", |_, pem| {
                    let mut chain = certificates(pem)?.into_iter();
                    if let Some(own) = chain.next() {
                        builder.set_certificate(&own)?;
                    }
                    Ok(chain.try_for_each(|issuer| builder.add_extra_chain_cert(issuer))?)
                })?;
        if certificate.is_none() {
            return Ok(());
        }
        let remedy = "set sslkey to the certificate's key, and sslpassword if that is encrypted";
        let key = self.key.load(remedy, |_, content| {
            // Always with a passphrase, if only an empty one, or OpenSSL would ask the terminal.
            let passphrase = self.key_password.expose().as_bytes();
            let key = PKey::private_key_from_pem_passphrase(content, passphrase)
                .or_else(|cause| PKey::private_key_from_der(content).map_err(|_| cause))?;
            builder.set_private_key(&key)?;
            Ok(builder.check_private_key()?)
        })?;
        key.ok_or_else(|| {
            HostFailure::local("the client certificate has no key".to_owned(), remedy)
        })
    }
}

impl From<ErrorStack> for HostFailure {
    fn from(cause: ErrorStack) -> Self {
        Self::local(
            format!("cannot set up TLS: {cause}"),
            "check the system's OpenSSL configuration",
        )
    }
}
