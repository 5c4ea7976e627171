//! PostgreSQL's types as its catalog has them, and what a column of one amounts to. Pure.

use std::collections::BTreeMap;
use std::fmt;

use serde::Deserialize;
use tokio_postgres::types::Oid;

use super::values::types::PgType;
use crate::plan::column::DataType;

#[derive(Debug, Clone, Default, Deserialize)]
pub(super) struct CatalogTypes(BTreeMap<Oid, Type>);

#[derive(Debug, Clone, Default, Deserialize)]
struct Type {
    /// What a column of just this type is.
    #[serde(flatten)]
    own: PgType,
    /// A domain's base type and its modifier.
    base: Option<(Oid, i32)>,
    /// An array's item type.
    item: Option<Oid>,

    /// The types of a composite's attributes, or a range's subtype.
    parts: Vec<Oid>,
}

/// A column's type with its modifier. `catalog.sql` writes it as `Display` does.
#[derive(Clone, Copy)]
pub(super) struct TypeId {
    pub(super) oid: Oid,
    pub(super) modifier: i32,
}

impl TypeId {
    pub(super) fn parse(text: &str) -> Option<Self> {
        let (oid, modifier) = text.split_once(' ')?;
        Some(Self {
            oid: oid.parse().ok()?,
            modifier: modifier.parse().ok()?,
        })
    }
}

impl fmt::Display for TypeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.oid, self.modifier)
    }
}

impl CatalogTypes {
    pub(super) fn data_type(&self, TypeId { oid, modifier }: TypeId) -> DataType {
        self.without_domains(oid, modifier)
            .data_type(self.signature(oid))
    }

    fn without_domains(&self, oid: Oid, mut modifier: i32) -> PgType {
        let mut current = self.0.get(&oid);
        let mut array = false;
        let mut domain = false;
        while let Some(outer) = current {
            match (outer.base, outer.item) {
                (Some((base, base_modifier)), _) => {
                    current = self.0.get(&base);
                    modifier = modifier.max(base_modifier);
                    domain = true;
                }
                // An array of a domain over an array has the inner array as its item, in text.
                (None, Some(item)) if !array => {
                    current = self.0.get(&item);
                    array = true;
                }
                _ => break,
            }
        }
        let own = current.map(|it| it.own.clone()).unwrap_or_default();
        PgType {
            modifier,
            array,
            domain,
            ..own
        }
    }

    /// The signature goes into the table's fingerprint, so its text is a stored format.
    fn signature(&self, oid: Oid) -> String {
        let Some(custom) = self.0.get(&oid).filter(|it| !it.own.built_in) else {
            return oid.to_string();
        };
        let base = custom.base.map(|(base, _)| base);
        let inner = base.iter().chain(&custom.item).chain(&custom.parts);
        let inner: Vec<_> = inner.map(|oid| self.signature(*oid)).collect();
        let labels = serde_json::json!(custom.own.labels);
        format!("{oid} {labels}({})", inner.join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_signature_is_frozen() {
        let mut size = Type::default();
        size.own.labels = Some(vec!["s".into(), "x\"l".into()]);
        let sizes = Type {
            item: Some(7),
            ..Type::default()
        };
        let types = CatalogTypes([(7, size), (8, sizes)].into());
        assert_eq!(
            types.data_type(TypeId::parse("8 -1").unwrap()).signature,
            r#"8 null(7 ["s","x\"l"]())"#
        );
    }
}
