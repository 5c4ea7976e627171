//! Where the password comes from. Files are read and commands run at every connect, so a rotated one takes effect.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use super::address::Server;
use super::error::Failure;
use super::parameters::Parameters;
use crate::config::{PasswordSource, Secret};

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
    pub(super) fn new(source: Option<&PasswordSource>, parameters: &Parameters, home: Option<&Path>) -> Self {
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

    pub(super) async fn read(&self, server: &Server, database: &str, user: &str) -> Result<Option<String>, Failure> {
        match self {
            Self::File(path) => read_alone(path).map(Some),
            Self::Command(command) => run(command).await.map(Some),
            Self::Given(password) => Ok(Some(password.expose().to_owned())),
            Self::Pgpass(path) => Ok(read_private(path).and_then(|text| look_up(&text, server, database, user))),
            Self::None => Ok(None),
        }
    }
}

fn read_alone(path: &Path) -> Result<String, Failure> {
    let refuse = |cause: String| {
        let cause = format!("password_file {}: {cause}", path.display());
        Failure::local(cause, "put the password alone in a UTF-8 file that this user can read")
    };
    let text = fs::read_to_string(path).map_err(|cause| refuse(cause.to_string()))?;
    match text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']) {
        "" => Err(refuse("the file is empty".to_owned())),
        password => Ok(password.to_owned()),
    }
}

/// No message quotes the command or what it has printed, since either may hold a secret.
async fn run(command: &Secret) -> Result<String, Failure> {
    let fail = |cause: String| Failure::no_password(format!("password_command {cause}"));
    let mut shell = tokio::process::Command::new("/bin/sh");
    let output = shell.arg("-c").arg(command.expose()).stdin(Stdio::null()).kill_on_drop(true).output().await;
    let output = output.map_err(|cause| fail(format!("cannot be run: {cause}")))?;
    if !output.status.success() {
        return Err(fail(format!("has failed with {}", output.status)));
    }
    match str::from_utf8(&output.stdout).map(|text| text.trim_end_matches(['\r', '\n'])) {
        Ok(password) if !password.is_empty() && !password.contains(['\n', '\0']) => Ok(password.to_owned()),
        _ => Err(fail("has not printed one line of text".to_owned())),
    }
}

/// As in libpq, a password file that others can read is not used.
fn read_private(path: &Path) -> Option<String> {
    if fs::metadata(path).ok()?.permissions().mode() & 0o077 != 0 {
        tracing::warn!("{} is not used, because others have access to it; chmod it to 600", path.display());
        return None;
    }
    let text = fs::read_to_string(path);
    text.inspect_err(|cause| tracing::warn!("{} is not used: {cause}", path.display())).ok()
}

/// The password of the first line that matches.
fn look_up(text: &str, server: &Server, database: &str, user: &str) -> Option<String> {
    let port = server.port.to_string();
    let tests: [&dyn Fn(&str) -> bool; 4] =
        [&|field| server.is_called(field), &|field| field == port, &|field| field == database, &|field| field == user];
    text.lines().filter(|line| !line.starts_with('#')).find_map(|line| {
        let password = tests.iter().try_fold(line, |rest, matches| {
            rest.strip_prefix("*:").or_else(|| {
                let (value, after) = field(rest);
                after.filter(|_| matches(&value))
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
