//! How an entry adds to the patterns that select its table too.
//!
//! Invariant: what an entry writes comes first, and a key that it does not write is its pattern's.
//! Lists add up, and every `where` must hold. A column that any entry hides stays hidden until
//! another names it.

use super::{Deletes, KeySpec, Method, TableConfig};

/// Whether the table has a column of that name.
type HasColumn<'a> = &'a dyn Fn(&str) -> bool;

/// What only matters where several entries meet.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Layer {
    /// Columns to publish as they are, although another entry hides them.
    pub(crate) reveal: Vec<String>,
    /// Nobody wrote the entry: a document includes the table.
    pub(crate) is_implied: bool,
    /// These keys have defaults, so their values do not tell whether they were written.
    pub(super) has_method: bool,
    pub(super) has_deletes: bool,
    pub(super) has_direction: bool,
    /// The list under `columns` is not a pattern's.
    pub(super) has_own_columns: bool,
}

impl TableConfig {
    /// Takes the keys that this entry lacks, as far as they apply to it. Returns whether the entry
    /// took the method, which goes together with its keys.
    pub(crate) fn add_pattern(&mut self, pattern: &Self, has_column: HasColumn) -> bool {
        self.every = self.every.or(pattern.every);
        if self.is_outbox() || pattern.is_outbox() {
            return false;
        }
        self.take_key(pattern, has_column);
        self.add_filter(pattern);
        self.add_columns(pattern, has_column);
        self.unsafe_reads = self.unsafe_reads.or(pattern.unsafe_reads);
        // An entry that names a topic is meant to have it.
        self.publish = self
            .publish
            .or(pattern.publish.filter(|_| self.topic.is_none()));
        self.max_deletes = self.max_deletes.or(pattern.max_deletes);
        if !self.layer.has_deletes && self.key != Some(KeySpec::All) {
            self.deletes = pattern.deletes;
            self.layer.has_deletes = pattern.layer.has_deletes;
        }
        self.sync.conflict = self.sync.conflict.or(pattern.sync.conflict);
        if !self.layer.has_direction {
            self.sync.direction = pattern.sync.direction;
            self.layer.has_direction = pattern.layer.has_direction;
        }
        let takes_method = !self.layer.has_method
            && pattern.layer.has_method
            && self.suits(&pattern.method, has_column);
        if takes_method {
            self.method = pattern.method.clone();
            self.layer.has_method = true;
        }
        if self.modified().is_none() {
            self.sync.modified = pattern.modified().filter(|it| has_column(it)).cloned();
        }
        takes_method
    }

    /// A table that does not suit its pattern's method is compared, which finds every change.
    fn suits(&self, method: &Method, has_column: HasColumn) -> bool {
        let has_key = self.key != Some(KeySpec::All);
        match method {
            Method::Snapshot | Method::SkipQuiet { .. } => true,
            Method::Tracker { .. } | Method::Log { .. } => has_key,
            Method::Timestamp { modified, .. } => has_key && has_column(modified),
            Method::Flag { column, .. } => has_key && has_column(column),
            Method::Outbox { .. } | Method::Document { .. } => false,
        }
    }

    fn take_key(&mut self, pattern: &Self, has_column: HasColumn) {
        let suits = match &pattern.key {
            Some(KeySpec::Columns(columns)) => columns.iter().all(|column| has_column(column)),
            Some(KeySpec::All) => {
                self.method.reads_every_row()
                    && self.ignore.is_empty()
                    && self.deletes == Deletes::Publish
            }
            None => false,
        };
        if suits && self.key.is_none() {
            self.key = pattern.key.clone();
        }
    }

    fn add_filter(&mut self, pattern: &Self) {
        self.filter = match (self.filter.take(), &pattern.filter) {
            // The line breaks end a comment.
            (Some(own), Some(other)) if own != *other => Some(format!("({own}\n) AND ({other}\n)")),
            (own, other) => own.or(other.clone()),
        };
    }

    fn add_columns(&mut self, pattern: &Self, has_column: HasColumn) {
        if !self.layer.has_own_columns
            && let Some(listed) = &pattern.columns
        {
            let columns = self.columns.get_or_insert_with(|| listed.clone());
            columns.retain(|column| listed.contains(column));
            if self.name.exact().is_some() {
                add(columns, self.hash.iter().chain(&self.layer.reveal));
            }
        }
        let can_ignore = |column: &&String| match &self.key {
            Some(KeySpec::All) => false,
            Some(KeySpec::Columns(key)) => !key.contains(column),
            None => true,
        };
        add(&mut self.ignore, pattern.ignore.iter().filter(can_ignore));
        add(&mut self.as_text, &pattern.as_text);
        let additive = pattern.sync.additive.iter().filter(|it| has_column(it));
        add(&mut self.sync.additive, additive);
        add(&mut self.layer.reveal, &pattern.layer.reveal);
    }

    /// Hides what `other` hides, but for the columns that `written`, the table's first entry,
    /// names. A name in `other` also stands for `columns` that differ from it only in case.
    pub(crate) fn add_hidden(&mut self, written: &Self, other: &Self, columns: &[&String]) {
        if self.is_outbox() {
            return;
        }
        let spellings = |hidden: &[String]| {
            let folded: Vec<_> = hidden.iter().map(|it| it.to_lowercase()).collect();
            let in_table = columns
                .iter()
                .filter(|it| folded.contains(&it.to_lowercase()));
            let mut all: Vec<_> = hidden.iter().chain(in_table.copied()).cloned().collect();
            all.retain(|column| !self.layer.reveal.contains(column));
            all
        };
        let mut excluded = spellings(&other.exclude);
        if written.name.exact().is_some() {
            let listed = written.columns.as_deref().unwrap_or_default();
            excluded.retain(|column| !written.hash.contains(column) && !listed.contains(column));
        }
        add(&mut self.exclude, &excluded);
        add(&mut self.hash, &spellings(&other.hash));
    }
}

fn add<'a>(list: &mut Vec<String>, columns: impl IntoIterator<Item = &'a String>) {
    for column in columns {
        if !list.contains(column) {
            list.push(column.clone());
        }
    }
}
