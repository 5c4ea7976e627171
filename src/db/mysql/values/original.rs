//! Values that the server's text does not name, such as bytes lost on their way to UTF-8. Pure.
//!
//! Invariant: the server sends an ordinary value as it is, and any other as [`MARK`], its original,
//! [`MARK`] and its text. So a column stays one column, and ordinary rows keep their digests.
//! Events hold originals, so their spelling is a format: `_cp932 x'fa58'` for bytes, `enum 0` and
//! `set 3` for a number, and `json 0,2` as in [`document`](super::document).

use super::codec::utf8;
use super::document;
use super::labels::{has_unclear_labels, is_odd, odd_bits, odd_numbers};
use super::types::{Family, MyType};
use crate::db::mysql::quote::{identifier, literal};
use crate::event::unfit::Unfit;

/// No UTF-8 has this byte. Alone, it stands for a value that was too large to convert.
pub(super) const MARK: u8 = 0xff;
/// Begins a text that spells an original.
const SIGN: char = '\u{fffd}';
/// What a lax session stores in an `enum` for a text that is none of its labels.
const ERROR_VALUE: &str = "enum 0";

/// Each value of these has its own form in UTF-8, or is refused. MySQL's `latin1` maps every byte.
const FAITHFUL_CHARACTER_SETS: [&str; 9] = [
    "utf8mb4", "utf8mb3", "utf8", "latin1", "ucs2", "utf16", "utf16le", "utf32", "binary",
];

/// A value as the server has sent it.
pub(super) struct WireValue<'a> {
    /// What stands between the marks.
    note: Option<&'a str>,
    pub(super) text: &'a str,
}

impl<'a> WireValue<'a> {
    pub(super) fn parse(bytes: &'a [u8]) -> Result<Self, Unfit> {
        let (note, text) = match Vec::from_iter(bytes.splitn(3, |byte| *byte == MARK))[..] {
            [[], note, text] => (Some(utf8(note)?), utf8(text)?),
            _ => (None, utf8(bytes)?),
        };
        Ok(Self { note, text })
    }

    pub(super) fn original(&self, column: &MyType) -> Option<String> {
        let note = self.note?;
        if column.family == Family::Json {
            document::original(self.text, note)
        } else {
            Some(note.to_owned())
        }
    }
}

/// A text that names the value exactly. A document's original needs its text as well.
pub(crate) fn spell(column: &MyType, original: &str, text: &str) -> String {
    if column.family == Family::Json {
        format!("{SIGN}{original} {text}")
    } else {
        format!("{SIGN}{original}")
    }
}

/// The inverse of [`spell`], for a document: its original, and its text.
pub(crate) fn of_document(spelt: &str) -> (Option<&str>, &str) {
    let Some(rest) = spelt.strip_prefix(SIGN) else {
        return (None, spelt);
    };
    match rest.match_indices(' ').nth(1) {
        Some((end, _)) => (Some(&rest[..end]), &rest[end + 1..]),
        None => (None, spelt),
    }
}

pub(crate) fn is_faithful(character_set: &str) -> bool {
    FAITHFUL_CHARACTER_SETS.contains(&character_set)
}

/// Unlike `CAST`, this never cuts a long value.
pub(crate) fn stored_bytes(value: &str) -> String {
    format!("CONVERT({value} USING binary)")
}

/// The SQL that sends a value of this type.
pub(crate) fn sent(column: &MyType, value: &str) -> String {
    let in_utf_8 = format!("CONVERT({value} USING utf8mb4)");
    let (is_ordinary, original) = if let Some(is_odd) = is_odd(column, value) {
        let number = if has_unclear_labels(column) {
            format!("{value} + 0")
        } else {
            "0".to_owned()
        };
        let original = format!("CONCAT('{} ', CAST({number} AS UNSIGNED))", column.name);
        (format!("NOT ({is_odd})"), original)
    } else if let Some(name) = column.lossy_character_set() {
        let and_back = format!("CONVERT({in_utf_8} USING {})", identifier(name));
        let is_same = format!("{} = {}", stored_bytes(&and_back), stored_bytes(value));
        let start = literal(&format!("_{name} x'"));
        let original = format!("CONCAT({start}, LOWER(HEX({value})), '''')");
        (is_same, original)
    } else if column.family == Family::Json {
        let is_same = format!("CAST({in_utf_8} AS JSON) = {value}");
        (is_same, document::paths_of_strings(value))
    } else {
        return value.to_owned();
    };
    let is_binary = column.character_set() == Some("binary");
    let text = stored_bytes(if is_binary { value } else { &in_utf_8 });
    let mark = format!("x'{MARK:x}'");
    let original = stored_bytes(&original);
    let marked = format!("CONCAT({mark}, {original}, {mark}, {text})");
    // A function gives NULL for a result above max_allowed_packet.
    format!("IF({value} IS NULL, NULL, COALESCE(IF({is_ordinary}, {text}, {marked}), {mark}))")
}

/// The SQL for a text type's original. `None` if no such column would be read back as it.
pub(crate) fn in_sql(column: &MyType, original: &str) -> Option<String> {
    if let Some(name) = column.lossy_character_set() {
        let digits = original
            .strip_prefix(&format!("_{name} x'"))?
            .strip_suffix('\'')?;
        return hex::decode(digits).is_ok().then(|| original.to_owned());
    }
    let digits = original.strip_prefix(&column.name)?.strip_prefix(' ')?;
    let number: u64 = digits.parse().ok()?;
    let needs_original = match column.name.as_str() {
        "enum" => odd_numbers(column).contains(&number),
        _ => number & odd_bits(column) != 0,
    };
    needs_original.then(|| number.to_string())
}

/// The same for a text that [`spell`] may have made.
pub(super) fn spelt_in_sql(column: &MyType, text: &str) -> Option<String> {
    in_sql(column, text.strip_prefix(SIGN)?)
}

pub(crate) fn is_error_value(text: &str) -> bool {
    text.strip_prefix(SIGN) == Some(ERROR_VALUE)
}
