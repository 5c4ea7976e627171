//! The schemas that do not depend on any table. They live in `schemas/` and are embedded here.

use std::sync::OnceLock;

use apache_avro::{types::Value, writer::datum::GenericDatumWriter};
use serde::Serialize;

use super::avro::{self, SchemaId};
use super::json::Decoder;
use crate::config::Format;
use crate::error::{Kind, Result};

pub(crate) struct Fixed {
    pub(crate) file: &'static str,
    pub(crate) source: &'static str,
    decoder: OnceLock<Decoder>,
}

macro_rules! embed {
    ($($name:ident = $file:literal,)*) => {
        $(pub(crate) static $name: Fixed =
            Fixed::new($file, include_str!(concat!("../../schemas/", $file)));)*
        #[cfg(test)]
        static ALL: &[&Fixed] = &[$(&$name),*];
    };
}

embed! {
    SOURCE = "source.avsc",
    MYSQL_SOURCE = "source-mysql.avsc",
    SQLSERVER_SOURCE = "source-sqlserver.avsc",
    TRANSACTION_BLOCK = "transaction-block.avsc",
    TRANSACTION_KEY = "transaction-key.avsc",
    TRANSACTION_VALUE = "transaction-value.avsc",
    AUDIT = "audit-value.avsc",
    AUDIT_1 = "audit-value-1.avsc",
    CONFLICT = "conflict-value.avsc",
    DEAD_LETTER = "dead-letter-value.avsc",
}

impl Fixed {
    const fn new(file: &'static str, source: &'static str) -> Self {
        Self {
            file,
            source,
            decoder: OnceLock::new(),
        }
    }

    pub(crate) fn json(&self) -> serde_json::Value {
        serde_json::from_str(self.source).expect("the embedded schemas are tested")
    }

    /// The text to register: without white space, so that formatting cannot change its id.
    pub(crate) fn text(&self) -> String {
        self.json().to_string()
    }

    fn decoder(&self) -> &Decoder {
        let parse = || Decoder::new(self.source).expect("the embedded schemas are tested");
        self.decoder.get_or_init(parse)
    }

    /// `None` if the Kafka key or value is not of this schema. It needs no registry.
    pub(crate) fn decode(&self, format: Format, bytes: &[u8]) -> Option<serde_json::Value> {
        match format {
            Format::Avro => self.decoder().decode(avro::unframe(bytes)?.1),
            Format::Json => serde_json::from_slice(bytes).ok(),
        }
    }

    /// A Kafka key or value. These records are few, so `apache-avro` is fast enough for them.
    pub(crate) fn encode(
        &self,
        format: Format,
        id: SchemaId,
        record: &impl Serialize,
    ) -> Result<Vec<u8>> {
        let schema = &self.decoder().schema;
        let mut framed = Vec::new();
        avro::frame(&mut framed, id);
        let write = |framed: &mut Vec<u8>| -> Result<usize, Box<dyn std::error::Error>> {
            let value = Value::try_from(serde_json::to_value(record)?)?.resolve(schema)?;
            Ok(GenericDatumWriter::builder(schema)
                .build()?
                .write_value_ref(framed, &value)?)
        };
        write(&mut framed).map_err(|cause| {
            Kind::Fatal.error(format!("cannot encode a record of {}: {cause}", self.file))
        })?;
        // JSON goes by way of Avro, which fills in the fields that the record leaves out.
        if format == Format::Json
            && let Some(json) = self.decode(Format::Avro, &framed)
        {
            return Ok(json.to_string().into());
        }
        Ok(framed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_file_in_schemas_is_embedded_and_valid() {
        let files = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/schemas")).unwrap();
        assert_eq!(files.count(), ALL.len());
        for fixed in ALL {
            apache_avro::Schema::parse_str(&fixed.text())
                .unwrap_or_else(|error| panic!("{}: {error}", fixed.file));
        }
    }
}
