//! The state directory: a lock, the mirror, and room for temporary files.
//!
//! Invariant: one process uses the directory at a time, and we remove nothing in it but our own
//! files and folders. Rows lie only in folders that nobody but their owner can enter, and in
//! temporary files that have no name. The directory itself may be a volume that is not ours, or
//! hold other people's files, so its own mode is not relied on.

use std::fs::{DirBuilder, File, Permissions, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use super::Mirror;
use crate::error::{Error, Kind, Result};

const MIRROR: &str = "mirror.strandline";
const DISCARDED: &str = "mirror.strandline.discarded";
const FAILED: &str = "failed.strandline";
const LOCK: &str = "lock";
const INSTANCE: &str = "instance";
const COPY: &str = "mirror.strandline.copy";
/// File systems make this folder at the root of a volume.
const LOST_AND_FOUND: &str = "lost+found";

const OWNER_ONLY: u32 = 0o700;
const GROUP_AND_OTHERS: u32 = 0o077;
/// Marks a directory that many users share, such as `/tmp`.
const STICKY: u32 = 0o1000;

pub(crate) struct StateDir {
    path: PathBuf,
    _lock: File,
}

impl StateDir {
    pub(crate) fn lock(path: &Path) -> Result<Self> {
        let unusable =
            |cause| Kind::Fatal.error(Error::storage(format!("{}: {cause}", path.display())));
        create_private(path).map_err(unusable)?;
        let lock = File::options()
            .create(true)
            .append(true)
            .mode(0o600)
            .open(path.join(LOCK))
            .map_err(unusable)?;
        // Opening the mirror insists on its folder being private. This closes what an earlier
        // release left open.
        for folder in [MIRROR, DISCARDED, COPY] {
            let _ = make_private(&path.join(folder));
        }
        if is_ours_alone(path).map_err(unusable)? {
            let _ = make_private(path);
        }
        match lock.try_lock() {
            Ok(()) => Ok(Self {
                path: path.to_owned(),
                _lock: lock,
            }),
            Err(TryLockError::Error(cause)) => Err(unusable(cause)),
            Err(TryLockError::WouldBlock) => Err(Kind::Fatal.error(format!(
                "the state directory {} is in use by another strandline process; \
                 stop that one, or give this one a state_dir of its own",
                path.display()
            ))),
        }
    }

    /// Whether some process has used this directory.
    pub(crate) fn is_at(path: &Path) -> bool {
        path.join(LOCK).exists()
    }

    /// The directory itself stays if it holds anything else, or is a mount point.
    pub(crate) fn remove_all(self) -> Result<()> {
        self.discard_mirror()?;
        self.remove(COPY)?;
        for file in [FAILED, INSTANCE, LOCK] {
            unless_absent(std::fs::remove_file(self.path.join(file)))?;
        }
        let _ = std::fs::remove_dir(&self.path);
        Ok(())
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// Tells the next process on this directory whether the last cycle failed. If the note cannot
    /// be written, `status` is wrong for a minute at most.
    pub(crate) fn note_failure(&self, has_failed: bool) {
        let file = self.path.join(FAILED);
        let _ = if has_failed {
            std::fs::write(file, "")
        } else {
            std::fs::remove_file(file)
        };
    }

    pub(crate) fn has_noted_failure(&self) -> bool {
        self.path.join(FAILED).exists()
    }

    /// A name that is the same for a process that is started again on this directory, and different
    /// for every other.
    pub(crate) fn identity(&self) -> Result<String> {
        let file = self.path.join(INSTANCE);
        if !file.exists() {
            // The directory may have been removed since it was locked. `open` makes it again too.
            create_private(&self.path).map_err(Error::storage)?;
            std::fs::write(&file, uuid::Uuid::new_v4().to_string()).map_err(Error::storage)?;
        }
        // A copy of the directory has the same text, but another inode.
        let inode = file.metadata().map_err(Error::storage)?.ino();
        let text = std::fs::read(&file).map_err(Error::storage)?;
        Ok(format!("{} {inode}", hex::encode(text)))
    }

    /// Opens the mirror that follows this state topic; an empty one if what is there will not do.
    pub(crate) fn open(&self, state_topic_id: &str, resyncs: u64) -> Result<Mirror> {
        // What a crash has left behind holds rows too.
        self.remove(DISCARDED)?;
        self.remove(COPY)?;
        let open = || self.open_folder(MIRROR, state_topic_id, resyncs);
        // The store panics on some kinds of damage.
        match std::panic::catch_unwind(open)
            .unwrap_or_else(|_| Err(Kind::Damaged.error("the mirror is damaged")))
        {
            Err(error) if error.kind == Kind::Damaged => {
                tracing::warn!("{error}; rebuilding it from Kafka");
                self.discard_mirror()?;
                open()
            }
            opened => opened,
        }
    }

    fn open_folder(&self, folder: &str, state_topic_id: &str, resyncs: u64) -> Result<Mirror> {
        let path = self.path.join(folder);
        create_private(&self.path)
            .and_then(|()| create_private(&path))
            .map_err(Error::storage)?;
        make_private(&path).map_err(|cause| match cause.kind() {
            ErrorKind::PermissionDenied => {
                Kind::Damaged.error("the mirror is another user's, and others can read it")
            }
            _ => Error::storage(cause),
        })?;
        Mirror::open(&path, state_topic_id, resyncs)
    }

    /// Moves these topics to a new store. The old one's journal and files keep replaced values for
    /// an unknown time.
    pub(crate) fn rewrite(
        &self,
        old: Mirror,
        topics: &[&str],
        state_topic_id: &str,
        resyncs: u64,
    ) -> Result<Mirror> {
        let copied = self
            .open_folder(COPY, state_topic_id, resyncs)
            .and_then(|new| old.copy_to(&new, topics));
        drop(old);
        match copied {
            Ok(()) => {
                self.discard_mirror()?;
                std::fs::rename(self.path.join(COPY), self.path.join(MIRROR))
                    .map_err(Error::storage)?;
                self.open(state_topic_id, resyncs)
            }
            Err(error) => {
                self.remove(COPY)?;
                // Where there is no room for a copy, Kafka has one.
                if error.kind != Kind::Stopped {
                    self.discard_mirror()?;
                }
                Err(error)
            }
        }
    }

    /// The mirror must not be open.
    pub(crate) fn discard_mirror(&self) -> Result<()> {
        // Renamed first, so that a crash cannot leave half a store under the real name.
        self.remove(DISCARDED)?;
        unless_absent(std::fs::rename(
            self.path.join(MIRROR),
            self.path.join(DISCARDED),
        ))?;
        self.remove(DISCARDED)
    }

    fn remove(&self, folder: &str) -> Result<()> {
        unless_absent(std::fs::remove_dir_all(self.path.join(folder)))
    }
}

/// The directory's parents get the usual mode, since others may need them.
fn create_private(directory: &Path) -> io::Result<()> {
    directory.parent().map_or(Ok(()), std::fs::create_dir_all)?;
    DirBuilder::new()
        .recursive(true)
        .mode(OWNER_ONLY)
        .create(directory)
}

fn make_private(directory: &Path) -> io::Result<()> {
    let mode = directory.metadata()?.permissions().mode();
    if mode & GROUP_AND_OTHERS == 0 {
        return Ok(());
    }
    std::fs::set_permissions(directory, Permissions::from_mode(mode & !GROUP_AND_OTHERS))
}

/// Whether closing the directory would take nothing from anybody else.
fn is_ours_alone(directory: &Path) -> io::Result<bool> {
    let is_ours = |entry: io::Result<std::fs::DirEntry>| {
        let ours = [
            MIRROR,
            DISCARDED,
            COPY,
            FAILED,
            LOCK,
            INSTANCE,
            LOST_AND_FOUND,
        ];
        entry.is_ok_and(|entry| ours.iter().any(|name| entry.file_name() == *name))
    };
    let is_shared = directory.metadata()?.permissions().mode() & STICKY != 0;
    Ok(!is_shared
        && directory
            .read_dir()
            .is_ok_and(|mut entries| entries.all(is_ours)))
}

fn unless_absent(result: io::Result<()>) -> Result<()> {
    match result {
        Err(cause) if cause.kind() != ErrorKind::NotFound => Err(Error::storage(cause)),
        _ => Ok(()),
    }
}
