//! The copies and logs that gh-ost and pt-online-schema-change keep beside a table. Pure.
//!
//! Invariant: no pattern selects a copy, since it has the columns that its table's own entry hides.
//! A name that users also give counts as a copy's only beside the table that it is made from.

/// The longest name of a table. The tools cut their table's name short to stay within it.
const LONGEST_NAME: usize = 64;
/// gh-ost can put the time into the name, as in `_orders_20300101120000_del`.
const TIME_DIGITS: usize = 14;

/// `tables` are those of its database.
pub(super) fn is_copy<'a>(name: &str, mut tables: impl Iterator<Item = &'a str>) -> bool {
    let Some((stem, suffix)) = name
        .strip_prefix('_')
        .and_then(|rest| rest.rsplit_once('_'))
    else {
        return false;
    };
    match suffix {
        "gho" | "ghc" => return true,
        "del" | "new" | "old" => {}
        _ => return false,
    }
    let is_time =
        |part: &str| part.len() == TIME_DIGITS && part.bytes().all(|byte| byte.is_ascii_digit());
    let untimed = stem
        .rsplit_once('_')
        .filter(|(_, last)| is_time(last))
        .map_or(stem, |(stem, _)| stem);
    // pt-online-schema-change adds underscores in front until the name is free.
    let stems = [stem, untimed].map(|stem| stem.trim_start_matches('_'));
    let is_cut = name.chars().count() == LONGEST_NAME;
    let is_original = |table: &str| {
        stems
            .iter()
            .any(|stem| table == *stem || (is_cut && table.starts_with(stem)))
    };
    tables.any(|table| table != name && is_original(table.trim_start_matches('_')))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_common_name_is_a_copys_only_beside_its_table() {
        let long = "t".repeat(LONGEST_NAME);
        let cut = format!("_{}_del", &long[5..]);
        let is_copy = |name: &str| is_copy(name, ["orders", &long, name].into_iter());
        for name in [
            "_orders_old",
            "__orders_new",
            "_orders_20300101120000_del",
            "_any_gho",
            "_any_ghc",
            &cut,
        ] {
            assert!(is_copy(name), "{name}");
        }
        for name in [
            "_imports_old",
            "_whats_new",
            "orders_old",
            "_orders",
            "_order_del",
            "__old",
        ] {
            assert!(!is_copy(name), "{name}");
        }
    }
}
