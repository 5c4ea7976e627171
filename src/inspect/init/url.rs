//! The servers' addresses without their secrets, for a file that will be shown and shared.

use percent_encoding::percent_decode_str;

use crate::db::postgres::connect::conninfo::keyword_pairs;

const SECRETS: [&str; 2] = ["password", "sslpassword"];

pub(super) struct Shown {
    /// `None` if `$DATABASE_URL` holds it.
    pub(super) source: Option<String>,
    pub(super) registry: Option<String>,
    pub(super) registry_has_password: bool,
    /// How to give back what was taken out.
    pub(super) advice: Vec<&'static str>,
}

impl Shown {
    pub(super) fn of(source: &str, registry: Option<&str>) -> Self {
        let is_in_variable = std::env::var("DATABASE_URL").is_ok_and(|url| url == source);
        let stripped = without_secrets(source.trim()).filter(|_| !is_in_variable);
        let registry_stripped = registry.and_then(|url| without_secrets(url.trim()));
        let advice = [
            stripped
                .as_ref()
                .map(|_| "the database's password is left out of source.url; set PGPASSWORD, or password_file"),
            registry_stripped
                .as_ref()
                .map(|_| "the registry's password is left out of registry.url; set REGISTRY_PASSWORD"),
        ];
        Self {
            source: (!is_in_variable).then(|| stripped.unwrap_or_else(|| source.to_owned())),
            registry_has_password: registry_stripped.is_some(),
            registry: registry_stripped.or(registry.map(str::to_owned)),
            advice: advice.into_iter().flatten().collect(),
        }
    }
}

/// A URL or a `key=value` string, cut as libpq cuts it. `None` if it holds no secret.
fn without_secrets(text: &str) -> Option<String> {
    let Some((scheme, rest)) = text.split_once("://").filter(|(scheme, _)| !scheme.contains('=')) else {
        let (secret, kept): (Vec<_>, Vec<_>) =
            keyword_pairs(text).ok()?.into_iter().partition(|(key, _)| SECRETS.contains(&key.as_str()));
        let kept =
            kept.iter().map(|(key, value)| format!("{key}='{}'", value.replace('\\', r"\\").replace('\'', r"\'")));
        return (!secret.is_empty()).then(|| kept.collect::<Vec<_>>().join(" "));
    };
    let (user, rest) = match rest.split('/').next().and_then(|authority| authority.rsplit_once('@')) {
        Some((credentials, _)) => {
            (format!("{}@", credentials.split(':').next().unwrap_or_default()), &rest[credentials.len() + 1..])
        }
        None => (String::new(), rest),
    };
    let (location, query) = rest.split_once('?').map_or((rest, None), |(location, query)| (location, Some(query)));
    let is_secret = |pair: &str| {
        SECRETS.contains(&&*percent_decode_str(pair.split('=').next().unwrap_or_default()).decode_utf8_lossy())
    };
    let kept: Vec<_> = query.into_iter().flat_map(|query| query.split('&')).filter(|pair| !is_secret(pair)).collect();
    let shown = format!("{scheme}://{user}{location}{}{}", if kept.is_empty() { "" } else { "?" }, kept.join("&"));
    (shown != text).then_some(shown)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_is_taken_out_wherever_it_stands() {
        for (given, shown) in [
            ("postgres://me:hush@db/shop", Some("postgres://me@db/shop")),
            ("postgres://me:hu?sh@db:5/shop?sslmode=require", Some("postgres://me@db:5/shop?sslmode=require")),
            (
                "postgres://db/shop?%70assword=hush&user=me@corp&sslpassword=hush",
                Some("postgres://db/shop?user=me@corp"),
            ),
            ("postgres://me@db/shop?password=hush", Some("postgres://me@db/shop")),
            (r"host=db password = 'hu sh://' dbname='it\'s'", Some(r"host='db' dbname='it\'s'")),
            ("https://me:hu@sh@registry/api", Some("https://me@registry/api")),
            ("postgres://me@db/shop?sslmode=require", None),
            ("host=db user=me", None),
        ] {
            assert_eq!(without_secrets(given).as_deref(), shown, "{given}");
        }
    }
}
