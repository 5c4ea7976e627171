//! The directory of batches, and the order of the steps that make one last.
//!
//! ```text
//! DIR/000000000007/           a batch: its files, and manifest.json
//! DIR/.strandline/            lock, position.json, and the batch that is being written
//! ```
//!
//! Invariant: a batch is written and synced in our own folder, the position then commits it, and
//! only then is it moved into view. Whoever next takes the lock finishes that move, or removes what
//! has not committed. So a batch appears whole and once, whatever readers do with those before it.
//! Taking the position from the newest batch would not do, since a reader may have removed that.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::Serialize;

use super::manifest::{DirectoryPosition, Manifest};
use super::names::{batch_name, batch_number};
use crate::apply::batches::batch::{Bookmark, FORMAT};
use crate::error::{Error, Kind, Result};
use crate::{failpoint, stop};

const OWN: &str = ".strandline";
const LOCK: &str = "lock";
const POSITION: &str = "position.json";
const NEXT_POSITION: &str = "position.next";
const EXPIRED: &str = "expired";
const MANIFEST: &str = "manifest.json";
const LOOK_AT_LOCK: Duration = Duration::from_millis(50);

/// The directory, for as long as no other process may write it.
pub(super) struct LockedDirectory {
    root: PathBuf,
    own: PathBuf,
    _lock: File,
}

impl LockedDirectory {
    /// Waits for the lock, and puts right what a crash has left.
    pub(super) fn take(root: &Path, connector: &str) -> Result<(Self, Bookmark)> {
        let own = root.join(OWN);
        create_synced(&own).map_err(failure(&own))?;
        let directory = Self {
            _lock: lock(&own.join(LOCK))?,
            root: root.to_owned(),
            own,
        };
        let bookmark = directory.read_position(connector)?;
        for number in batches_in(&directory.own)? {
            if number == bookmark.batch {
                // The position must be on the disk before a reader can see its batch.
                sync(&directory.own)?;
                directory.publish(number)?;
            } else {
                remove_folder(&directory.staged(number))?;
            }
        }
        remove_folder(&directory.own.join(EXPIRED))?;
        Ok((directory, bookmark))
    }

    fn read_position(&self, connector: &str) -> Result<Bookmark> {
        let path = self.own.join(POSITION);
        let text = match fs::read(&path) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => return self.first_position(),
            read => read.map_err(failure(&path))?,
        };
        let Some(stored) = DirectoryPosition::parse(&text) else {
            return Err(Kind::Fatal.error(format!(
                "{} is no position of format {FORMAT}; run the release that wrote it, \
                 or copy the {MANIFEST} of the last batch there",
                path.display()
            )));
        };
        if stored.connector != connector {
            return Err(Kind::Config.error(format!(
                "{} has the batches of the connector {}; give {connector} a directory of its own",
                self.root.display(),
                stored.connector
            )));
        }
        Ok(stored.bookmark)
    }

    /// The newest batch that is left need not be the last one written, so only a person can tell.
    fn first_position(&self) -> Result<Bookmark> {
        if batches_in(&self.root)?.is_empty() {
            return Ok(Bookmark::default());
        }
        Err(Kind::Fatal.error(format!(
            "{} has batches, but no position; copy the {MANIFEST} of the last batch to {}, \
             or name an empty directory",
            self.root.display(),
            self.own.join(POSITION).display()
        )))
    }

    /// Where a batch is until it has committed.
    pub(super) fn staged(&self, number: i64) -> PathBuf {
        self.own.join(batch_name(number))
    }

    /// Commits the staged batch, whose files have been synced.
    pub(super) fn commit_batch(&self, manifest: &Manifest) -> Result<()> {
        let number = manifest.position.bookmark.batch;
        let staged = self.staged(number);
        fs::create_dir_all(&staged).map_err(failure(&staged))?;
        write_synced(&staged.join(MANIFEST), manifest)?;
        sync(&staged)?;
        sync(&self.own)?;
        failpoint::pass("after-manifest");
        self.commit_position(manifest.position)?;
        failpoint::pass("before-batch-shows");
        self.publish(number)
    }

    pub(super) fn commit_position(&self, position: &DirectoryPosition) -> Result<()> {
        let next = self.own.join(NEXT_POSITION);
        write_synced(&next, position)?;
        rename(&next, &self.own.join(POSITION))?;
        sync(&self.own)
    }

    fn publish(&self, number: i64) -> Result<()> {
        rename(&self.staged(number), &self.root.join(batch_name(number)))?;
        sync(&self.root)?;
        sync(&self.own)
    }

    /// Removes the oldest batches, each as a whole. The last one, `newest`, stays.
    pub(super) fn remove_written_before(&self, limit: SystemTime, newest: i64) -> Result<()> {
        let expired = self.own.join(EXPIRED);
        for number in batches_in(&self.root)? {
            let batch = self.root.join(batch_name(number));
            // A reader may be removing it too.
            let Ok(written) = fs::metadata(batch.join(MANIFEST)).and_then(|it| it.modified())
            else {
                continue;
            };
            if number >= newest || written >= limit {
                break;
            }
            unless_absent(fs::rename(&batch, &expired)).map_err(failure(&batch))?;
            remove_folder(&expired)?;
        }
        Ok(())
    }
}

