//! The errors about schemas, which a cycle, `check` and `resync` word alike.

use crate::config::{Config, Format};
use crate::error::{Error, Kind};
use crate::event::avro::SchemaId;
use crate::plan::Table;
use crate::replay::damage::resync_arguments;

pub(crate) const INCOMPATIBLE: &str = "the registry finds it incompatible with the last version";

pub(crate) fn lost_key_id(table: &Table, id: SchemaId) -> Error {
    table.at_fault(Kind::Fatal.error(format!(
        "the registry no longer gives its key's schema the id {id}, which would move every key in \
         {}; restore the registry, give the table a new `topic`, or delete the topic and run \
         `strandline resync {}`",
        table.output.topic,
        resync_arguments(&[table])
    )))
}

pub(crate) fn unbridgeable(config: &Config, table: &Table, subject: &str, cause: &str) -> Error {
    if config.form.format == Format::Json {
        return table.at_fault(Kind::Fatal.error(format!(
            "{cause}, and readers of the JSON are not told. Nothing is lost; once they are ready, \
             run `strandline resync {} --accept-schema`. They then get every row again, as an `r` \
             event. Or give the table a new `topic`",
            resync_arguments(&[table])
        )));
    }
    table.at_fault(Kind::Fatal.error(format!(
        "the new schema of the subject {subject} is refused: {cause}. Nothing is lost; to go on, \
         run `strandline resync {} --accept-schema`, which registers it with the subject's \
         compatibility at NONE for that moment. Readers then get every row again, as an `r` event \
         in the new schema. One that reads each record with its own schema goes on; one with a \
         fixed schema must be updated first. Or give the table a new `topic`",
        resync_arguments(&[table])
    )))
}

pub(crate) fn refused(subject: &str) -> Error {
    Kind::Fatal.error(format!(
        "the new schema of the subject {subject} is refused: {INCOMPATIBLE}. Nothing is lost; to \
         go on, set that subject's compatibility to NONE once its readers are ready, or choose a \
         new `topic`"
    ))
}
