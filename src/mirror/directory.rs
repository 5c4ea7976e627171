//! The state directory: a lock, the mirror, and room for temporary files.
//!
//! Invariant: one process uses it at a time, and we remove nothing in it but the mirror's own folder.

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};

use super::Mirror;
use crate::error::{Error, Kind, Result};

const MIRROR: &str = "mirror.strandline";

pub(crate) struct StateDir {
    path: PathBuf,
    _lock: File,
}

impl StateDir {
    pub(crate) fn lock(path: &Path) -> Result<Self> {
        let unusable = |cause| Kind::Fatal.error(Error::storage(format!("{}: {cause}", path.display())));
        std::fs::create_dir_all(path).map_err(unusable)?;
        let lock = File::options().create(true).append(true).open(path.join("lock")).map_err(unusable)?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { path: path.to_owned(), _lock: lock }),
            Err(TryLockError::Error(cause)) => Err(unusable(cause)),
            Err(TryLockError::WouldBlock) => Err(Kind::Fatal.error(format!(
                "the state directory {} is in use by another strandline process; stop that one, or give this one a state_dir of its own",
                path.display()
            ))),
        }
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// The same for a process that is started again on this directory, and different for every other.
    pub(crate) fn identity(&self) -> Result<String> {
        let file = self.path.join("instance");
        if !file.exists() {
            std::fs::write(&file, uuid::Uuid::new_v4().to_string()).map_err(Error::storage)?;
        }
        // A copy of the directory has the same text, but another inode.
        let inode = std::os::unix::fs::MetadataExt::ino(&file.metadata().map_err(Error::storage)?);
        Ok(format!("{} {inode}", hex::encode(std::fs::read(&file).map_err(Error::storage)?)))
    }

    /// Opens the mirror that follows the state topic with this id; an empty one if what is there will not do.
    pub(crate) fn open(&self, owner: &str) -> Result<Mirror> {
        let open = || Mirror::open(&self.path.join(MIRROR), owner);
        // The store panics on some kinds of damage.
        match std::panic::catch_unwind(open).unwrap_or_else(|_| Err(Kind::Damaged.error("the mirror is damaged"))) {
            Err(error) if error.kind == Kind::Damaged => {
                tracing::warn!("{error}; rebuilding it from Kafka");
                self.discard_mirror()?;
                open()
            }
            opened => opened,
        }
    }

    /// The mirror must not be open.
    pub(crate) fn discard_mirror(&self) -> Result<()> {
        // Renamed first, so that a crash cannot leave half a store under the real name.
        let doomed = self.path.join(format!("{MIRROR}.discarded"));
        let unless_absent = |result: std::io::Result<()>| match result {
            Err(cause) if cause.kind() != std::io::ErrorKind::NotFound => Err(Error::storage(cause)),
            _ => Ok(()),
        };
        unless_absent(std::fs::remove_dir_all(&doomed))?;
        unless_absent(std::fs::rename(self.path.join(MIRROR), &doomed))?;
        unless_absent(std::fs::remove_dir_all(&doomed))
    }
}
