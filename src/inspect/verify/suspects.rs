//! The keys that differed when `verify` first looked. They are kept on disk, in each table's key
//! order, and only get fewer.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;

use serde::Serialize;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::delta::Change;
use crate::delta::digest::MirrorEntry;
use crate::delta::spool::Spool;
use crate::error::{Error, Result};
use crate::inspect::inspector::Inspection;
use crate::plan::Table;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Difference {
    /// In the table, and not in the topic.
    Missing,
    /// In the topic, and not in the table.
    Extra,
    Differing,
    /// The key's last record is not an event of ours. No later cycle can explain that.
    Foreign,
}

impl Difference {
    const ALL: [Self; 4] = [Self::Missing, Self::Extra, Self::Differing, Self::Foreign];
}

#[derive(PartialEq)]
pub(super) struct Suspect<'a> {
    pub(super) difference: Difference,
    /// The checksum of what the topic held under the key, or 0.
    pub(super) published: u64,
    /// A hash of the source's row.
    source: u64,
    pub(super) key: &'a [u8],
    /// The positions of the columns that differ, two bytes each.
    fields: &'a [u8],
}

impl<'a> Suspect<'a> {
    fn of(table: &Table, change: &Change<'a>, fields: &'a mut Vec<u8>) -> Self {
        let difference = match (change.replaces, change.after) {
            (Some(checksum), _) if checksum == MirrorEntry::FOREIGN.checksum(change.key) => {
                Difference::Foreign
            }
            (None, _) => Difference::Missing,
            (_, None) => Difference::Extra,
            _ => Difference::Differing,
        };
        fields.clear();
        if let Some((before, after)) = change.before.zip(change.after) {
            let layout = &table.output.value.layout;
            let pairs = layout.cells(before).zip(layout.cells(after)).zip(0u16..);
            let differing = pairs.filter(|((old, new), field)| {
                old != new && !table.row.ignored.contains(&usize::from(*field))
            });
            fields.extend(differing.flat_map(|(_, field)| field.to_le_bytes()));
        }
        let published = change.replaces.unwrap_or(0);
        let source = change.after.map_or(0, xxh3_64);
        Self {
            difference,
            published,
            source,
            key: change.key,
            fields,
        }
    }

    pub(super) fn columns(&self, table: &Table) -> Vec<String> {
        let (fields, _) = self.fields.as_chunks();
        let column = |field: &[u8; 2]| {
            table
                .row
                .columns
                .get(usize::from(u16::from_le_bytes(*field)))
        };
        fields
            .iter()
            .filter_map(|it| Some(column(it)?.name.clone()))
            .collect()
    }

    fn write(&self, spool: &mut Spool) -> Result<()> {
        let mut fixed = vec![self.difference as u8];
        fixed.extend(self.published.to_le_bytes());
        fixed.extend(self.source.to_le_bytes());
        fixed.extend((self.key.len() as u16).to_le_bytes());
        spool.push(&[&fixed, self.key, self.fields])
    }

    fn read(record: &'a [u8]) -> Result<Self> {
        let parse = || {
            let (&difference, rest) = record.split_first()?;
            let (published, rest) = rest.split_first_chunk()?;
            let (source, rest) = rest.split_first_chunk()?;
            let (length, rest) = rest.split_first_chunk()?;
            let (key, fields) = rest.split_at_checked(u16::from_le_bytes(*length).into())?;
            let difference = *Difference::ALL.get(usize::from(difference))?;
            Some(Self {
                difference,
                published: u64::from_le_bytes(*published),
                source: u64::from_le_bytes(*source),
                key,
                fields,
            })
        };
        parse().ok_or_else(Error::changed_file)
    }
}

#[derive(Default)]
struct SpooledSuspects {
    range: Range<u64>,
    /// By [`Difference`].
    counts: [u64; 4],
    /// Of every key and both its sides.
    checksum: u64,
}

impl SpooledSuspects {
    fn at_end_of(spool: &Spool) -> Self {
        Self {
            range: spool.end()..spool.end(),
            ..Self::default()
        }
    }

    fn add(&mut self, suspect: &Suspect, spool: &mut Spool) -> Result<()> {
        suspect.write(spool)?;
        self.range.end = spool.end();
        self.counts[suspect.difference as usize] += 1;
        self.checksum ^= xxh3_64_with_seed(suspect.key, suspect.published ^ suspect.source);
        Ok(())
    }
}

pub(super) struct Suspects {
    spool: Spool,
    /// By label.
    tables: BTreeMap<String, SpooledSuspects>,
}

impl Suspects {
    pub(super) fn of(inspection: &Inspection, spill: &Path) -> Result<Self> {
        let mut spool = Spool::new(spill);
        let mut tables = BTreeMap::new();
        let mut fields = Vec::new();
        for (index, table) in inspection.plan.tables.iter().enumerate() {
            let mut spooled = SpooledSuspects::at_end_of(&spool);
            inspection.cycle.delta.each(index, |change| {
                spooled.add(&Suspect::of(table, &change, &mut fields), &mut spool)
            })?;
            tables.insert(table.label.clone(), spooled);
        }
        Ok(Self { spool, tables })
    }

    /// Missing, extra, differing and foreign.
    pub(super) fn counts(&self, table: &Table) -> [u64; 4] {
        self.tables.get(&table.label).map_or([0; 4], |it| it.counts)
    }

    /// Whether a later cycle could still explain some of the table's keys.
    pub(super) fn has_doubtful(&self, table: &Table) -> bool {
        self.counts(table)[..Difference::Foreign as usize] != [0; 3]
    }

    pub(super) fn checksum(&self, table: &Table) -> u64 {
        self.tables.get(&table.label).map_or(0, |it| it.checksum)
    }

    pub(super) fn each(
        &self,
        table: &Table,
        mut visit: impl FnMut(Suspect) -> Result<()>,
    ) -> Result<()> {
        self.spool
            .each(self.range(table), |_, record| visit(Suspect::read(record)?))
    }

    /// Lets go of the doubtful keys that `keep` does not want. It sees them in order.
    pub(super) fn retain(
        &mut self,
        table: &Table,
        mut keep: impl FnMut(&Suspect) -> Result<bool>,
    ) -> Result<()> {
        let mut kept = Spool::new(self.spool.directory());
        self.each(table, |suspect| {
            if suspect.difference == Difference::Foreign || keep(&suspect)? {
                suspect.write(&mut kept)?;
            }
            Ok(())
        })?;
        if kept.end() < self.range(table).end - self.range(table).start {
            let mut spooled = SpooledSuspects::at_end_of(&self.spool);
            kept.each(0..kept.end(), |_, record| {
                spooled.add(&Suspect::read(record)?, &mut self.spool)
            })?;
            self.tables.insert(table.label.clone(), spooled);
        }
        Ok(())
    }

    /// Keeps the keys that `later` has too, with neither side changed.
    pub(super) fn retain_unchanged(&mut self, table: &Table, later: &Self) -> Result<()> {
        let mut others = later.spool.reader(later.range(table));
        let mut has_other = others.advance()?;
        self.retain(table, |suspect| {
            while has_other && Suspect::read(others.record())?.key < suspect.key {
                has_other = others.advance()?;
            }
            Ok(has_other && Suspect::read(others.record())? == *suspect)
        })
    }

    fn range(&self, table: &Table) -> Range<u64> {
        let spooled = self.tables.get(&table.label);
        spooled.map_or(0..0, |spooled| spooled.range.clone())
    }
}
