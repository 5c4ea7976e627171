//! The registry's URL, and URLs that are fit to show. A database's URL is read by its back end.
//!
//! Invariant: no message quotes a URL, since it may hold a password.

use reqwest::Url;

/// A URL from which a password was taken out.
pub(crate) struct RedactedUrl {
    pub(crate) url: String,
    /// How to give the password instead.
    pub(crate) remedy: &'static str,
}

pub(super) fn parse_registry(text: &str) -> Result<Url, &'static str> {
    let url = Url::parse(text).ok();
    // An `@` in the path is the end of a password with a bare `/` in it.
    url.filter(|url| matches!(url.scheme(), "http" | "https") && !url.path().contains('@'))
        .filter(|url| url.query().is_none() && url.fragment().is_none())
        .ok_or(
            "expected one http or https URL without `?` or `#`, as in \"http://localhost:8081\"; \
             give credentials as `username` and `password`",
        )
}

/// The registry's URL without its password. `None` if the URL has none, or is not valid.
pub(crate) fn redact_registry_url(text: &str) -> Option<RedactedUrl> {
    let mut url = parse_registry(text).ok()?;
    url.password()?;
    url.set_password(None).ok()?;
    Some(RedactedUrl {
        url: url.as_str().trim_end_matches('/').to_owned(),
        remedy: "set REGISTRY_PASSWORD",
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_password_is_taken_out() {
        for (given, expected) in [
            (
                "https://me:hu@sh@registry/api",
                Some("https://me@registry/api"),
            ),
            (
                " http://me:hush@registry:8081 ",
                Some("http://me@registry:8081"),
            ),
            ("http://me@registry:8081", None),
        ] {
            let redacted = redact_registry_url(given).map(|redacted| redacted.url);
            assert_eq!(redacted.as_deref(), expected, "{given}");
        }
    }
}
