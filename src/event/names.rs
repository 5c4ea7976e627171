//! Names that Avro and Kafka accept.
//!
//! Invariant: a name's mapping depends on that name alone, so no other column or table can ever
//! change it. A legal name stays as it is; any other gets `_` for each forbidden character and a
//! hash of the original, which keeps `"net kg"` apart from `net_kg`.

use xxhash_rust::xxh3::xxh3_64;

use crate::config::TableName;

/// Debezium's rule: underscores, and no hash.
pub(crate) fn underscored(name: &str) -> String {
    let lead = if name.starts_with(|first: char| first.is_ascii_digit()) {
        "_"
    } else {
        ""
    };
    lead.to_owned() + &name.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_")
}

pub(crate) fn avro(name: &str) -> String {
    distinct(name, underscored(name))
}

fn distinct(original: &str, legal: String) -> String {
    if legal == original {
        legal
    } else {
        format!("{legal}_{:06x}", xxh3_64(original.as_bytes()) >> 40)
    }
}

/// The namespace of a table's `Key`, `Value` and `Envelope` records.
pub(crate) fn namespace(prefix: &str, table: &TableName) -> String {
    let prefix: Vec<_> = prefix.split('.').map(underscored).collect();
    format!(
        "{}.{}.{}",
        prefix.join("."),
        avro(&table.schema),
        avro(&table.table)
    )
}

/// One part of a topic's name. A dot counts as forbidden, since dots separate the parts.
pub(crate) fn topic_part(name: &str) -> String {
    distinct(
        name,
        name.replace(
            |letter: char| !letter.is_ascii_alphanumeric() && letter != '-',
            "_",
        ),
    )
}

pub(crate) fn topic(connector: &str, table: &TableName) -> String {
    format!(
        "{connector}.{}.{}",
        topic_part(&table.schema),
        topic_part(&table.table)
    )
}

/// Where the connector keeps the rows of a table that is in documents only.
pub(crate) fn private_topic(connector: &str, table: &TableName) -> String {
    topic(&format!("{connector}.private"), table)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn legal_names_stay_and_others_are_legal_and_distinct() {
        let names = [
            "net_kg", "net kg", "net-kg", "2nd", "_2nd", "größe", "grüße", "a\"b",
        ]
        .map(avro);
        assert_eq!((names[0].as_str(), names[4].as_str()), ("net_kg", "_2nd"));
        assert_eq!(
            names
                .iter()
                .collect::<std::collections::BTreeSet<_>>()
                .len(),
            names.len()
        );
        assert!(names.iter().all(|name| underscored(name) == *name));
    }

    #[test]
    fn a_topic_keeps_hyphens_and_marks_dots() {
        let table = |name: &str| TableName {
            schema: "public".into(),
            table: name.into(),
        };
        assert_eq!(
            topic("my-shop", &table("order-lines")),
            "my-shop.public.order-lines"
        );
        assert!(topic("shop", &table("Odd.Name")).starts_with("shop.public.Odd_Name_"));
        assert_eq!(
            namespace("my-shop.eu", &table("orders")),
            "my_shop.eu.public.orders"
        );
    }
}
