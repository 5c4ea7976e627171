//! `strandline teardown`.

use super::Common;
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
    let config = common.load_for_subscriber()?;
    let report = teardown::run(&config, common.timeout, options.yes)?;
    common.print(&report, text(&report))
}

fn text(report: &Report) -> String {
    let heading = if report.removed {
        "removed:"
    } else {
        "with --yes, these would be removed:"
    };
    let mut lines = vec![heading.to_owned()];
    lines.extend(report.topics.iter().map(|it| format!("  topic {it}")));
    lines.extend(report.subjects.iter().map(|it| format!("  subject {it}")));
    lines.push(format!("  group {}", report.group));
    lines.extend(report.state_dir.iter().map(|it| format!("  state in {it}")));
    for (topic, cause) in &report.kept {
        lines.push(format!("the topic {topic} stays: {cause}"));
    }
    lines.join("\n")
}
