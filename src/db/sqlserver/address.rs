//! A `sqlserver://` URL, and the way in.
//!
//! Invariant: the connection is encrypted and the server verified, unless the URL says otherwise.
//! Only a verified server gets a token. The driver never connects again by itself, which would lose
//! the session's settings.

use mssql_tds::connection::client_context::{ClientContext, TdsAuthenticationMethod};
use mssql_tds::connection::tds_client::TdsClient;
use mssql_tds::connection_provider::tds_connection_provider::TdsConnectionProvider;
use mssql_tds::core::{EncryptionOptions, EncryptionSetting};
use mssql_tds::error::Error as DriverError;
use mssql_tds::message::login_options::ApplicationIntent;

use super::PRODUCT;
use crate::config::{PasswordSource, RedactedUrl};
use crate::db::rowwise::login::{self, Login, UrlForm, cannot_connect};
use crate::error::{Error, Kind, Result};

const URL: UrlForm = UrlForm {
    scheme: "sqlserver",
    port: 1433,
    password_variable: "SQLCMDPASSWORD",
};
const PARAMETERS: &str = "encrypt, trustServerCertificate, hostNameInCertificate, \
                          serverCertificate, authentication and applicationIntent";

#[derive(Clone)]
pub(crate) struct Address {
    pub(super) login: Login,
    encryption: EncryptionOptions,
    /// The password is a token from Microsoft Entra.
    has_token: bool,
    asks_for_replica: bool,
}

pub(crate) fn redact(url: &str) -> Option<RedactedUrl> {
    login::redact(url, "set SQLCMDPASSWORD, or source.password_file")
}

impl Address {
    pub(crate) fn parse(
        text: &str,
        password_source: Option<&PasswordSource>,
    ) -> Result<Self, String> {
        let login = URL.parse(text, password_source)?;
        // Such a host is JDBC's form, and may hold a password.
        if login.host.contains([';', ',', '=']) {
            return Err(URL.refuse("its host has parameters"));
        }
        let encryption = EncryptionOptions {
            mode: EncryptionSetting::Required,
            ..EncryptionOptions::new()
        };
        let mut address = Self {
            login: login.clone(),
            encryption,
            has_token: false,
            asks_for_replica: false,
        };
        for (name, value) in login.parameters {
            address.set(&name, value)?;
        }
        let encryption = &address.encryption;
        let is_unverified =
            encryption.mode == EncryptionSetting::PreferOff || encryption.trust_server_certificate;
        if address.has_token && is_unverified {
            return Err(
                "a token goes only to a verified server; remove encrypt and trustServerCertificate"
                    .into(),
            );
        }
        if !address.has_token && login.user.is_empty() {
            return Err(URL.refuse("it names no user"));
        }
        Ok(address)
    }

    fn set(&mut self, name: &str, value: String) -> Result<(), String> {
        let encryption = &mut self.encryption;
        match (name, value.trim().to_ascii_lowercase().as_str()) {
            ("encrypt", "true" | "yes" | "mandatory") => {
                encryption.mode = EncryptionSetting::Required
            }
            ("encrypt", "false" | "no" | "optional") => {
                encryption.mode = EncryptionSetting::PreferOff
            }
            ("encrypt", "strict") => encryption.mode = EncryptionSetting::Strict,
            ("encrypt", _) => return Err("encrypt must be true, strict or false".into()),
            ("trustservercertificate", "true" | "yes") => {
                encryption.trust_server_certificate = true
            }
            ("trustservercertificate", "false" | "no") => {
                encryption.trust_server_certificate = false
            }
            ("trustservercertificate", _) => {
                return Err("trustServerCertificate must be true or false".into());
            }
            ("hostnameincertificate", _) => encryption.host_name_in_cert = Some(value),
            ("servercertificate", _) => encryption.server_certificate = Some(value.into()),
            ("authentication", way @ ("password" | "token")) => self.has_token = way == "token",
            ("authentication", _) => return Err("authentication must be password or token".into()),
            ("applicationintent", intent @ ("readwrite" | "readonly")) => {
                self.asks_for_replica = intent == "readonly"
            }
            ("applicationintent", _) => {
                return Err("applicationIntent must be ReadWrite or ReadOnly".into());
            }
            _ => {
                return Err(format!(
                    "it has an unknown parameter; it takes {PARAMETERS}"
                ));
            }
        }
        Ok(())
    }

    pub(super) async fn connect(&self) -> Result<TdsClient> {
        let Login { host, port, .. } = &self.login;
        let source = format!("tcp:{host},{port}");
        let context = self.context(&source, self.login.read_password(&self.server()).await?);
        let connected =
            Box::pin(TdsConnectionProvider {}.create_client(context, &source, None)).await;
        connected
            .inspect(|_| self.login.note_success())
            .map_err(|cause| self.refusal(&cause))
    }

