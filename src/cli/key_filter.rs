//! A row's key as a person types it. Pure.

use std::convert::Infallible;
use std::str::FromStr;

use serde_json::Value;

#[derive(Debug, Clone)]
pub(super) struct KeyFilter {
    text: String,
    /// The columns that the text names, with their values. Empty if the text gives only values.
    columns: Vec<(String, String)>,
}

impl FromStr for KeyFilter {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        let named = |(column, value): (&str, &str)| (column.trim().into(), value.trim().into());
        let columns = if let Ok(Value::Object(key)) = serde_json::from_str(text) {
            key.into_iter()
                .map(|(name, it)| (name, plain(&it)))
                .collect()
        } else {
            let pairs = text.split(',').map(|part| part.split_once('=').map(named));
            pairs.collect::<Option<_>>().unwrap_or_default()
        };
        let text = text.to_owned();
        Ok(Self { text, columns })
    }
}

impl KeyFilter {
    /// Other columns may have any value, so a row is found under a key that has since grown.
    pub(super) fn matches(&self, key: &Value) -> bool {
        let Some(key) = key.as_object() else {
            return false;
        };
        let has = |(column, value): &(String, String)| {
            key.iter()
                .any(|(name, found)| name.eq_ignore_ascii_case(column) && plain(found) == *value)
        };
        let values: Vec<_> = key.values().map(plain).collect();
        values == [self.text.as_str()]
            || values.iter().eq(self.text.split(',').map(str::trim))
            || (!self.columns.is_empty() && self.columns.iter().all(has))
    }
}

fn plain(value: &Value) -> String {
    value
        .as_str()
        .map_or_else(|| value.to_string(), str::to_owned)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_key_is_found_however_it_is_typed() {
        let matches = |text: &str, key: Value| text.parse::<KeyFilter>().unwrap().matches(&key);
        for text in [
            "7,a",
            "7, a",
            "id=7,code=a",
            "ID = 7",
            r#"{"code": "a", "id": 7}"#,
        ] {
            assert!(matches(text, json!({"id": 7, "code": "a"})), "{text}");
            assert!(!matches(text, json!({"id": 70, "code": "a"})), "{text}");
        }
        assert!(matches("a=b, c", json!({"code": "a=b, c"})));
        assert!(!matches("7", json!({"id": 7, "code": "a"})));
        assert!(!matches("{}", json!({"id": 7})));
    }
}
