//! Registers one schema against its subject's compatibility rule.
//!
//! Invariant: the subject's own rule is put back whether or not the registration succeeds, or the
//! error says so.

use reqwest::Method;
use serde_json::{Value, json};

use super::{SchemaRegistry, escaped};
use crate::error::{Kind, Result};
use crate::kafka::log::Registry;

/// Where a subject's own level is read and set.
struct CompatibilityRule {
    url: String,
    /// Apicurio 2 takes `NONE` in Confluent's API to mean its global level, so its own API is used.
    is_apicurio: bool,
}

impl SchemaRegistry {
    /// With `auto_register = false` this registration is left to others, as every registration is.
    pub(crate) fn register_regardless(&mut self, subject: &str, text: &str) -> Result<()> {
        if !self.http.config.auto_register || self.register(subject, text)?.is_some() {
            return Ok(());
        }
        let rule = CompatibilityRule::of(&self.http.config.url, subject);
        let doing = format!("change the compatibility of {subject}");
        let own = self.ask(&doing, Method::GET, &rule.url, None)?;
        let own = own.unwrap_or_default();
        let level_in = |field| own[field].as_str();
        let own = level_in("compatibilityLevel").or(level_in("config"));

        let relaxed = rule.body("NONE");
        if rule.is_apicurio && own.is_none() {
            // Apicurio takes a rule that the subject does not have yet at the list of its rules.
            let rules = rule.url.trim_end_matches("/COMPATIBILITY");
            self.ask(&doing, Method::POST, rules, Some(&relaxed))?;
        } else {
            self.ask(&doing, Method::PUT, &rule.url, Some(&relaxed))?;
        }
        let registered = self.post(subject, text);
        let restored = match own {
            Some(level) => self.ask(&doing, Method::PUT, &rule.url, Some(&rule.body(level))),
            None => self.ask(&doing, Method::DELETE, &rule.url, None),
        };
        let level = own.unwrap_or("the global level");
        let warning = format!("{subject} is left at NONE, and must be set back to {level}");
        restored.map_err(|error| error.about(warning))?;
        if registered?.is_none() {
            return Err(Kind::Fatal.error(format!(
                "the registry refuses the schema of {subject} even at compatibility NONE"
            )));
        }
        Ok(())
    }
}

impl CompatibilityRule {
    fn of(registry: &str, subject: &str) -> Self {
        let subject = escaped(subject);
        let apicurio_root = registry.split_once("/apis/ccompat/").map(|(root, _)| root);
        let url = match apicurio_root {
            Some(root) => format!(
                "{root}/apis/registry/v2/groups/default/artifacts/{subject}/rules/COMPATIBILITY"
            ),
            None => format!("{registry}/config/{subject}"),
        };
        let is_apicurio = apicurio_root.is_some();
        Self { url, is_apicurio }
    }

    fn body(&self, level: &str) -> Value {
        if self.is_apicurio {
            json!({"type": "COMPATIBILITY", "config": level})
        } else {
            json!({"compatibility": level})
        }
    }
}
