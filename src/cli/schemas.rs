//! `strandline schemas`: each schema that the connector would register, or with JSON its JSON
//! Schema, in a file named for its subject.

use std::path::PathBuf;

use serde_json::json;

use super::Common;
use crate::config::Format;
use crate::error::{Kind, Result};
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
    let config = common.load_agreed()?;
    let plan = super::whole_plan(common.open_source(&config)?.as_mut(), &config)?;
    let mut schemas = Vec::new();
    for table in &plan.tables {
        let both = [&table.output.key, &table.output.value];
        schemas.extend(both.map(|it| (it.subject.clone(), it.text.clone())));
    }
    for outbox in &plan.outboxes {
        schemas.extend(outbox.schemas(&outbox.topic("TYPE")));
    }
    schemas.extend(Names::of(&config.name).own_schemas(&config));

    let out = options.out.display();
    let unwritable = |cause| {
        Kind::Fatal.error(format!(
            "cannot write to {out}: {cause}; choose another --out"
        ))
    };
    std::fs::create_dir_all(&options.out).map_err(unwritable)?;
    for (subject, text) in schemas {
        let (name, text) =
            file_of(&subject, text, config.form.format).map_err(|it| Kind::Fatal.error(it))?;
        let file = options.out.join(name);
        std::fs::write(&file, text).map_err(unwritable)?;
        let file = file.to_string_lossy();
        common.print(&json!({"subject": subject, "file": file}), &file)?;
    }
    Ok(())
}

/// The name and the contents of a subject's file.
fn file_of(subject: &str, text: String, format: Format) -> Result<(String, String), String> {
    if let Err(cause) = apache_avro::Schema::parse_str(&text) {
        return Err(format!(
            "the schema of {subject} is not valid Avro: {cause}"
        ));
    }
    if format == Format::Avro {
        // Byte for byte, since some registries tell schemas apart by their text.
        return Ok((format!("{subject}.avsc"), text));
    }
    let schema = json_schema(subject, &text);
    let schema = schema.ok_or_else(|| format!("{subject} cannot be described in JSON Schema"))?;
    Ok((format!("{subject}.schema.json"), format!("{schema:#}\n")))
}
