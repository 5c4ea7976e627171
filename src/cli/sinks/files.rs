//! `apply --target file:///DIR`.

use std::path::PathBuf;
use std::time::Duration;

use reqwest::Url;

use super::Surroundings;
use super::changes::period;
use crate::apply::{FileFormat, FileSettings, FileSink, OpenSink};
use crate::error::{Kind, Result};

const DEFAULT_INTERVAL: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub(super) struct FilesOptions {
    /// With --target file:///DIR: the kind of file [default: avro]
    #[arg(long, value_name = "FORMAT")]
    file_format: Option<FileFormat>,
    /// With --target file:///DIR: the least time from one batch to the next [default: 1m]
    #[arg(long, value_name = "DURATION", value_parser = period, conflicts_with = "once")]
    batch_every: Option<Duration>,
}

impl FilesOptions {
    /// One of these options, if any was given.
    pub(super) fn given(&self) -> Option<&'static str> {
        let format = self.file_format.map(|_| "--file-format");
        format.or(self.batch_every.map(|_| "--batch-every"))
    }

    pub(super) fn opener(&self, around: &Surroundings, keep: Option<Duration>) -> Result<OpenSink> {
        let settings = FileSettings {
            directory: directory(&around.target.target)?,
            connector: around.config.name.clone(),
            format: self.file_format.unwrap_or_default(),
            interval: self.batch_every.unwrap_or(DEFAULT_INTERVAL),
            keep,
        };
        Ok(Box::new(move || {
            Ok(Box::new(FileSink::new(settings.clone())))
        }))
    }
}

/// A URL's parser would take `file:out` for `/out`, and cut a path at `?` or `#`.
fn directory(text: &str) -> Result<PathBuf> {
    let is_plain = text
        .split_once(':')
        .is_some_and(|(_, rest)| rest.starts_with("///"));
    let url = Url::parse(text)
        .ok()
        .filter(|_| is_plain && !text.contains(['?', '#']));
    url.and_then(|url| url.to_file_path().ok()).ok_or_else(|| {
        Kind::Config.error(
            "--target names no directory; write its whole path, as in file:///var/lib/batches, \
             with %3F for ? and %23 for #",
        )
    })
}
