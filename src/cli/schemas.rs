//! `strandline schemas`: each schema that the connector would register, or with JSON its JSON Schema, in a file named for its subject.

use std::path::PathBuf;

use serde_json::json;

use super::{Common, output};
use crate::config::Format;
use crate::error::{Kind, Result};
use crate::event::fixed;
use crate::event::wire::json_schema;
use crate::kafka::topics::Names;

const EXAMPLES: &str = "\
Examples:
  strandline schemas --out schemas           one file for each subject
  strandline schemas --out schemas --json    list the subjects and their files";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Options {
    /// The directory to write to; it is created if need be
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
}

pub(super) fn run(common: &Common, options: &Options) -> Result<()> {
    let config = common.load()?;
    let plan = super::whole_plan(common.open_source(&config)?.as_mut(), &config)?;
    let tables = plan
        .tables
        .iter()
        .flat_map(|table| [&table.output.key, &table.output.value])
        .map(|schema| (schema.subject.clone(), schema.text.clone()));
    let outboxes = plan.outboxes.iter().flat_map(|outbox| outbox.schemas(&outbox.topic("TYPE")));
    let names = Names::of(&config.name);
    let audit = (names.audit_subject(), fixed::AUDIT.text());
    let reports = names.report_schemas(&config);

    let unwritable =
        |cause| Kind::Fatal.error(format!("cannot write to {}: {cause}; choose another --out", options.out.display()));
    std::fs::create_dir_all(&options.out).map_err(unwritable)?;
    for (subject, text) in tables.chain(outboxes).chain(names.transaction_schemas()).chain([audit]).chain(reports) {
        apache_avro::Schema::parse_str(&text)
            .map_err(|cause| Kind::Fatal.error(format!("the schema of {subject} is not valid Avro: {cause}")))?;
        let (file, text) = match config.form.format {
            // Byte for byte as it is registered, since some registries tell schemas apart by their text.
            Format::Avro => (format!("{subject}.avsc"), text),
            Format::Json => {
                let schema = json_schema(&subject, &text)
                    .ok_or_else(|| Kind::Fatal.error(format!("{subject} cannot be described in JSON Schema")))?;
                (format!("{subject}.schema.json"), format!("{schema:#}\n"))
            }
        };
        let file = options.out.join(file);
        std::fs::write(&file, text).map_err(unwritable)?;
        if common.json {
            output::json(&json!({"subject": subject, "file": file.to_string_lossy()}))
        } else {
            output::line(file.display())
        }?;
    }
    Ok(())
}
