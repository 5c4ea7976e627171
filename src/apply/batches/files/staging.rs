//! The files of the batch that is being written.
//!
//! Invariant: at most one file is open, and the rows in memory are bounded, however many tables
//! the batch has. A file has one schema, so a table whose columns change goes on in another.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use super::directory::{failure, sync};
use super::encoding::{FileEncoding, FileFormat};
use super::manifest::{ListedFile, ListedTable};
use super::names::file_name;
use crate::apply::batches::batch::{ChangeCounts, OpenBatch};
use crate::apply::batches::columns::{KEY_COUNT, Medium, ROW_KEY};
use crate::apply::batches::masks::Masks;
use crate::apply::batches::rows::{RowChange, RowMaker};
use crate::config::TableName;
use crate::error::{Kind, Result};
use crate::failpoint;
use crate::target::TableMapping;

const BLOCK_BYTES: usize = 256 << 10;
/// For the blocks of all tables together.
const MAX_BUFFERED: usize = 16 << 20;

pub(super) struct Staging {
    folder: PathBuf,
    format: FileFormat,
    /// By the source's tables.
    tables: BTreeMap<TableName, StagedTable>,
    buffered: usize,
}

struct StagedTable {
    name: TableName,
    finished: Vec<ListedFile>,
    present: Option<StagedFile>,
}

struct StagedFile {
    maker: RowMaker,
    masks: Masks,
    blocks: BlockWriter,
}

struct BlockWriter {
    path: PathBuf,
    encoding: FileEncoding,
    listed: ListedFile,
    /// The rows that have not been written, and their number.
    block: Vec<u8>,
    rows: i64,
}

impl Staging {
    /// The folder is created with the first file.
    pub(super) fn new(folder: PathBuf, format: FileFormat) -> Self {
        Self {
            folder,
            format,
            tables: BTreeMap::new(),
            buffered: 0,
        }
    }

    /// Makes a table one of the batch's, though it may get no file.
    pub(super) fn include(&mut self, batch: &mut OpenBatch, mapping: &TableMapping) {
        batch.count(&mapping.source, ChangeCounts::default());
        let table = StagedTable::of(mapping);
        self.tables.insert(mapping.source.clone(), table);
    }

    pub(super) fn append<'a>(
        &mut self,
        batch: &mut OpenBatch,
        mapping: &TableMapping,
        changes: impl Iterator<Item = RowChange<'a>>,
    ) -> Result<()> {
        let entry = self.tables.entry(mapping.source.clone());
        let table = entry.or_insert_with(|| StagedTable::of(mapping));
        self.buffered -= table.buffered();
        let StagedFile {
            maker,
            masks,
            blocks,
        } = table.file_for(mapping, &self.folder, self.format)?;
        let counts = maker.make(batch, masks, changes, |row| blocks.push(row))?;
        batch.count(&mapping.source, counts);
        self.buffered += table.buffered();
        if self.buffered > MAX_BUFFERED {
            for file in self.tables.values_mut().flat_map(|it| &mut it.present) {
                file.blocks.flush()?;
                file.blocks.block = Vec::new();
            }
            self.buffered = 0;
        }
        Ok(())
    }

    /// Brings every file to the disk.
    pub(super) fn finish(self, batch: &OpenBatch) -> Result<Vec<ListedTable>> {
        let mut listed = Vec::new();
        for (source_table, mut table) in self.tables {
            table.finish_file()?;
            listed.push(ListedTable {
                table: table.name,
                counts: batch.counts.get(&source_table).copied().unwrap_or_default(),
                source_table,
                files: table.finished,
            });
        }
        // Syncing comes last, so that one flush of the file system's journal can serve many files.
        for file in listed.iter().flat_map(|table| &table.files) {
            sync(&self.folder.join(&file.name))?;
        }
        Ok(listed)
    }
}

impl StagedTable {
    fn of(mapping: &TableMapping) -> Self {
        Self {
            name: mapping.table.clone(),
            finished: Vec::new(),
            present: None,
        }
    }

    fn buffered(&self) -> usize {
        let file = self.present.as_ref();
        file.map_or(0, |file| file.blocks.block.capacity())
    }

    fn file_for(
        &mut self,
        mapping: &TableMapping,
        folder: &Path,
        format: FileFormat,
    ) -> Result<&mut StagedFile> {
        let is_outdated = |file: &StagedFile| file.maker.source.ids != mapping.ids;
        if self.present.as_ref().is_some_and(is_outdated) {
            self.finish_file()?;
        }
        Ok(match &mut self.present {
            Some(file) => file,
            absent => {
                let name = file_name(&self.name, self.finished.len() + 1, format.extension());
                absent.insert(StagedFile::create(mapping, folder, name, format)?)
            }
        })
    }

    fn finish_file(&mut self) -> Result<()> {
        if let Some(StagedFile { mut blocks, .. }) = self.present.take() {
            blocks.flush()?;
            self.finished.push(blocks.listed);
        }
        Ok(())
    }
}

impl StagedFile {
    fn create(
        mapping: &TableMapping,
        folder: &Path,
        name: String,
        format: FileFormat,
    ) -> Result<Self> {
        let maker = RowMaker::new(mapping, Medium::File)?;
        let encoding = FileEncoding::new(format, &maker.schema);
        let key = if mapping.is_keyless() {
            vec![ROW_KEY.to_owned()]
        } else {
            let fields = maker.schema.key.fields.iter().skip(KEY_COUNT);
            fields.map(|field| encoding.name_of(field)).collect()
        };
        let path = folder.join(&name);
        let start = encoding.start(&maker.schema);
        fs::create_dir_all(folder)
            .and_then(|()| File::create_new(&path)?.write_all(&start))
            .map_err(failure(&path))?;
        let listed = ListedFile {
            name,
            key,
            rows: 0,
            bytes: start.len() as u64,
        };
        Ok(Self {
            masks: maker.masks(0..),
            maker,
            blocks: BlockWriter {
                path,
                encoding,
                listed,
                block: Vec::new(),
                rows: 0,
            },
        })
    }
}

impl BlockWriter {
    #[inline]
    fn push(&mut self, row: &[u8]) -> Result<()> {
        if self.encoding.put_row(&mut self.block, row).is_none() {
            return Err(Kind::Fatal.error(format!(
                "a row for {} has no form in JSON, so another program wrote its event; run \
                 `strandline resync` for the table, and then `strandline apply --reload`",
                self.listed.name
            )));
        }
        self.rows += 1;
        if self.block.len() >= BLOCK_BYTES {
            self.flush()?;
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        if self.rows == 0 {
            return Ok(());
        }
        let (before, after) = self.encoding.around(&self.block, self.rows);
        let opened = File::options().append(true).open(&self.path);
        let mut file = opened.map_err(failure(&self.path))?;
        for part in [&before[..], &self.block, after] {
            file.write_all(part).map_err(failure(&self.path))?;
            self.listed.bytes += part.len() as u64;
        }
        self.listed.rows += std::mem::take(&mut self.rows);
        self.block.clear();
        failpoint::pass("after-block");
        Ok(())
    }
}
