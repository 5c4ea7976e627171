//! `strandline completions`.

use clap::CommandFactory;
use clap_complete::Shell;
use serde_json::json;

use super::{Cli, Common};
use crate::error::Result;

const EXAMPLES: &str = "\
Examples:
  source <(strandline completions bash)
  strandline completions zsh > ~/.zfunc/_strandline
  strandline completions fish > ~/.config/fish/completions/strandline.fish";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Options {
    /// The shell that will read the script
    #[arg(ignore_case = true)]
    shell: Shell,
}

pub(super) fn run(common: &Common, options: &Options) -> Result<()> {
    // The generator panics if it cannot write, so the generator is given no pipe.
    let mut script = Vec::new();
    clap_complete::generate(
        options.shell,
        &mut Cli::command(),
        "strandline",
        &mut script,
    );
    let script = String::from_utf8_lossy(&script);
    let json = json!({"shell": options.shell.to_string(), "script": script});
    common.print(&json, script.trim_end())
}
