//! What the server hides without an error: filtered rows, and masked or encrypted values.
//!
//! Invariant: no table, view or query is read that may meet any of them. Hidden rows would be
//! published as deletes, and a mask as the value. The survey is taken again after each read, so one
//! that appears meanwhile costs only that read.

mod mentions;
mod survey;

use serde::{Deserialize, Serialize};

use super::objects::ObjectId;
use super::quote::identifier;
use crate::config::{TableName, ident};
use mentions::Mentions;
pub(super) use survey::{Reads, covered_columns};

/// No user is exempt from a policy, so a filter that passes all rows to this role names it.
const UNFILTERED: &str = "strandline_unfiltered";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Cover {
    Mask,
    Cipher,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct CoveredColumn {
    pub(super) name: String,
    pub(super) cover: Cover,
}

#[derive(Debug, Clone, PartialEq)]
struct Filter {
    hides_rows: bool,
    /// When its policy last changed, which shows one that was on for only a part of a read.
    modified: Option<String>,
}

/// A table, a view, a function or a synonym.
#[derive(Debug, Clone, PartialEq)]
struct Reached {
    /// `None` for the URL's.
    database: Option<String>,
    id: ObjectId,
    name: TableName,
    definition: Mentions,
    filters: Vec<Filter>,
    columns: Vec<CoveredColumn>,
}

/// All that some reads may reach.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Survey {
    reached: Vec<Reached>,
    /// Other databases, whose policies and masks we may not see.
    closed: Vec<String>,
}

/// What is hidden of one table, view or query.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Concealed {
    /// Why no column can be read, with the remedy.
    refusal: Option<String>,
    /// The covered columns, which can be left out.
    columns: Vec<CoveredColumn>,
}

impl Survey {
    /// `id` is that of a table or a view. `query` and `filter` are its entry's.
    pub(super) fn hidden(
        &self,
        id: Option<ObjectId>,
        query: Option<&str>,
        filter: Option<&str>,
        user: &str,
    ) -> Concealed {
        let is_own = |object: &&Reached| object.database.is_none() && Some(object.id) == id;
        let own = self.reached.iter().find(is_own);
        let mut selected = own
            .map(|object| object.definition.clone())
            .unwrap_or_default();
        if query.is_some() {
            selected.add(&Mentions::of(query));
        }
        let selected = self.followed(selected);
        // A condition sees true values, so only a filter misleads it.
        let mut consulted = self.followed(subqueries(filter));
        consulted.add(&selected);
        let refusal = self
            .filter_in_the_way(own, &consulted, user)
            .or_else(|| self.cover_in_the_way(&selected, user))
            .or_else(|| self.closed_database(&consulted));
        Concealed {
            refusal,
            columns: own.map(|object| object.columns.clone()).unwrap_or_default(),
        }
    }

    /// With all that is named in the views, functions and synonyms that are named.
    fn followed(&self, mut mentions: Mentions) -> Mentions {
        loop {
            let before = mentions.clone();
            self.named_in(&before)
                .for_each(|object| mentions.add(&object.definition));
            if mentions == before {
                return mentions;
            }
        }
    }

    fn named_in<'s>(&'s self, mentions: &'s Mentions) -> impl Iterator<Item = &'s Reached> {
        let is_within_reach = |object: &&Reached| {
            object
                .database
                .as_ref()
                .is_none_or(|it| mentions.has_database(it))
        };
        let candidates = if *mentions == Mentions::default() {
            &[]
        } else {
            self.reached.as_slice()
        };
        candidates
            .iter()
            .filter(is_within_reach)
            .filter(|object| mentions.has_object(&object.name))
    }

    fn filter_in_the_way(
        &self,
        own: Option<&Reached>,
        mentions: &Mentions,
        user: &str,
    ) -> Option<String> {
        let is_filtered = |object: &&Reached| object.filters.iter().any(|filter| filter.hides_rows);
        let mut objects = own.into_iter().chain(self.named_in(mentions));
        let table = objects.find(is_filtered)?.label();
        Some(format!(
            "row-level security may hide rows of {table}, and hidden rows look like deletes; \
             let the filter's function pass every row where IS_ROLEMEMBER('{UNFILTERED}') = 1, \
             and run CREATE ROLE {UNFILTERED}; ALTER ROLE {UNFILTERED} ADD MEMBER {}",
            identifier(user)
        ))
    }

    fn cover_in_the_way(&self, mentions: &Mentions, user: &str) -> Option<String> {
        self.named_in(mentions).find_map(|object| {
            let mut columns = object.columns.iter();
            let column = columns.find(|column| mentions.has_column(&column.name))?;
            let remedy = "select only other columns of that table, by name";
            let refusal = column.refusal(remedy, user);
            Some(format!("it reads {}, where {refusal}", object.label()))
        })
    }

    fn closed_database(&self, mentions: &Mentions) -> Option<String> {
        let database = self.closed.iter().find(|it| mentions.has_database(it))?;
        Some(format!(
            "it reads the database {}, where we cannot see whether rows or values are hidden; \
             GRANT VIEW DEFINITION there to the login's user",
            identifier(database)
        ))
    }
}