fn lock(path: &Path) -> Result<File> {
    let opened = File::options().create(true).append(true).open(path);
    let file = opened.map_err(failure(path))?;
    let mut has_told = false;
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::Error(cause)) => return Err(failure(path)(cause)),
            Err(TryLockError::WouldBlock) if has_told => stop::sleep(LOOK_AT_LOCK)?,
            Err(TryLockError::WouldBlock) => {
                has_told = true;
                tracing::info!("another `strandline apply` is writing a batch; waiting for it");
            }
        }
    }
}

/// The numbers of the batches in a folder, in their order.
fn batches_in(folder: &Path) -> Result<Vec<i64>> {
    let mut numbers = Vec::new();
    for entry in fs::read_dir(folder).map_err(failure(folder))? {
        let name = entry.map_err(failure(folder))?.file_name();
        numbers.extend(name.to_str().and_then(batch_number));
    }
    numbers.sort_unstable();
    Ok(numbers)
}

/// Creates the folder and those above it, so that they outlast a loss of power.
fn create_synced(folder: &Path) -> io::Result<()> {
    let Some(parent) = folder.parent().filter(|_| !folder.is_dir()) else {
        return Ok(());
    };
    create_synced(parent)?;
    fs::create_dir_all(folder)?;
    File::open(parent)?.sync_all()
}

fn write_synced(path: &Path, contents: &impl Serialize) -> Result<()> {
    let write = || {
        let mut text = serde_json::to_vec_pretty(contents)?;
        text.push(b'\n');
        let mut file = File::create(path)?;
        file.write_all(&text)?;
        file.sync_all()
    };
    write().map_err(failure(path))
}

pub(super) fn sync(path: &Path) -> Result<()> {
    let synced = File::open(path).and_then(|file| file.sync_all());
    synced.map_err(failure(path))
}

fn rename(from: &Path, to: &Path) -> Result<()> {
    fs::rename(from, to).map_err(failure(to))
}

fn remove_folder(folder: &Path) -> Result<()> {
    unless_absent(fs::remove_dir_all(folder)).map_err(failure(folder))
}

fn unless_absent(outcome: io::Result<()>) -> io::Result<()> {
    match outcome {
        Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(()),
        other => other,
    }
}

/// A full disk is waited out, since readers may yet make room.
pub(super) fn failure(path: &Path) -> impl Fn(io::Error) -> Error {
    move |cause| {
        let (kind, remedy) = match cause.kind() {
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded => (Kind::Storage, "make room there"),
            ErrorKind::DirectoryNotEmpty => (Kind::Fatal, "move what is there out of the way"),
            _ => (Kind::Fatal, "give --target a directory that can be written"),
        };
        kind.error(format!("cannot use {}: {cause}; {remedy}", path.display()))
    }
}
