//! Column types, and the few values that each takes, so that writes often meet.

use fastrand::Rng;

const VALUES: u8 = 7;
/// No row keeps this value, so a swap can go by way of it.
const SPARE: u8 = 9;

/// Types whose columns can refer to each other.
#[derive(Clone, Copy, PartialEq)]
pub enum Family {
    Integer,
    Text,
    Citext,
    Collated,
    Padded,
    Numeric,
    Interval,
}

impl Family {
    pub fn random(random: &mut Rng) -> Self {
        match random.u8(..16) {
            0..6 => Self::Integer,
            6..8 => Self::Text,
            8..10 => Self::Citext,
            10..12 => Self::Collated,
            12 => Self::Padded,
            13..15 => Self::Numeric,
            _ => Self::Interval,
        }
    }

    /// Whether equal values have equal bytes.
    pub fn is_exact(self) -> bool {
        matches!(self, Self::Integer | Self::Text)
    }

    pub fn some_type(self, random: &mut Rng) -> &'static str {
        let types: &[_] = match self {
            Self::Integer => &["int", "int", "bigint"],
            Self::Text => &["text", "varchar(8)"],
            Self::Citext => &["citext"],
            Self::Collated => &["text COLLATE nocase"],
            Self::Padded => &["char(2)", "char(4)", "char(3)"],
            Self::Numeric => &["numeric"],
            Self::Interval => &["interval"],
        };
        types[random.usize(..types.len())]
    }

    pub fn some_value(self, random: &mut Rng) -> String {
        let value = self.value(random.u8(1..=VALUES));
        self.respell(&value, random)
    }

    pub fn spare_value(self) -> String {
        self.value(SPARE)
    }

    /// An equal value, perhaps in other bytes.
    pub fn respell(self, value: &str, random: &mut Rng) -> String {
        let is_plain = random.bool();
        match self {
            Self::Integer | Self::Text => value.to_owned(),
            Self::Citext | Self::Collated if is_plain => value.to_lowercase(),
            Self::Citext | Self::Collated => value.to_uppercase(),
            Self::Padded => format!("{}{}", value.trim_end(), if is_plain { "" } else { " " }),
            Self::Numeric => format!("{}{}", &value[..1], if is_plain { "" } else { ".0" }),
            Self::Interval => {
                let (number, _) = value.split_once([' ', ':']).unwrap();
                let days =
                    number.parse::<u32>().unwrap() / if value.contains(':') { 24 } else { 1 };
                if is_plain {
                    format!("{days} days")
                } else {
                    format!("{}:00:00", days * 24)
                }
            }
        }
    }

    fn value(self, number: u8) -> String {
        match self {
            Self::Integer | Self::Numeric => number.to_string(),
            Self::Interval => format!("{number} days"),
            _ => char::from(b'a' + number - 1).to_string(),
        }
    }
}

/// What the types need in a database. A server without ICU gets a collation that tells cases apart.
pub const TYPES: &str = "
    CREATE EXTENSION citext;
    DO $$ BEGIN
        CREATE COLLATION nocase (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
    EXCEPTION WHEN feature_not_supported THEN
        CREATE COLLATION nocase FROM \"C\";
    END $$;";
