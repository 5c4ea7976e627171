//! T-SQL that others have written, as names and signs. Pure.
//!
//! Invariant: comments and texts are skipped as the server does. Unreadable SQL has no tokens.

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Token {
    /// Without its brackets or quotes, and in lower case. Keywords and numbers are names too.
    Name(String),
    Sign(char),
}

/// `None` if a quote or a comment does not end.
pub(super) fn tokens(mut rest: &str) -> Option<Vec<Token>> {
    let is_of_a_name = |sign: char| sign.is_alphanumeric() || ['_', '@', '#', '$'].contains(&sign);
    let mut tokens = Vec::new();
    while let Some(sign) = rest.chars().next() {
        let after = &rest[sign.len_utf8()..];
        rest = match sign {
            '\'' => delimited(after, '\'')?.1,
            '"' | '[' => {
                let (name, after) = delimited(after, if sign == '[' { ']' } else { '"' })?;
                tokens.push(Token::Name(name.to_lowercase()));
                after
            }
            '-' if after.starts_with('-') => after_line(after)?,
            '/' if after.starts_with('*') => after_comment(&after[1..])?,
            _ if sign.is_whitespace() => after,
            _ if is_of_a_name(sign) => {
                let (name, after) =
                    rest.split_at(rest.find(|sign| !is_of_a_name(sign)).unwrap_or(rest.len()));
                tokens.push(Token::Name(name.to_lowercase()));
                after
            }
            _ => {
                tokens.push(Token::Sign(sign));
                after
            }
        };
    }
    Some(tokens)
}

/// What stands before `end`, which stands for itself where it is doubled, and what follows.
fn delimited(mut rest: &str, end: char) -> Option<(String, &str)> {
    let mut contents = String::new();
    loop {
        let (part, after) = rest.split_once(end)?;
        contents += part;
        let Some(more) = after.strip_prefix(end) else {
            return Some((contents, after));
        };
        contents.push(end);
        rest = more;
    }
}

fn after_line(rest: &str) -> Option<&str> {
    let (comment, after) = rest.split_once('\n').unwrap_or((rest, ""));
    // Servers differ on whether a lone carriage return ends a comment.
    let is_in_doubt = comment.trim_end_matches('\r').contains('\r');
    if is_in_doubt { None } else { Some(after) }
}

/// Comments nest.
fn after_comment(mut rest: &str) -> Option<&str> {
    let mut depth = 1;
    while depth > 0 {
        let end = rest.find("*/")?;
        let start = rest.find("/*").filter(|start| *start < end);
        depth += if start.is_some() { 1 } else { -1 };
        rest = &rest[start.unwrap_or(end) + 2..];
    }
    Some(rest)
}
