//! The `timezone` of a stamp, as PostgreSQL must be told it.
//!
//! People write offsets as ISO 8601 does, with `+` for the east. PostgreSQL reads them as POSIX
//! does, with `+` for the west. A zone that is taken to lie too far east misses new rows; one too
//! far west only reads more.

/// Names, such as `Europe/Berlin`, `Etc/GMT+5` or `EST5EDT`, stay as they are.
pub(super) fn for_postgres(zone: &str) -> String {
    offset(zone).unwrap_or_else(|| zone.to_owned())
}

fn offset(zone: &str) -> Option<String> {
    let zone = zone.replace(' ', "").replace('−', "-").to_ascii_uppercase();
    let (name, amount) = zone.split_once(['+', '-'])?;
    let is_offset = name.bytes().all(|byte| byte.is_ascii_alphabetic())
        && amount.starts_with(|first: char| first.is_ascii_digit())
        && amount
            .bytes()
            .all(|byte| byte.is_ascii_digit() || byte == b':');
    if !is_offset {
        return None;
    }
    // Of `EST-5` and `CET-1`, one is meant each way, so after another name the west is taken.
    let is_east = ["", "UTC", "GMT", "UT", "Z"].contains(&name) && zone.contains('+');
    let sign = if is_east { '-' } else { '+' };
    Some(match amount.len() {
        3 | 4 if !amount.contains(':') => {
            let (hours, minutes) = amount.split_at(amount.len() - 2);
            format!("UTC{sign}{hours}:{minutes}")
        }
        _ => format!("UTC{sign}{amount}"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn offsets_change_their_sign_and_names_stay() {
        for (written, told) in [
            ("-05:00", "UTC+05:00"),
            ("+0530", "UTC-05:30"),
            ("utc + 3", "UTC-3"),
            ("GMT-5", "UTC+5"),
            ("EST-5", "UTC+5"),
            ("EST+5", "UTC+5"),
        ] {
            assert_eq!(for_postgres(written), told);
        }
        for name in [
            "Etc/GMT+5",
            "America/Port-au-Prince",
            "EST5EDT",
            "CET-1CEST",
            "<-05>+05",
            "W-SU",
            "UTC",
        ] {
            assert_eq!(for_postgres(name), name);
        }
    }
}
