//! Registers one schema against its subject's compatibility rule.
//!
//! Invariant: the subject's own rule is put back whether or not the registration succeeds, or the error says so.

use reqwest::Method;
use serde_json::{Value, json};

use super::{SchemaRegistry, escaped};
use crate::error::{Kind, Result};
use crate::kafka::log::Registry;

/// Where a subject's own level is read and set.
struct Rule {
    url: String,
    /// Apicurio 2 takes `NONE` in Confluent's API to mean its global level, so its own API is used.
    is_apicurio: bool,
}

impl SchemaRegistry {
    /// With `auto_register = false` that is left to others, as every registration is.
    pub(crate) fn register_regardless(&mut self, subject: &str, text: &str) -> Result<()> {
        if !self.config.auto_register || self.register(subject, text)?.is_some() {
            return Ok(());
        }
        let rule = Rule::of(&self.config.url, subject);
        let doing = format!("change the compatibility of {subject}");
        let own = self.ask(&doing, Method::GET, &rule.url, None)?;
        let own = own.as_ref().and_then(|answer| answer["compatibilityLevel"].as_str().or(answer["config"].as_str()));

        let (method, url) =
            if rule.is_apicurio && own.is_none() { (Method::POST, rule.list()) } else { (Method::PUT, &*rule.url) };
        self.ask(&doing, method, url, Some(&rule.body("NONE")))?;
        let registered = self.post(subject, text);
        let restored = match own {
            Some(level) => self.ask(&doing, Method::PUT, &rule.url, Some(&rule.body(level))),
            None => self.ask(&doing, Method::DELETE, &rule.url, None),
        };
        let level = own.unwrap_or("the global level");
        restored.map_err(|error| error.about(format!("{subject} is left at NONE, and must be set back to {level}")))?;
        let refusal =
            || Kind::Fatal.error(format!("the registry refuses the schema of {subject} even at compatibility NONE"));
        registered?.map(drop).ok_or_else(refusal)
    }
}

impl Rule {
    fn of(registry: &str, subject: &str) -> Self {
        let subject = escaped(subject);
        match registry.split_once("/apis/ccompat/") {
            Some((root, _)) => {
                let url = format!("{root}/apis/registry/v2/groups/default/artifacts/{subject}/rules/COMPATIBILITY");
                Self { url, is_apicurio: true }
            }
            None => Self { url: format!("{registry}/config/{subject}"), is_apicurio: false },
        }
    }

    /// Where Apicurio takes a rule that the subject does not have yet.
    fn list(&self) -> &str {
        self.url.trim_end_matches("/COMPATIBILITY")
    }

    fn body(&self, level: &str) -> Value {
        if self.is_apicurio {
            json!({"type": "COMPATIBILITY", "config": level})
        } else {
            json!({"compatibility": level})
        }
    }
}
