//! `strandline teardown`.

use super::{Common, report};
use crate::error::Result;
use crate::stop;
use crate::teardown::{self, Report};

const EXAMPLES: &str = "\
Examples:
  strandline teardown          list the topics, subjects, group and state that would go
  strandline teardown --yes    remove them; the connector must not be running";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Options {
    /// Remove them, for good
    #[arg(long)]
    yes: bool,
}

pub(super) fn run(common: &Common, options: &Options) -> Result<()> {
    stop::on_signals(true)?;
    report::print(common, &teardown::run(&common.load_for_subscriber()?, common.timeout, options.yes)?, text)
}

fn text(report: &Report) -> Vec<String> {
    let mut lines = vec![if report.removed { "removed:" } else { "with --yes, these would be removed:" }.to_owned()];
    lines.extend(report.topics.iter().map(|topic| format!("  topic {topic}")));
    lines.extend(report.subjects.iter().map(|subject| format!("  subject {subject}")));
    lines.push(format!("  group {}", report.group));
    lines.extend(report.state_dir.iter().map(|path| format!("  state in {path}")));
    lines.extend(report.kept.iter().map(|(topic, cause)| format!("the topic {topic} stays: {cause}")));
    lines
}
