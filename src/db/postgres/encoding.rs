//! Text in an encoding that allows bytes which are no character, or none of their own. Pure.
//!
//! Invariant: such a byte never fails a read. The server would refuse the whole `COPY` for it, so
//! in these databases text is fetched as `bytea`, which is valid UTF-8 exactly if the text can be
//! published.

use super::sql::joined;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Encoding {
    /// The server's own conversion is left to do the work.
    #[default]
    Trusted,
    /// `SQL_ASCII`, which stores any bytes.
    Unchecked,
    /// One byte for each character, and these bytes stand for none.
    Unassigned(&'static [u8]),
    /// Some characters have a second code, which would come back from UTF-8 as the first.
    Ambiguous,
}

impl Encoding {
    pub(super) fn named(name: &str) -> Self {
        Self::Unassigned(match name {
            "SQL_ASCII" => return Self::Unchecked,
            "EUC_JP" | "EUC_TW" => return Self::Ambiguous,
            "LATIN3" => b"\xa5\xae\xbe\xc3\xd0\xe3\xf0",
            "ISO_8859_6" => {
                b"\xa1\xa2\xa3\xa5\xa6\xa7\xa8\xa9\xaa\xab\xae\xaf\xb0\xb1\xb2\
                  \xb3\xb4\xb5\xb6\xb7\xb8\xb9\xba\xbc\xbd\xbe\xc0\xdb\xdc\xdd\xde\xdf\
                  \xf3\xf4\xf5\xf6\xf7\xf8\xf9\xfa\xfb\xfc\xfd\xfe\xff"
            }
            "ISO_8859_7" => b"\xae\xd2\xff",
            "ISO_8859_8" => {
                b"\xa1\xbf\xc0\xc1\xc2\xc3\xc4\xc5\xc6\xc7\xc8\xc9\xca\xcb\xcc\xcd\xce\xcf\
                  \xd0\xd1\xd2\xd3\xd4\xd5\xd6\xd7\xd8\xd9\xda\xdb\xdc\xdd\xde\xfb\xfc\xff"
            }
            "WIN874" => {
                b"\x81\x82\x83\x84\x86\x87\x88\x89\x8a\x8b\x8c\x8d\x8e\x8f\x90\
                  \x98\x99\x9a\x9b\x9c\x9d\x9e\x9f\xdb\xdc\xdd\xde\xfc\xfd\xfe\xff"
            }
            "WIN1250" => b"\x81\x83\x88\x90\x98",
            "WIN1251" => b"\x98",
            "WIN1252" => b"\x81\x8d\x8f\x90\x9d",
            "WIN1253" => b"\x81\x88\x8a\x8c\x8d\x8e\x8f\x90\x98\x9a\x9c\x9d\x9e\x9f\xaa\xd2\xff",
            "WIN1254" => b"\x81\x8d\x8e\x8f\x90\x9d\x9e",
            "WIN1255" => {
                b"\x81\x8a\x8c\x8d\x8e\x8f\x90\x9a\x9c\x9d\x9e\x9f\
                  \xca\xd9\xda\xdb\xdc\xdd\xde\xdf\xfb\xfc\xff"
            }
            "WIN1257" => b"\x81\x83\x88\x8a\x8c\x90\x98\x9a\x9c\x9f\xa1\xa5",
            "WIN1258" => b"\x81\x8a\x8d\x8e\x8f\x90\x9a\x9d\x9e",
            _ => return Self::Trusted,
        })
    }

    /// SQL for a `text` as `bytea`. It may name `text` many times.
    pub(super) fn as_utf_8(self, text: &str) -> String {
        let stored = stored_bytes(text);
        let converted = format!("convert_to({text}, 'UTF8')");
        let is_unfit = match self {
            Self::Trusted | Self::Unchecked => return stored,
            Self::Unassigned(bytes) => {
                let holds = bytes
                    .iter()
                    .map(|byte| format!("strpos({text} COLLATE \"C\", chr({byte})) > 0"));
                joined(holds, " OR ")
            }
            Self::Ambiguous => format!(
                "{} <> {stored}",
                stored_bytes(&format!("convert_from({converted}, 'UTF8')"))
            ),
        };
        // No UTF-8 holds the byte 255.
        format!("CASE WHEN {is_unfit} THEN decode('ff', 'hex') || {stored} ELSE {converted} END")
    }
}

/// SQL for a `text`'s bytes, neither converted nor checked.
pub(super) fn stored_bytes(text: &str) -> String {
    format!("convert_to({text}, 'SQL_ASCII')")
}
