//! A mirror in a temporary directory, for the commands that may not open the connector's.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use tempfile::TempDir;

use super::{Mirror, StateDir};
use crate::error::{Error, Result};

pub(crate) struct Scratch {
    pub(crate) mirror: Mirror,
    /// Last, so that it is removed after the mirror has closed.
    directory: TempDir,
}

impl Scratch {
    pub(crate) fn new() -> Result<Self> {
        // The directory will hold the tables' rows, so it is private.
        let directory = tempfile::Builder::new()
            .prefix("strandline-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir();
        let directory = directory.map_err(Error::storage)?;
        Ok(Self {
            mirror: StateDir::lock(directory.path())?.open("temporary", 0)?,
            directory,
        })
    }

    pub(crate) fn path(&self) -> &Path {
        self.directory.path()
    }
}