/// What a `where` reads beside its own table.
fn subqueries(filter: Option<&str>) -> Mentions {
    let mentions = Mentions::of(filter.or(Some("")));
    if mentions.has_word("select") {
        mentions
    } else {
        Mentions::default()
    }
}

impl Reached {
    fn label(&self) -> String {
        match &self.database {
            Some(database) => format!("{}.{}", ident(database), self.name),
            None => self.name.to_string(),
        }
    }
}

impl CoveredColumn {
    /// `without_it` says how to do without the column.
    pub(super) fn refusal(&self, without_it: &str, user: &str) -> String {
        let name = ident(&self.name);
        match self.cover {
            Cover::Mask => format!(
                "the server shows a mask in place of column {name}; {without_it}, \
                 or run GRANT UNMASK TO {}",
                identifier(user)
            ),
            Cover::Cipher => {
                format!("column {name} is under Always Encrypted, and we have no key; {without_it}")
            }
        }
    }
}

impl Concealed {
    /// Why a read of these columns would not be true, with the remedy.
    pub(super) fn refusal(&self, is_read: impl Fn(&str) -> bool, user: &str) -> Option<String> {
        let column = self.columns.iter().find(|column| is_read(&column.name));
        let without_it = "list it in `exclude`, and use it for no key or method";
        self.refusal
            .clone()
            .or_else(|| Some(column?.refusal(without_it, user)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STAFF: ObjectId = 1;
    const TENANTS: ObjectId = 2;
    const PLAIN: ObjectId = 3;

    fn object(id: ObjectId, name: &str, definition: Option<&str>) -> Reached {
        Reached {
            database: None,
            id,
            name: TableName {
                schema: "dbo".into(),
                table: name.into(),
            },
            definition: Mentions::of(definition),
            filters: Vec::new(),
            columns: Vec::new(),
        }
    }

    fn survey() -> Survey {
        let table = |id, name| object(id, name, Some(""));
        let covered = |name: &str, cover| CoveredColumn {
            name: name.into(),
            cover,
        };
        let filters = |hides_rows| {
            vec![Filter {
                hides_rows,
                modified: None,
            }]
        };
        let columns = vec![covered("wage", Cover::Mask), covered("card", Cover::Cipher)];
        let reached = vec![
            Reached {
                columns,
                ..table(STAFF, "staff")
            },
            Reached {
                filters: filters(true),
                ..table(TENANTS, "tenants")
            },
            Reached {
                filters: filters(false),
                ..table(PLAIN, "plain")
            },
            Reached {
                database: Some("Far".into()),
                filters: filters(true),
                ..table(PLAIN, "ledger")
            },
            object(
                4,
                "outer_view",
                Some("CREATE VIEW outer_view AS SELECT id FROM dbo.lookup(1)"),
            ),
            object(
                5,
                "lookup",
                Some("CREATE FUNCTION lookup(@a int) RETURNS TABLE RETURN SELECT id FROM alias"),
            ),
            object(6, "alias", Some("[dbo].[tenants]")),
            object(7, "sealed", None),
        ];
        Survey {
            reached,
            closed: vec!["Vault".into()],
        }
    }

    fn refusal(id: Option<ObjectId>, query: Option<&str>, filter: Option<&str>) -> String {
        let hidden = survey().hidden(id, query, filter, "reader");
        hidden.refusal(|_| true, "reader").unwrap_or_default()
    }

    #[test]
    fn a_covered_column_is_refused_only_where_it_is_read() {
        let hidden = survey().hidden(Some(STAFF), None, Some("wage > 0"), "reader");
        let reading = |column: &str| hidden.refusal(|name| name == column, "reader");
        assert!(
            reading("wage")
                .unwrap()
                .ends_with("or run GRANT UNMASK TO [reader]")
        );
        assert!(reading("card").unwrap().contains("Always Encrypted"));
        assert_eq!(reading("id"), None);

        let of_query = |query| refusal(None, Some(query), None);
        assert!(
            of_query("SELECT * FROM staff").contains("dbo.staff, where the server shows a mask")
        );
        assert!(of_query("SELECT s.card AS c FROM dbo.staff s").contains("column card"));
        assert_eq!(
            ["SELECT id FROM staff", "SELECT wage FROM plain"].map(of_query),
            ["", ""]
        );
    }

    #[test]
    fn a_filter_is_found_through_views_functions_synonyms_and_databases() {
        let subquery = Some("id IN (SELECT id FROM outer_view)");
        for (id, filter) in [(TENANTS, None), (4, None), (7, None), (PLAIN, subquery)] {
            assert!(
                refusal(Some(id), None, filter).contains("may hide rows of dbo.tenants"),
                "{id}"
            );
        }
        assert_eq!(refusal(Some(PLAIN), None, Some("tenants = 1")), "");

        let of_query = |query| refusal(None, Some(query), None);
        assert!(
            of_query("SELECT id FROM far..ledger").contains(r#"may hide rows of "Far".dbo.ledger"#)
        );
        assert!(of_query("SELECT id FROM vault.dbo.ledger").contains("database [Vault]"));
        assert_eq!(of_query("SELECT id FROM ledger"), "");
    }
}
