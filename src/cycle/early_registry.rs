//! Builds the registry's client on a thread of its own, while the database and Kafka are being asked.
//!
//! The HTTP library parses the system's certificates twice, even for `http://`, which takes as long as all
//! the rest of a small `run --once`.

use std::sync::LazyLock;
use std::time::Duration;

use crate::config::RegistryConfig;
use crate::error::{Kind, Result};
use crate::event::avro::SchemaId;
use crate::kafka::log::Registry;
use crate::kafka::registry::SchemaRegistry;

type Built = Result<SchemaRegistry>;

pub(super) struct EarlyRegistry(LazyLock<Built, Box<dyn FnOnce() -> Built>>);

impl EarlyRegistry {
    pub(super) fn start(config: &RegistryConfig, timeout: Duration) -> Self {
        let config = config.clone();
        let builder = std::thread::spawn(move || SchemaRegistry::new(&config, timeout));
        Self(LazyLock::new(Box::new(|| {
            builder.join().unwrap_or_else(|_| Err(Kind::Fatal.error("cannot set the registry's client up")))
        })))
    }

    fn built(&mut self) -> Result<&mut SchemaRegistry> {
        self.0.as_mut().map_err(|error| error.clone())
    }
}

impl Registry for EarlyRegistry {
    fn register(&mut self, subject: &str, schema: &str) -> Result<Option<SchemaId>> {
        self.built()?.register(subject, schema)
    }

    fn look_up(&mut self, subject: &str, schema: &str) -> Result<Option<SchemaId>> {
        self.built()?.look_up(subject, schema)
    }

    fn fetch(&mut self, id: SchemaId) -> Result<Option<String>> {
        self.built()?.fetch(id)
    }

    fn enforces(&mut self, subject: &str) -> Result<bool> {
        self.built()?.enforces(subject)
    }
}
