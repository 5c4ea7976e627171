//! The servers' URLs as `init` writes them.
//!
//! Invariant: no URL holds a password, because the file will be shown and shared.

use crate::config::{RedactedUrl, redact_registry_url};

/// What the file says of one server.
pub(crate) enum WrittenUrl {
    /// The file refers to an environment variable.
    Variable,
    /// The URL as it was given, since it holds no password.
    Whole(String),
    Redacted(RedactedUrl),
}

impl WrittenUrl {
    /// `redacted` is `url` without its password, if it has one.
    pub(crate) fn new(url: &str, redacted: Option<RedactedUrl>) -> Self {
        redacted.map_or_else(|| Self::Whole(url.to_owned()), Self::Redacted)
    }

    pub(crate) fn of_registry(url: Option<&str>) -> Option<Self> {
        let has_variable = std::env::var("REGISTRY_URL").is_ok_and(|url| !url.trim().is_empty());
        match url {
            Some(url) => Some(Self::new(url, redact_registry_url(url))),
            None => has_variable.then_some(Self::Variable),
        }
    }

    pub(super) fn text(&self) -> Option<&str> {
        match self {
            Self::Variable => None,
            Self::Whole(url) | Self::Redacted(RedactedUrl { url, .. }) => Some(url),
        }
    }

    fn advice(&self, server: &str, key: &str) -> Option<String> {
        let Self::Redacted(RedactedUrl { remedy, .. }) = self else {
            return None;
        };
        Some(format!(
            "the {server}'s password is left out of {key}; {remedy}"
        ))
    }
}

pub(crate) struct WrittenUrls {
    pub(crate) source: WrittenUrl,
    pub(crate) peer: Option<WrittenUrl>,
    /// `None` chooses JSON.
    pub(crate) registry: Option<WrittenUrl>,
}

impl WrittenUrls {
    /// How to give back each password that was taken out.
    pub(super) fn advice(&self) -> impl Iterator<Item = String> {
        let source = self.source.advice("database", "source.url");
        let registry = self.registry.as_ref();
        let registry = registry.and_then(|url| url.advice("registry", "registry.url"));
        let peer = self
            .peer
            .as_ref()
            .and_then(|url| url.advice("peer", "peer.url"));
        source.into_iter().chain(peer).chain(registry)
    }
}
