//! Step 2: diff a table's candidates against the mirror. [`crate::delta::diff`] decides each row.
//!
//! Invariant: nothing here changes the checkpoint or the mirror.

pub(crate) mod bad_rows;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use crate::checkpoint::Checkpoint;
use crate::config::Config;
use crate::delta::Delta;
use crate::delta::diff::{DiffMode, Finding, Rules};
use crate::delta::prefilter::Prefilter;
use crate::delta::sort::Sorter;
use crate::error::{Kind, Result};
use crate::event::envelope;
use crate::event::row::Identity;
use crate::mirror::{self, Mirror, RowPrefix};
use crate::observe::{Observer, Phase};
use crate::plan::{Plan, Table};
use bad_rows::BadRows;

/// What has been published so far, and all else that a read needs besides its snapshot.
#[derive(Clone, Copy)]
pub(crate) struct Baseline<'a> {
    pub(crate) config: &'a Config,
    pub(crate) plan: &'a Plan,
    pub(crate) checkpoint: &'a Checkpoint,
    pub(crate) mirror: &'a Mirror,
    /// The largest record that each topic takes. A topic that is not listed takes any.
    pub(crate) limits: &'a BTreeMap<String, usize>,
    /// The outboxes from which every row that the checkpoint lists is known to have been deleted.
    pub(crate) emptied_outboxes: &'a BTreeSet<String>,
    pub(crate) spill: &'a Path,
    pub(crate) observer: &'a Observer,
}

impl<'a> Baseline<'a> {
    pub(super) fn published(self, table: &Table) -> mirror::TableRows<'a> {
        let digest = self.checkpoint.table(table).map(|state| state.digest);
        let prefix = RowPrefix::of(&table.output.topic, &table.label);
        self.mirror.rows(prefix, digest.unwrap_or_default())
    }

    pub(super) fn new_delta(self) -> Delta {
        Delta::new(self.spill, self.plan.tables.len())
    }
}

pub(super) type MirrorPrefilter<'p, 'm> = Prefilter<'p, mirror::TableRows<'m>>;

/// One table's diff, and what it finds besides changes.
pub(super) struct TableDiff<'a> {
    pub(super) baseline: Baseline<'a>,
    index: usize,
    table: &'a Table,
    /// The largest record that the table's topic takes.
    pub(super) limit: usize,
    pub(super) mode: DiffMode,
    pub(super) bad_rows: BadRows<'a>,
    /// Columns that have gone, and in which a replaced row had a value.
    pub(super) stale_columns: BTreeSet<String>,
}

impl<'a> TableDiff<'a> {
    pub(super) fn new(baseline: Baseline<'a>, index: usize, mode: DiffMode) -> Self {
        let table = &baseline.plan.tables[index];
        let limit = baseline.limits.get(&table.output.topic);
        Self {
            baseline,
            index,
            table,
            limit: limit.copied().unwrap_or(usize::MAX),
            mode,
            bad_rows: BadRows::new(baseline.config, table, baseline.checkpoint.table(table)),
            stale_columns: BTreeSet::new(),
        }
    }

    /// Tells whoever watches the progress, with the number of rows if that is known.
    pub(super) fn enter(&self, phase: Phase, rows: Option<u64>) {
        let label = &self.table.label;
        self.baseline.observer.enter(phase, Some(label), rows);
    }

    pub(super) fn published(&self) -> mirror::TableRows<'a> {
        self.baseline.published(self.table)
    }

    pub(super) fn rules(&self) -> Rules<'a> {
        let table = self.table;
        let state = self.baseline.checkpoint.table(table);
        let sync = self.baseline.checkpoint.head.sync.as_ref();
        Rules {
            table: self.index,
            layout: &table.output.value.layout,
            form: &table.output.rows,
            ignored: &table.row.ignored,
            ignored_within: &table.row.ignored_within,
            renamable: &table.row.renamable,
            renames: sync.and_then(|sync| sync.renames.get(&table.label)),
            stale_columns: state.map(|state| &state.stale_columns),
            count_copies: table.row.identity == Identity::WholeRow,
            skips_deletes: table.skips_deletes(),
            mode: self.mode,
            max_bytes: self.limit.saturating_sub(envelope::OVERHEAD),
        }
    }

    /// Returns false if the candidates prove too few, so that every row must be compared.
    pub(super) fn run(
        &mut self,
        candidates: &mut Sorter,
        prefilter: Option<MirrorPrefilter<'_, 'a>>,
        delta: &mut Delta,
    ) -> Result<bool> {
        self.enter(Phase::Diff, None);
        let rules = self.rules();
        let published = self.published();
        let mut are_enough = true;
        delta.diff(&rules, candidates, &published, prefilter, &mut |finding| {
            are_enough &= self.note(finding)?;
            Ok(())
        })?;
        Ok(are_enough)
    }

    /// The same for candidates that hold every key in the table, so that any other key is a delete.
    pub(super) fn run_on_all(&mut self, keys: &mut Sorter, delta: &mut Delta) -> Result<bool> {
        let published = self.published();
        let rules = self.rules();
        self.run(keys, Some(Prefilter::new(&published, &rules)?), delta)
    }

    /// Returns false for a finding that only a comparison of every row can explain.
    pub(super) fn note(&mut self, finding: Finding) -> Result<bool> {
        match finding {
            Finding::Duplicate { key } => {
                return Err(Kind::Fatal.error(format!(
                    "two rows have the key {}; remove the duplicate, choose a `key` that is \
                     unique, or set key = \"all\". If the database tells the two apart, as it \
                     does infinity and 9999-12-31, list the column in `as_text`",
                    self.table.show_key(key)
                )));
            }
            Finding::Oversized(row) => self.bad_rows.oversized(row, self.limit)?,
            Finding::StaleColumn { column } => _ = self.stale_columns.insert(column.to_owned()),
            Finding::Unpublished { key } => return Ok(self.bad_rows.contains(key)),
            Finding::Lookalike => return Ok(false),
        }
        Ok(true)
    }
}
