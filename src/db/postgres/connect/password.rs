//! Where the password comes from. It is read at every connect, so a rotated one takes effect.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::address::Host;
use super::error::HostFailure;
use super::parameters::Parameters;
use crate::config::{PasswordSource, Secret};
use crate::credentials::password;

#[derive(Clone)]
pub(super) enum Password {
    /// `password_file`: the password and nothing else.
    File(PathBuf),
    /// `password_command`, which prints it.
    Command(Secret),
    /// From the connection string or `PGPASSWORD`.
    Given(Secret),
    /// libpq's file of `host:port:database:user:password` lines, which need not exist.
    Pgpass(PathBuf),
    None,
}

impl Password {
    pub(super) fn new(
        source: Option<&PasswordSource>,
        parameters: &Parameters,
        home: Option<&Path>,
    ) -> Self {
        let pgpass = parameters.get("passfile").map(PathBuf::from);
        let pgpass = pgpass.or_else(|| Some(home?.join(".pgpass")));
        match (source, parameters.get("password"), pgpass) {
            (Some(PasswordSource::File(file)), _, _) => Self::File(file.clone()),
            (Some(PasswordSource::Command(command)), _, _) => Self::Command(command.clone()),
            (None, Some(password), _) => Self::Given(password.to_owned().into()),
            (None, None, Some(pgpass)) => Self::Pgpass(pgpass),
            (None, None, None) => Self::None,
        }
    }

    pub(super) async fn read(
        &self,
        server: &Host,
        database: &str,
        user: &str,
    ) -> Result<Option<String>, HostFailure> {
        match self {
            Self::File(path) => password::read_alone(path)
                .map(Some)
                .map_err(|cause| HostFailure::local(cause, password::FILE_REMEDY)),
            Self::Command(command) => password::run(command)
                .await
                .map(Some)
                .map_err(HostFailure::no_password),
            Self::Given(password) => Ok(Some(password.expose().to_owned())),
            Self::Pgpass(path) => {
                Ok(read_private(path).and_then(|text| look_up(&text, server, database, user)))
            }
            Self::None => Ok(None),
        }
    }
}

/// As in libpq, a password file that others can read is not used.
fn read_private(path: &Path) -> Option<String> {
    if fs::metadata(path).ok()?.permissions().mode() & 0o077 != 0 {
        tracing::warn!(
            "{} is not used, because others have access to it; chmod it to 600",
            path.display()
        );
        return None;
    }
    let text = fs::read_to_string(path);
    text.inspect_err(|cause| tracing::warn!("{} is not used: {cause}", path.display()))
        .ok()
}

/// The password of the first line that matches.
fn look_up(text: &str, server: &Host, database: &str, user: &str) -> Option<String> {
    let port = server.port.to_string();
    let tests: [&dyn Fn(&str) -> bool; 4] = [
        &|field| server.is_called(field),
        &|field| field == port,
        &|field| field == database,
        &|field| field == user,
    ];
    text.lines()
        .filter(|line| !line.starts_with('#'))
        .find_map(|line| {
            let password = tests.iter().try_fold(line, |rest, matches| {
                rest.strip_prefix("*:").or_else(|| {
                    let (value, after) = field(rest);
                    if matches(&value) { after } else { None }
                })
            })?;
            Some(field(password).0)
        })
}

/// The text up to a colon that no backslash escapes, and what follows that colon.
fn field(text: &str) -> (String, Option<&str>) {
    let mut value = String::new();
    let mut characters = text.chars();
    while let Some(character) = characters.next() {
        match character {
            ':' => return (value, Some(characters.as_str())),
            '\\' => value.push(characters.next().unwrap_or('\\')),
            other => value.push(other),
        }
    }
    (value, None)
}
