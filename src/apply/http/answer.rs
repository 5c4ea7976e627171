//! What a server's answer means. Pure.

use std::time::Duration;

use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use reqwest::StatusCode;

const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(15 * 60);
const QUOTED_CHARACTERS: usize = 300;
/// A shorter text is no secret, and is found in too many others.
const SHORTEST_SECRET: usize = 4;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Meaning {
    Accepted,
    /// There is no such row, or no such URL.
    Absent,
    /// The fault is in what was sent.
    Refused,
    Unauthorized,
    /// The server wants fewer requests, whatever they are.
    SlowDown,
    Passing,
    /// The fault is in the URL or the rights, so any other row would fail too.
    Wrong,
}

impl Meaning {
    pub(super) fn of(status: StatusCode) -> Self {
        match status.as_u16() {
            200..300 => Self::Accepted,
            404 | 410 => Self::Absent,
            400 | 409 | 412 | 413 | 414 | 422 | 424 => Self::Refused,
            401 => Self::Unauthorized,
            429 | 503 => Self::SlowDown,
            501 | 505 => Self::Wrong,
            408 | 423 | 425 | 500..600 => Self::Passing,
            _ => Self::Wrong,
        }
    }
}

pub(super) fn remedy(status: StatusCode) -> &'static str {
    match status.as_u16() {
        300..=399 => "no redirect is followed, so give --target the final URL",
        401 | 403 | 407 => "check the credentials under [target], and their rights",
        _ => "check the URL of --target, and the methods and paths of any [[route]]",
    }
}

/// The pause that a `Retry-After` asks for, in seconds or as a date.
pub(super) fn retry_after(value: &str, now: Timestamp) -> Option<Duration> {
    let value = value.trim();
    let pause = if !value.is_empty() && value.bytes().all(|byte| byte.is_ascii_digit()) {
        value.parse().map_or(Duration::MAX, Duration::from_secs)
    } else {
        let parser = DateTimeParser::new().relaxed_weekday(true);
        let then = parser.parse_timestamp(value).ok()?;
        Duration::try_from(then.duration_since(now)).unwrap_or_default()
    };
    Some(pause.min(LONGEST_RETRY_AFTER))
}

/// The start of an answer's body as one line, without any of the secrets that it may repeat.
pub(super) fn quote<'a>(body: &[u8], secrets: impl Iterator<Item = &'a str>) -> String {
    let mut text = String::from_utf8_lossy(body).into_owned();
    let mut secrets = Vec::from_iter(secrets.filter(|secret| secret.len() >= SHORTEST_SECRET));
    // One may be a part of another.
    secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    for secret in secrets {
        text = text.replace(secret, "<secret>");
    }
    let printable = |c: char| if c.is_control() { ' ' } else { c };
    text.trim()
        .chars()
        .take(QUOTED_CHARACTERS)
        .map(printable)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date_and_has_a_bound() {
        let now = "2031-05-06T07:08:09Z".parse().unwrap();
        for (value, seconds) in [
            (" 7", Some(7)),
            ("99999999999999999999999", Some(900)),
            ("Tue, 06 May 2031 07:08:39 GMT", Some(30)),
            ("Mon, 05 May 2031 07:08:39 GMT", Some(0)),
            ("Wed, 06 May 2099 07:08:39 GMT", Some(900)),
            ("-1", None),
            ("", None),
        ] {
            assert_eq!(
                retry_after(value, now).map(|it| it.as_secs()),
                seconds,
                "{value}"
            );
        }
    }
}
