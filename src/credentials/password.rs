//! A password or a token, from a file or a command. Each error is a cause that holds no secret.

use std::fs;
use std::path::Path;
use std::process::Stdio;

use crate::config::Secret;

pub(crate) const FILE_REMEDY: &str =
    "put the password alone in a UTF-8 file that this user can read";

pub(crate) fn read_alone(path: &Path) -> Result<String, String> {
    read_for("password_file", path)
}

pub(crate) async fn run(command: &Secret) -> Result<String, String> {
    run_for("password_command", command).await
}

/// `key` names the setting in a message.
pub(crate) fn read_for(key: &str, path: &Path) -> Result<String, String> {
    let refuse = |cause: String| format!("{key} {}: {cause}", path.display());
    let text = fs::read_to_string(path).map_err(|cause| refuse(cause.to_string()))?;
    match text
        .trim_start_matches('\u{feff}')
        .trim_end_matches(['\r', '\n'])
    {
        "" => Err(refuse("the file is empty".to_owned())),
        password => Ok(password.to_owned()),
    }
}

/// No message quotes the command or what it has printed, since either may hold a secret.
pub(crate) async fn run_for(key: &str, command: &Secret) -> Result<String, String> {
    let fail = |cause: String| format!("{key} {cause}");
    let mut shell = tokio::process::Command::new("/bin/sh");
    shell.args(["-c", command.expose()]);
    let output = shell.stdin(Stdio::null()).kill_on_drop(true).output().await;
    let output = output.map_err(|cause| fail(format!("cannot be run: {cause}")))?;
    if !output.status.success() {
        return Err(fail(format!("has failed with {}", output.status)));
    }
    match str::from_utf8(&output.stdout).map(|text| text.trim_end_matches(['\r', '\n'])) {
        Ok(password) if !password.is_empty() && !password.contains(['\n', '\0']) => {
            Ok(password.to_owned())
        }
        _ => Err(fail("has not printed one line of text".to_owned())),
    }
}
