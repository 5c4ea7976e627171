//! The table that a seed picks: `item`, with `owner` as its header. Pure.
//!
//! Invariant: every value follows from the row's number `n`, and every database can hold it.

use std::fmt;

use super::server::Product;

const ITEMS_AN_OWNER: u64 = 100;

#[derive(Clone, Copy, Debug)]
enum Key {
    Number,
    Uuid,
    Text,
    TwoNumbers,
}

#[derive(Clone, Copy, PartialEq, Debug)]
enum References {
    None,
    Header,
    HeaderAndItself,
}

#[derive(Clone, Copy)]
enum Kind {
    Integer,
    BigInteger,
    Decimal,
    Date,
    Time,
    Label,
    Sentence,
}

pub struct Shape {
    key: Key,
    /// Rows are not inserted in the order of their keys.
    is_scattered: bool,
    /// The text has letters beyond ASCII, and signs that must be escaped.
    is_awkward: bool,
    references: References,
    columns: Vec<Kind>,
}

impl Shape {
    pub fn of(seed: u64) -> Self {
        use Kind::{BigInteger, Date, Decimal, Integer, Label, Sentence, Time};
        const KEYS: [Key; 4] = [Key::Number, Key::Uuid, Key::Text, Key::TwoNumbers];
        const KINDS: [Kind; 7] = [Integer, BigInteger, Decimal, Date, Time, Label, Sentence];
        const REFERENCES: [References; 3] = [
            References::None,
            References::Header,
            References::HeaderAndItself,
        ];
        let mut random = fastrand::Rng::with_seed(seed);
        let key = KEYS[random.usize(..KEYS.len())];
        Self {
            key,
            is_scattered: random.bool() || matches!(key, Key::Uuid),
            is_awkward: random.bool(),
            references: REFERENCES[random.usize(..REFERENCES.len())],
            columns: Vec::from_iter(
                (0..random.usize(3..=16)).map(|_| KINDS[random.usize(..KINDS.len())]),
            ),
        }
    }

    pub fn has_header(&self) -> bool {
        self.references != References::None
    }

    pub fn owners(rows: u64) -> u64 {
        rows / ITEMS_AN_OWNER
    }

    /// With the key's columns in braces.
    pub fn path(&self) -> String {
        format!("/items/{{{}}}", self.key_columns("id").join("}/{"))
    }

    /// `n`, `changed` and `sent` are for the updates, and for the methods `timestamp` and `flag`.
    pub fn tables(&self, product: Product) -> String {
        let [key, parent] = ["id", "parent"].map(|name| self.key_columns(name).join(", "));
        let key_types = match self.key {
            Key::Number => vec!["bigint"],
            Key::Uuid => vec![product.uuid()],
            Key::Text => vec!["varchar(40)"],
            Key::TwoNumbers => vec!["int", "bigint"],
        };
        let mut parts = Vec::new();
        for (name, null) in [("id", "NOT NULL"), ("parent", "NULL")] {
            let columns = self.key_columns(name).into_iter().zip(&key_types);
            parts.extend(columns.map(|(name, kind)| format!("{name} {kind} {null}")));
        }
        let (time, text) = (product.time(), product.text());
        parts.push(format!(
            "owner_id int NOT NULL, n bigint NOT NULL, version int NOT NULL, \
             changed {time} NOT NULL, sent char(1) NOT NULL"
        ));
        for (place, kind) in self.columns.iter().enumerate() {
            let kind = match kind {
                Kind::Integer => "int",
                Kind::BigInteger => "bigint",
                Kind::Decimal => "decimal(14, 3)",
                Kind::Date => "date",
                Kind::Time => time,
                Kind::Label => &format!("{text}(20)"),
                Kind::Sentence => &format!("{text}(200)"),
            };
            parts.push(format!("c{place} {kind} NULL"));
        }
        parts.push(format!("PRIMARY KEY ({key})"));
        if self.has_header() {
            parts.push("FOREIGN KEY (owner_id) REFERENCES owner (id)".into());
        }
        if self.references == References::HeaderAndItself {
            parts.push(format!("FOREIGN KEY ({parent}) REFERENCES item ({key})"));
        }
        format!(
            "CREATE TABLE owner (id int PRIMARY KEY, name {text}(40) NOT NULL);
             CREATE TABLE item ({})",
            parts.join(", ")
        )
    }

    /// For PostgreSQL. One row in ten has a parent, which was inserted before it.
    pub fn rows(&self, rows: u64) -> String {
        let owners = Self::owners(rows);
        let mut values = self.key_values("n");
        let parents = self.key_values("(n / 2)").into_iter();
        values.extend(parents.map(|it| format!("CASE WHEN n % 10 = 3 THEN {it} END")));
        values.push(format!(
            "n * 31 % {owners}, n, 0, timestamp '2020-01-01' + n * interval '1 s', 'Y'"
        ));
        let words = if self.is_awkward {
            "Zoë''s \"注文\" \\ à "
        } else {
            "leave at door "
        };
        for (kind, place) in self.columns.iter().zip(2..) {
            let value = match kind {
                Kind::Integer => format!("n * {place} % 9973"),
                Kind::BigInteger => format!("n * 1000003 * {place}"),
                Kind::Decimal => format!("n * 37 * {place} % 15000000 * 0.001"),
                Kind::Date => format!("date '2020-01-01' + (n * {place} % 2000)::int"),
                Kind::Time => format!("timestamp '2020-01-01' + n * {place} * interval '1.001 s'"),
                Kind::Label => {
                    format!("('{{open, packed, sent, lost}}'::text[])[n / {place} % 4 + 1]")
                }
                Kind::Sentence => format!("'{words}' || md5((n * {place})::text)"),
            };
            values.push(format!("CASE WHEN (n + {place}) % 11 > 0 THEN {value} END"));
        }
        format!(
            "INSERT INTO owner SELECT n, md5(n::text) FROM generate_series(0, {owners} - 1) n;
             INSERT INTO item SELECT {} FROM generate_series(1::bigint, {rows}) n",
            values.join(", ")
        )
    }

    fn key_columns(&self, name: &str) -> Vec<String> {
        match self.key {
            Key::TwoNumbers => vec![format!("{name}_shop"), name.to_owned()],
            _ => vec![name.to_owned()],
        }
    }

    fn key_values(&self, n: &str) -> Vec<String> {
        // The modulus is a prime, so no two rows meet.
        let n = match self.is_scattered {
            true => format!("({n} * 1327217885 % 2147483647)"),
            false => n.to_owned(),
        };
        match self.key {
            Key::Number => vec![n],
            Key::Uuid => vec![format!("md5({n}::text)::uuid")],
            Key::Text => vec![format!("'ITEM-' || lpad({n}::text, 12, '0')")],
            Key::TwoNumbers => vec![format!("{n} / 1000"), format!("{n} % 1000")],
        }
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let order = if self.is_scattered {
            "scattered"
        } else {
            "in order"
        };
        let text = if self.is_awkward { "awkward" } else { "plain" };
        let columns = self.columns.len() + 2 * self.key_columns("id").len() + 5;
        let Self {
            key, references, ..
        } = self;
        write!(
            f,
            "key {key:?}, {order}; {columns} columns; {text} text; references {references:?}"
        )
    }
}
