//! The options of each kind of destination of `apply`, and how they open its sink.

mod changes;
mod database;
mod files;
pub(super) mod http;

use std::sync::Arc;
use std::time::Duration;

use super::target::{Destination, TargetOptions};
use crate::apply::OpenSink;
use crate::config::Config;
use crate::error::Result;
use crate::observe::Observer;

/// What every sink may need.
pub(super) struct Surroundings<'a> {
    pub(super) target: &'a TargetOptions,
    pub(super) config: &'a Arc<Config>,
    pub(super) observer: &'a Arc<Observer>,
    pub(super) timeout: Duration,
    pub(super) once: bool,
}

#[derive(clap::Args)]
pub(super) struct SinkOptions {
    #[command(flatten)]
    database: database::DatabaseOptions,
    #[command(flatten)]
    changes: changes::ChangesOptions,
    #[command(flatten)]
    files: files::FilesOptions,
    #[command(flatten)]
    http: http::HttpOptions,
}

impl SinkOptions {
    /// Whether the sink holds the tables' rows, and is not only told of their changes.
    pub(super) fn is_copy(&self, target: &TargetOptions) -> bool {
        target.destination() == Destination::Database && !self.changes.changes
    }

    pub(super) fn opener(&self, around: &Surroundings) -> Result<OpenSink> {
        self.check_each_applies(around.target.destination())?;
        match around.target.destination() {
            Destination::Http => self.http.opener(around),
            Destination::Directory => self.files.opener(around, self.changes.keep),
            Destination::Database if self.changes.changes => self.changes.opener(around),
            Destination::Database => self.database.opener(around),
        }
    }

    /// Refuses an option of another kind of destination, which would do nothing.
    fn check_each_applies(&self, destination: Destination) -> Result<()> {
        let is_database = destination == Destination::Database;
        let is_directory = destination == Destination::Directory;
        let changes = self.changes.changes;
        let (database, files) = ("a database as --target", "--target file:///DIR");
        let rules = [
            (self.database.given(), is_database, database),
            (changes.then_some("--changes"), is_database, database),
            (self.files.given(), is_directory, files),
            (
                self.http.given(),
                destination == Destination::Http,
                http::NEED,
            ),
            (
                self.changes.keep.map(|_| "--keep"),
                is_directory || changes,
                "--changes or --target file:///DIR",
            ),
        ];
        for (option, applies, need) in rules {
            http::refuse(option.filter(|_| !applies), need)?;
        }
        Ok(())
    }
}