    fn context(&self, source: &str, secret: Option<String>) -> ClientContext {
        let mut context = ClientContext::with_data_source(source);
        context.application_name = "strandline".to_owned();
        context.database.clone_from(&self.login.database);
        context.encryption_options = self.encryption.clone();
        context.connect_retry_count = 0;
        if self.asks_for_replica {
            context.application_intent = ApplicationIntent::ReadOnly;
        }
        if self.has_token {
            context.tds_authentication_method = TdsAuthenticationMethod::AccessToken;
            context.access_token = secret;
        } else {
            context.user_name.clone_from(&self.login.user);
            context.password = secret.unwrap_or_default();
        }
        context
    }

    fn refusal(&self, cause: &DriverError) -> Error {
        use DriverError::*;
        let at_first = if self.login.has_succeeded() {
            Kind::Database
        } else {
            Kind::Fatal
        };
        let (kind, remedy) = match cause {
            SqlServerError { diagnostics } if !diagnostics.errors.is_empty() => {
                let refusal = &diagnostics.errors[0];
                let (kind, remedy) = match refusal.number {
                    18452 | 18456 | 40532 => (
                        self.login.unless_rotated(),
                        "check the login, and its password or token",
                    ),
                    18470 | 18486..=18488 => (
                        Kind::Fatal,
                        "enable or unlock the login, or renew its password",
                    ),
                    // The same comes while a database recovers.
                    911 | 916 | 4060 => (
                        at_first,
                        "check the database's name, and that the login has a user in it",
                    ),
                    40615 | 40914 | 47073 => (
                        Kind::Fatal,
                        "let this address through the server's firewall",
                    ),
                    _ => (Kind::Database, "check the server"),
                };
                return cannot_connect(&self.server(), kind, &refusal.message, remedy);
            }
            TlsError(_) | TlsHandshakeError { .. } | CertificateMismatch | CertificateExpired => (
                at_first,
                "name the certificate's authority in SSL_CERT_FILE, or the certificate itself \
                 in serverCertificate",
            ),
            CertificateNotFound { .. }
            | InvalidCertificateFormat { .. }
            | CertificateFileIoError { .. } => (Kind::Fatal, "correct serverCertificate"),
            UsageError(_) => (Kind::Config, "correct the URL"),
            _ => (
                Kind::Database,
                "check the address, the server and the network",
            ),
        };
        cannot_connect(&self.server(), kind, cause, remedy)
    }

    /// Such as `SQL Server at reader@db:1433/shop`.
    pub(super) fn server(&self) -> String {
        format!("{PRODUCT} at {}", self.login)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_is_verified_unless_the_url_says_otherwise() {
        let address = Address::parse(" SQLServer://me:p%2Fw@db.example/my%20shop\n", None).unwrap();
        assert_eq!(address.server(), "SQL Server at me@db.example:1433/my shop");
        assert_eq!(address.encryption.mode, EncryptionSetting::Required);
        assert!(!address.encryption.trust_server_certificate);
        assert_eq!(
            redact("sqlserver://me:hush@db/shop").unwrap().url,
            "sqlserver://me@db/shop"
        );
    }

    #[test]
    fn a_token_is_never_sent_as_a_password() {
        let address = Address::parse("sqlserver://db/shop?Authentication=Token", None).unwrap();
        let context = address.context("db", Some("hush".into()));
        assert!(context.tds_authentication_method == TdsAuthenticationMethod::AccessToken);
        assert_eq!(
            (context.access_token.as_deref(), context.password.as_str()),
            (Some("hush"), "")
        );
    }

    #[test]
    fn a_wrong_url_is_refused_without_its_password() {
        for (url, cause) in [
            ("sqlserver://me:hush@db", "names no database"),
            ("sqlserver://db/shop", "names no user"),
            (
                "sqlserver://db:1433;databaseName=shop;password=hush",
                "write it as sqlserver://user",
            ),
            (
                "sqlserver://me@db;password=hush/shop",
                "write it as sqlserver://user",
            ),
            ("sqlserver://me@db/shop?password=hush", "unknown parameter"),
            (
                "sqlserver://me:hush@db/shop?encrypt=maybe",
                "true, strict or false",
            ),
            (
                "sqlserver://db/shop?authentication=token&encrypt=false",
                "verified server",
            ),
            (
                "sqlserver://db/shop?authentication=token&trustServerCertificate=true",
                "verified server",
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
