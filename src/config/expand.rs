//! `${VAR}` and `${VAR:-default}` in strings.
//!
//! A bare `$x` stays, because SQL uses it. What a variable holds is never expanded again.

use std::env::VarError;

use super::error::Problem;

/// Looks up an environment variable.
pub(super) type Variables<'a> = &'a dyn Fn(&str) -> Result<String, VarError>;

pub(super) fn expand(text: &str, variables: Variables) -> Result<String, Problem> {
    let mut expanded = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once("${") {
        expanded.push_str(before);
        if before.ends_with('$') {
            expanded.push('{');
            rest = after;
            continue;
        }
        let (reference, after) = after.split_once('}').ok_or_else(malformed)?;
        expanded.push_str(&look_up(reference, variables)?);
        rest = after;
    }
    Ok(expanded + rest)
}

fn look_up(reference: &str, variables: Variables) -> Result<String, Problem> {
    let (name, default) = match reference.split_once(":-") {
        Some((name, default)) => (name, Some(default)),
        None => (reference, None),
    };
    if !super::values::is_word(name) || reference.contains("${") {
        return Err(malformed());
    }
    match (variables(name), default) {
        (Ok(value), Some(default)) if value.is_empty() => Ok(default.to_owned()),
        (Ok(value), _) => Ok(value),
        (Err(VarError::NotPresent), Some(default)) => Ok(default.to_owned()),
        (Err(VarError::NotPresent), None) => Err(Problem::new(format!(
            "the environment variable {name} is not set; set it, or write ${{{name}:-default}}"
        ))),
        (Err(VarError::NotUnicode(_)), _) => Err(Problem::new(format!(
            "the environment variable {name} is not UTF-8; set it to UTF-8 text"
        ))),
    }
}

fn malformed() -> Problem {
    Problem::new(
        "`${` must begin ${NAME} or ${NAME:-default}, unnested; write `$${` for a plain `${`",
    )
}
