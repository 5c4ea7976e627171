//! Many keys in little memory, each as the texts of its columns. Pure.

use std::ops::Range;
use std::sync::Arc;

use crate::source::Values;

/// The most bytes of keys that one statement names.
const MOST_BYTES_A_STATEMENT: usize = 512 << 10;

/// Keys in the order in which they were written, perhaps repeated. Each is its length, then each
/// text after its own length, and last a byte that says whether its row may be gone.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct KeyList(Vec<u8>);

impl KeyList {
    /// Returns false for a key that is too long to be listed.
    pub(crate) fn push(&mut self, texts: &[impl AsRef<str>], may_be_gone: bool) -> bool {
        let texts = || texts.iter().map(|text| text.as_ref().as_bytes());
        let Ok(length) = u16::try_from(texts().map(|text| text.len() + 2).sum::<usize>() + 1)
        else {
            return false;
        };
        self.0.extend(length.to_be_bytes());
        for text in texts() {
            self.0.extend((text.len() as u16).to_be_bytes());
            self.0.extend(text);
        }
        self.0.push(may_be_gone.into());
        true
    }

    pub(crate) fn bytes(&self) -> usize {
        self.0.len()
    }

    /// Appends the keys that `other` got while its [`Self::bytes`] went through this range.
    pub(crate) fn extend_from(&mut self, other: &Self, range: Range<usize>) {
        self.0.extend(&other.0[range]);
    }
}

/// The parts of `bytes`, each of which follows its length.
fn parts(mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let (length, rest) = bytes.split_first_chunk()?;
        let part;
        (part, bytes) = rest.split_at_checked(u16::from_be_bytes(*length).into())?;
        Some(part)
    })
}

/// The keys to read of one table.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Keys(pub(crate) Vec<Arc<KeyList>>);

/// Few enough keys for one statement.
pub(crate) struct Batch {
    pub(crate) all: Values,
    /// Those among them whose row has been deleted, or has got another key.
    pub(crate) perhaps_gone: Values,
}

impl Keys {
    fn records(&self) -> impl Iterator<Item = &[u8]> {
        self.0.iter().flat_map(|list| parts(&list.0))
    }

    /// Each key once. Integers come in their order, which spares the server's cache.
    pub(crate) fn distinct(&self) -> DistinctKeys<'_> {
        let mut records = Vec::from_iter(self.records());
        records.sort_unstable();
        // Of two records of a key, the later one says that it may be gone.
        records.dedup_by(|later, kept| {
            let is_same = later[..later.len() - 1] == kept[..kept.len() - 1];
            if is_same {
                *kept = later;
            }
            is_same
        });
        DistinctKeys(records)
    }
}

pub(crate) struct DistinctKeys<'a>(Vec<&'a [u8]>);

impl DistinctKeys<'_> {
    pub(crate) fn count(&self) -> u64 {
        self.0.len() as u64
    }

    /// `fields` are those of the table's key.
    pub(crate) fn batches(&self, fields: &[usize]) -> impl Iterator<Item = Batch> {
        let mut records = self.0.iter();
        let no_values = || Values {
            fields: fields.to_vec(),
            sets: Vec::new(),
        };
        std::iter::from_fn(move || {
            let (mut all, mut perhaps_gone) = (no_values(), no_values());
            let mut bytes = 0;
            while all.sets.len() < Values::MOST_SETS
                && bytes < MOST_BYTES_A_STATEMENT
                && let Some((may_be_gone, key)) = records.next().and_then(|it| it.split_last())
            {
                let text = |part| String::from_utf8_lossy(part).into_owned();
                let texts = Vec::from_iter(parts(key).map(text));
                if *may_be_gone != 0 {
                    perhaps_gone.sets.push(texts.clone());
                }
                all.sets.push(texts);
                bytes += key.len();
            }
            (!all.sets.is_empty()).then_some(Batch { all, perhaps_gone })
        })
    }
}
