//! The constraints that the order of a table's events keeps, for subscribers whose targets do not
//! know them. Its fields are a format. Pure.

use serde::{Deserialize, Serialize};

use super::is_default;
use crate::delta::reference::Fields;
use crate::plan::Plan;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct TableLinks {
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) references: Vec<StoredReference>,
    /// Only those whose values can pass from one key to another.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) unique: Vec<StoredColumns>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct StoredReference {
    #[serde(flatten)]
    pub(crate) from: StoredColumns,
    /// The header's label.
    pub(crate) header: String,
    pub(crate) to: Vec<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct StoredColumns {
    pub(crate) columns: Vec<String>,
    /// Values that the database holds equal may be published as unequal bytes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) inexact: bool,
}

impl TableLinks {
    /// For each of the plan's tables.
    pub(crate) fn of(plan: &Plan) -> Vec<Self> {
        let names = |fields: &Fields| {
            let name = |&field: &usize| fields.layout.fields[field].column.clone();
            fields.positions.iter().map(name).collect()
        };
        let mut links = vec![Self::default(); plan.tables.len()];
        for reference in &plan.references {
            links[reference.detail.table]
                .references
                .push(StoredReference {
                    from: StoredColumns {
                        columns: names(&reference.detail),
                        inexact: !reference.is_exact(),
                    },
                    header: plan.tables[reference.header.table].label.clone(),
                    to: names(&reference.header),
                });
        }
        for unique in &plan.unique {
            links[unique.fields.table].unique.push(StoredColumns {
                columns: names(&unique.fields),
                inexact: !unique.is_exact(),
            });
        }
        links
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_form_is_frozen() {
        let reference = r#"{"columns":["a"],"inexact":true,"header":"public.h","to":["id"]}"#;
        let stored = format!(r#"{{"references":[{reference}],"unique":[{{"columns":["u"]}}]}}"#);
        let links: TableLinks = serde_json::from_str(&stored).unwrap();
        assert_eq!(serde_json::to_string(&links).unwrap(), stored);
    }
}
