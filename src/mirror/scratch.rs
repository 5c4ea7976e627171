//! A mirror in a temporary directory, for those who may not open the connector's.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use tempfile::TempDir;

use super::{Mirror, StateDir};
use crate::error::{Error, Kind, Result};

pub(crate) struct Scratch {
    pub(crate) mirror: Mirror,
    /// Last, so that it is removed after the mirror has closed.
    directory: TempDir,
}

impl Scratch {
    pub(crate) fn new() -> Result<Self> {
        // It will hold the tables' rows, so it is private.
        let directory =
            tempfile::Builder::new().prefix("strandline-").permissions(Permissions::from_mode(0o700)).tempdir();
        let directory = directory.map_err(Error::storage)?;
        Ok(Self { mirror: StateDir::lock(directory.path())?.open("temporary", 0)?, directory })
    }

    pub(crate) fn path(&self) -> &Path {
        self.directory.path()
    }
}

/// The store's own errors speak of `state_dir`, which is not what has failed here.
pub(crate) fn in_temporary_directory(error: Error) -> Error {
    let place = std::env::temp_dir();
    let cause =
        error.message.split(';').next().unwrap_or_default().replace("the state directory", &place.to_string_lossy());
    match error.kind {
        Kind::Storage => {
            Kind::Fatal.error(format!("{cause}; set TMPDIR to a writable place with room for a copy of the tables"))
        }
        _ => error,
    }
}
