//! The steps from a file's text to a checked [`Config`].

use std::path::Path;

use super::Config;
use super::decode::decode;
use super::document::Document;
use super::error::Problem;
use super::expand::Variables;
use super::file::ConfigFile;
use super::properties::PropertyCheck;
use super::rules::SectionRules;
use crate::error::Result;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    Publish,
    Subscribe,
}

/// What a file's meaning depends on, besides its text.
pub(super) struct Loader<'a> {
    pub(super) path: &'a Path,
    pub(super) variables: Variables<'a>,
    pub(super) check_property: PropertyCheck,
}

impl<'a> Loader<'a> {
    pub(super) fn new(path: &'a Path, check_property: PropertyCheck) -> Self {
        Self {
            path,
            variables: &|name| std::env::var(name),
            check_property,
        }
    }

    /// Where relative paths start.
    pub(super) fn directory(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new(""))
    }

    pub(super) fn load(&self, text: &str, purpose: Purpose) -> Result<Config> {
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        let document = Document::parse(&text, self.path, self.variables)?;
        self.interpret(&document, purpose)
            .map_err(|it| document.locate(&it))
    }

    fn interpret(&self, document: &Document, purpose: Purpose) -> Result<Config, Problem> {
        let tree = match purpose {
            Purpose::Publish => document.expanded()?,
            Purpose::Subscribe => document.expanded_for_subscriber()?,
        };
        let mut config = decode::<ConfigFile>(&tree)?.into_config(self)?;
        config.has_source = document.has("source");
        if purpose == Purpose::Publish {
            SectionRules::new(&config).check_file()?;
        }
        Ok(config)
    }
}
